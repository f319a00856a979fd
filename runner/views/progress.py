"""What a driver shows as it works. This one prints plain lines, as a pipe wants."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from providers.sanitize import normalize_newlines
from runner.engine.delivery import delivery_summary
from runner.engine.events import HistoryEvent
from runner.engine.messages import Lease
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import SETTLED, Status
from runner.views.phrases import delivery_words, some
from runner.views.question import revealed

if TYPE_CHECKING:
    from runner.views.spool import Spool

_LONGEST_LINE = 64 * 1024  # a longer one is broken, so that memory stays bounded
SKIPS = {
    "stop": "a step that it needs stopped or was refused",
    "needs": "all that it needs was skipped",
    "if": "its `if` is false",
    "refused": "its approval was refused",
    "cut": "what encloses it was over first",
}
REFUSED_INSIDE = "an approval inside it was refused, so none of its work is delivered"


class Progress:
    """All text that it is given is already masked."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._partial: dict[str, str] = {}
        self._turn = asyncio.Lock()
        self._waiting: Spool | None = None  # while the terminal is lent

    @asynccontextmanager
    async def showing(self, run: Callable[[], Run]) -> AsyncIterator[None]:
        """For as long as the driver works."""
        yield

    @asynccontextmanager
    async def terminal(self) -> AsyncIterator[None]:
        """While a question or an interactive step has the person's terminal. All else waits."""
        from runner.views.spool import Spool

        async with self._turn:
            self._clear()
            self._waiting = waiting = Spool(None)
            try:
                yield
            finally:
                self._waiting, overflowed = None, waiting.full
                for (text,) in waiting.drain():
                    self._write(text)
                if overflowed:
                    self.note("More was printed meanwhile than could wait. `baton logs` has it.")

    def note(self, text: str) -> None:
        self._emit(f"{text}\n")

    def started(self, lease: Lease) -> None:
        what = "delivering" if "deliver" in lease else "started"
        if "rebuildFor" in lease:
            what = f"started again, to build the lost files that {lease['rebuildFor']} needs"
        gaps = ", ".join(lease.get("unenforced", ()))
        self.note(
            f"[{label(lease['step'], lease['pass'])}] {what}"
            + f" (unenforced: {gaps})" * bool(gaps)
        )

    def output(self, lease: Lease, text: str) -> None:
        """A piece of what a step printed, cut anywhere."""
        text = self._partial.pop(lease["attempt"], "") + text
        lines, newline, rest = text.rpartition("\n")
        if len(rest) > _LONGEST_LINE:
            lines, newline, rest = text, "\n", ""
        if rest:
            self._partial[lease["attempt"]] = rest
        if newline:
            self.lines(lease, normalize_newlines(lines.removesuffix("\r")))

    def lines(self, lease: Lease, text: str) -> None:
        """Whole lines that a step printed, without the last line end."""
        prefix = f"[{label(lease['step'], lease['pass'])}] "
        self.note(prefix + text.replace("\n", f"\n{prefix}"))

    def finished(self, lease: Lease) -> None:
        """The step will print no more."""
        if lease["attempt"] in self._partial:
            self.output(lease, "\n")

    def changed(self, run: Run, entry: HistoryEvent) -> None:
        for key, _, facts in entry["nodes"]:
            status = facts.get("status")
            if "artifacts" in facts and "lost" in facts:
                self.note(f"[{label(*key)}] built its files again")
            if "denied" in facts:
                self.note(f"[{label(*key)}] {denied_words(run.nodes[key])}")
            if "ignored_files" in facts:
                self.note(f"[{label(*key)}] {ignored_words(run.nodes[key])}")
            if key[0] and (status in SETTLED or status is Status.WAITING):
                node = run.nodes[key]
                if node.skip != "cut":
                    self.note(f"[{label(*key)}] {describe(node)}")

    def _emit(self, text: str) -> None:
        if self._waiting is None:
            self._write(text)
        elif not self._waiting.full:
            self._waiting.add(text)

    def _clear(self) -> None:
        """Leave the cursor at the start of an empty line, with nothing below it."""


def label(path: str, number: int) -> str:
    return path if number == 1 else f"{path} #{number}"


def describe(node: Node) -> str:
    """A node's status, with its cause."""
    if node.failure:
        status = f"{node.status}{' (tolerated)' * node.is_tolerated}"
        return f"{status}: {node.failure['code']}: {node.failure['message']}"
    if node.skip:
        return f"skipped: {why_skipped(node)}"
    if delivered := delivery_summary(node):
        words = f"{node.status}: {delivery_words(delivered, node.pr_url or '')}"
        return f"{words}. {delivered['note']}" if "note" in delivered else words
    if node.status is Status.WAITING:
        return f"waiting: {revealed(node.question or '')}"
    return str(node.status)


def why_skipped(node: Node) -> str:
    assert node.skip
    return REFUSED_INSIDE if node.skip == "refused" and node.children else SKIPS[node.skip]


def denied_words(node: Node) -> str:
    return f"denied: {some(node.denied, 'call')}"


def ignored_words(node: Node) -> str:
    return f"not committed, since git ignores them: {some(node.ignored_files, 'path')}"
