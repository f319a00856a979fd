"""The read-only check for steps that run side by side in one checkout."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from runner.engine.messages import Failure
from runner.errors import Code
from runner.fs.temporary import TemporaryFolder
from runner.fs.tree_files import fingerprint, naming, stamp
from runner.git.client import Git
from runner.git.status import inside, nested, status, submodules
from runner.workspace.guard import CheckoutGuard

_FRESH = 0.25  # seconds for which one step's "after" may serve as another's "before"
_SETTLED = 2 * 10**9  # nanoseconds after which a write is sure to change a file's times
_HEAD = ".git/HEAD"

Snapshot = dict[str, str]


class TreeScanner:
    """Looks at one working tree, and writes nothing to it or to its index."""

    def __init__(self, git: Git, excluded: Sequence[Path] = ()) -> None:
        self._excluded = inside(git, excluded)
        self._index = Path(git.env.get("GIT_INDEX_FILE") or Path(git.env["GIT_DIR"], "index"))
        self._index_stamp: object = "unseen"
        self._scratch = TemporaryFolder()
        # In a copy of the index git can note which files it has already compared.
        self._copy = self._scratch.path / "index"
        self._git = git.using({"GIT_INDEX_FILE": str(self._copy)})
        self._cut_short = False  # the last look's git may have been killed, holding its lock
        self._hidden: dict[str, str] = {}
        self._submodules: list[str] = []
        self._inner: dict[str, TreeScanner] = {}
        self._prints: dict[str, tuple[object, str]] = {}

    async def look(self) -> Snapshot:
        """All that is not as HEAD has it, and HEAD itself, by path."""
        git, copy = self._git, self._copy
        if self._cut_short:
            Path(f"{copy}.lock").unlink(missing_ok=True)
        self._cut_short = True
        if (now := stamp(self._index)) != self._index_stamp:
            copy.unlink(missing_ok=True)
            if now:
                shutil.copy2(self._index, copy)
            await self._read_index(git)
            self._index_stamp = now
        found = await status(git, self._excluded, refresh=True)
        self._cut_short = False
        facts = dict(self._hidden)
        for entry in found.entries:
            facts[entry.path] = facts.get(entry.path, "") + entry.facts
        look = await asyncio.to_thread(self._with_content, facts) if facts else {}
        for path in [*self._submodules, *(path[:-1] for path in facts if path.endswith("/"))]:
            if inner := nested(git, path):
                if path not in self._inner:
                    self._inner[path] = TreeScanner(inner, self._excluded)
                within = await self._inner[path].look()
                look |= {f"{path}/{name}": value for name, value in within.items()}
        return look | {_HEAD: f"{found.commit} {found.branch}"}

    async def _read_index(self, git: Git) -> None:
        """`git status` passes over the files that the index marks, so they are watched here."""
        listed = b"\0" + await git.run("ls-files", "-z", "-v")
        marked = re.findall(rb"\0([a-zS]) ([^\0]*)", listed)
        sparse = (Path(git.env["GIT_DIR"]) / "info/sparse-checkout").exists()
        self._hidden = {
            os.fsdecode(path): tag.decode() for tag, path in marked if not (sparse and tag == b"S")
        }
        self._submodules = list(await submodules(git))

    def _with_content(self, facts: dict[str, str]) -> Snapshot:
        look = {}
        for path, said in facts.items():
            file = self._git.folder / path
            now, known = stamp(file), self._prints.get(path)
            content = known[1] if known and known[0] == now else fingerprint(file)
            if now and time.time_ns() - now[-1] > _SETTLED:
                self._prints[path] = (now, content)
            look[path] = f"{said} {content}"
        return look


class Checkout:
    """Call `begin` before each step, and `end` or `forget` after it."""

    def __init__(
        self,
        git: Git,
        guard: CheckoutGuard | None,
        excluded: Sequence[Path] = (),
        clock: Callable[[], float] = time.monotonic,
        variables: Mapping[str, str] = {},
    ) -> None:
        """Changes in the `excluded` folders, such as a state folder, do not count.

        The user's own checkout has a `guard`, and a worktree has `variables` for its steps.
        """
        self._variables = variables
        self.path = git.folder
        self._tree = TreeScanner(git, excluded)
        self._guard = guard
        self._clock = clock
        self._turn = asyncio.Lock()
        self._last: Snapshot = {}
        self._began = self._ended = float("-inf")  # of the last look
        # For each running step: the paths that changed meanwhile, and who else ran then.
        self._running: dict[str, tuple[set[str], set[str]]] = {}

    async def begin(self, step: str) -> dict[str, str]:
        """Start watching for a step. Gives the variables to add to its environment."""
        await self.refresh()
        self._running[step] = (set(), set())
        return await self._guard.environment(self.path) if self._guard else dict(self._variables)

    async def refresh(self) -> None:
        async with self._turn:
            if self._clock() - self._ended > _FRESH:
                await self._look()

    @property
    def commit(self) -> str:
        return self._last[_HEAD].split()[0]

    def edits(self, besides: Path) -> list[str]:
        """The paths that differed from HEAD at the last look, outside that folder."""
        paths = (path for path in self._last if not path.endswith(_HEAD))
        return sorted(path for path in paths if not (self.path / path).is_relative_to(besides))

    async def end(self, step: str) -> Failure | None:
        """`read_only_dirty` if the checkout changed while the step ran. The change stays."""
        stopped = self._clock()
        try:
            async with self._turn:
                if self._began <= stopped:  # steps that end together share a look
                    await self._look()
        finally:
            paths, others = self._running.pop(step)
        if self._guard:
            await self._guard.notice()
        if not paths:
            return None
        message = f"The checkout changed while this read-only step ran: {naming(sorted(paths))}."
        if others := others - {step}:
            message += f" It may have been a step that ran beside it: {naming(sorted(others))}."
        message += (
            " The change was left in place. Give the step that writes `workspace: new`, "
            "or add the files to .gitignore."
        )
        return Failure(code=Code.READ_ONLY_DIRTY, message=message)

    def forget(self, step: str) -> None:
        """Stop watching for a step that was stopped. The next one gets a look of its own."""
        if self._running.pop(step, None):
            self._ended = float("-inf")

    async def _look(self) -> None:
        began = self._clock()
        look = await self._tree.look()
        if changed := {path for path, _ in look.items() ^ self._last.items()}:
            for paths, others in self._running.values():
                paths |= changed
                others.update(self._running)
        self._last, self._began, self._ended = look, began, self._clock()
