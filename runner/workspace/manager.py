"""The worktrees that steps run in.

    async with copies.open(lease["workspace"], attempt, setup=lease.get("setup")) as place:
        if place.setup_due:
            ...  # run the setup in place.path
            await place.end_setup(succeeded, its_keys)
        ...  # run the step in place.path, with `place.environment`
        result = await place.finish(masker)
    await copies.release(branch)  # once no later step can use the copy

All of it may be cancelled at any point: the next `open` mends what was left.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from runner.engine.messages import SetupSpec, Uncommitted, Work, WorkspaceSpec
from runner.errors import BatonError, Code
from runner.git.status import status
from runner.workspace.author import AttemptInfo, Author
from runner.workspace.pool import Slot, WorktreePool
from runner.workspace.protected_paths import PathRules
from runner.workspace.readonly_check import Checkout
from runner.workspace.repository import Head, Repository, is_run_branch
from runner.workspace.step_worktree import (
    StepWorktree,
    WorktreeOptions,
    base_and_start,
    branch_to_write,
)
from runner.workspace.uncommitted import find_saved, save_uncommitted, starting_as_before
from runner.workspace.unnormalised import really_changed
from runner.workspace.worktree import Worktree


class WorktreeManager:
    def __init__(
        self, repository: Repository, rules: PathRules, assets: Path | None = None
    ) -> None:
        """`assets` is the folder given with --assets."""
        self._repository = repository
        self._rules = rules
        self._assets = assets
        self._slots = WorktreePool(repository.home)
        self._tidy: set[str] = set()  # branches whose last step was ours, and left nothing loose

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
    ) -> AsyncIterator[StepWorktree]:
        """A worktree as `spec` describes it, for any spec but the checkout's.

        It waits for any other step on the branch. A `prompt`, and a step or setup that has secrets,
        gets the base's agent configuration. A prompt that writes gets any conflict; for other steps
        a conflict raises `merge_conflict`. A `sandboxed` step and its setup have the worktree's
        sandbox home. If the `uncommitted` work of an earlier attempt is here, the place is `saved`.
        That work grew from what its step was given, so it gets no `more_merges`.
        """
        base, start = base_and_start(spec)
        branch = spec["branch"]
        if not re.fullmatch(r"[\w-]+", attempt.id) or not is_run_branch(branch, attempt.run):
            message = f"{branch!r} and {attempt.id!r} are not names that run {attempt.run} gives."
            raise BatonError(Code.WORKSPACE_BASE, message)
        incoming = [work["commit"] for work in spec["merge"]]
        await self._repository.ensure(start, spec["configFrom"] or base, *incoming, base=base)
        before = uncommitted and await starting_as_before(self._repository, spec, uncommitted)
        if before:
            spec, start = before, base_and_start(before)[1]
        async with AsyncExitStack() as stack:
            if branch:
                await stack.enter_async_context(self._slots.turn(branch))
            own = self._slots.of(branch) if branch else None
            slot = own or self._slots.take()
            if not own:
                stack.callback(self._leave, slot)
            tree = Worktree(self._repository, slot)
            author = Author(tree, attempt)
            lived_in = bool(own) and tree.intact
            kept = await self._keep_leftovers(tree, author, spec, attempt, lived_in=lived_in)
            if lived_in:
                await tree.move(start)
            else:
                await tree.renew(start)
            if branch and not own:
                self._slots.assign(slot, branch)
                slot.unlock()  # the branch's turn guards it from here on
            saved = (
                await find_saved(self._repository, uncommitted) if uncommitted and before else None
            )
            if saved:
                setup = None
            elif more_merges:
                spec = spec | {"merge": [*spec["merge"], *await more_merges()]}
            options = WorktreeOptions(
                setup, prompt, self._assets, sandboxed, has_secrets, setup_has_secrets
            )
            place = StepWorktree(tree, author, spec, self._rules, options)
            place.saved = saved
            place.notes += [f"Work that no step reported was saved as {ref}." for ref in kept]
            await place.prepare(lived_in=lived_in)
            yield place
            if branch and place.tidy:
                self._tidy.add(branch)

    def path(self, branch: str) -> Path | None:
        """Where a branch's copy is. It stays there, for later processes too, until released."""
        slot = self._slots.of(branch)
        return Worktree(self._repository, slot).path if slot else None

    async def release(self, branch: str) -> None:
        """Give a copy's worktree to the pool. The branch stays."""
        async with self._slots.turn(branch):
            self._tidy.discard(branch)
            if slot := self._slots.of(branch):
                Worktree(self._repository, slot).detach()
                self._slots.give_back(slot)

    @asynccontextmanager
    async def checkout_at(self, commit: str) -> AsyncIterator[Checkout]:
        """A stand-in for a checkout that has moved, which all of a job's checkout steps share."""
        await self._repository.ensure(commit)
        slot = self._slots.take()
        try:
            tree = Worktree(self._repository, slot)
            await tree.renew(commit)
            await tree.hand_over(Head(commit, None), [])
            yield Checkout(tree.step_git, None, variables=tree.step_dir.variables)
        finally:
            self._leave(slot)

    def _leave(self, slot: Slot) -> None:
        if "branch" not in slot.record:
            Worktree(self._repository, slot).detach()
            self._slots.give_back(slot)
        slot.unlock()

    async def _keep_leftovers(
        self,
        tree: Worktree,
        author: Author,
        spec: WorkspaceSpec,
        attempt: AttemptInfo,
        *,
        lived_in: bool,
    ) -> list[str]:
        """Save what a move to `start` would lose: a crashed step's work, or a person's."""
        branch, start = spec["branch"], base_and_start(spec)[1]
        if not branch:
            return []
        kept = []
        if lived_in and branch not in self._tidy:
            await tree.attach(start)
            await save_uncommitted(tree, author)
            for commit in (await tree.other_commits([start])).values():
                kept.append(await author.keep(commit, "unreported"))
            differing = tree.without_overlay((await status(tree.git)).entries)
            if loose := await really_changed(tree, differing):
                kept.append(await author.keep_files(loose, start, "files"))
        self._tidy.discard(branch)
        if branch_to_write(spec):
            if theirs := await self._repository.has_checked_out(branch):
                raise BatonError(
                    Code.WORKSPACE_BASE,
                    f"You have {branch} checked out ({theirs}), and this step has to move it. "
                    "Switch to another branch there, and retry.",
                )
            self._slots.note(attempt.run, f"refs/heads/{branch}")
            options = (f"--no-merged={start}", "--format=%(objectname)", "--count=1")
            if tip := await self._repository.git.text(
                "for-each-ref", *options, f"refs/heads/{branch}"
            ):
                kept.append(await author.keep(tip, "unreported"))
        return list(dict.fromkeys(kept))


def tidy_pool(repository: Repository) -> None:
    """In an idle worktree, a git directory or a lock is one that a killed process left."""
    for slot in WorktreePool(repository.home).pool():
        try:
            Worktree(repository, slot).detach()
        finally:
            slot.unlock()
