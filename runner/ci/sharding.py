"""What a shard does on origin in place of holding the run's claim."""

from __future__ import annotations

from runner.ci.config import JobContext
from runner.ci.job_run import JobRun
from runner.ci.shard_watch import ShardWatch
from runner.driver.run_context import RunContext
from runner.engine import shards
from runner.engine.once import holds_once_step
from runner.project.remote import lost_jobs, restore
from runner.project.remote.sources import Sources
from runner.store import markers
from runner.store.run_ref import RefForbidden, RunRef


async def begin_shard(
    context: JobContext, run_context: RunContext, sources: Sources, job_run: JobRun
) -> tuple[ShardWatch | None, bool]:
    """Gives its watch on the run ref, and whether origin has a marker of its start."""
    project, shard, run = context.project, context.writer.get("shard"), run_context.run
    is_readable = project.has_origin and not isinstance(sources.fault, RefForbidden)
    if not (shard and is_readable and run.root.scattered is not None) or job_run.is_late:
        return None, False
    origin, request, is_marked = run_context.repository.origin, context.request, False
    items = shards.current_items(run, shard["index"], shard["count"])
    has_once = any(holds_once_step(run, item) for item in items)
    if has_once and request.push and request.checkpoint and not sources.fault:
        name = markers.shard_marker(shard, context.writer["nonce"])
        is_marked = (await markers.put(origin, run.id, name)).ok
    # Read after the write, so that of two attempts that race, at least one sees the other.
    found = await lost_jobs.read_markers(project, sources, run)
    with run_context.store.change("lost jobs", clock_ran=False):
        scattered_at = restore.last_scatter(run_context.store.lines())
        known = [context.writer, *job_run.earlier]
        lost_jobs.note_lost_shards(run, found, scattered_at, known, among=set(items))
    ref = RunRef(origin, run.id, sources.scratch, context.state_key)
    existed = sources.recorded is not None or found.was_cancelled
    return ShardWatch(run_context, ref, shard["since"], ref_existed=existed), is_marked
