"""Run a job as a shard. It holds no claim, so it polls the run ref for a cancel or the merge."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from itertools import takewhile

from runner.ci.config import JobConfig
from runner.ci.job_run import JobRun
from runner.driver.plugin import Plugin
from runner.engine import history, shards
from runner.engine.advance import advance, in_share
from runner.engine.controls import cancel
from runner.engine.events import NodeKey
from runner.engine.leasing import revoke
from runner.engine.messages import Lease
from runner.engine.node import Node
from runner.engine.once import contains_once_step
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.teardown import has_outcome
from runner.errors import BatonError
from runner.git.remote import Origin, PushResult
from runner.project.project import Project
from runner.project.remote import lost_jobs, restore
from runner.project.remote.sources import RunSources
from runner.store import markers
from runner.store.database import Database
from runner.store.manifest import WriterInfo
from runner.store.ref_tree import Entries
from runner.store.run_ref import RefForbidden, RefUnavailable, RunRef
from runner.workspace.origin_branches import branch_of

logger = logging.getLogger(__name__)

_POLL_SECONDS = 5.0
_POLLS_IN_OUTAGE = 9


async def begin_shard(
    project: Project, config: JobConfig, writer: WriterInfo, sources: RunSources, job_run: JobRun
) -> tuple[ShardWatch | None, bool]:
    """Return the shard's watch on the run ref, and whether its start marker reached origin."""
    shard, store, run = writer.get("shard"), job_run.store, job_run.store.run
    is_readable = project.has_origin and not isinstance(sources.error, RefForbidden)
    if not (shard and is_readable and run.root.scattered is not None) or job_run.is_late:
        return None, False
    assert project.repository
    origin, has_marker = project.repository.origin, False
    items = shards.current_items(run, shard["index"], shard["count"])
    has_once = any(contains_once_step(run, item) for item in items)
    if has_once and config.push and config.checkpoint and not sources.error:
        name = markers.shard_marker(shard, writer["nonce"])
        has_marker = (await markers.push_marker(origin, run.id, name)).ok
    # Read after the write, so that of two attempts that race, at least one sees the other.
    found = await lost_jobs.read_markers(project, sources, run)
    with store.change("lost jobs", clock_ran=False):
        scattered_at = restore.last_scatter(store.lines())
        known = [writer, *job_run.earlier]
        lost_jobs.record_lost_shards(run, found, scattered_at, known, among=set(items))
    ref = RunRef(origin, run.id, sources.scratch, sources.key)
    existed = sources.recorded is not None or found.was_cancelled
    return ShardWatch(store, origin, ref, shard["since"], ref_existed=existed), has_marker


def take_share(job_run: JobRun, index: int, count: int) -> None:
    store, run = job_run.store, job_run.store.run
    is_past = run.root.scattered is None and (
        has_outcome(run) or restore.has_merge_event(store.lines())
    )
    if is_past or job_run.is_late:
        logger.info("The run has gone on without this shard, which has nothing to do.")
        shards.take_empty_share(run)
    else:
        shards.take_share(run, index, count)


class ShardWatch(Plugin):
    """Polls the run ref, and gives up the items that are no longer this shard's."""

    def __init__(
        self, store: Database, origin: Origin, ref: RunRef, since: int, *, ref_existed: bool
    ) -> None:
        self._store, self._origin, self._ref, self._existed = store, origin, ref, ref_existed
        self._scattered = store.lines()[:since]  # the history up to the scatter
        self._seen: Entries | None = None
        self._dropped: set[str] = set()  # paths of the scopes that this shard has dropped
        self._lock = asyncio.Lock()
        self._polls_started = 0
        self._error: BatonError | None = None  # of the last poll

    async def run_in_background(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._poll()

    async def before_step(self) -> None:
        """Poll, except in an outage, which must not delay steps that have no side effect."""
        if not self._error:
            await self._poll()

    async def before_side_effect(self, lease: Lease) -> None:
        """Poll, waiting out a short outage. Raise if origin still cannot be read."""
        await self._poll()
        for _ in range(_POLLS_IN_OUTAGE):
            if isinstance(self._error, RefUnavailable):
                await asyncio.sleep(_POLL_SECONDS)
                await self._poll()
        if self._error:
            raise self._error

    async def push(self, updates: Mapping[str, str]) -> dict[str, PushResult]:
        """Push only the branches of items that are still this shard's."""
        await self._poll()
        reason = self._error.message if self._error else "The shard was stopped before its push."
        results = dict.fromkeys(updates, PushResult(False, reason=reason))
        own = {ref: commit for ref, commit in updates.items() if not self._is_dropped(ref)}
        return results if self._error else results | await self._origin.push(own)

    def _is_dropped(self, ref: str) -> bool:
        run = self._store.run
        owner = run.branch_nodes.get(branch_of(ref), run.root)
        return any(node.path in self._dropped for node in owner.lineage())

    async def _poll(self) -> None:
        """Read the run ref. Callers that arrive during a read share the next one."""
        polls_before = self._polls_started
        async with self._lock:
            if self._polls_started > polls_before:
                return
            self._polls_started += 1
            try:
                await self._read()
                self._error = None
            except (RefForbidden, RefUnavailable) as error:
                self._error = error
            except asyncio.CancelledError:
                self._polls_started -= 1
                raise

    async def _read(self) -> None:
        tip = await self._ref.read_tip()
        if tip.entries == self._seen:
            return
        if state := await self._ref.state(tip):
            self._follow(state.lines())
        elif self._existed:
            self._stop("The run has been removed from origin")
        self._seen, self._existed = tip.entries, bool(state)

    def _follow(self, lines: list[str]) -> None:
        pairs = zip(lines, self._scattered, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        new_lines = lines[max(shared, 1) :]
        cancelled = _cancelled_in(new_lines)
        if self._store.run.root.key in cancelled:
            self._stop("The run was cancelled")
        elif shared == len(self._scattered) and restore.has_merge_event(new_lines):
            self._stop("The run has gone on without this shard")
        elif cancelled:
            self._cancel_steps(cancelled)

    def _stop(self, why: str) -> None:
        if "" not in self._dropped:
            logger.info(f"{why}, so this shard does nothing more.")
            with self._store.change("leave") as run:
                self._drop(run, run.root)

    def _cancel_steps(self, keys: list[NodeKey]) -> None:
        with self._store.change("leave") as run:
            for node in filter(None, map(run.nodes.get, keys)):
                if not in_share(run, node.parent):
                    self._drop(run, node)
                elif not node.settled:
                    cancel(run, node.path)

    def _drop(self, run: Run, scope: Node) -> None:
        """Drop a scope from the share and revoke its leases, so the lease loop stops its steps."""
        self._dropped.add(scope.path)
        shards.remove_from_share(run, scope)
        for node in list(run.leased.values()):
            if not in_share(run, node):
                revoke(run, node)
        advance(run)


def _cancelled_in(lines: list[str]) -> list[NodeKey]:
    with history.unreadable_if_damaged():
        return [
            key
            for event in history.parse_events(lines)
            for key, _, facts in event["nodes"]
            # A run with `finally` is not yet cancelled itself, but has recorded that outcome.
            if (facts.get("pending_outcome") or facts).get("status") == Status.CANCELLED
            and not facts.get("cut")
        ]
