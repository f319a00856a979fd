"""Read Baton's folder from a trusted commit on origin, whatever the job has checked out."""

from contextlib import suppress
from typing import NamedTuple

from providers.threads import PullRequestRefs
from runner.engine.requirements import all_steps
from runner.errors import BatonError, Code
from runner.project.commit_files import folder_at
from runner.project.project import Project
from runner.project.triggers import ProjectTriggers, triggers_in
from runner.workspace.repository import Repository
from runner.workspace.trailers import workflow_of


class BranchTip(NamedTuple):
    name: str
    commit: str


def repository_of(project: Project) -> Repository:
    if not (project.repository and project.has_origin):
        message = "This job has no checkout with an origin. Check the repository out first."
        raise BatonError(Code.GIT_FAILED, message)
    return project.repository


async def default_branch(project: Project) -> BranchTip:
    name, commit = await repository_of(project).origin.head()
    if not (name and commit):
        message = "Origin names no default branch to read the workflows from. Set one on the forge."
        raise BatonError(Code.GIT_FAILED, message)
    return BranchTip(name, commit)


async def use_files_at(project: Project, commit: str) -> None:
    """Make the project read Baton's folder at this commit, and not in the checkout."""
    repository = repository_of(project)
    if not project.folder.is_relative_to(project.root):
        message = "With `on` or `event`, Baton's folder must be in the repository. Correct `dir`."
        raise BatonError(Code.INVALID_USAGE, message)
    project.files = await folder_at(repository, commit, project.folder_name)


async def use_trusted_files(
    project: Project, workflow: str, refs: PullRequestRefs | None, default: BranchTip
) -> str:
    """Switch to the files of a pull request's target, or else the default branch's."""
    if refs and refs.target != default.name and not refs.target.startswith("baton/"):
        tip = await repository_of(project).fetch_branch(refs.target)
        if tip and not await _may_be_named_branch(project, tip, default):
            await use_files_at(project, tip)
            if workflow in project.files.workflow_paths():
                return tip
    await use_files_at(project, default.commit)
    return default.commit


async def _may_be_named_branch(project: Project, tip: str, default: BranchTip) -> bool:
    """Whether a workflow with `deliver.branch` made the tip, which nobody may have reviewed yet."""
    if not (author := await workflow_of(repository_of(project).git, tip)):
        return False
    await use_files_at(project, default.commit)
    try:
        steps = all_steps(project.pull().pin(author))
    except BatonError:
        return True
    return any(step.deliver and step.deliver.branch for step in steps)


async def leave_forks_files(project: Project, workflow: str) -> None:
    """Use the default branch's files if the workflow has `on` there. A fork could drop that."""
    own = project.files
    with suppress(BatonError):
        await use_files_at(project, (await default_branch(project)).commit)
        if workflow in read_triggers(project).by_workflow:
            return
    project.files = own


def read_triggers(project: Project) -> ProjectTriggers:
    return triggers_in(project.files)
