"""Progress output while a driver works: plain lines, and the base class of the other styles."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from providers.sanitize import normalize_newlines
from runner.engine.delivery import delivery_summary
from runner.engine.events import Attempt, HistoryEvent, PendingOutcome
from runner.engine.messages import Lease
from runner.engine.node import Node
from runner.engine.requirements import fallback_at
from runner.engine.run import Run
from runner.engine.states import SETTLED, Status
from runner.engine.summary import parked_step
from runner.views.parked import awaited_where, how_it_ended
from runner.views.phrases import delivery_text, limit_text, name_list
from runner.views.question import reveal_hidden

if TYPE_CHECKING:
    from runner.views.spool import Spool

_MAX_LINE = 64 * 1024  # a longer one is broken, so that memory stays bounded
SKIP_REASONS = {
    "stop": "a step that it needs stopped or was refused",
    "needs": "all that it needs was skipped",
    "if": "its `if` is false",
    "refused": "its approval was refused",
    "cut": "what encloses it was over first",
}
REFUSED_INSIDE = "an approval inside it was refused, so none of its work is delivered"


class Progress:
    """Prints progress as plain lines. Callers mask all text first."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._partial: dict[str, str] = {}
        self._fallbacks: set[str] = set()  # the attempts that it has announced
        self._lock = asyncio.Lock()
        self._buffer: Spool | None = None  # while the terminal is lent

    @asynccontextmanager
    async def showing(self, run: Callable[[], Run]) -> AsyncIterator[None]:
        """Show progress for the duration of the block."""
        yield

    @asynccontextmanager
    async def terminal(self) -> AsyncIterator[None]:
        """Lend the terminal to a question or an interactive step, and buffer all other output."""
        from runner.views.spool import Spool

        async with self._lock:
            self._clear()
            self._buffer = buffer = Spool(None)
            try:
                yield
            finally:
                self._buffer, overflowed = None, buffer.full
                for (text,) in buffer.drain():
                    self._write(text)
                if overflowed:
                    self.note("More was printed meanwhile than could wait. `baton logs` has it.")

    def note(self, text: str) -> None:
        self._emit(f"{text}\n")

    def started(self, lease: Lease) -> None:
        verb = "delivering" if "deliver" in lease else "looking" if "wait" in lease else "started"
        if "rebuildFor" in lease:
            verb = f"started again, to build the lost files that {lease['rebuildFor']} needs"
        gaps = ", ".join(lease.get("unenforced", ()))
        suffix = f" (unenforced: {gaps})" if gaps else ""
        self.note(f"[{step_label(lease['step'], lease['pass'])}] {verb}{suffix}")

    def output(self, lease: Lease, text: str) -> None:
        """Take a chunk of a step's output, which may end in the middle of a line."""
        text = self._partial.pop(lease["attempt"], "") + text
        lines, newline, rest = text.rpartition("\n")
        if len(rest) > _MAX_LINE:
            lines, newline, rest = text, "\n", ""
        if rest:
            self._partial[lease["attempt"]] = rest
        if newline:
            self.lines(lease, normalize_newlines(lines.removesuffix("\r")))

    def lines(self, lease: Lease, text: str) -> None:
        """Print complete lines of a step's output. `text` has no final newline."""
        prefix = f"[{step_label(lease['step'], lease['pass'])}] "
        self.note(prefix + text.replace("\n", f"\n{prefix}"))

    def finished(self, lease: Lease) -> None:
        """Flush the step's last, incomplete line."""
        if lease["attempt"] in self._partial:
            self.output(lease, "\n")

    def changed(self, run: Run, entry: HistoryEvent) -> None:
        for key, _, facts in entry["nodes"]:
            node, name, status = run.nodes[key], step_label(*key), facts.get("status")
            if "artifacts" in facts and "lost" in facts:
                self.note(f"[{name}] built its files again")
            if (last := facts.get("attempts", [])[-1:]) and self._is_new_fallback(*last):
                self._fallbacks.add(last[0]["id"])
                self.note(f"[{name}] {fallback_text(node)}")
            if limit := facts.get("limit"):
                self.note(f"[{name}] {limit_text(limit)}")
            if outcome := facts.get("pending_outcome"):
                self.note(teardown_text(outcome))
            if "denied" in facts:
                self.note(f"[{name}] {denied_text(node)}")
            if "ignored_files" in facts:
                self.note(f"[{name}] {ignored_text(node)}")
            if key[0] and (status in SETTLED or status is Status.WAITING) and node.skip != "cut":
                self.note(f"[{name}] {describe(node)}")

    def _is_new_fallback(self, attempt: Attempt) -> bool:
        """An open attempt is recorded again with each count of its tokens."""
        is_fallback = attempt["state"] == "open" and "fallback" in attempt
        return is_fallback and attempt["id"] not in self._fallbacks

    def _emit(self, text: str) -> None:
        if self._buffer is None:
            self._write(text)
        elif not self._buffer.full:
            self._buffer.add(text)

    def _clear(self) -> None:
        """Erase any live display, and leave the cursor at the start of an empty line."""


def step_label(path: str, number: int) -> str:
    return path if number == 1 else f"{path} #{number}"


def describe(node: Node) -> str:
    """Return a node's status with its cause, such as "failed: CODE: MESSAGE"."""
    if node.reused and node.has_action and not node.delivery:
        how = "not repeated after" if "has_changed" in node.reused else "kept from"
        return f"{node.status}: {how} run {node.reused['run']}"
    if node.failure:
        status = f"{node.status}{' (tolerated)' * node.is_tolerated}"
        return f"{status}: {node.failure['code']}: {node.failure['message']}"
    if node.skip:
        return f"skipped: {why_skipped(node)}"
    if delivered := delivery_summary(node):
        words = f"{node.status}: {delivery_text(delivered, node.pr_url or '')}"
        return f"{words}. {delivered['note']}" if "note" in delivered else words
    if node.status is Status.WAITING and node.parked:
        return f"waiting {awaited_where(parked_step(node))}"
    if node.status is Status.WAITING:
        return f"waiting: {reveal_hidden(node.question or '')}"
    return ": ".join(filter(None, (node.status, how_it_ended(node))))


def why_skipped(node: Node) -> str:
    assert node.skip
    if node.skip == "cut" and node.parent.is_past_allowance:
        return "what encloses it reached its limit first"
    return REFUSED_INSIDE if node.skip == "refused" and node.children else SKIP_REASONS[node.skip]


def teardown_text(outcome: PendingOutcome) -> str:
    return f'The run\'s outcome is "{outcome["status"]}". Only its finally steps are left.'


def fallback_text(node: Node) -> str:
    attempt = node.attempts[-1]
    chosen = fallback_at(node.rebuilding or node, attempt["fallback"])
    names = (attempt.get("tool"), chosen and chosen.model and str(chosen.model))
    return f"falling back to {', '.join(filter(None, names))}"


def denied_text(node: Node) -> str:
    return f"denied: {name_list(node.denied, 'call')}"


def ignored_text(node: Node) -> str:
    return f"not committed, since git ignores them: {name_list(node.ignored_files, 'path')}"


def progress_for(
    write: Callable[[str], None],
    raw: Callable[[str], None],
    env: Mapping[str, str],
    *,
    terminal: bool,
) -> Progress:
    """Choose the view. `write` strips control sequences, so the live tree uses `raw`."""
    # Some CI services give a job a terminal, and keep every frame in its log.
    in_ci = env.get("CI", "").lower() not in ("", "0", "false")
    if not terminal or in_ci or env.get("TERM", "dumb") in ("", "dumb", "unknown"):
        return Progress(write)
    from runner.views.live import LiveProgress

    return LiveProgress(raw, colour=not env.get("NO_COLOR"))
