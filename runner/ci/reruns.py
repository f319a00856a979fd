"""Noting the earlier attempts of a re-run job, which may have run a `once` step unrecorded."""

import json
from collections.abc import Sequence

from providers.job import Job
from runner.driver.capabilities import DriverSettings
from runner.engine.events import LostJob
from runner.engine.messages import Capabilities
from runner.engine.once import record_lost_job
from runner.engine.run import Run
from runner.project.remote.lost_jobs import note_removals
from runner.store.manifest import WriterInfo
from runner.store.markers import Markers


def note_new_start(run: Run, job: Job, found: Markers) -> None:
    """For a run that has just been started, perhaps not for the first time."""
    note_removals(run, found)
    if job.rerun or found.shards:
        why = "This pipeline ran before, and this job was given no record of that"
        record_lost_job(run, [run.root], LostJob(id=_attempt_id(job), why=why))


def note_last_attempt(
    run: Run, job: Job, earlier: Sequence[WriterInfo], settings: DriverSettings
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
        record_lost_job(run, sorted(scopes, key=lambda node: node.order), lost)


def _attempt_id(job: Job) -> str:
    return f"{job.identity} {job.pipeline}.{job.attempt}"


def _is_last_attempt(job: Job, writer: WriterInfo) -> bool:
    if (writer["pipeline"], writer["job"]) != (job.pipeline, job.identity):
        return False
    if job.retries:
        return writer.get("retries", 0) == job.retries - 1
    return writer["attempt"] == job.attempt - 1
