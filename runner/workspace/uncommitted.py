"""A finished step's work that git could not commit or sign, saved for a retry that only commits.

It is saved as an unsigned commit with the parents that the real one will have. If even that
fails, as with a broken filter, the files wait in the worktree until its next use.
"""

import re

from runner.engine.messages import Uncommitted, WorkspaceSpec
from runner.errors import BatonError, Code
from runner.workspace.author import Author
from runner.workspace.kept_refs import KEPT
from runner.workspace.pool import WorktreePool
from runner.workspace.repository import Repository
from runner.workspace.unnormalised import really_changed
from runner.workspace.worktree import Worktree


def ref_for(attempt: str) -> str:
    return f"{KEPT}{attempt}-uncommitted"


class CommitError(BatonError):
    def __init__(self, cause: BatonError, saved: Uncommitted) -> None:
        message = f"The step's work could not be committed. {cause.message}"
        super().__init__(Code.COMMIT_FAILED, message, cause=cause)
        self.saved = saved


async def save_uncommitted(tree: Worktree, author: Author) -> None:
    """Save the work that the slot's record says is waiting, if any."""
    if not (waiting := tree.slot.record.get("uncommitted")):
        return
    attempt, passed_over = waiting[0], set(waiting[1])
    now = await tree.left()
    if staged := {p: rows for p, rows in (await tree.staged()).items() if p not in passed_over}:
        await tree.adopt(staged, await tree.git.text("rev-parse", "HEAD"))
        now = await tree.left()
    differing = [e for e in now.entries if e.in_tree != "." and e.path not in passed_over]
    differing += [e for e in now.entries if e.unmerged and e.path in passed_over]
    parents = [*filter(None, [now.commit]), *tree.merging()]
    commit = await author.unsigned(
        await author.stage(await really_changed(tree, differing)), parents
    )
    WorktreePool(tree.repository.home).note(author.attempt.run, ref_for(attempt))
    await tree.repository.git.run("update-ref", ref_for(attempt), commit)
    del tree.slot.record["uncommitted"]
    tree.slot.save()


async def starting_as_before(
    repository: Repository, spec: WorkspaceSpec, saved: Uncommitted
) -> WorkspaceSpec | None:
    """The spec, with the merges that the saved work grew from. None if the copy has moved on."""
    start, before = spec["start"] or "", saved["from"]
    if not re.fullmatch(r"[\w-]+", saved["attempt"]) or await repository.lacking([before]):
        return None
    return None if await repository.commits([start], [before]) else spec | {"start": before}


async def find_saved(repository: Repository, saved: Uncommitted) -> str | None:
    """Its ref, unless the work was lost with its machine."""
    ref = ref_for(saved["attempt"])
    return ref if await repository.git.text("for-each-ref", ref) else None
