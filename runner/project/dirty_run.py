"""`--dirty`: make the checkout's uncommitted edits the base of a new run.

The base is then a commit on top of HEAD that no branch has, and `origin.dirty` says so. It is never
pushed (workspace/unpushed.py), and `baton apply` takes the run's work without it.
"""

import logging
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from runner.engine.messages import Base
from runner.engine.requirements import all_steps
from runner.errors import BatonError, Code
from runner.fs.file_info import by_folder, format_paths
from runner.git.status import StatusEntry, status
from runner.project.new_run import NewRun
from runner.project.project import Project
from runner.secrets.masker import Masker
from runner.workspace.edits import edited_tree, private_index
from runner.workspace.merging import tree_of
from runner.workspace.repository import Repository
from runner.workspace.secret_scan import find_leak_in_edits
from runner.workspace.submodules import edited

logger = logging.getLogger(__name__)

MAX_FILES = 10_000
MAX_BYTES = 100 * 2**20


class DirtyOptions(NamedTuple):
    push: bool | None  # None if neither option was given
    dry_run: bool


async def take_edits(project: Project, draft: NewRun, masker: Masker, how: DirtyOptions) -> None:
    """Commit the edits, and make that the draft's base. A dry run only checks and lists them."""
    repository, header = project.repository, draft.header
    if not (repository and (head := header["base"]["commit"])):
        raise _refused("needs a commit to put your edits on. Make the first commit.")
    if "config" in header["origin"]:
        raise _refused(
            "does not go with --event on a pull request, since that run starts from the pull "
            "request's head. Commit and push your edits, or leave one of the options out."
        )
    entries = await _list_edits(project, repository)
    paths = list(dict.fromkeys(entry.path for entry in entries))
    if paths:
        _refuse_publishing(draft, how.push)
        _refuse_too_much(repository, paths)
        await _refuse_secrets(repository, head, paths, masker)
    if paths and not how.dry_run:
        with private_index(repository) as git:
            tree = await edited_tree(git, entries)
        if tree == await tree_of(repository, head):  # as when a staged change was undone on disk
            paths = []
        else:
            commit = await _commit(repository, tree, head)
            header["base"] = Base(ref=header["base"]["ref"], commit=commit)
            header["origin"]["dirty"] = True
    if not paths:
        logger.info("There are no uncommitted edits, so the run starts from the last commit.")
        return
    starts = "would start" if how.dry_run else "starts"
    logger.info(f"The run {starts} from your uncommitted edits to {format_paths(paths)}.")


def _refused(why: str) -> BatonError:
    return BatonError(Code.INVALID_USAGE, f"--dirty {why}")


async def _list_edits(project: Project, repository: Repository) -> list[StatusEntry]:
    entries = (await status(repository.git, [project.home.root])).entries
    if unmerged := [entry.path for entry in entries if entry.unmerged]:
        message = f"--dirty cannot take a conflict. Resolve {format_paths(unmerged)} first."
        raise BatonError(Code.MERGE_CONFLICT, message)
    nested = [entry.path for entry in entries if entry.path.endswith("/")]
    if nested := nested + await edited(repository.git):
        logger.warning(f"--dirty leaves out what is in another repository: {format_paths(nested)}.")
    return [entry for entry in entries if not entry.path.endswith("/")]


def _refuse_publishing(draft: NewRun, push: bool | None) -> None:
    """Refuse now, before the steps have spent anything, what would be refused at the push."""
    why = "since that would publish your uncommitted edits. Commit and push them first"
    if push:
        raise _refused(f"does not go with --push, {why}.")
    if push is None and any(step.deliver for step in all_steps(draft.definitions)):
        name = draft.definitions.name
        raise _refused(
            f"cannot deliver, as {name} does, {why}. Or use `baton run --dirty --no-push`, which "
            "stops before the delivery, and take the work with `baton apply`."
        )


def _refuse_too_much(repository: Repository, paths: list[str]) -> None:
    hint = "Add what the run does not need to .gitignore, or commit it."
    if len(paths) > MAX_FILES:
        where = format_paths(by_folder(paths))
        raise _refused(
            f"takes at most {MAX_FILES:,} files, and {len(paths):,} have changed: {where}. {hint}"
        )
    sizes: dict[str, int] = defaultdict(int)
    for path in paths:
        with suppress(OSError):  # it was deleted
            sizes[path] = (repository.root / path).lstat().st_size
    if sum(sizes.values()) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise _refused(
            f"takes at most {MAX_BYTES // 2**20} MiB, and your changed files have more. The "
            f"largest is {format_paths([largest])}, with {sizes[largest] / 2**20:,.1f} MiB. {hint}"
        )


async def _refuse_secrets(
    repository: Repository, head: str, paths: list[str], masker: Masker
) -> None:
    if leak := await find_leak_in_edits(repository, head, paths, masker):
        raise BatonError(
            Code.SECRET_IN_COMMIT,
            f"The value of {leak.secret} is in {leak.where}, and --dirty would give it to every "
            "step. Remove it, or add the file to .gitignore.",
        )


async def _commit(repository: Repository, tree: str, head: str) -> str:
    """The same edits give the same commit, so a repeated start can tell that it is one."""
    git = repository.git
    at = (await git.text("rev-list", "-1", "--timestamp", head, "--")).split()[0]
    fields = {"NAME": "Baton", "EMAIL": "baton@localhost", "DATE": f"@{at} +0000"}
    env = {f"GIT_{who}_{key}": fields[key] for who in ("AUTHOR", "COMMITTER") for key in fields}
    options = ("--no-gpg-sign", "-p", head, "-m", "Uncommitted edits, taken by --dirty")
    return await git.text("commit-tree", *options, tree, env=env)
