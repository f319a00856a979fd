"""Detects changes that read-only steps make to a checkout which they share."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from runner.engine.messages import Failure
from runner.errors import Code
from runner.fs.file_info import fingerprint, format_paths, stamp
from runner.fs.temporary import TemporaryFolder
from runner.git.client import Git
from runner.git.status import nested_git, paths_in_worktree, status, submodules
from runner.workspace.checkout_guard import CheckoutGuard
from runner.workspace.writes import covers, touched_since

_MAX_SNAPSHOT_AGE = 0.25  # seconds for which one step's final snapshot can be the next step's first
_STABLE_AGE = 2 * 10**9  # age in nanoseconds after which any write changes a file's times
_HEAD = ".git/HEAD"

Snapshot = dict[str, str]


class TreeScanner:
    """Takes snapshots of a working tree, without writing to it or to its index."""

    def __init__(self, git: Git, excluded: Sequence[Path] = ()) -> None:
        self._excluded = paths_in_worktree(git, excluded)
        self._index = Path(git.env.get("GIT_INDEX_FILE") or Path(git.env["GIT_DIR"], "index"))
        self._index_stamp: object = "unseen"
        self._scratch = TemporaryFolder()
        # A private copy of the index lets git cache which files it has compared.
        self._index_copy = self._scratch.path / "index"
        self._git = git.using({"GIT_INDEX_FILE": str(self._index_copy)})
        self._interrupted = False  # the last scan's git may have been killed and left its lock
        self._hidden: dict[str, str] = {}
        self._submodules: list[str] = []
        self._nested: dict[str, TreeScanner] = {}
        self._fingerprints: dict[str, tuple[object, str]] = {}

    async def scan(self) -> Snapshot:
        """Return HEAD, and a fingerprint of each path that differs from it."""
        git, index_copy = self._git, self._index_copy
        if self._interrupted:
            Path(f"{index_copy}.lock").unlink(missing_ok=True)
        self._interrupted = True
        if (now := stamp(self._index)) != self._index_stamp:
            index_copy.unlink(missing_ok=True)
            if now:
                shutil.copy2(self._index, index_copy)
            await self._read_index(git)
            self._index_stamp = now
        found = await status(git, self._excluded, refresh=True)
        self._interrupted = False
        fields = dict(self._hidden)
        for entry in found.entries:
            fields[entry.path] = fields.get(entry.path, "") + entry.fields
        snapshot = await asyncio.to_thread(self._with_content, fields) if fields else {}
        for path in [*self._submodules, *(path[:-1] for path in fields if path.endswith("/"))]:
            if inner := nested_git(git, path):
                if path not in self._nested:
                    self._nested[path] = TreeScanner(inner, self._excluded)
                within = await self._nested[path].scan()
                snapshot |= {f"{path}/{name}": value for name, value in within.items()}
        return snapshot | {_HEAD: f"{found.commit} {found.branch}"}

    async def _read_index(self, git: Git) -> None:
        """Find submodules, and the assume-unchanged or skip-worktree files that status skips."""
        listed = b"\0" + await git.run("ls-files", "-z", "-v")
        marked = re.findall(rb"\0([a-zS]) ([^\0]*)", listed)
        sparse = (Path(git.env["GIT_DIR"]) / "info/sparse-checkout").exists()
        self._hidden = {
            os.fsdecode(path): tag.decode() for tag, path in marked if not (sparse and tag == b"S")
        }
        self._submodules = list(await submodules(git))

    def _with_content(self, fields: dict[str, str]) -> Snapshot:
        snapshot = {}
        for path, state in fields.items():
            file = self._git.folder / path
            now, known = stamp(file), self._fingerprints.get(path)
            content = known[1] if known and known[0] == now else fingerprint(file)
            if now and time.time_ns() - now[-1] > _STABLE_AGE:
                self._fingerprints[path] = (now, content)
            snapshot[path] = f"{state} {content}"
        return snapshot


class CheckoutWatcher:
    """Watches a checkout for changes. Call `begin` before a step, and `end` or `forget` after."""

    def __init__(
        self,
        git: Git,
        guard: CheckoutGuard | None,
        excluded: Sequence[Path] = (),
        clock: Callable[[], float] = time.monotonic,
        variables: Mapping[str, str] = {},
        *,
        is_personal: bool = False,
    ) -> None:
        """Changes in the `excluded` folders, such as a state folder, are ignored.

        The user's own checkout has a `guard`. A worktree has `variables` for its steps instead.
        `is_personal` means that someone may be editing it meanwhile.
        """
        self._variables, self._is_personal = variables, is_personal
        self.path = git.folder
        self._scanner = TreeScanner(git, excluded)
        self._guard = guard
        self._clock = clock
        self._lock = asyncio.Lock()
        self._last: Snapshot = {}
        self._began = self._ended = float("-inf")  # times of the last scan
        # For each running step: the paths that changed, and the steps that were running then.
        self._running: dict[str, tuple[set[str], set[str]]] = {}
        self._git = git
        self._writes: dict[str, Sequence[str]] = {}  # of the running steps
        self._unscanned: list[str] = []  # the `writes` of steps that ended with no scan
        self._written: dict[str, set[str]] = {}  # by step: what changed under its `writes`

    async def begin(self, step: str, writes: Sequence[str] = ()) -> dict[str, str]:
        """Start watching for a step. Return the variables to add to its environment.

        While it runs, a change under `writes` counts against no step: any could have made it.
        """
        await self.refresh()
        self._running[step] = (set(), set())
        if writes:
            self._writes[step] = writes
        return await self._guard.environment(self.path) if self._guard else dict(self._variables)

    async def refresh(self) -> None:
        async with self._lock:
            if self._clock() - self._ended > _MAX_SNAPSHOT_AGE:
                await self._scan()

    @property
    def commit(self) -> str:
        return self._last[_HEAD].split()[0]

    def edits(self, besides: Path) -> list[str]:
        """Return the paths outside `besides` that differed from HEAD at the last scan."""
        paths = (path for path in self._last if not path.endswith(_HEAD))
        return sorted(path for path in paths if not (self.path / path).is_relative_to(besides))

    async def end(self, step: str) -> Failure | None:
        """Return `read_only_dirty` if the checkout changed during the step. Nothing is undone."""
        stopped = self._clock()
        try:
            async with self._lock:
                if self._began <= stopped:  # steps that end together share a scan
                    await self._scan()
        finally:
            paths, others = self._running.pop(step)
        writes = self._writes.pop(step, ())
        if self._guard:
            await self._guard.record_untrusted()
        if not paths:
            return None
        message = self._dirty_message(paths, others - {step}, writes)
        return Failure(code=Code.READ_ONLY_DIRTY, message=message)

    def _dirty_message(self, paths: set[str], others: set[str], writes: Sequence[str]) -> str:
        kind = "step" if writes else "read-only step"
        parts = [f"The checkout changed while this {kind} ran: {format_paths(sorted(paths))}."]
        suspects = ["an edit of your own"] * self._is_personal
        if others:
            suspects.append(f"a step that ran beside it: {format_paths(sorted(others))}")
        if suspects:
            parts.append(f"It may have been {', or '.join(suspects)}.")
        parts.append("The change was left in place.")
        fix = "If a step made it, give that step `workspace: new`"
        if writes:
            parts.append(f"Its `writes` allows only {format_paths(writes)}, and commits of those.")
            fix = "If the step made it, add the paths to its `writes`"
        if _HEAD in paths:
            return " ".join((*parts, f"{fix}. `git reflog` shows where HEAD was."))
        return " ".join((*parts, f"{fix}, or add the files to .gitignore."))

    def take_written(self, step: str) -> list[str]:
        """Return the paths under a finished step's `writes` that were seen to change."""
        return sorted(self._written.pop(step, ()))

    def forget(self, step: str) -> None:
        """Stop watching for a cancelled step, and force a new scan for the next one."""
        self._unscanned += self._writes.pop(step, ())
        if self._running.pop(step, None):
            self._ended = float("-inf")

    async def _scan(self) -> None:
        began, ended_before = self._clock(), len(self._unscanned)
        snapshot = await self._scanner.scan()
        changed = {path for path, _ in snapshot.items() ^ self._last.items()}
        writes = [*self._unscanned, *(path for each in self._writes.values() for path in each)]
        if writes and changed:
            committed = await self._newly_committed(snapshot) if _HEAD in changed else None
            for step, own in self._writes.items():
                seen = (path for path in (*changed, *(committed or ())) if not path.endswith(_HEAD))
                self._written.setdefault(step, set()).update(p for p in seen if covers(own, p))
            changed = {path for path in changed if path == _HEAD or not covers(writes, path)}
            if committed is not None and all(covers(writes, path) for path in committed):
                changed.remove(_HEAD)
        del self._unscanned[:ended_before]
        if changed:
            for paths, others in self._running.values():
                paths |= changed
                others.update(self._running)
        self._last, self._began, self._ended = snapshot, began, self._clock()

    async def _newly_committed(self, snapshot: Snapshot) -> set[str] | None:
        """Return the paths that new commits touch, or None if HEAD has moved in another way."""
        (old, was_on), (new, branch) = self._last[_HEAD].split(), snapshot[_HEAD].split()
        if branch != was_on or new == "None":
            return None
        return await touched_since(self._git, None if old == "None" else old, new)
