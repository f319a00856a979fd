"""Handle a re-run job: which job retries, and lost attempts that may have run a `once` step."""

import json
from collections.abc import Sequence

from providers.job import Job
from runner.driver.capabilities import DriverSettings
from runner.engine.events import LostJob
from runner.engine.messages import Capabilities
from runner.engine.once import record_lost_job
from runner.engine.run import Run
from runner.project.remote.lost_jobs import record_removals
from runner.store.manifest import WriterInfo
from runner.store.markers import Markers


def record_lost_start(run: Run, job: Job, found: Markers) -> None:
    """Record a lost job in a new run, if this pipeline may have started the run before."""
    record_removals(run, found)
    if job.rerun or found.shards:
        why = "This pipeline ran before, and this job was given no record of that"
        record_lost_job(run, [run.root], LostJob(id=_attempt_id(job), why=why))


def record_lost_attempt(
    run: Run, job: Job, earlier: Sequence[WriterInfo], settings: DriverSettings
) -> None:
    """Record the last attempt as lost if its handoff is missing. It had the same capabilities."""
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


def is_first_job(job: Job, earlier: list[WriterInfo]) -> bool:
    """Return whether this is a re-run's first job. Only it retries, or each job would in turn."""
    own = [writer for writer in earlier if writer["pipeline"] == (job.pipeline or "")]
    if any(writer["attempt"] == job.attempt for writer in own):
        return False
    return job.repeats({writer["job"]: writer["attempt"] for writer in reversed(own)})
