"""Derive a new run's id and base from a CI job, and check who may start it.

The job's checkout is often shallow, detached or a test merge, so the event decides the base.
"""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress

from providers.job import Job, Revision
from runner.ci.own_events import authoring_workflow, delivers_by_push, pushed_revision
from runner.ci.triggers.chain import depth_after, record_depth
from runner.engine.messages import Base
from runner.errors import BatonError, Code
from runner.language.diagnostics import Diagnostic
from runner.project.forge_client import ForgeClient, thread_name
from runner.project.new_run import NewRun, RunRequest, draft_run
from runner.project.project import Project
from runner.secrets.masker import Masker
from runner.views.log_handler import annotation

logger = logging.getLogger(__name__)


def pipeline_run_id(job: Job, key: str) -> str | None:
    """Return the id of this pipeline's run, which is the same in all its jobs and attempts."""
    seed = job.run_seed
    return seed and f"r{hashlib.sha256(ascii((seed, key)).encode()).hexdigest()[:12]}"


async def with_head(job: Job, forge: ForgeClient) -> Job:
    """Look up the pull request's head for a comment event, which omits it. Ignore API errors."""
    thread = job.thread
    if job.omits_head and thread and thread.kind == "request":
        with suppress(BatonError):
            head = await forge.call(lambda api: api.pull_request_head(thread.number))
            return job._replace(head=head)
    return job


async def fill_header(project: Project, job: Job, draft: NewRun, run: str) -> None:
    """Fill in a new run's id, base and origin from the job's event."""
    header = draft.header
    checkout = header["base"]
    for ref in (checkout["ref"], job.base and job.base.ref, job.head and job.head.ref):
        if ref and ref.startswith("baton/") and not _is_pull_requests_head(job, ref):
            raise BatonError(
                Code.NESTED_WORKFLOW,
                f"{ref} is one of Baton's own branches, and a run starts from one only on its "
                "pull request. Leave `baton/**` out of this pipeline's triggers.",
            )
    header["run"], header["base"] = run, _base(job, checkout)
    header["origin"]["pipeline"] = job.pipeline or ""
    header["origin"]["thread"] = job.thread and thread_name(job.thread)
    header["origin"]["open_to_outsiders"] = job.open_to_outsiders
    record_depth(header, await _depth(project, job))
    if project.repository and header["base"]["commit"]:
        await project.repository.fetch_missing(header["base"]["commit"])


def _is_pull_requests_head(job: Job, branch: str) -> bool:
    return bool(job.thread and job.head and job.head.ref == branch and not job.head.fork)


async def _depth(project: Project, job: Job) -> int:
    pushed = await pushed_revision(project, job)
    author = pushed and await authoring_workflow(project, pushed)
    # If a workflow only opens pull requests, its commit on another branch is a person's merge.
    if pushed and author and (job.thread or delivers_by_push(project, author)):
        return await depth_after(project, pushed.commit)
    return 1


async def refuse_outsider(job: Job, forge: ForgeClient) -> None:
    if job.open_to_outsiders and not await _is_batons_push(job, forge):
        actor = job.actor
        access = await forge.call(lambda api: api.starter() if actor is None else api.access(actor))
        if access.refusal:
            raise BatonError(
                Code.ACTOR_REFUSED,
                f"No run was started. {access.refusal} To let anyone who can cause a "
                f"{job.event} event start one, set `allow-any-actor`.",
            )


async def _is_batons_push(job: Job, forge: ForgeClient) -> bool:
    """Other jobs share Baton's account, so the commit must be Baton's too."""
    if not ((actor := job.actor) and job.pushed):
        return False
    is_its_commit = await authoring_workflow(forge.project, job.pushed)
    return bool(is_its_commit) and await forge.call(lambda api: api.is_ours(actor))


def event_branches(job: Job) -> list[str]:
    """Return the event's branch. For a pull request that is its head, never its target."""
    revision = job.head or job.base
    return [name] if revision and (name := _branch(revision)) else []


def _base(job: Job, checkout: Base) -> Base:
    commit, head = checkout["commit"], job.head
    if commit is None:
        return checkout
    if head and head.commit == commit and (head.fork or not checkout["ref"]):
        return Base(ref=_branch(head), commit=commit)
    if job.base and commit == job.commit and (job.base == head or not checkout["ref"]):
        return Base(ref=_branch(job.base), commit=job.base.commit)  # not the test merge
    if checkout["ref"] or head or not job.base:
        return checkout
    return Base(ref=_branch(job.base), commit=commit)


def _branch(revision: Revision) -> str | None:
    # A fork's branch may share its name with one of origin's.
    return None if revision.fork or revision.tag else revision.ref


async def annotated_draft(project: Project, request: RunRequest, masker: Masker) -> NewRun:
    """Draft a run, and show the workflow's errors and warnings as the forge's annotations."""
    try:
        draft = await draft_run(project, request, masker, keep=True)
    except BatonError as error:
        if error.code is Code.WORKFLOW_INVALID:
            _annotate(project.pull().diagnostics)
        raise
    _annotate(draft.warnings)
    return draft


def _annotate(diagnostics: Iterable[Diagnostic]) -> None:
    for each in diagnostics:
        log = logger.error if each.severity == "error" else logger.warning
        message = ": ".join(filter(None, (each.field, each.message)))
        log(message, extra=annotation(each.file, each.line))
