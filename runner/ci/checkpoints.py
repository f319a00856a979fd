"""Keeping the handoff and the run ref up to date while a driver works."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.ci.ref_bundle import RefBundle
from runner.driver.plugin import Plugin
from runner.driver.push_pace import PushSchedule
from runner.driver.task import Task
from runner.engine.events import HistoryEvent
from runner.engine.lineage import reported_branches
from runner.engine.messages import Lease
from runner.errors import BatonError, Code
from runner.git.errors import CredentialsExpired
from runner.git.remote import PushResult
from runner.project.run_workspace import RunWorkspace
from runner.store.claim import Claim
from runner.store.database import Database
from runner.store.handoff_writer import HandoffWriter
from runner.store.home import RunFolder
from runner.store.logs import StepLog
from runner.store.run_ref import BranchRefused, RefForbidden, RefUnavailable

logger = logging.getLogger(__name__)

_REF_PAUSE = 2.0  # so that a report is on origin within 5 seconds, and a burst is one write
_POLL = 0.02
_LONGEST_REST = 2.0
_REST_PER_SECOND_OF_WORK = 9  # updates take at most a tenth of the time


class _Report(NamedTuple):
    """A line of history that moved a branch."""

    line: int
    branch: str
    commit: str


class _Checkpoint(Plugin):
    """Follows the run's history, to copy it somewhere that outlasts this machine."""

    def __init__(self, store: Database, workspace: RunWorkspace) -> None:
        self._store, self._workspace = store, workspace
        self._sent = 0  # lines of history. The writers keep those that they could not write.
        self._lock = asyncio.Lock()
        self._news = asyncio.Event()
        self._news.set()
        store.listeners.append(self._notice)

    def _notice(self, entry: HistoryEvent) -> None:
        self._news.set()

    def _lines_before(self, revision: int) -> list[str]:
        return self._store.lines(self._sent)[: revision - self._sent]

    def _unpushed(self, tips: Mapping[str, str]) -> dict[str, str]:
        owners = self._store.run.branch_nodes
        return {branch: tip for branch, tip in tips.items() if tip != owners[branch].pushed}


class HandoffCheckpoint(_Checkpoint):
    """Keeps the handoff folder up to date, for the next job."""

    hands_off = True

    def __init__(
        self,
        store: Database,
        workspace: RunWorkspace,
        folder: RunFolder,
        writer: HandoffWriter,
        scratch: Path,
    ) -> None:
        super().__init__(store, workspace)
        self._folder, self._writer = folder, writer
        self._file = scratch / "handoff.bundle"
        self._bundled: object = None  # what the file was written for
        self._changed: list[Path] = []

    def after_report(self, task: Task) -> None:
        folder, lease = self._folder, task.lease
        self._changed += StepLog(folder.logs, lease["step"], lease["pass"]).paths
        self._changed += (folder.artifacts / a["sha256"] for a in task.result.get("artifacts", ()))
        if task.result.get("session"):
            self._changed.append(folder.sessions)
        self._news.set()

    async def keep_up(self) -> None:
        clock, warned = asyncio.get_running_loop().time, False
        while True:
            await self._news.wait()
            began = clock()
            try:
                await self.save()
            except BatonError as error:  # the last update decides whether the job fails
                if not warned:
                    logger.warning(error.message)
                warned = True
            await asyncio.sleep(min((clock() - began) * _REST_PER_SECOND_OF_WORK, _LONGEST_REST))

    async def before_side_effect(self, lease: Lease) -> None:
        await self.save()

    async def save(self) -> None:
        await asyncio.shield(self._save())  # a thread cannot be cancelled, and order matters

    async def _save(self) -> None:
        async with self._lock:
            self._news.clear()
            run = self._store.run
            lines = self._lines_before(run.revision)
            bundle = await self._bundle(self._unpushed(reported_branches(run)))
            self._sent += len(lines)
            await asyncio.sleep(0)  # `after_report` comes a turn of the loop after its line
            changed, self._changed = self._changed, []
            await asyncio.to_thread(self._writer.update, lines, bundle=bundle, changed=changed)
            while self._writer.left_out:
                logger.warning(
                    f"the run's {self._writer.left_out.pop(0)} have outgrown the "
                    "handoff's limits, so later jobs will not have them."
                )

    async def _bundle(self, branches: dict[str, str]) -> Path | None:
        """Written again only when its contents change."""
        if self._workspace.has_commits:
            kept = await self._workspace.kept_work()
            if (branches, kept) != self._bundled:
                self._bundled = None
                await self._workspace.bundler.write(self._file, branches, kept)
                self._bundled = branches, kept
        return self._file if self._file.exists() else None


class RefCheckpoint(_Checkpoint):
    """Keeps the run ref on origin up to date.

    Every write is made under the claim, and raises `claim_lost` once that is gone.

    A report is never in the ref without its commits. Those that are about to be pushed on their
    branch are not bundled as well: the history from that report on waits, and goes with the push.
    """

    def __init__(
        self,
        store: Database,
        workspace: RunWorkspace,
        schedule: PushSchedule,
        claim: Claim,
        scratch: Path,
    ) -> None:
        super().__init__(store, workspace)
        self._schedule, self._claim = schedule, claim
        self._bundle = RefBundle(workspace, claim, scratch)
        self._start = store.run.revision  # the first write has at least these lines
        self._written = 0  # lines that origin is known to have
        self._tips: dict[str, str] = {}  # as of those lines
        self._reports = [_Report(0, *each) for each in reported_branches(store.run).items()]
        self._pushed: dict[str, str] = {}  # branch -> the reported tip that went with a write
        schedule.listeners.append(self._news.set)

    def _notice(self, entry: HistoryEvent) -> None:
        super()._notice(entry)
        run = self._store.run
        for key, _, facts in entry["nodes"]:
            if facts.get("tip") not in (None, run.base["commit"]):
                self._reports.append(_Report(entry["n"], run.branch(run.nodes[key]), facts["tip"]))

    async def start(self) -> None:
        await self._claim.keep()

    async def keep_up(self) -> None:
        while True:
            await self._news.wait()
            await self._schedule.pace.wait()
            with suppress(RefForbidden, RefUnavailable):  # if it lasts, the claim runs out
                await self._write({}, 0)
            await asyncio.sleep(_REF_PAUSE)

    async def before_side_effect(self, lease: Lease) -> None:
        """Wait until origin has all the history so far."""
        revision = self._store.run.revision
        while self._written < revision:
            if any(each.line < revision and self._is_due(each) for each in self._reports):
                with self._schedule.pace.hurrying():
                    await asyncio.sleep(_POLL)
                continue
            try:
                await self._write({}, revision)
            except (RefForbidden, RefUnavailable):
                await asyncio.sleep(_REF_PAUSE)

    async def finish(self) -> None:
        await self._claim.wait_for_writes()

    async def release(self) -> None:
        """Make the last write, which also releases the claim."""
        try:
            await self._write({}, self._store.run.revision, release=True)
        except BatonError as error:
            if isinstance(error, CredentialsExpired) or error.code is Code.CLAIM_LOST:
                raise
            logger.warning(f"the run ref lacks this job's last reports. {error}")
            await self._claim.release()

    async def push(self, updates: Mapping[str, str]) -> dict[str, PushResult]:
        """Push branches, in one atomic push with the history that records them."""
        last = max((each.line for each in self._going_with(updates)), default=0)
        revision = max(last + 1, self._start)
        try:
            try:
                await self._write(updates, revision)
            except BranchRefused as refusal:
                if all(result.stale for result in refusal.results.values()):
                    return refusal.results  # they may yet be merged with what is there
                # One refused branch must not hold back the history, or the other branches.
                await self._write({}, revision)
                return await self._workspace.repository.origin.push(updates)
        except BatonError as error:
            if error.code is Code.CLAIM_LOST:
                self._news.set()  # `keep_up` then stops the job
            return dict.fromkeys(updates, PushResult.from_error(error))
        return dict.fromkeys(updates, PushResult(True))

    def _going_with(self, updates: Mapping[str, str]) -> list[_Report]:
        pushed = (each for each in self._reports if f"refs/heads/{each.branch}" in updates)
        return [each for each in pushed if self._schedule.is_under_way(each.branch, each.line)]

    def _is_due(self, report: _Report) -> bool:
        is_there = report.commit == self._store.run.branch_nodes[report.branch].pushed
        return not is_there and self._schedule.is_due(report.branch, report.line)

    async def _write(
        self, updates: Mapping[str, str], at_least: int, *, release: bool = False
    ) -> None:
        """Write the history up to the first report whose push is still due, or `at_least` lines."""
        async with self._lock:
            self._news.clear()
            going = dict.fromkeys(self._going_with(updates))
            due = [each for each in self._reports if self._is_due(each) and each not in going]
            revision = max(due[0].line if due else self._store.run.revision, at_least)
            is_news = revision > self._written or self._bundle.has_deferred
            if not (updates or release or (is_news and revision >= max(self._sent, self._start))):
                return
            revision = max(revision, self._sent)
            tips = self._tips | {r.branch: r.commit for r in self._reports if r.line < revision}
            pushed = self._pushed | {each.branch: each.commit for each in going}
            held = {b: tip for b, tip in self._unpushed(tips).items() if tip != pushed.get(b)}
            later = [each.commit for each in due if each.line >= revision]
            try:
                lines, bundle = self._lines_before(revision), None
                if self._workspace.has_commits:
                    bundle = await self._bundle.update(held, list(updates.values()), later)
                self._sent = revision
                await self._claim.write(lines, bundle=bundle, branches=updates, release=release)
            except BaseException:
                self._news.set()
                raise
            self._bundle.accept()
            self._written, self._tips, self._pushed = revision, tips, pushed
            self._reports = [each for each in self._reports if each.line >= revision]
