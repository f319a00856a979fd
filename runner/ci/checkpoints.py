"""Checkpoints: driver plug-ins that save the run to the handoff and the run ref as it goes."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.driver.plugin import Plugin
from runner.driver.push_pace import PushSchedule
from runner.driver.task import Task
from runner.engine.events import HistoryEvent
from runner.engine.lineage import reported_branches
from runner.engine.messages import Lease
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.git.bundle_format import read_header
from runner.git.errors import CredentialsExpired
from runner.git.remote import PushResult
from runner.project.remote.parked import pointers_of
from runner.project.run_workspace import RunWorkspace
from runner.store.claim import Claim
from runner.store.database import Database
from runner.store.handoff_writer import HandoffWriter
from runner.store.home import RunFolder
from runner.store.logs import StepLog
from runner.store.run_ref import BranchRefused, RecordRefs, RefForbidden, RefUnavailable

logger = logging.getLogger(__name__)

_REF_PAUSE = 2.0  # batches a burst of reports, yet gets each to origin within 5 seconds
_POLL_SECONDS = 0.02
_MAX_HANDOFF_PAUSE = 2.0
_PAUSE_FACTOR = 9  # handoff updates take at most a tenth of the time

_BundleContents = tuple[Mapping[str, str], Mapping[str, str]]  # the branches and the kept refs


class _Report(NamedTuple):
    """A history event that moved a branch."""

    line: int
    branch: str
    commit: str


class _Checkpoint(Plugin):
    """Base class that follows the run's history, to copy it off this machine."""

    def __init__(self, store: Database, workspace: RunWorkspace) -> None:
        self._store, self._workspace = store, workspace
        self._sent = 0  # history lines given to the writer, which buffers any it cannot write
        self._lock = asyncio.Lock()
        self._changed = asyncio.Event()
        self._changed.set()
        store.listeners.append(self._on_event)

    def _on_event(self, event: HistoryEvent) -> None:
        self._changed.set()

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
        self._bundled: object = None  # the branches and kept refs that the file holds
        self._new_files: list[Path] = []

    def _on_event(self, event: HistoryEvent) -> None:
        super()._on_event(event)
        for _, _, facts in event["nodes"]:
            for record in facts.get("run_files", ())[-1:]:
                digests = (each["sha256"] for each in record["files"] if "sha256" in each)
                self._new_files += (self._folder.artifacts / digest for digest in digests)

    async def prepare(self) -> None:
        if self._store.run.root.memory:  # its sessions have just been brought in
            self._new_files.append(self._folder.sessions)
            self._changed.set()

    def after_report(self, task: Task) -> None:
        folder, lease = self._folder, task.lease
        self._new_files += StepLog(folder.logs, lease["step"], lease["pass"]).paths
        artifacts = task.result.get("artifacts", ())
        self._new_files += (folder.artifacts / each["sha256"] for each in artifacts)
        if task.result.get("session"):
            self._new_files.append(folder.sessions)
        self._changed.set()

    async def run_in_background(self) -> None:
        clock, warned = asyncio.get_running_loop().time, False
        while True:
            await self._changed.wait()
            started = clock()
            try:
                await self.save()
            except BatonError as error:  # the last update decides whether the job fails
                if not warned:
                    logger.warning(error.message)
                warned = True
            await asyncio.sleep(min((clock() - started) * _PAUSE_FACTOR, _MAX_HANDOFF_PAUSE))

    async def before_side_effect(self, lease: Lease) -> None:
        await self.save()

    async def save(self) -> None:
        await asyncio.shield(self._save())  # a thread cannot be cancelled, and order matters

    async def _save(self) -> None:
        async with self._lock:
            self._changed.clear()
            run = self._store.run
            lines = self._lines_before(run.revision)
            bundle = await self._bundle(self._unpushed(reported_branches(run)))
            self._sent += len(lines)
            await asyncio.sleep(0)  # `after_report` runs one loop iteration after its event
            changed, self._new_files = self._new_files, []
            await asyncio.to_thread(self._writer.update, lines, bundle=bundle, changed=changed)
            while self._writer.left_out:
                logger.warning(
                    f"the run's {self._writer.left_out.pop(0)} have outgrown the "
                    "handoff's limits, so later jobs will not have them."
                )

    async def _bundle(self, branches: dict[str, str]) -> Path | None:
        """Return the bundle of unpushed commits, rewriting it only if its contents have changed."""
        if self._workspace.has_commits:
            kept = await self._workspace.kept_work()
            if (branches, kept) != self._bundled:
                self._bundled = None
                await self._workspace.bundler.write(self._file, branches, kept)
                self._bundled = branches, kept
        return self._file if self._file.exists() else None


class RefCheckpoint(_Checkpoint):
    """Keeps the run ref on origin up to date.

    Every write is made under the claim, and raises `claim_lost` if the claim is gone.

    The ref never has a report without its commits. Commits that are about to be pushed on their
    branch are not also bundled: the history from that report on is held back until that push.
    """

    def __init__(
        self,
        store: Database,
        workspace: RunWorkspace,
        schedule: PushSchedule,
        claim: Claim,
        scratch: Path,
        record_refs: Callable[[Run], RecordRefs | None],
    ) -> None:
        super().__init__(store, workspace)
        self._schedule, self._claim, self._record_refs = schedule, claim, record_refs
        self._bundle = _RefBundle(workspace, claim, scratch)
        self._start = store.run.revision  # the first write has at least these lines
        self._written = 0  # history lines that origin is known to have
        self._tips: dict[str, str] = {}  # branch tips as of those lines
        self._reports = [_Report(0, *each) for each in reported_branches(store.run).items()]
        self._pushed: dict[str, str] = {}  # branch -> the reported tip that went with a write
        schedule.listeners.append(self._changed.set)

    def _on_event(self, event: HistoryEvent) -> None:
        super()._on_event(event)
        run = self._store.run
        for key, _, facts in event["nodes"]:
            if facts.get("tip") not in (None, run.base["commit"]):
                self._reports.append(_Report(event["n"], run.branch(run.nodes[key]), facts["tip"]))

    async def start(self) -> None:
        await self._claim.keep()

    async def run_in_background(self) -> None:
        while True:
            await self._changed.wait()
            await self._schedule.pace.wait()
            with suppress(RefForbidden, RefUnavailable):  # if it persists, the claim expires
                await self._write({}, 0)
            await asyncio.sleep(_REF_PAUSE)

    async def before_side_effect(self, lease: Lease) -> None:
        """Wait until origin has all the history so far."""
        revision = self._store.run.revision
        while self._written < revision:
            if any(each.line < revision and self._is_due(each) for each in self._reports):
                with self._schedule.pace.unthrottled():
                    await asyncio.sleep(_POLL_SECONDS)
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
        last = max((each.line for each in self._reports_pushed_by(updates)), default=0)
        revision = max(last + 1, self._start)
        try:
            try:
                await self._write(updates, revision)
            except BranchRefused as refusal:
                if all(result.stale for result in refusal.results.values()):
                    return refusal.results  # the caller may merge with origin and try again
                # One refused branch must not hold back the history, or the other branches.
                await self._write({}, revision)
                return await self._workspace.repository.origin.push(updates)
        except BatonError as error:
            if error.code is Code.CLAIM_LOST:
                self._changed.set()  # `run_in_background` then stops the job
            return dict.fromkeys(updates, PushResult.from_error(error))
        return dict.fromkeys(updates, PushResult(True))

    def _reports_pushed_by(self, updates: Mapping[str, str]) -> list[_Report]:
        """Return the reports whose commits these branch updates push."""
        pushed = (each for each in self._reports if f"refs/heads/{each.branch}" in updates)
        return [each for each in pushed if self._schedule.is_under_way(each.branch, each.line)]

    def _is_due(self, report: _Report) -> bool:
        """Return whether the report's commit still waits for a scheduled push."""
        is_pushed = report.commit == self._store.run.branch_nodes[report.branch].pushed
        return not is_pushed and self._schedule.is_due(report.branch, report.line)

    async def _write(
        self, updates: Mapping[str, str], at_least: int, *, release: bool = False
    ) -> None:
        """Write the history up to the first report whose push is still due, or `at_least` lines."""
        async with self._lock:
            self._changed.clear()
            pushing = dict.fromkeys(self._reports_pushed_by(updates))
            due = [each for each in self._reports if self._is_due(each) and each not in pushing]
            revision = max(due[0].line if due else self._store.run.revision, at_least)
            is_stale = revision > self._written or self._bundle.has_deferred
            if not (updates or release or (is_stale and revision >= max(self._sent, self._start))):
                return
            revision = max(revision, self._sent)
            tips = self._tips | {r.branch: r.commit for r in self._reports if r.line < revision}
            pushed = self._pushed | {each.branch: each.commit for each in pushing}
            to_bundle = {b: c for b, c in self._unpushed(tips).items() if c != pushed.get(b)}
            later = [each.commit for each in due if each.line >= revision]
            try:
                lines, bundle = self._lines_before(revision), None
                if self._workspace.has_commits:
                    bundle = await self._bundle.update(to_bundle, list(updates.values()), later)
                self._sent, self._claim.pointers = revision, pointers_of(self._store.run)
                record = self._record_refs(self._store.run) if release else None
                await self._claim.write(
                    lines, bundle=bundle, branches=updates, release=release, record=record
                )
            except BaseException:
                self._changed.set()
                raise
            self._bundle.accept()
            self._written, self._tips, self._pushed = revision, tips, pushed
            self._reports = [each for each in self._reports if each.line >= revision]


class _RefBundle:
    """The run ref's git bundle. Each extends the last, so origin stores a commit only once."""

    def __init__(self, workspace: RunWorkspace, claim: Claim, scratch: Path) -> None:
        self._workspace, self._inherited = workspace, claim.inherited
        self._stored, self._spare = scratch / "ref-1.bundle", scratch / "ref-2.bundle"
        self._contents: _BundleContents | None = None  # of the stored one, if this job wrote it
        self._pending: _BundleContents | None = None  # of the spare one
        self.has_deferred = False  # whether a kept ref waits for a later write

    async def update(
        self, branches: Mapping[str, str], being_pushed: Collection[str], later: Collection[str]
    ) -> Path | None:
        """Return the bundle for a write that pushes `being_pushed`. `later` commits follow it."""
        if self._inherited:
            await asyncio.to_thread(self._inherited.write_bundle, self._stored)
            self._inherited = None
        self._pending, file = None, self._stored
        contents = branches, await self._kept_refs(later)
        if contents != self._contents:
            earlier, file = self._stored if self._stored.exists() else None, self._spare
            file.unlink(missing_ok=True)
            await self._workspace.bundler.write(
                file, *contents, for_origin=True, being_pushed=being_pushed, earlier=earlier
            )
            self._pending = contents
        return file if file.exists() else None

    def accept(self) -> None:
        """Record that origin accepted the last update."""
        if self._pending:
            self._contents, self._pending = self._pending, None
            self._stored, self._spare = self._spare, self._stored

    async def _kept_refs(self, later: Collection[str]) -> dict[str, str]:
        """Return the kept refs to bundle. A new one that overlaps `later` waits for that push."""
        kept, stored = await self._workspace.kept_work(), {}
        if kept and self._stored.exists():
            with suppress(BatonError):
                stored = read_header(self._stored).heads
        new = [r for r in kept if r not in stored and not self._workspace.may_be_the_users(kept[r])]
        waiting = {r for r in new if await self._workspace.bundler.overlaps(kept[r], later)}
        self.has_deferred = bool(waiting)
        return {r: c for r, c in kept.items() if r in stored or (r in new and r not in waiting)}
