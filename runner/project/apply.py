"""`baton apply`: bring a run's work into the checkout. Nothing else in Baton changes that.

The whole result is built and checked in git's object database first. Only then do the branch, the
index and the files move, in one step (workspace/checkout_update.py).
"""

from collections.abc import Sequence
from contextlib import suppress
from shlex import join
from typing import Literal, NamedTuple

from runner.engine.finished_work import StepWork
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.fs.locks import locked
from runner.git.status import StatusEntry, status
from runner.project import apply_guards as guards
from runner.project.apply_selection import Selection, select_work
from runner.project.runs import OpenRun
from runner.workspace import checkout_update as checkout
from runner.workspace.apply_commits import ApplyCommits, Tip, TipConflictError
from runner.workspace.checkout_update import FileChange
from runner.workspace.edits import edited_tree, private_index
from runner.workspace.merge_detection import merged_into
from runner.workspace.merging import scratch_commit
from runner.workspace.repository import Repository

BEFORE_APPLY = "refs/baton/before-apply"  # the edits that work was last added to, with a reflog

Result = Literal["fast_forward", "merged", "copied", "uncommitted", "already_applied", "nothing"]


class ApplyOptions(NamedTuple):
    step: str | None = None
    allow_protected: bool = False
    dry_run: bool = False


class Applied(NamedTuple):
    result: Result
    selection: Selection
    branch: str
    before: str  # HEAD, or for an `uncommitted` result a commit of the files
    after: str
    changes: Sequence[FileChange] = ()
    protected: Sequence[str] = ()


async def apply_run(found: OpenRun, options: ApplyOptions) -> Applied:
    project, run = found.project, found.run
    if not (repository := project.repository):
        message = f"{project.root} is not in a git repository, so there is no branch to apply to."
        raise BatonError(Code.INVALID_STATE, message)
    guards.refuse_fork(run)
    guards.refuse_running(found, options.step)
    async with locked(project.home.path / "apply.lock"):
        branch, head = await guards.current_branch(repository)
        selection = await select_work(repository, run, options.step)
        if selection.tips:
            return await _Applier(found, repository, options, selection, branch, head).apply()
    if selection.left_out:
        work, reason = selection.left_out[-1]
        raise BatonError(
            Code.INVALID_STATE,
            f"There is no finished work to apply. {left_out_text(run.id, work.step, reason)}",
        )
    return Applied("nothing", selection, branch, head, head)


def left_out_text(run: str, step: str, reason: str) -> str:
    why = {"refused": "was refused", "failed": "is part of a failure"}.get(reason, "is unfinished")
    command = join(["baton", "apply", run, *(["--"] * step.startswith("-")), step])
    return f"The work of {step} {why}. To take it anyway: `{command}`."


class _Applier:
    def __init__(
        self,
        found: OpenRun,
        repository: Repository,
        options: ApplyOptions,
        selection: Selection,
        branch: str,
        head: str,
    ) -> None:
        self._project, self._run, self._repository = found.project, found.run, repository
        self._options, self._selection, self._branch, self._head = options, selection, branch, head
        self._base = self._run.base["commit"] or ""
        self._config = guards.checkout_config(self._project)
        self._commits = ApplyCommits(
            repository, self._run.id, self._base, signoff=self._config.signoff
        )
        self._commits.signs &= not options.dry_run

    async def apply(self) -> Applied:
        repository, tips = self._repository, self._selection.tips
        entries = (await status(repository.git, [self._project.home.root])).entries
        if unmerged := [entry.path for entry in entries if entry.unmerged]:
            message = f"The checkout has a conflict in {format_paths(unmerged)}. Resolve it first."
            raise BatonError(Code.INVALID_STATE, message)
        await guards.refuse_unsigned(repository, [tip.commit for tip in tips])
        if self._run.header["origin"].get("dirty") and (
            edits := await self._edits_to_join(entries)
        ):
            return await self._add_to_edits(edits, entries)
        return await self._add_to_branch(entries)

    async def _edits_to_join(self, entries: list[StatusEntry]) -> list[StatusEntry]:
        """Return the edits that bear on the work, or none if it can be committed without them."""
        repository, base, tips = self._repository, self._base, self._selection.tips
        touched = {path for t in tips for path in await repository.changed_paths(base, t.commit)}
        taken = await repository.changed_paths(
            await repository.git.text("rev-parse", f"{base}^"), base
        )
        paths = set(checkout.overlapping((entry.path for entry in entries), {*touched, *taken}))
        if paths and not checkout.overlapping(paths, touched):
            # The edits may still matter, as when they rename a folder that the work adds to.
            with suppress(TipConflictError):
                trial = await self._commits.combine(self._head, list(map(self._tip, tips)))
                if touched.issuperset(await repository.changed_paths(self._head, trial)):
                    return []
        return [entry for entry in entries if entry.path in paths]

    async def _add_to_branch(self, entries: list[StatusEntry]) -> Applied:
        repository, head, selected = self._repository, self._head, self._selection.tips
        commits = [tip.commit for tip in selected]
        applied = await merged_into(repository, commits, [head])
        brings_base = len(applied) < len(commits) and await self._would_bring_base(commits)
        if brings_base:
            applied |= await merged_into(repository, commits, [head], self._base)
        tips = [self._tip(each) for each in selected if each.commit not in applied]
        if not tips:
            return self._applied("already_applied", head, head)
        setting = (repository.pinned.setting("merge.ff") or "").lower()
        may_fast_forward = setting not in ("false", "no", "off", "0")
        is_ahead = len(tips) == 1 and await repository.is_ancestor(head, tips[0].commit)
        merges = not brings_base and (is_ahead or setting != "only")
        try:
            if merges:
                new = await self._commits.merge(head, tips, may_fast_forward=may_fast_forward)
            else:
                new = await self._commits.copy(head, tips, sorted(applied))
        except TipConflictError as conflict:
            raise await self._conflict(conflict, tips, sorted(applied), merges=merges) from None
        if new == head:
            return self._applied("already_applied", head, head)
        result: Result = "copied" if not merges else "fast_forward" if new in commits else "merged"
        changes = await checkout.file_changes(repository.git, head, new)
        outcome = await self._check(self._applied(result, head, new, changes), entries)
        if not self._options.dry_run:
            await checkout.fast_forward(
                repository, head, new, changes, f"baton apply {self._run.id}"
            )
        return outcome

    async def _would_bring_base(self, commits: list[str]) -> bool:
        """Whether a merge would also add the run's base to the branch."""
        if await self._repository.is_ancestor(self._base, self._head):
            return False
        guards.refuse_other_branch(self._run, self._branch)
        # After a wait, work may be on a head that people have rebased off the base.
        return not self._run.waits or any(
            [await self._repository.is_ancestor(self._base, commit) for commit in commits]
        )

    async def _add_to_edits(self, edits: list[StatusEntry], entries: list[StatusEntry]) -> Applied:
        """The work builds on edits that are not committed, so it is not committed either."""
        repository, tips = self._repository, [self._tip(each) for each in self._selection.tips]
        with private_index(repository) as git:
            before = await scratch_commit(repository, await edited_tree(git, edits), [self._head])
            try:
                after = await self._commits.combine(before, tips)
            except TipConflictError as conflict:
                picks = await self._squashed(before, tips, ())
                paths = dict.fromkeys(e.path for e in edits if e.worktree_state != ".")
                add = [
                    "git",
                    "-C",
                    str(repository.root),
                    "--literal-pathspecs",
                    "add",
                    "--",
                    *paths,
                ]
                pick = ["git", "cherry-pick", "--no-commit", *picks]
                commands = [add, pick] if paths else [pick]
                raise self._conflict_error(conflict, tips, "your edits", commands) from None
            if not (changes := await checkout.file_changes(git, before, after)):
                return self._applied("already_applied", self._head, self._head)
            taken = set(edits)
            others = [entry for entry in entries if entry not in taken]
            outcome = await self._check(
                self._applied("uncommitted", before, after, changes), others
            )
            if not self._options.dry_run:
                options = ("--create-reflog", "-m", f"baton apply {self._run.id}")
                await repository.git.run("update-ref", *options, BEFORE_APPLY, before)
                await checkout.update_files(git, before, after, changes)
        return outcome

    async def _check(self, outcome: Applied, entries: list[StatusEntry]) -> Applied:
        """Raise unless the checkout can take these changes. `entries` are the edits in it."""
        repository, paths = self._repository, [change.path for change in outcome.changes]
        protected = guards.protected_among(self._project, self._config, paths)
        if protected and not self._options.allow_protected:
            raise guards.protected_error(self._run.id, protected)
        if edited := checkout.overlapping((entry.path for entry in entries), paths):
            hint = "Commit those edits, or run `git stash --include-untracked`, and apply again."
            raise checkout.in_the_way(edited, hint)
        if ignored := checkout.untracked_in_the_way(repository, outcome.changes):
            hint = (
                "Git does not track them here, and no stash has them. Move them, and apply again."
            )
            raise checkout.in_the_way(ignored, hint)
        if await guards.current_branch(repository) != (self._branch, self._head):
            raise BatonError(Code.INVALID_STATE, "HEAD has just moved. Apply the run again.")
        return outcome._replace(protected=protected)

    def _applied(
        self, result: Result, before: str, after: str, changes: Sequence[FileChange] = ()
    ) -> Applied:
        return Applied(result, self._selection, self._branch, before, after, changes)

    def _tip(self, work: StepWork) -> Tip:
        name = self._run.definitions.name
        return Tip(work.commit, f"step {work.step} of {name}, run {self._run.id}")

    async def _squashed(self, head: str, tips: list[Tip], applied: Sequence[str]) -> list[str]:
        self._commits.signs = False  # a cherry-pick signs its own
        return [commit[:12] for commit in await self._commits.squashed(head, tips, applied)]

    async def _conflict(
        self, conflict: TipConflictError, tips: list[Tip], applied: list[str], *, merges: bool
    ) -> BatonError:
        if not merges:
            command = ["git", "cherry-pick", *await self._squashed(self._head, tips, applied)]
            return self._conflict_error(conflict, tips, self._branch, [command])
        # Of the tips before it, only those that change the same files are needed to get there.
        needed = [
            tip
            for tip in tips[: conflict.index]
            if checkout.overlapping(
                await self._repository.changed_paths(self._base, tip.commit), conflict.paths
            )
        ]
        needed.append(tips[conflict.index])
        commands = [["git", "merge", "--no-edit", tip.commit[:12]] for tip in needed]
        rest = " Commit the result, and apply again for the rest." * (len(needed) < len(tips))
        return self._conflict_error(conflict, tips, self._branch, commands, rest)

    def _conflict_error(
        self,
        conflict: TipConflictError,
        tips: list[Tip],
        target: str,
        commands: list[list[str]],
        rest: str = "",
    ) -> BatonError:
        commit = tips[conflict.index].commit
        step = next(each.step for each in self._selection.tips if each.commit == commit)
        others = ", or with the run's other branches," * bool(conflict.index)
        one = f" To take only one branch, name its step: `baton apply {self._run.id} STEP`."
        return BatonError(
            Code.MERGE_CONFLICT,
            f"The work of {step} conflicts with {target}{others} in {format_paths(conflict.paths)}"
            f", so nothing was changed. To resolve it by hand, run "
            f"`{' && '.join(map(join, commands))}`.{rest}{one * (len(tips) > 1)}",
        )
