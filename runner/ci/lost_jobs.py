"""Finding the jobs that may have run a `once` step, and whose record this job lacks."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from providers.job import Job
from runner.ci.sources import Sources
from runner.driver.capabilities import DriverSettings
from runner.engine import history, shards
from runner.engine.events import LostJob
from runner.engine.node import Node
from runner.engine.once import holds_once_step, note_lost_job
from runner.engine.requests import Capabilities
from runner.engine.run import Run
from runner.project.project import Project
from runner.store import markers
from runner.store.handoff import Handoff
from runner.store.manifest import Shard, Writer, describe
from runner.store.markers import Markers


async def read_markers(project: Project, sources: Sources, run: Run) -> Markers:
    matter = run.root.scattered is not None or holds_once_step(run, run.root)
    if sources.fault or not (matter and project.repository and project.has_origin):
        return markers.parse(())
    return markers.parse(await markers.listed(project.repository.origin, run.id))


def note_removals(run: Run, found: Markers) -> None:
    for name in found.removals:
        why = "This run's record was removed from origin by `baton clean`"
        note_lost_job(run, [run.root], LostJob(id=name, why=why))


def note_new_start(run: Run, job: Job, found: Markers) -> None:
    """For a run that has just been started, perhaps not for the first time."""
    note_removals(run, found)
    if job.rerun or found.shards:
        why = "This pipeline ran before, and this job was given no record of that"
        note_lost_job(run, [run.root], LostJob(id=_attempt_id(job), why=why))


def note_last_attempt(
    run: Run, job: Job, earlier: Sequence[Writer], settings: DriverSettings
) -> None:
    """For a job that leaves no trace on origin. It could take only what this attempt can."""
    if job.rerun and not any(_is_last_attempt(job, writer) for writer in earlier):
        can = Capabilities(env=settings.env, labels=list(settings.labels), setup=settings.setup)
        if settings.only is not None:
            can["only"] = settings.only
        why = f"The job {job.name!r} ran before, and the handoff of that attempt is missing"
        scopes = [run.root] if run.share is None else run.share
        # A job may call Baton several times, and declare something else each time.
        lost = LostJob(id=f"{_attempt_id(job)} {json.dumps(can)}", why=why, can=can)
        note_lost_job(run, sorted(scopes, key=lambda node: node.order), lost)


def note_lost_shards(
    run: Run,
    found: Markers,
    scattered_at: int,
    known: Iterable[Writer],
    among: set[Node] | None = None,
) -> None:
    """Those that began on the open scatter, and are not among the `known` writers."""
    nonces = {writer["nonce"] for writer in known}
    for nonce, shard in found.shards.items():
        if shard["since"] > scattered_at and nonce not in nonces:
            items = shards.current_items(run, shard["index"], shard["count"])
            items = [item for item in items if among is None or item in among]
            note_lost_job(run, items, LostJob(id=nonce, why=_is_missing(shard)))


def note_left_out(run: Run, handoff: Handoff) -> list[str]:
    """For a job whose last part the run goes on without. Gives what of that cannot be undone."""
    told, whose = [], describe(handoff.writer)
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
            note_lost_job(run, [nearest], LostJob(id=handoff.writer["nonce"], why=why))
    return told


def _is_missing(shard: Shard) -> str:
    return f"Shard {shard['index']}/{shard['count']} began, and its handoff is missing"


def _attempt_id(job: Job) -> str:
    return f"{job.identity} {job.pipeline}.{job.attempt}"


def _is_last_attempt(job: Job, writer: Writer) -> bool:
    if (writer["pipeline"], writer["job"]) != (job.pipeline, job.identity):
        return False
    if job.retries:
        return writer.get("retries", 0) == job.retries - 1
    return writer["attempt"] == job.attempt - 1
