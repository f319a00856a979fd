"""Finding the jobs that may have run a `once` step, and whose record this job lacks."""

from __future__ import annotations

from collections.abc import Iterable

from runner.engine import history, shards
from runner.engine.events import LostJob
from runner.engine.node import Node
from runner.engine.once import contains_once_step, record_lost_job
from runner.engine.run import Run
from runner.project.project import Project
from runner.project.remote.sources import Sources
from runner.store import markers
from runner.store.handoff import Handoff
from runner.store.manifest import Shard, WriterInfo, describe_writer
from runner.store.markers import Markers


async def read_markers(project: Project, sources: Sources, run: Run) -> Markers:
    matter = run.root.scattered is not None or contains_once_step(run, run.root)
    if sources.error or not (matter and project.repository and project.has_origin):
        return markers.parse_markers(())
    return markers.parse_markers(await markers.list_markers(project.repository.origin, run.id))


def note_removals(run: Run, found: Markers) -> None:
    for name in found.removals:
        why = "This run's record was removed from origin by `baton clean`"
        record_lost_job(run, [run.root], LostJob(id=name, why=why))


def note_lost_shards(
    run: Run,
    found: Markers,
    scattered_at: int,
    known: Iterable[WriterInfo],
    among: set[Node] | None = None,
) -> None:
    """Those that began on the open scatter, and are not among the `known` writers."""
    nonces = {writer["nonce"] for writer in known}
    for nonce, shard in found.shards.items():
        if shard["since"] > scattered_at and nonce not in nonces:
            items = shards.current_items(run, shard["index"], shard["count"])
            items = [item for item in items if among is None or item in among]
            record_lost_job(run, items, LostJob(id=nonce, why=_is_missing(shard)))


def note_left_out(run: Run, handoff: Handoff) -> list[str]:
    """For a job whose last part the run goes on without. Gives what of that cannot be undone."""
    told, whose = [], describe_writer(handoff.writer)
    for key, node in history.load(handoff.lines()).nodes.items():
        ours = run.nodes.get(key)
        if node.delivery and node.delivery["result"] != "nothing" and not (ours and ours.delivery):
            told.append(f"{node.path} was delivered by {whose}, which the run's record lacks.")
        if not (node.has_action and node.step.once and node.attempts):
            continue
        if not (ours and len(ours.attempts) >= len(node.attempts)):
            # Its own node may not have been made yet.
            nearest = next(run.latest[n.path] for n in node.lineage() if n.path in run.latest)
            why = f"It was started by {whose}, which the run went on without"
            record_lost_job(run, [nearest], LostJob(id=handoff.writer["nonce"], why=why))
    return told


def _is_missing(shard: Shard) -> str:
    return f"Shard {shard['index']}/{shard['count']} began, and its handoff is missing"
