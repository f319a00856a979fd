"""What differs in a worktree at a pull request's head: its history, caches and a fork's files."""

from copy import copy
from itertools import chain

from runner.engine.messages import Base, HeadSpec, WorkspaceSpec
from runner.errors import BatonError
from runner.git.client import config_env
from runner.workspace.repository import Repository, is_branch_name
from runner.workspace.setup_caches import VARIABLES, moved_caches
from runner.workspace.worktree import Worktree
from runner.workspace.worktree_pool import Slot


async def worktree_at_head(
    repository: Repository, slot: Slot, head: HeadSpec, *, sandboxed: bool
) -> Worktree:
    worktree = Worktree(for_fork(repository) if head["fork"] else repository, slot)
    ref, commit = head["target"]["ref"], head["target"]["commit"]
    # A job's checkout often lacks the target branch.
    if ref and commit and is_branch_name(ref) and await repository.present([commit]):
        worktree.step_dir.extra_refs = {f"refs/remotes/origin/{ref}": commit}
    if not sandboxed:  # a sandbox has a home of its own
        names = "XDG_CACHE_HOME", *chain(*VARIABLES.values())
        worktree.step_dir.variables.update(moved_caches(worktree.path, *names))
    return worktree


def for_fork(repository: Repository) -> Repository:
    """Return a view of the clone whose worktrees hold plain files and nothing else.

    A fork's .gitattributes could start any configured filter, and its .lfsconfig could point one at
    any server. So no filter runs, a link becomes a text file, and submodules stay empty.
    """
    pinned = repository.pinned
    filters = {key.rpartition(".")[0] for key, _ in pinned.settings if key.startswith("filter.")}
    overrides = [("core.symlinks", "false")]
    for name in sorted(filters):
        overrides += [(f"{name}.{key}", "") for key in ("clean", "smudge", "process")]
        overrides.append((f"{name}.required", "false"))
    view = copy(repository)
    view.git = repository.git.using(config_env(repository.git.env, overrides))
    view.pinned = pinned._replace(git=view.git, settings=[*pinned.settings, *overrides])
    view.submodules, view.is_for_fork = {}, True
    return view


def target_to_merge(spec: WorkspaceSpec) -> str | None:
    """Return the target's commit, if the step follows a wait that ended on a conflict with it."""
    head = spec.get("head")
    commit = head["target"]["commit"] if head and "commit" in head else None
    return commit if any(work["commit"] == commit for work in spec["merge"]) else None


async def fetch_target(repository: Repository, target: Base, head: str) -> str | None:
    """Fetch what `git diff TARGET...HEAD` needs, as a step's git cannot. Return any warning."""
    if not (commit := target["commit"]):
        return None
    try:
        await repository.fetch_missing(commit)
        await repository.deepen_to_merge_base(commit, head)
        if repository.pinned.enabled("remote.origin.promisor"):  # git fetches the files to compare
            await repository.git.attempt("diff", "--shortstat", f"{commit}...{head}", "--")
    except BatonError as error:
        return f"Git lacks the history to compare the pull request with its target. {error.message}"
    return None
