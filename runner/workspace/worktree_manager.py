"""Gives each step its worktree, and returns worktrees to the pool.

    async with manager.open(lease["workspace"], attempt, setup=lease.get("setup")) as worktree:
        if worktree.setup_due:
            ...  # run the setup in worktree.path
            await worktree.end_setup(succeeded, setup_secrets)
        ...  # run the step in worktree.path, with `worktree.environment`
        result = await worktree.finish(masker)
    await manager.release(branch)  # once no later step needs the worktree

Any of this may be cancelled at any point: the next `open` repairs what was left.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from runner.engine.messages import SetupSpec, Uncommitted, Work, WorkspaceSpec
from runner.errors import BatonError, Code
from runner.git.status import status
from runner.workspace.cache_store import CacheStore
from runner.workspace.commit_writer import AttemptInfo, CommitWriter
from runner.workspace.loans import is_lent, is_lent_to_another
from runner.workspace.protected_paths import PathRules
from runner.workspace.pull_request_head import fetch_target, target_to_merge, worktree_at_head
from runner.workspace.readonly_check import CheckoutWatcher
from runner.workspace.repository import Head, Repository, is_run_branch
from runner.workspace.step_worktree import (
    StepWorktree,
    WorktreeOptions,
    base_and_start,
    branch_to_write,
)
from runner.workspace.uncommitted import find_saved, save_uncommitted, spec_for_retry
from runner.workspace.unnormalised import really_changed
from runner.workspace.worktree import Worktree
from runner.workspace.worktree_pool import Slot, WorktreePool

if TYPE_CHECKING:
    from runner.workspace.config_references import References


class WorktreeManager:
    def __init__(
        self,
        repository: Repository,
        rules: PathRules,
        assets: Path | None = None,
        caches: CacheStore | None = None,
    ) -> None:
        """`assets` is the folder given with --assets."""
        self._repository = repository
        self._rules = rules
        self._assets = assets
        self._caches = caches
        self._pool = WorktreePool(repository.home)
        self._references: dict[str, References] = {}  # by commit
        self._clean_branches: set[str] = set()  # their last step ran here, and left nothing unsaved

    @asynccontextmanager
    async def open(
        self,
        spec: WorkspaceSpec,
        attempt: AttemptInfo,
        *,
        setup: SetupSpec | None = None,
        prompt: bool = False,
        sandboxed: bool = False,
        has_secrets: bool = True,
        setup_has_secrets: bool = True,
        uncommitted: Uncommitted | None = None,
        more_merges: Callable[[], Awaitable[list[Work]]] | None = None,
        borrower: str | None = None,
    ) -> AsyncIterator[StepWorktree]:
        """Prepare the worktree that `spec` describes, once no other step is on its branch.

        A `prompt`, and any step or setup with secrets, gets the base's agent configuration. A merge
        conflict is left for a writing prompt to resolve, and raises `merge_conflict` for other
        steps. A `sandboxed` step and its setup use the worktree's sandbox home. If an earlier
        attempt's `uncommitted` work is in this clone, it becomes `saved` and gets no `more_merges`.
        If the branch's worktree is lent, any step but that `borrower` moves the branch to another.
        """
        base, start = base_and_start(spec)
        branch = spec["branch"]
        if not re.fullmatch(r"[\w-]+", attempt.id) or not is_run_branch(branch, attempt.run):
            message = f"{branch!r} and {attempt.id!r} are not names that run {attempt.run} gives."
            raise BatonError(Code.WORKSPACE_BASE, message)
        config, head = spec["configFrom"] or base, spec.get("head")
        base = await self._fetch(spec)
        references = await self._references_at(config) if head else None
        warning = await fetch_target(self._repository, head["target"], base) if head else None
        retry_spec = uncommitted and await spec_for_retry(self._repository, spec, uncommitted)
        if retry_spec:
            spec, start = retry_spec, base_and_start(retry_spec)[1]
        async with AsyncExitStack() as stack:
            if branch:
                await stack.enter_async_context(self._pool.lock_branch(branch))
            notes = await self._set_aside_if_lent(spec, attempt, borrower)
            assigned = self._pool.slot_for(branch) if branch else None
            slot = assigned or self._pool.acquire()
            if not assigned:
                stack.callback(self._release_slot, slot)
            worktree = Worktree(self._repository, slot)
            if head:
                worktree = await worktree_at_head(self._repository, slot, head, sandboxed=sandboxed)
            writer = CommitWriter(worktree, attempt)
            reused = bool(assigned) and worktree.is_intact
            kept = await self._keep_leftovers(worktree, writer, spec, reused=reused)
            if reused:
                await worktree.check_out(start)
            else:
                await worktree.reset(start)
            if branch and not assigned:
                self._pool.assign(slot, branch)
                slot.unlock()  # the branch's lock protects it from here on
            saved = None
            if uncommitted and retry_spec:
                saved = await find_saved(self._repository, uncommitted)
            if saved:
                setup = None
            elif more_merges:
                spec = spec | {"merge": [*spec["merge"], *await more_merges()]}
            options = WorktreeOptions(
                *(setup, prompt, self._assets, sandboxed, has_secrets, setup_has_secrets),
                *(references, self._caches),
            )
            step_worktree = StepWorktree(worktree, writer, spec, self._rules, options)
            step_worktree.saved = saved
            step_worktree.notes += [*notes, *map(_kept_note, kept)]
            step_worktree.notes += filter(None, [warning])
            await step_worktree.prepare(reused=reused)
            yield step_worktree
            if branch and step_worktree.is_clean:
                self._clean_branches.add(branch)

    def path(self, branch: str) -> Path | None:
        """Return the path of a branch's worktree. It stays the same until `release`."""
        slot = self._pool.slot_for(branch)
        return Worktree(self._repository, slot).path if slot else None

    async def release(self, branch: str) -> None:
        """Return a branch's worktree to the pool. The branch is kept."""
        async with self._pool.lock_branch(branch):
            self._clean_branches.discard(branch)
            if slot := self._pool.slot_for(branch):
                self._give_back(slot)

    @asynccontextmanager
    async def checkout_at(self, commit: str) -> AsyncIterator[CheckoutWatcher]:
        """Provide a checkout of `commit`, for steps to share when the user's is elsewhere."""
        await self._repository.fetch_missing(commit)
        slot = self._pool.acquire()
        try:
            worktree = Worktree(self._repository, slot)
            await worktree.reset(commit)
            await worktree.prepare_for_step(Head(commit, None), [])
            yield CheckoutWatcher(worktree.step_git, None, variables=worktree.step_dir.variables)
        finally:
            self._release_slot(slot)

    async def _fetch(self, spec: WorkspaceSpec) -> str:
        """Fetch the step's commits down to its base, or a wait's head, and return that."""
        (base, start), head = base_and_start(spec), spec.get("head")
        wanted = [work["commit"] for work in spec["merge"]]
        if head and "commit" in head:
            base, target = head["commit"], target_to_merge(spec)
            wanted = [commit for commit in wanted if commit != target]
            await self._repository.fetch_missing(base, *filter(None, [target]))
        config = base if head else spec["configFrom"] or base
        await self._repository.fetch_missing(start, config, *wanted, base=base)
        return base

    async def _references_at(self, commit: str) -> "References":
        from runner.workspace.config_references import find_references

        if commit not in self._references:
            repository = self._repository
            await repository.fetch_missing(commit)
            fold_case = repository.pinned.enabled("core.ignorecase")
            self._references[commit] = await find_references(
                repository.git, commit, self._rules, fold_case=fold_case
            )
        return self._references[commit]

    def _release_slot(self, slot: Slot) -> None:
        if "branch" not in slot.record:
            self._give_back(slot)
        slot.unlock()

    def _give_back(self, slot: Slot) -> None:
        if not is_lent(slot.folder):  # else git is still needed there, to look at late edits
            Worktree(self._repository, slot).detach()
        self._pool.release(slot)

    async def _set_aside_if_lent(
        self, spec: WorkspaceSpec, attempt: AttemptInfo, borrower: str | None
    ) -> list[str]:
        """Take a lent worktree from its branch, and leave its files. Return notes for the log."""
        slot = self._pool.slot_for(spec["branch"]) if spec["branch"] else None
        if not (slot and is_lent_to_another(slot.folder, borrower)):
            return []
        worktree, kept = Worktree(self._repository, slot), []
        if worktree.is_intact:
            # Not "files", which a session's next attempt at this step would take for its own.
            writer = CommitWriter(worktree, attempt)
            kept = await _keep_unreported(worktree, writer, base_and_start(spec)[1], "late")
        self._pool.release(slot)
        note = (
            f"A coding session may still be working in {worktree.path}, so this step has another "
            "worktree, without that one's ignored files."
        )
        return [note, *map(_kept_note, kept)]

    async def _keep_leftovers(
        self, worktree: Worktree, writer: CommitWriter, spec: WorkspaceSpec, *, reused: bool
    ) -> list[str]:
        """Save what a checkout of `start` would lose: a crashed step's work, or a person's."""
        branch, start = spec["branch"], base_and_start(spec)[1]
        if not branch:
            return []
        kept = []
        if reused and branch not in self._clean_branches:
            kept = await _keep_unreported(worktree, writer, start, "files")
        self._clean_branches.discard(branch)
        if branch_to_write(spec):
            if git_dir := await self._repository.has_checked_out(branch):
                raise BatonError(
                    Code.WORKSPACE_BASE,
                    f"You have {branch} checked out ({git_dir}), and this step has to move it. "
                    "Switch to another branch there, and retry.",
                )
            ref = f"refs/heads/{branch}"
            self._pool.record_ref(writer.attempt.run, ref)
            options = (f"--no-merged={start}", "--format=%(objectname)", "--count=1")
            if tip := await self._repository.git.text("for-each-ref", *options, ref):
                kept.append(await writer.keep(tip, "unreported"))
        return list(dict.fromkeys(kept))


async def _keep_unreported(
    worktree: Worktree, writer: CommitWriter, start: str, suffix: str
) -> list[str]:
    """Save a worktree's commits and edits, and return the refs. That of the edits has `suffix`."""
    await worktree.attach(start)
    await save_uncommitted(worktree, writer)
    commits = (await worktree.side_commits([start])).values()
    kept = [await writer.keep(commit, "unreported") for commit in commits]
    differing = worktree.without_overlay((await status(worktree.git)).entries)
    if changed := await really_changed(worktree, differing):
        kept.append(await writer.keep_files(changed, start, suffix))
    return kept


def _kept_note(ref: str) -> str:
    return f"Work that no step reported was saved as {ref}."


def repair_pool(repository: Repository) -> None:
    """Remove the git directories and locks that killed processes left in idle worktrees."""
    for slot in WorktreePool(repository.home).idle_slots():
        try:
            Worktree(repository, slot).detach()
        finally:
            slot.unlock()
