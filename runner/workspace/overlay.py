"""Lays the base's configuration and the team's assets over a worktree, and merges edits back."""

import asyncio
import hashlib
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.fs.files import remove, walk
from runner.fs.tree_files import fingerprint
from runner.fs.untrusted_paths import vacate
from runner.git.client import joined
from runner.git.objects import GITLINK, exists, list_tree
from runner.git.status import status
from runner.workspace.file_merge import (
    FileVersion,
    has_real_parents,
    merge_file,
    read_version,
    write_version,
)
from runner.workspace.ignored import list_ignored
from runner.workspace.protected_paths import PathRules
from runner.workspace.unnormalised import checked_out
from runner.workspace.worktree import Worktree

_MARKER = re.compile(rb"([<|=>])\1{6,}( |$)")


class Edits(NamedTuple):
    """What became of the laid files after a writing step."""

    passed_over: set[str]  # not to be committed
    conflicts: list[str]  # edits that could not be merged onto the branch's version
    assets: list[str]  # edited assets, for which the branch has no file


class Overlay:
    """Lay what the step is to get, then call `record`."""

    def __init__(self, tree: Worktree, rules: PathRules, base: str) -> None:
        self._tree = tree
        self._rules = rules
        self._base = base
        self._fold_case = tree.repository.pinned.enabled("core.ignorecase")
        self.laid: dict[str, str] = {}  # path -> fingerprint, of all that was written or removed
        self.left_out: list[str] = []  # assets that would have hidden a file of the project
        self._assets: set[str] = set()
        self._shown: dict[str, FileVersion] = {}  # what is in place of each of the branch's files
        # For each laid file that is in conflict, the lines of either side that the base lacks.
        self._conflicts: dict[str, set[bytes]] = {}

    @property
    def hidden(self) -> list[str]:
        """The laid paths that the index has, and not in conflict."""
        return list(self._shown)

    def untouched(self) -> set[str]:
        return {p for p, was in self.laid.items() if fingerprint(self._tree.path / p) == was}

    async def remove_ignored_configuration(self) -> None:
        """An ignored file, such as a tool's local settings, is loaded like any other.

        An ignored folder that is not itself configuration holds packages or built files. An agent
        loads nothing from there when it starts, and a package may need what it ships.
        """
        found = (path.removesuffix("/") for path in await list_ignored(self._tree.git))
        for path in self._rules.configuration(found, fold_case=self._fold_case):
            remove(self._tree.path / path)

    async def lay_configuration(self, conflicted: Collection[str]) -> None:
        """Make the tracked configuration what the base has."""
        top = self._tree.path
        options = ("--cached", "-z", "--raw", "--no-renames", "--no-abbrev")
        fields = await self._tree.git.items("diff-index", *options, self._base, "--")
        differing = dict(zip(fields[1::2], fields[::2], strict=True))
        wanted = {}
        for path in self._rules.configuration(differing, fold_case=self._fold_case):
            mode, _, blob, *_ = differing[path][1:].split()
            if path in conflicted:
                self._conflicts[path] = _lines(read_version(top, path))
            if has_real_parents(top, path):
                remove(top / path)
            self.laid[path] = ""
            if exists(mode) and mode != GITLINK:
                wanted[path] = (mode, blob)
        await self._write(wanted)
        for path, lines in self._conflicts.items():
            lines.difference_update(_lines(read_version(top, path)))

    async def lay_assets(
        self, extra: Path | None, conflicted: Collection[str], *, over_tracked: bool
    ) -> str | None:
        """Copy in the base's assets, then those in `extra`. Gives their digest, if any.

        Unless `over_tracked`, none takes the place of a file that the branch has, or has deleted.
        """
        git = self._tree.git
        listed = await list_tree(git, self._base, f"{self._rules.folder}/assets")
        files = {path: entry for path, entry in listed.items() if entry[0] != GITLINK}
        extras = await asyncio.to_thread(_files_in, extra) if extra else {}
        if not (wanted := files.keys() | extras.keys()):
            return None
        spared = conflicted
        if not over_tracked:
            spared = await git.items("ls-files", "-z", f"--with-tree={self._base}")
        self.left_out = self._colliding(wanted, spared)
        self._assets = wanted.difference(self.left_out)
        await self._write({path: files[path] for path in self._assets - extras.keys()})
        await asyncio.to_thread(self._copy, {p: extras[p] for p in self._assets & extras.keys()})
        self.laid |= {path: fingerprint(self._tree.path / path) for path in self._assets}
        listing = joined(f"{path}\0{self.laid[path]}" for path in sorted(self._assets))
        return f"sha256:{hashlib.sha256(listing).hexdigest()}" if listing else None

    async def record(self) -> None:
        """Note what is now in place of the branch's files."""
        tree = self._tree
        if self.laid:
            # A laid file may have taken the place of a folder, or its folder that of a file.
            displaced = [e.path for e in (await status(tree.git)).entries if e.in_tree == "D"]
            self.laid = {path: fingerprint(tree.path / path) for path in (*self.laid, *displaced)}
            tracked = await _tracked(tree)
            self._shown = {p: read_version(tree.path, p) for p in self.laid if p in tracked}
        if self.laid or tree.slot.record.get("laid"):
            tree.slot.record["laid"] = self.laid
            tree.slot.save()

    def ignore_patterns(self) -> bytes:
        """Patterns that keep the laid files out of a step's own `git add`."""
        names = (re.sub(r"([*?[\\ ])", r"\\\1", path).replace("\n", "?") for path in self.laid)
        return joined((f"/{name}" for name in names), "\n")

    async def merge_edits(self) -> Edits:
        """Replace each edited file by the branch's version with that edit.

        Baton's index must be as the step got it. At any conflict the files stay as they are.
        """
        top, passed_over = self._tree.path, self.untouched()
        edited = sorted(self.laid.keys() - passed_over)
        assets = [path for path in edited if path in self._assets and path not in self._shown]
        passed_over.update(assets)
        now = {path: read_version(top, path) for path in edited if path not in passed_over}
        passed_over.update(path for path in now if now[path] == self._shown.get(path))
        merged = await self._merged({path: now[path] for path in now if path not in passed_over})
        conflicts = [path for path, version in merged.items() if version is None]
        conflicts += await self._replaced_by_folders()
        for path, version in merged.items():
            if version and not conflicts and version != now[path]:
                write_version(top, path, version)
        return Edits(passed_over, conflicts, [p for p in assets if os.path.lexists(top / p)])

    async def _merged(self, edits: dict[str, FileVersion]) -> dict[str, FileVersion | None]:
        merged: dict[str, FileVersion | None] = {}
        for path, edited in edits.items():
            if path in self._conflicts:
                merged[path] = edited if self._resolves(path, edited) else None
            elif path not in self._shown:  # the branch has deleted it
                merged[path] = None if edited.kind in ("file", "link") else edited
        if tracked := edits.keys() - merged.keys():
            async with checked_out(self._tree, tracked) as folder:
                for path in sorted(tracked):
                    own, shown = read_version(folder, path), self._shown[path]
                    merged[path] = await merge_file(
                        self._tree.git, path, shown=shown, edited=edits[path], own=own
                    )
        return merged

    def _resolves(self, path: str, edited: FileVersion) -> bool:
        """The step saw no markers. An edit with nothing of either side was made without them."""
        added = self._conflicts[path]
        return not added or not added.isdisjoint(_lines(edited))

    async def _replaced_by_folders(self) -> list[str]:
        """Where a laid folder hides a file or link of the branch, a new file would replace that."""
        if not (folders := [path for path, was in self._shown.items() if was.kind == "other"]):
            return []
        prefixes = tuple(f"{path}/" for path in folders)
        paths = (entry.path for entry in (await status(self._tree.git)).entries)
        return [path for path in paths if path.startswith(prefixes) and path not in self.laid]

    def _colliding(self, assets: Iterable[str], files: Iterable[str]) -> list[str]:
        """The assets that would replace one of these files, or a folder that holds one."""
        fold = str.casefold if self._fold_case else str
        names = set(map(fold, files))
        taken = names | {folder for name in names for folder in _parents(name)}
        return sorted(
            path
            for path in assets
            if fold(path) in taken or not names.isdisjoint(_parents(fold(path)))
        )

    async def _write(self, files: dict[str, tuple[str, str]]) -> None:
        """Git writes them, through an index that has nothing else, so that filters apply."""
        if not files:
            return
        folder = self._tree.slot.folder / "overlay"
        remove(folder)
        folder.mkdir()
        try:
            git = self._tree.git.using({"GIT_INDEX_FILE": str(folder / "index")})
            rows = (f"{mode} {blob}\t{path}" for path, (mode, blob) in files.items())
            await git.run("update-index", "-z", "--index-info", stdin=joined(rows))
            await git.run("checkout-index", "--all", "--force")
        finally:
            remove(folder)

    def _copy(self, sources: dict[str, Path]) -> None:
        for path, source in sources.items():
            target = vacate(self._tree.path, path)
            target.write_bytes(source.read_bytes())
            target.chmod(source.stat().st_mode & 0o777)


async def lift_overlay(tree: Worktree) -> None:
    """Undo the last overlay. `git clean` would leave those of its files that are ignored."""
    if not (laid := tree.slot.record.get("laid")):
        return
    tracked = await _tracked(tree)
    for path in laid.keys() - tracked.keys():
        file = tree.path / path
        if has_real_parents(tree.path, path) and (file.is_symlink() or file.is_file()):
            file.unlink()
            with suppress(OSError):  # at the first folder that holds more
                for folder in reversed(_parents(path)):
                    (tree.path / folder).rmdir()
    if covered := [path for path in laid if tracked.get(path)]:
        options = ("--force", "--index", "-z", "--stdin")
        await tree.git.run("checkout-index", *options, stdin=joined(covered))
    del tree.slot.record["laid"]
    tree.slot.save()


async def _tracked(tree: Worktree) -> dict[str, bool]:
    """Each path of the index that is not in conflict, and whether a sparse checkout includes it."""
    rows = await tree.git.items("ls-files", "-z", "-t")
    return {row[2:]: row[0] != "S" for row in rows if row[0] != "M"}


def _lines(version: FileVersion) -> set[bytes]:
    lines = map(bytes.strip, version.content.splitlines())
    return {line for line in lines if line and not _MARKER.match(line)}


def _parents(path: str) -> list[str]:
    """Outermost first."""
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def _files_in(source: Path) -> dict[str, Path]:
    if not source.is_dir():
        raise BatonError(Code.INVALID_USAGE, f"--assets: {source} is not a folder.")
    found = {os.path.relpath(entry, source): Path(entry) for entry in walk(source)}
    return {
        path: file
        for path, file in found.items()
        if file.is_file() and ".git" not in path.lower().split("/")
    }
