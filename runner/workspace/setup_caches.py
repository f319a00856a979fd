"""Gives one worktree the folders of `setup.cache`, and keeps what a trusted setup left in them."""

import hashlib
import json
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runner.engine.messages import SetupSpec
from runner.errors import BatonError
from runner.fs.untrusted_paths import create_parents
from runner.secrets.masker import Masker
from runner.workspace.cache_store import CacheEntry, CacheStore
from runner.workspace.secret_scan import find_leak_in_files
from runner.workspace.worktree import sandbox_home, tool_caches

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
# Files that show a folder to hold installed environments, which name the worktree that made them.
_ENVIRONMENTS = {
    "pyvenv.cfg": "is a virtual environment",
    "*/pyvenv.cfg": "holds virtual environments",
    "repo*/.pre-commit-hooks.yaml": "holds pre-commit's environments",
    "pre-commit/repo*": "holds pre-commit's environments",
}


def moved_caches(tree: Path, *variables: str) -> dict[str, str]:
    """Return variables that point tools at a worktree's own folders, and not at the real home."""
    return {name: str(tool_caches(tree) / name.lower()) for name in variables}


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
        tree: Path,
        env: Mapping[str, str],
        *,
        sandboxed: bool,
    ) -> None:
        """`tree` is where setup runs, and `env` is Baton's own."""
        self.notes: list[str] = []  # for the step's log
        self.variables: dict[str, str] = {}  # for setup and the steps
        self._store, self._command, self._slot = store, setup["command"], tree.parent
        self._on_base = False
        self._places: dict[str, _Place] = {}
        self._created: dict[str, float] = {}  # of the entries that were restored
        self._filled: list[str] = []  # the folders that hold only what Baton and setup put there
        for name in sorted(setup.get("cache", ())):  # parents first
            in_home = name.removeprefix("~/")
            if in_home == name:
                self._places[name] = _Place(tree, name)
            elif sandboxed:
                self._places[name] = _Place(sandbox_home(tree), in_home)
            elif name in VARIABLES:
                self.variables |= moved_caches(tree, *VARIABLES[name])
                self._places[name] = _Place(tool_caches(tree), VARIABLES[name][0].lower())
            elif store.is_ci_cache:  # on any other machine, the real home stays by itself
                home = Path(env.get("HOME") or Path.home())
                self._places[name] = _Place(home, in_home, is_shared=True)

    async def restore(self, *, on_base: bool) -> None:
        """Copy in the kept folders, except over anything that is there.

        `on_base` says that the worktree is new, and has just the base's own files.
        """
        self._on_base = on_base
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
                    # Not in the tree, where what a kill left would pass for a step's work.
                    draft = (
                        target.parent if place.is_shared else self._slot
                    ) / ".baton-cache-draft"
                    if entry := await self._store.restore(self._key(name), target, draft):
                        self._created[name] = entry.created
        if self._created:
            self.notes.append(f"Restored setup's cache: {', '.join(self._created)}.")

    async def save(self, source: str, secrets: Masker | None) -> None:
        """Keep the folders after a setup on the base. `source` identifies what it read."""
        saved = []
        for name in self._filled if self._on_base else ():
            place = self._places[name]
            async with self._noting_errors(name, "kept"):
                await _check(_inside(place), secrets)
                entry = CacheEntry(self._created.get(name, time.time()), source)
                is_trusted = partial(self._is_trusted, place)
                if await self._store.save(
                    self._key(name), place.path, entry, self._slot, is_trusted
                ):
                    saved.append(name)
        if saved:
            later = " Later jobs get it only if this one may save the CI's cache."
            self.notes.append(
                f"Kept setup's cache: {', '.join(saved)}.{later * self._store.is_ci_cache}"
            )

    def _is_trusted(self, place: _Place) -> bool:
        return self._store.home_is_trusted or not place.is_shared

    def _key(self, name: str) -> str:
        """Each setup has its own folders, so that it never gets another's private packages."""
        return hashlib.sha256(json.dumps([self._command, name]).encode()).hexdigest()[:32]

    @asynccontextmanager
    async def _noting_errors(self, name: str, verb: str) -> AsyncIterator[None]:
        """A cache only saves time, so it never fails a step."""
        try:
            yield
        except (OSError, BatonError) as error:
            self.notes.append(f"Setup's cache {name} was not {verb}: {str(error).rstrip('.')}.")


def _inside(place: _Place) -> Path:
    try:
        return create_parents(place.root, place.relative)
    except BatonError:
        raise OSError("a file or a link is in place of a folder above it") from None


async def _check(folder: Path, secrets: Masker | None) -> None:
    if folder.is_symlink() or not folder.is_dir():
        raise OSError("setup left no such folder. It cached nothing, or the path is wrong")
    for pattern, what in _ENVIRONMENTS.items():
        if any(folder.glob(pattern)):
            raise OSError(
                f"it {what}, whose scripts would run another worktree's code. Name the "
                "installer's cache instead, such as ~/.cache/pip"
            )
    if secrets and (leak := await find_leak_in_files(folder, 0, secrets)):
        raise OSError(f"{leak.where} holds the value of {leak.secret}")
