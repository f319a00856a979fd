"""Identify the person behind a job's `--respond`, and whether they could see the question."""

from datetime import datetime
from typing import NamedTuple

from providers.job import Job
from providers.provider import Provider
from providers.records import EnvironmentApproval
from runner.ci.job_definition import job_environment
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import STOPPED
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient
from runner.project.project import Project


class Responder(NamedTuple):
    login: str | None = None  # None if the forge cannot be asked
    note: str = ""
    refusal: str | None = None  # why this account may not answer
    approved_job: bool = False  # they approved or played this job, not just started the pipeline
    unmatched: tuple[str, ...] = ()  # reviewed environments, if the job's own is unknown
    pipeline_created: float | None = None


async def find_responder(job: Job, project: Project, forge: ForgeClient) -> Responder:
    """Return the reviewer of the job's environment, or else whoever started or played the job."""
    approvals = await forge.call(lambda api: api.approvals())
    review, unmatched = await _own_review(job, project, approvals)
    access = await forge.call(lambda api: api.access(review.login) if review else api.starter())
    responder = Responder(access.login, review.note if review else "", access.refusal)
    # A job after the reviewed one may just repeat its answer, so do not refuse its starter yet.
    if review or not approvals:
        refuse_unless_writer(responder)
    if review or job.manual:
        return responder._replace(approved_job=True)
    created = await forge.call(lambda api: api.pipeline_created())
    at = datetime.fromisoformat(created).timestamp() + 1 if created else None  # GitHub rounds down
    return responder._replace(unmatched=unmatched, pipeline_created=at)


def refuse_unless_writer(responder: Responder) -> None:
    if responder.refusal:
        raise BatonError(Code.ACTOR_REFUSED, f"The answer was not taken. {responder.refusal}")


def unread_reason(responder: Responder, job: Job, began: float, run: Run, gate: Node) -> str | None:
    """Return why the answer does not count at this gate. `began` is the pipeline's start time."""
    if responder.approved_job or not job.pipeline or not gate.is_required_gate:
        return None
    began = min(began, responder.pipeline_created or began)
    # An answer also holds when a retry asks the same again.
    retried = (e for e in gate.passes() if e.status in STOPPED and e.question == gate.question)
    asked = min(each.asked for each in (gate, *retried))
    if asked <= began and run.header["origin"].get("pipeline") != job.pipeline:
        return None
    if responder.unmatched:
        raise BatonError(
            Code.ACTOR_REFUSED,
            f'The answer was not taken at "{gate.path}". This pipeline has reviews for '
            f"{', '.join(responder.unmatched)}, and Baton cannot tell which environment is this "
            "job's. Set BATON_JOB_ENVIRONMENT to its name, in the `env` of this step.",
        )
    return late_gate_message(gate.path, job.provider)


def late_gate_message(path: str, provider: Provider) -> str:
    return (
        f'"{path}" is a required gate that asks after this pipeline starts, so starting it is no '
        f"answer. {provider.gate_hint}, or answer from a new pipeline or a clone."
    )


async def _own_review(
    job: Job, project: Project, approvals: list[EnvironmentApproval]
) -> tuple[EnvironmentApproval | None, tuple[str, ...]]:
    """Return the review of the job's environment or, if that is unknown, the reviewed names."""
    if not approvals:
        return None, ()
    reviewed = tuple(dict.fromkeys(name for each in approvals for name in each.environments))
    own = await job_environment(job, project)
    if own is None and not job.workflow_file and len(reviewed) == 1:
        own = reviewed[0]  # this runner does not name the workflow file
    if own is None:
        return None, reviewed
    name = own.casefold()
    return next((a for a in approvals if name in map(str.casefold, a.environments)), None), ()
