"""Keep the run folder on this machine and its records in step. These calls block."""

import os
from collections.abc import Collection, Iterable

from runner.engine.messages import RunFile
from runner.secrets.masker import Masker
from runner.store.handoff import SIZE_LIMIT
from runner.store.home import RunFolder
from runner.store.run_dir import files
from runner.store.run_dir.files import Found


class Contents:
    def __init__(self, folder: RunFolder, masker: Masker, recorded: dict[str, RunFile]) -> None:
        self._root, self._store, self._masker = folder.run_dir, folder.artifacts, masker
        self._known = dict(recorded)  # what was here at the last look
        self._seen: dict[str, Found] = {}
        self.lost: dict[str, RunFile] = {}  # recorded, but not on this machine

    def reset(self) -> list[str]:
        """Make the folder match its records. Return the paths that were removed or replaced."""
        differing = self.differences()
        parents = {path[:end] for path in self._known for end, c in enumerate(path) if c == "/"}
        undone = [path for path in differing if path not in parents and self._is_here(path)]
        for path in reversed(undone):
            files.remove_entry(self._root, path)
        self.bring_back(differing)
        return undone

    def bring_back(self, paths: Collection[str]) -> None:
        """Restore those of these recorded paths that are absent, or else note them as lost."""
        space_left = SIZE_LIMIT  # a forged history could name one large file many times
        for path in sorted(self._known.keys() & paths):
            if not self._is_here(path):
                space_left -= abs(self._known[path].get("size", 0))
                if space_left < 0 or not self._restore(path):
                    self.lost[path] = self._known.pop(path)

    def add(self, entries: Iterable[RunFile]) -> None:
        """Make the changes that a step of an earlier run made."""
        paths = []
        for entry in entries:
            paths.append(entry["path"])
            self._known[entry["path"]] = entry
        self.undo(paths)
        self.lost = {path: each for path, each in self.lost.items() if each["kind"] != "removed"}

    def differences(self) -> list[str]:
        """Return the paths that are not as they were at the last look. Stores nothing."""
        found = files.scan(self._root)
        new = (path for path, each in found.items() if each != self._seen.get(path))
        changed = (p for p in new if not files.matches(self._root, found[p], self._known.get(p)))
        return sorted({*changed, *self._known.keys() - found.keys()})

    def look(self) -> tuple[list[RunFile], dict[str, set[str]]]:
        """Store what has changed, and return it. Also return, by path, the secrets left out."""
        found = files.scan(self._root)
        new = {path: each for path, each in found.items() if each != self._seen.get(path)}
        entries, secrets = files.store_files(self._root, new, self._store, self._masker)
        changes = [entry for path, entry in entries.items() if entry != self._known.get(path)]
        changes += (RunFile(path=path, kind="removed") for path in self._known.keys() - found)
        self._known = {p: entry for p, entry in (self._known | entries).items() if p in found}
        self._seen = {path: each for path, each in found.items() if path not in secrets}
        # What a step removes with its folder is no longer missed.
        gone = tuple(f"{each['path']}/" for each in changes if each["kind"] == "removed")
        changes += (RunFile(path=p, kind="removed") for p in self.lost if p.startswith(gone))
        written = {each["path"] for each in changes}
        self.lost = {path: entry for path, entry in self.lost.items() if path not in written}
        return changes, secrets

    def undo(self, paths: Collection[str]) -> None:
        """Put these paths back as they were at the last look that stored them."""
        for path in paths:
            if path not in self._known or self._known[path]["kind"] != "folder":
                files.remove_entry(self._root, path)
        self.bring_back(paths)

    def _is_here(self, path: str) -> bool:
        return os.path.lexists(self._root / path)

    def _restore(self, path: str) -> bool:
        return files.restore_entry(self._root, self._known[path], self._store)
