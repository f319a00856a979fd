"""Gives one worktree the folders of `setup.cache`, and keeps what a trusted setup left in them."""

import hashlib
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from runner.engine.messages import SetupSpec
from runner.errors import BatonError
from runner.fs.untrusted_paths import create_parents
from runner.secrets.masker import Masker
from runner.workspace.cache_store import CacheEntry, CacheStore
from runner.workspace.secret_scan import find_leak_in_files
from runner.workspace.worktree import Worktree, sandbox_home

# The variables that move a tool's cache, by its usual folder.
VARIABLES = {
    "~/.cache/pip": ("PIP_CACHE_DIR",),
    "~/.cache/uv": ("UV_CACHE_DIR",),
    "~/.cache/pypoetry": ("POETRY_CACHE_DIR",),
    "~/.cache/pre-commit": ("PRE_COMMIT_HOME",),
    "~/.npm": ("npm_config_cache", "NPM_CONFIG_CACHE"),
    "~/.cache/yarn": ("YARN_CACHE_FOLDER",),
    "~/.cache/go-build": ("GOCACHE",),
    "~/go/pkg/mod": ("GOMODCACHE",),
    "~/.cache/ccache": ("CCACHE_DIR",),
    "~/.cache/composer": ("COMPOSER_CACHE_DIR",),
}


def move_caches(worktree: Worktree, *variables: str) -> None:
    """Point tools at folders of this worktree's own, in place of those in the real home."""
    for name in variables:
        worktree.step_dir.variables[name] = str(worktree.caches / name.lower())


class _Place(NamedTuple):
    """Where one of the folders is, for this worktree."""

    root: Path
    relative: str
    is_shared: bool = False  # it is in the real home, where every unsandboxed step writes

    @property
    def path(self) -> Path:
        return self.root / self.relative


class SetupCaches:
    def __init__(
        self,
        store: CacheStore,
        setup: SetupSpec,
        worktree: Worktree,
        notes: list[str],
        *,
        sandboxed: bool,
    ) -> None:
        """`notes` takes lines for the step's log."""
        self._store, self._command, self._notes = store, setup["command"], notes
        self._sandboxed, self._on_base = sandboxed, False
        self._places: dict[str, _Place] = {}
        self._created: dict[str, float] = {}  # of the entries that were restored
        self._filled: list[str] = []  # the folders that hold only what Baton and setup put there
        for name in sorted(setup.get("cache", ())):  # parents first
            in_home = name.removeprefix("~/")
            if in_home == name:
                self._places[name] = _Place(worktree.path, name)
            elif sandboxed:
                self._places[name] = _Place(sandbox_home(worktree.path), in_home)
            elif name in VARIABLES:
                move_caches(worktree, *VARIABLES[name])
                self._places[name] = _Place(worktree.caches, VARIABLES[name][0].lower())
            elif store.is_ci_cache:  # on any other machine, the real home stays by itself
                home = Path(worktree.repository.git.env.get("HOME") or Path.home())
                self._places[name] = _Place(home, in_home, is_shared=True)

    async def restore(self, *, on_base: bool) -> None:
        """Copy in the kept folders, except over anything that is there.

        `on_base` says that the worktree is new, and has just the base's own files.
        """
        self._on_base = on_base
        self._store.home_is_trusted &= on_base or self._sandboxed
        for name, place in self._places.items():
            async with self._noting_errors(name, "restored"):
                if place.path in self._store.home_folders:
                    self._filled.append(name)
                elif not os.path.lexists(place.path):
                    place.root.mkdir(mode=0o700, exist_ok=True)
                    target = _inside(place)
                    self._filled.append(name)
                    if place.is_shared:
                        self._store.home_folders.add(target)
                    if entry := await self._store.restore(self._key(name), target):
                        self._created[name] = entry.created
        if self._created:
            self._notes.append(f"Restored setup's cache: {', '.join(self._created)}.")

    async def save(self, source: str, secrets: Masker | None) -> None:
        """Keep the folders after a setup on the base. `source` identifies what it read."""
        saved = []
        for name in self._filled if self._on_base else ():
            place = self._places[name]
            async with self._noting_errors(name, "kept"):
                if place.is_shared and not self._store.home_is_trusted:
                    continue
                await _check(_inside(place), secrets)
                entry = CacheEntry(self._created.get(name, time.time()), source)
                if await self._store.save(self._key(name), place.path, entry):
                    saved.append(name)
        if saved:
            self._notes.append(f"Kept setup's cache: {', '.join(saved)}.")

    def _key(self, name: str) -> str:
        """Each setup has its own folders, so that it never gets another's private packages."""
        return hashlib.sha256(json.dumps([self._command, name]).encode()).hexdigest()[:32]

    @asynccontextmanager
    async def _noting_errors(self, name: str, verb: str) -> AsyncIterator[None]:
        """A cache only saves time, so it never fails a step."""
        try:
            yield
        except (OSError, BatonError) as error:
            self._notes.append(f"Setup's cache {name} was not {verb}: {str(error).rstrip('.')}.")


def _inside(place: _Place) -> Path:
    try:
        return create_parents(place.root, place.relative)
    except BatonError:
        raise OSError("a file or a link is in place of a folder above it") from None


async def _check(folder: Path, secrets: Masker | None) -> None:
    if folder.is_symlink() or not folder.is_dir():
        raise OSError("setup left no such folder. Check the path in `setup.cache`")
    if (folder / "pyvenv.cfg").exists():
        raise OSError(
            "it is a virtual environment, whose scripts would run another worktree's code. Name "
            "the installer's cache instead, such as ~/.cache/pip"
        )
    if secrets and (leak := await find_leak_in_files(folder, 0, secrets)):
        raise OSError(f"{leak.where} holds the value of {leak.secret}")
