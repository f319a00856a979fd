"""Read Baton's folder from a trusted commit on origin, whatever the job has checked out."""

from contextlib import suppress
from typing import NamedTuple

from providers.threads import PullRequestRefs
from runner.engine.requirements import all_steps
from runner.errors import BatonError, Code
from runner.language.definition import Trigger
from runner.language.folder import folder_of
from runner.language.triggers import trigger_of
from runner.project.project import Project
from runner.workspace.repository import Repository
from runner.workspace.trailers import workflow_of


class BranchTip(NamedTuple):
    name: str
    commit: str


class ProjectTriggers(NamedTuple):
    by_workflow: dict[str, Trigger]  # those that have `on`, valid or not
    unreadable: list[str]  # the workflows whose files are not YAML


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
    await repository.fetch_missing(commit)
    files = await repository.files_at(commit, project.folder_name)
    project.files = folder_of(files, project.folder_name)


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
    """Read each `on` without checking the workflow, so that an invalid one keeps its events."""
    folder, found = project.files, ProjectTriggers({}, [])
    for name, (path, *_) in folder.workflow_paths().items():
        text = folder.text(path, [])
        root = folder.parse_yaml(path, text, []) if text else None
        if not (root and isinstance(root.value, dict)):
            found.unreadable.append(name)
            found.by_workflow[name] = Trigger(comments=(name.lower(),))
        elif isinstance(given := root.value.get("on"), dict):
            found.by_workflow[name] = _lenient_trigger(given)
    return found


def _lenient_trigger(given: dict[str, object]) -> Trigger:
    lists = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
    texts = {k: [each.strip() for each in v if isinstance(each, str)] for k, v in lists.items()}
    on = trigger_of(texts | ({"from": "anyone"} if given.get("from") == "anyone" else {}))
    return on._replace(
        comments=tuple(word.lower() for word in on.comments),
        schedule=tuple(" ".join(cron.split()) for cron in on.schedule),
        accounts=tuple(account.removeprefix("@") for account in on.accounts),
    )
