"""A shard holds no claim, so it watches the run ref to learn of a cancel or of the merge."""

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
from runner.errors import BatonError
from runner.git.remote import Origin, PushResult
from runner.project.project import Project
from runner.project.remote import lost_jobs, restore
from runner.project.remote.sources import Sources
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
    project: Project, config: JobConfig, writer: WriterInfo, sources: Sources, job_run: JobRun
) -> tuple[ShardWatch | None, bool]:
    """Gives a shard's watch on the run ref, and whether origin has a marker of its start."""
    shard, store, run = writer.get("shard"), job_run.store, job_run.store.run
    is_readable = project.has_origin and not isinstance(sources.error, RefForbidden)
    if not (shard and is_readable and run.root.scattered is not None) or job_run.is_late:
        return None, False
    assert project.repository
    origin, is_marked = project.repository.origin, False
    items = shards.current_items(run, shard["index"], shard["count"])
    has_once = any(contains_once_step(run, item) for item in items)
    if has_once and config.push and config.checkpoint and not sources.error:
        name = markers.shard_marker(shard, writer["nonce"])
        is_marked = (await markers.push_marker(origin, run.id, name)).ok
    # Read after the write, so that of two attempts that race, at least one sees the other.
    found = await lost_jobs.read_markers(project, sources, run)
    with store.change("lost jobs", clock_ran=False):
        scattered_at = restore.last_scatter(store.lines())
        known = [writer, *job_run.earlier]
        lost_jobs.note_lost_shards(run, found, scattered_at, known, among=set(items))
    ref = RunRef(origin, run.id, sources.scratch, sources.key)
    existed = sources.recorded is not None or found.was_cancelled
    return ShardWatch(store, origin, ref, shard["since"], ref_existed=existed), is_marked


class ShardWatch(Plugin):
    """Polls the run ref, and gives up the items that are no longer this shard's."""

    def __init__(
        self, store: Database, origin: Origin, ref: RunRef, since: int, *, ref_existed: bool
    ) -> None:
        """`since` is the length of the scattered history."""
        self._store, self._origin, self._ref, self._existed = store, origin, ref, ref_existed
        self._scattered = store.lines()[:since]
        self._seen: Entries | None = None
        self._given_up: set[str] = set()  # the paths of scopes in which it does nothing more
        self._lock = asyncio.Lock()
        self._looks_begun = 0
        self._error: BatonError | None = None  # of the last look

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._look()

    async def before_step(self) -> None:
        """An outage does not hold up plain steps. The polls find out when it is over."""
        if not self._error:
            await self._look()

    async def before_side_effect(self, lease: Lease) -> None:
        """Raises unless origin has answered."""
        await self._look()
        for _ in range(_POLLS_IN_OUTAGE):
            if isinstance(self._error, RefUnavailable):
                await asyncio.sleep(_POLL_SECONDS)
                await self._look()
        if self._error:
            raise self._error

    async def push(self, updates: Mapping[str, str]) -> dict[str, PushResult]:
        """Push only the branches of items that are still this shard's."""
        await self._look()
        reason = self._error.message if self._error else "The shard was stopped before its push."
        results = dict.fromkeys(updates, PushResult(False, reason=reason))
        own = {ref: commit for ref, commit in updates.items() if not self._is_given_up(ref)}
        return results if self._error else results | await self._origin.push(own)

    def _is_given_up(self, ref: str) -> bool:
        run = self._store.run
        owner = run.branch_nodes.get(branch_of(ref), run.root)
        return any(node.path in self._given_up for node in owner.lineage())

    async def _look(self) -> None:
        """Those who ask while a look is under way share the next one."""
        asked_after = self._looks_begun
        async with self._lock:
            if self._looks_begun > asked_after:
                return
            self._looks_begun += 1
            try:
                await self._read()
                self._error = None
            except (RefForbidden, RefUnavailable) as error:
                self._error = error
            except asyncio.CancelledError:
                self._looks_begun -= 1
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
        news = lines[max(shared, 1) :]
        cancelled = _cancelled_in(news)
        if self._store.run.root.key in cancelled:
            self._stop("The run was cancelled")
        elif shared == len(self._scattered) and restore.merges(news):
            self._stop("The run has gone on without this shard")
        elif cancelled:
            self._cancel_steps(cancelled)

    def _stop(self, why: str) -> None:
        if "" not in self._given_up:
            logger.info(f"{why}, so this shard does nothing more.")
            with self._store.change("leave") as run:
                self._give_up(run, run.root)

    def _cancel_steps(self, keys: list[NodeKey]) -> None:
        with self._store.change("leave") as run:
            for node in filter(None, map(run.nodes.get, keys)):
                if not in_share(run, node.parent):
                    self._give_up(run, node)
                elif not node.settled:
                    cancel(run, node.path)

    def _give_up(self, run: Run, scope: Node) -> None:
        """The lease loop stops the steps whose leases are taken back."""
        self._given_up.add(scope.path)
        shards.remove_from_share(run, scope)
        for node in list(run.leased.values()):
            if not in_share(run, node):
                revoke(run, node)
        advance(run)


def _cancelled_in(lines: list[str]) -> list[NodeKey]:
    with history.unreadable_if_damaged():
        return [
            key
            for entry in history.parse_events(lines)
            for key, _, facts in entry["nodes"]
            if facts.get("status") is Status.CANCELLED and not facts.get("cut")
        ]
