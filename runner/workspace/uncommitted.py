"""Saves a step's work when git cannot commit or sign it, so that a retry only has to commit.

The work is saved as an unsigned commit with the parents that the real one will have. If that fails
too, as with a broken filter, the files stay in the worktree until its next use.
"""

import re

from runner.engine.messages import Uncommitted, WorkspaceSpec
from runner.errors import BatonError, Code
from runner.workspace.commit_writer import CommitWriter
from runner.workspace.kept_refs import KEPT
from runner.workspace.repository import Repository
from runner.workspace.unnormalised import unstaged_changes
from runner.workspace.worktree import Worktree
from runner.workspace.worktree_pool import WorktreePool


def _ref_for(attempt: str) -> str:
    return f"{KEPT}{attempt}-uncommitted"


class CommitError(BatonError):
    def __init__(self, cause: BatonError, saved: Uncommitted) -> None:
        message = f"The step's work could not be committed. {cause.message}"
        super().__init__(Code.COMMIT_FAILED, message, cause=cause)
        self.saved = saved


async def save_uncommitted(worktree: Worktree, writer: CommitWriter) -> None:
    """Save the uncommitted work that the slot's record mentions, if any."""
    if not (pending := worktree.slot.record.get("uncommitted")):
        return
    attempt, excluded = pending[0], set(pending[1])
    now = await worktree.step_status()
    if await worktree.adopt_staged(excluded):
        now = await worktree.step_status()
    changed = await unstaged_changes(worktree, now, excluded)
    changed += [e for e in now.entries if e.unmerged and e.path in excluded]
    parents = [*filter(None, [now.commit]), *worktree.merge_heads()]
    commit = await writer.commit_unsigned(await writer.stage(changed), parents)
    WorktreePool(worktree.repository.home).record_ref(writer.attempt.run, _ref_for(attempt))
    await worktree.repository.git.run("update-ref", _ref_for(attempt), commit)
    worktree.slot.remove("uncommitted")


async def spec_for_retry(
    repository: Repository, spec: WorkspaceSpec, saved: Uncommitted
) -> WorkspaceSpec | None:
    """Return `spec`, starting where the saved work did. None if the branch has moved on."""
    start, before = spec["start"] or "", saved["from"]
    if not re.fullmatch(r"[\w-]+", saved["attempt"]) or await repository.missing_commits([before]):
        return None
    return None if await repository.commits([start], [before]) else spec | {"start": before}


async def find_saved(repository: Repository, saved: Uncommitted) -> str | None:
    """Return the ref of the saved work, or None if it is not in this clone."""
    ref = _ref_for(saved["attempt"])
    return ref if await repository.git.text("for-each-ref", ref) else None
