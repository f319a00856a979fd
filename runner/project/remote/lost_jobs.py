"""Detect lost jobs: those that may have run a `once` step, but whose history is missing."""

from collections.abc import Iterable

from runner.engine import history, shards
from runner.engine.events import LostJob
from runner.engine.node import Node
from runner.engine.once import contains_once_step, record_lost_job
from runner.engine.run import Run
from runner.project.project import Project
from runner.project.remote.sources import RunSources
from runner.store.handoff import Handoff
from runner.store.manifest import WriterInfo, describe_writer
from runner.store.markers import Markers, list_markers, parse_markers


async def read_markers(project: Project, sources: RunSources, run: Run) -> Markers:
    """Read the run's markers from origin, if it has an open scatter or a `once` step."""
    relevant = run.root.scattered is not None or contains_once_step(run, run.root)
    if sources.error or not (relevant and project.repository and project.has_origin):
        return parse_markers(())
    return parse_markers(await list_markers(project.repository.origin, run.id))


def record_removals(run: Run, found: Markers) -> None:
    for name in found.removals:
        why = "This run's record was removed from origin by `baton clean`"
        record_lost_job(run, [run.root], LostJob(id=name, why=why))


def record_lost_shards(
    run: Run,
    found: Markers,
    scattered_at: int,
    known: Iterable[WriterInfo],
    among: set[Node] | None = None,
) -> None:
    """Record as lost the shards of the open scatter that started but are not in `known`."""
    nonces = {writer["nonce"] for writer in known}
    for nonce, shard in found.shards.items():
        if shard["since"] > scattered_at and nonce not in nonces:
            items = shards.current_items(run, shard["index"], shard["count"])
            items = [item for item in items if among is None or item in among]
            why = f"Shard {shard['index']}/{shard['count']} began, and its handoff is missing"
            record_lost_job(run, items, LostJob(id=nonce, why=why))


def record_discarded_job(run: Run, handoff: Handoff) -> list[str]:
    """Record a discarded handoff's `once` steps as lost. Return notices of its deliveries."""
    notices, writer_name = [], describe_writer(handoff.writer)
    for key, node in history.load(handoff.lines()).nodes.items():
        ours = run.nodes.get(key)
        if node.delivery and node.delivery["result"] != "nothing" and not (ours and ours.delivery):
            notices.append(
                f"{node.path} was delivered by {writer_name}, which the run's record lacks."
            )
        if not (node.has_action and node.step.once and node.attempts):
            continue
        if not (ours and len(ours.attempts) >= len(node.attempts)):
            # The step's node may not exist yet in this run, so use its nearest ancestor.
            nearest = next(run.latest[n.path] for n in node.lineage() if n.path in run.latest)
            why = f"It was started by {writer_name}, which the run went on without"
            record_lost_job(run, [nearest], LostJob(id=handoff.writer["nonce"], why=why))
    return notices
