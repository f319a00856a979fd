"""Who stands behind a job's `--respond`, and whether they can have read the question."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from providers.job import Job
from providers.provider import Provider
from providers.records import EnvironmentApproval
from runner.ci.job_definition import own_environment
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import STOPPED
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient
from runner.project.project import Project


class Responder(NamedTuple):
    login: str | None = None  # None where the platform cannot be asked
    note: str = ""
    refusal: str | None = None  # why this account may not answer
    let_job_in: bool = False  # they reviewed or played this very job, and not just the pipeline
    unplaced: tuple[str, ...] = ()  # reviewed environments, of which this job's may be one
    pipeline_created: float | None = None


async def find_responder(job: Job, project: Project, forge: ForgeClient) -> Responder:
    """The reviewer of this job's own environment, or else whoever started or played the job."""
    approvals = await forge.call(lambda api: api.approvals())
    review, unplaced = await _own_review(job, project, approvals)
    access = await forge.call(lambda api: api.access(review.login) if review else api.starter())
    responder = Responder(access.login, review.note if review else "", access.refusal)
    # A job after the reviewed one may only repeat its answer, and then nobody is refused.
    if review or not approvals:
        refuse_unless_writer(responder)
    if review or job.manual:
        return responder._replace(let_job_in=True)
    created = await forge.call(lambda api: api.pipeline_created())
    at = datetime.fromisoformat(created).timestamp() + 1 if created else None  # GitHub rounds down
    return responder._replace(unplaced=unplaced, pipeline_created=at)


def refuse_unless_writer(responder: Responder) -> None:
    if responder.refusal:
        raise BatonError(Code.ACTOR_REFUSED, f"The answer was not taken. {responder.refusal}")


def why_unread(responder: Responder, job: Job, began: float, run: Run, gate: Node) -> str | None:
    """Why the responder's answer does not count at this gate. `began` is for the pipeline."""
    if responder.let_job_in or not job.pipeline or not gate.is_required_gate:
        return None
    began = min(began, responder.pipeline_created or began)
    # An answer also holds when a retry asks the same again.
    retried = (e for e in gate.passes() if e.status in STOPPED and e.question == gate.question)
    asked = min(each.asked for each in (gate, *retried))
    if asked <= began and run.header["origin"].get("pipeline") != job.pipeline:
        return None
    if responder.unplaced:
        raise BatonError(
            Code.ACTOR_REFUSED,
            f'The answer was not taken at "{gate.path}". This pipeline has reviews for '
            f"{', '.join(responder.unplaced)}, and Baton cannot tell which environment is this "
            "job's. Set BATON_JOB_ENVIRONMENT to its name, in the `env` of this step.",
        )
    return asked_too_late(gate.path, job.provider)


def asked_too_late(path: str, provider: Provider) -> str:
    return (
        f'"{path}" is a required gate that asks after this pipeline starts, so starting it is no '
        f"answer. {provider.gate_hint}, or answer from a new pipeline or a clone."
    )


async def _own_review(
    job: Job, project: Project, approvals: list[EnvironmentApproval]
) -> tuple[EnvironmentApproval | None, tuple[str, ...]]:
    """Or else, if the job's environment is unknown, those that were reviewed."""
    if not approvals:
        return None, ()
    reviewed = tuple(dict.fromkeys(name for each in approvals for name in each.environments))
    own = await own_environment(job, project)
    if own is None and not job.workflow_file and len(reviewed) == 1:
        own = reviewed[0]  # this runner does not name the workflow file
    if own is None:
        return None, reviewed
    name = own.casefold()
    return next((a for a in approvals if name in map(str.casefold, a.environments)), None), ()
