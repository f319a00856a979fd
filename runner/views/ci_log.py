"""Progress in a CI job's log, where each step's output is one collapsible group.

Steps run in parallel but groups cannot overlap, so one step streams while other output is buffered.
A step's group is split only if a buffer or the disk is full.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from providers.log import Log
from runner.engine.events import HistoryEvent
from runner.engine.messages import Lease
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.views.priority import is_cause
from runner.views.progress import Progress, step_label
from runner.views.spool import Spool

MAX_ANNOTATIONS = 10  # GitHub shows no more


class _Step:
    def __init__(self, lease: Lease, folder: Path) -> None:
        self.name = self.title = step_label(lease["step"], lease["pass"])
        self.buffer = Spool(folder)
        self.has_buffered = False


class CiLogProgress(Progress):
    def __init__(self, log: Log, spool: Path) -> None:
        super().__init__(log.text)
        self._log, self._folder = log, spool
        self._steps: dict[str, _Step] = {}  # by attempt, once they have printed
        self._live: _Step | None = None  # the step whose group is open
        self._unreported: str | None = None  # the next group waits for this attempt's outcome
        self._backlog = Spool(spool)  # notes, and the groups of steps that have finished
        self._failed: list[Node] = []

    @asynccontextmanager
    async def showing(self, run: Callable[[], Run]) -> AsyncIterator[None]:
        try:
            yield
        finally:
            for step in self._steps.values():
                self._stream(step)
            self._end_group()
            self._steps.clear()
            self._annotate(run())

    def note(self, text: str) -> None:
        self._put("text", f"{text}\n")

    def lines(self, lease: Lease, text: str) -> None:
        attempt = lease["attempt"]
        if attempt not in self._steps:
            self._steps[attempt] = _Step(lease, self._folder)
        step = self._steps[attempt]
        if step is self._live:
            self._log.text(f"{text}\n")
            return
        step.buffer.add(f"{text}\n")
        step.has_buffered = True
        if step.buffer.full or not (self._live or self._unreported):
            self._stream(step)

    def finished(self, lease: Lease) -> None:
        super().finished(lease)
        step = self._steps.pop(lease["attempt"], None)
        if step and step is self._live:
            self._unreported = lease["attempt"]
            self._end_group()
        elif step and step.has_buffered:
            self._put("group", step.title)
            for (text,) in step.buffer.drain():
                self._put("text", text)
            self._put("end", "")

    def changed(self, run: Run, entry: HistoryEvent) -> None:
        super().changed(run, entry)
        failed = (key for key, _, facts in entry["nodes"] if facts.get("status") is Status.FAILED)
        self._failed += (run.nodes[key] for key in failed)
        if self._unreported not in run.leased:
            self._unreported = None
        buffered = (step for step in self._steps.values() if step.has_buffered)
        if not (self._live or self._unreported) and (step := next(buffered, None)):
            self._stream(step)

    def _put(self, kind: str, text: str) -> None:
        if not self._live:
            self._show(kind, text)
            return
        self._backlog.add(kind, text)
        if self._backlog.full:
            self._end_group()

    def _show(self, kind: str, text: str) -> None:
        if kind == "group":
            self._log.group(text)
        elif kind == "end":
            self._log.end_group()
        else:
            self._log.text(text)

    def _stream(self, step: _Step) -> None:
        if step.has_buffered:
            self._end_group()
            self._log.group(step.title)
            self._live, step.title, step.has_buffered = step, f"{step.name} (continued)", False
            for (text,) in step.buffer.drain():
                self._log.text(text)

    def _end_group(self) -> None:
        self._log.end_group()
        self._live = None
        for kind, text in self._backlog.drain():
            self._show(kind, text)

    def _annotate(self, run: Run) -> None:
        """Annotate failures. It runs last, so that one fixed by a later pass is left out."""
        causes = [node for node in dict.fromkeys(self._failed) if is_cause(node)]
        self._failed = []
        for node in sorted(causes, key=lambda node: not _may_fail_run(node))[:MAX_ANNOTATIONS]:
            assert node.failure
            self._log.annotate(
                "error" if _may_fail_run(node) else "warning",
                node.failure["message"],
                title=f"{node.path or run.definitions.name} ({node.failure['code']})",
            )


def _may_fail_run(failed: Node) -> bool:
    """Whether this failure fails the run, or still may."""
    if any(each.is_finally for each in failed.lineage()):
        return False
    return all(each.fails_parent or not each.settled for each in failed.lineage())
