"""Starting a run from a CI job, whose checkout is often shallow, detached or a trial merge."""

from __future__ import annotations

from providers.job import Job, Revision
from runner.driver.ci.orders import thread_name
from runner.driver.forge_link import ForgeLink
from runner.driver.project import Project
from runner.driver.starting import Draft
from runner.engine.messages import Base
from runner.errors import BatonError, Code


async def place_in_pipeline(project: Project, job: Job, draft: Draft, run: str) -> None:
    """Give a draft its id, its base and its thread."""
    header = draft.header
    checkout = header["base"]
    for ref in (checkout["ref"], job.base and job.base.ref, job.head and job.head.ref):
        if ref and ref.startswith("baton/"):
            raise BatonError(
                Code.NESTED_WORKFLOW,
                f"{ref} is one of Baton's own branches, and no run starts from one. Leave "
                "`baton/**` out of this pipeline's triggers.",
            )
    header["run"], header["base"] = run, _base(job, checkout)
    header["origin"]["pipeline"] = job.pipeline or ""
    header["origin"]["thread"] = job.thread and thread_name(job.thread)
    if project.repository and header["base"]["commit"]:
        await project.repository.ensure(header["base"]["commit"])


async def refuse_outsider(job: Job, forge: ForgeLink) -> None:
    if job.open_to_outsiders:
        access = await forge.call(lambda api: api.access(job.actor or ""))
        if access.refusal:
            raise BatonError(
                Code.ACTOR_REFUSED,
                f"No run was started. {access.refusal} To let anyone who can cause a "
                f"{job.event} event start one, set `allow-any-actor`.",
            )


def own_branches(job: Job) -> list[str]:
    return [name for each in (job.base, job.head) if each and (name := _branch(each))]


def _base(job: Job, checkout: Base) -> Base:
    if checkout["commit"] is None:
        return checkout
    for revision in (job.head, job.base):
        if revision and revision.commit == checkout["commit"]:
            return Base(ref=_branch(revision), commit=revision.commit)
    if job.base and job.base == job.head:  # the checkout is the platform's trial merge
        return Base(ref=_branch(job.base), commit=job.base.commit)
    return Base(ref=checkout["ref"] or (job.base and _branch(job.base)), commit=checkout["commit"])


def _branch(revision: Revision) -> str | None:
    # A fork's branch may share its name with one of origin's.
    return None if revision.fork or revision.tag else revision.ref
