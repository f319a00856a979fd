"""What `baton apply` refuses, apart from conflicts and files that are in the way."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from shlex import quote

from runner.engine.lineage import runs_in_worktree
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.language.config import check_project_config
from runner.language.definition import ProjectConfig
from runner.language.diagnostics import Diagnostic, raise_errors
from runner.project.project import Project
from runner.project.runs import FINISHED, OpenRun
from runner.store.database import Database
from runner.store.home import RunFolder
from runner.workspace.checkout_update import operation_in_progress, overlapping
from runner.workspace.protected_paths import PathRules, matching
from runner.workspace.repository import Repository


def refuse_inside_step(project: Project) -> None:
    if outer := project.env.get("BATON_RUN"):
        raise BatonError(
            Code.NESTED_WORKFLOW,
            f"This command runs inside a step of run {outer}, and a step may not apply a run. "
            "Apply it yourself afterwards, or give the workflow a `deliver`.",
        )


def refuse_running(found: OpenRun, path: str | None) -> None:
    """Raise if the work may still grow, or a step of any run is using the checkout."""
    run, project = found.run, found.project
    if found.is_running and not (run.root if path is None else run.find(path)).settled:
        raise BatonError(
            Code.DRIVER_RUNNING,
            f"Run {run.id} is still running. Wait for it, or name a step that has finished.",
        )
    for folder, about in project.home.runs():
        if about.status not in FINISHED and (step := _step_in_checkout(project, folder)):
            raise BatonError(
                Code.DRIVER_RUNNING,
                f"Step {step} of run {folder.id} is running in this checkout, and a change to it "
                "would fail the step. Wait for it.",
            )


def _step_in_checkout(project: Project, folder: RunFolder) -> str | None:
    with suppress(BatonError), closing(Database.open(folder.database, time.time)) as store:
        other = OpenRun(project, folder, store)
        for node in other.run.leased.values() if other.is_running else ():
            is_here = node.attempts[-1]["driver"]["workspace"] == str(project.root)
            uses_files = node.step.action.uses_workspace and node.status is Status.LEASED
            if is_here and uses_files and not runs_in_worktree(other.run, node):
                return node.path
    return None


async def current_branch(repository: Repository) -> tuple[str, str]:
    """Return the branch to merge into and its commit. Raise if there is none, or git is busy."""
    if command := await operation_in_progress(repository):
        raise BatonError(
            Code.INVALID_STATE,
            f"A `git {command}` is in progress. Finish it, or run `git {command} --abort`.",
        )
    commit, branch = await repository.head()
    if not branch:
        message = "HEAD is detached. Switch to a branch, or make one: `git switch -c NAME`."
        raise BatonError(Code.INVALID_STATE, message)
    if not commit:
        message = f"The branch {branch} has no commit yet. Switch to one that has."
        raise BatonError(Code.INVALID_STATE, message)
    return branch, commit


def refuse_fork(run: Run) -> None:
    if run.is_fork:
        message = f"Run {run.id} only read a fork's pull request, so it has no work to apply."
        raise BatonError(Code.FORK_CODE, message)


def refuse_other_branch(run: Run, branch: str) -> None:
    """For a branch that lacks the run's base. Changes to a pull request make sense only there."""
    ref, commit = run.base["ref"], run.base["commit"]
    if run.config_commit and ref != branch:
        command = f"git fetch origin && git switch {quote(ref)}" if ref else None
        raise BatonError(
            Code.INVALID_STATE,
            f"Run {run.id} worked on a pull request whose commits {branch} lacks. Switch to its "
            f"branch first: `{command or f'git switch -c NAME {commit}'}`.",
        )


async def refuse_unsigned(repository: Repository, commits: Sequence[str]) -> None:
    for commit in commits if repository.pinned.enabled("merge.verifysignatures") else ():
        if (await repository.git.attempt("verify-commit", commit)).returncode:
            raise BatonError(
                Code.GIT_FAILED,
                f"You have set merge.verifySignatures, and commit {commit[:12]} has no valid "
                f"signature. To take it anyway: `git merge --no-verify-signatures {commit}`.",
            )


def checkout_config(project: Project) -> ProjectConfig:
    """Read the checkout's config.yaml. A CI run's pinned copy must not say what is protected."""
    found: list[Diagnostic] = []
    config = check_project_config(project.files, found)
    raise_errors(Code.INVALID_CONFIG, found)
    return config


def protected_among(project: Project, config: ProjectConfig, paths: Sequence[str]) -> list[str]:
    """Return the protected paths, and those that this clone's git runs or reads as settings."""
    assert project.repository
    rules = PathRules(project.folder_name, config.protected, config.unprotected)
    obeyed = [path.casefold() for path in _files_git_obeys(project.repository)]
    folded = set(overlapping(map(str.casefold, paths), obeyed))
    own = {path for path in paths if path.casefold() in folded}
    return sorted({*rules.protected(paths), *own.difference(matching(config.unprotected, own))})


def _files_git_obeys(repository: Repository) -> Iterator[str]:
    root, hooks = repository.root, repository.guard.hooks
    linked = (each for each in hooks.glob("*") if each.is_symlink())
    for path in (hooks, *linked, *repository.pinned.sources):
        for form in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
            if root in form.parents:
                yield str(form.relative_to(root))


def protected_error(run: str, paths: Sequence[str]) -> BatonError:
    return BatonError(
        Code.PROTECTED_PATH,
        f"Not applied, since it changes files that git, an agent or CI would obey: "
        f"{format_paths(paths)}. Read them in `baton diff {run}`, and add --allow-protected.",
    )
