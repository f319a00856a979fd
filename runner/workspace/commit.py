"""Decides what to commit after a step, or checks that a read-only step changed nothing.

commit_writer.py creates the commits and their messages.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from runner.engine.messages import Changes, Failure, Work
from runner.errors import BatonError, Code
from runner.fs.file_info import fingerprint, format_paths
from runner.git.status import StatusEntry, WorkingTreeStatus
from runner.secrets.masker import Masker
from runner.workspace.commit_writer import CommitWriter
from runner.workspace.config_overlay import Overlay, OverlayEdits
from runner.workspace.merging import tree_of
from runner.workspace.repository import Head, Repository
from runner.workspace.secret_scan import find_leak_in_commits
from runner.workspace.submodules import Submodule, changed_submodules, edited
from runner.workspace.uncommitted import CommitError, save_uncommitted
from runner.workspace.unnormalised import unstaged_changes
from runner.workspace.worktree import Worktree
from runner.workspace.writes import covers, only_adds_commits


class Conflict(NamedTuple):
    branch: str  # the branch being merged
    files: list[str]
    remaining: list[Work]  # what the prompt must merge next, by commit id


class CommitResult(NamedTuple):
    changes: Changes | None = None
    failure: Failure | None = None
    notes: tuple[str, ...] = ()  # for the step's log
    ignored_files: tuple[str, ...] = ()  # files that the step wrote, but that are never committed


@dataclass(frozen=True)
class WorktreeBaseline:
    """The state of the worktree when a step started, against which its changes are committed."""

    worktree: Worktree
    writer: CommitWriter
    overlay: Overlay
    base: str  # the run's base commit
    start: str  # the commit that the lease starts from
    tip: str  # what the step saw: `start`, with the branches of its needs merged in
    branch: str | None  # None if the step may not write
    conflicted: dict[str, str]  # path -> fingerprint
    unmerged: list[Work]
    target: str | None  # a pull request's target, whose commits are not the step's

    @property
    def repository(self) -> Repository:
        return self.worktree.repository

    async def changed_paths(self) -> list[str]:
        """Return the changed paths, apart from ignored files, and "HEAD" if that has moved."""
        worktree = self.worktree
        now = await worktree.step_status()
        untouched = self.overlay.untouched()
        paths = {entry.path for entry in await unstaged_changes(worktree, now, untouched)}
        paths |= self.overlay.overlaid.keys() - untouched
        paths |= {*await worktree.staged(), *await edited(worktree.git)}
        moved = (now.commit, now.branch) != (self.tip, self.branch)
        return sorted(paths) + (["HEAD"] if moved else [])

    async def check_read_only(self, writes: Collection[str] = ()) -> CommitResult:
        """Save and undo a read-only step's change. It fails, unless `writes` covers all of that."""
        paths = await self.changed_paths()
        if not paths:
            return CommitResult()
        now = await self.worktree.step_status()
        changed = await unstaged_changes(self.worktree, now, self.overlay.untouched())
        ref = await self.writer.keep_files(changed, now.commit)
        if writes:
            paths = [path for path in paths if path == "HEAD" or not covers(writes, path)]
            if paths == ["HEAD"] and now.commit and now.commit != self.tip and not now.branch:
                is_allowed = await only_adds_commits(
                    self.worktree.git, self.tip, now.commit, writes
                )
                paths = [] if is_allowed else paths
        await self.worktree.check_out(self.tip)
        await self.worktree.sync_step_dir(Head(self.tip, None))
        if not paths:
            note = f"This step ran in a worktree, so its `writes` do not stay. They are at {ref}."
            return CommitResult(notes=(note,))
        fix = "Give the step `workspace: new` or `continue`"
        if writes:
            fix = "Add the paths to its `writes`"
        return _failed(
            Code.READ_ONLY_DIRTY,
            f"This read-only step changed {format_paths(paths)}. The change was saved as {ref}, "
            f"and undone. {fix}, or add the files to .gitignore.",
        )

    async def commit_work(
        self, masker: Masker, merge_rest: bool, built: Collection[str], *, goes_on: bool = False
    ) -> CommitResult:
        """Commit a step's changes. If git fails, save them for a retry and raise CommitError.

        With `merge_rest`, also merge the branches that were left after the step's conflict.
        New files among its artifacts, `built`, are not committed. A step that `goes_on` begins an
        unfinished merge again, so nothing of that is saved.
        """
        worktree = self.worktree
        worktree.restore_links()
        edits = await self.overlay.merge_edits()
        try:
            return await self._commit_work(masker, merge_rest, built, edits, goes_on)
        except BatonError as error:
            if edits.conflicts:  # overlay files are still in place, and must not be committed
                raise
            attempt = self.writer.attempt.id
            worktree.slot.update({"uncommitted": (attempt, sorted({*edits.excluded, *built}))})
            with suppress(BatonError):
                await save_uncommitted(worktree, self.writer)
            raise CommitError(error, {"attempt": attempt, "from": self.tip}) from error

    async def commit_saved(self, masker: Masker, ref: str) -> CommitResult:
        """Commit the work that an earlier attempt saved at `ref` but could not commit."""
        worktree = self.worktree
        saved, *parents = (
            await self.repository.git.text("rev-list", "-1", "--parents", ref)
        ).split()
        await worktree.check_out(saved)
        now = WorkingTreeStatus(next(iter(parents), None), self.branch, [])
        if error := await self._check_branch(now):
            return _failed(error[0], f"{error[1]} What it left was saved as {ref}.")
        own = [await self._defuse_own(parents[0], masker), *parents[1:]]
        tip = await self._commit_tree(await worktree.git.text("rev-parse", "HEAD^{tree}"), own)
        if tip != parents[0]:  # update the ref, so that it does not look like unmerged work
            await self.repository.git.run("update-ref", ref, tip)
        await worktree.check_out(tip)
        tip = await self._merge_rest(tip) if self.unmerged[1:] else tip
        commits = await self._commits_in(tip)
        return await self._finish(masker, tip, commits)

    async def _commit_work(
        self,
        masker: Masker,
        merge_rest: bool,
        built: Collection[str],
        edits: OverlayEdits,
        goes_on: bool,
    ) -> CommitResult:
        worktree, repository = self.worktree, self.repository
        excluded, conflicts, assets = set(edits.excluded), edits.conflicts, edits.assets
        now = await worktree.step_status()
        notes = await self._keep_other_commits(now.commit)
        if staged := await worktree.adopt_staged(excluded, self.tip):
            now = await worktree.step_status()
        excluded |= {e.path for e in now.entries if e.worktree_state == "?" and e.path in built}
        changed = await unstaged_changes(worktree, now, excluded)
        head = now.commit
        submodules = await changed_submodules(repository, worktree.git, self.tip)
        notes += tuple([await self._keep_patch(each) for each in submodules if each.patch])
        error = await self._check_branch(now)
        if error and error[0] is Code.MERGE_CONFLICT and goes_on and self.conflicted:
            await self.move_branch(self.start)
            return _failed(*error, notes)
        if error := error or _check_overlay(conflicts) or _check_submodules(submodules):
            # Git cannot write a tree while any conflicted path is left unstaged.
            changed += [entry for entry in now.entries if entry.unmerged and entry.path in excluded]
            listed = {entry.path for entry in changed}  # ignored files are not listed
            changed += [StatusEntry(path, "?") for path in conflicts if path not in listed]
            ref = await self.writer.keep_files(changed, head)
            await self.move_branch(self.start)
            return _failed(error[0], f"{error[1]} What it left was saved as {ref}.", notes)
        assert head
        made_no_commits = head == self.tip and not self.unmerged
        head = await self._defuse_own(head, masker)
        is_due = changed or staged or not made_no_commits or self.writer.always_commits
        tip = await self._commit(head, changed) if is_due else head
        if merge_rest and self.unmerged[1:]:
            tip = await self._merge_rest(tip)
        if made_no_commits:
            commits = [] if tip == head else [tip]
        else:
            commits = await self._commits_in(tip)
        result = await self._finish(masker, tip, commits)
        nested = [entry.path for entry in changed if entry.path[-1] == "/"]
        nested += [f"{each.path}/{file}" for each in submodules for file in each.files]
        if tags := await worktree.tags_on(set(commits) if head != self.tip else ()):
            notes += (f"Tags stay in the worktree, and are not delivered: {format_paths(tags)}.",)
        if nested:
            notes += (f"Not committed, being in another repository: {format_paths(nested)}.",)
        if assets:
            notes += (f"Not committed, being assets: {format_paths(assets)}.",)
        return result._replace(notes=result.notes + notes, ignored_files=(*assets, *nested))

    async def _commits_in(self, tip: str) -> list[str]:
        return await self.repository.commits([tip], filter(None, [self.tip, self.target]))

    async def _finish(self, masker: Masker, tip: str, commits: list[str]) -> CommitResult:
        """Move the branch to `tip` and report the changes, unless a commit holds a secret."""
        if leak := await find_leak_in_commits(self.repository, commits, masker):
            await self.move_branch(self.start)
            return _failed(
                Code.SECRET_IN_COMMIT,
                f"The value of {leak.secret} is in {leak.where}, so this step's work was left "
                "off its branch. Keep the value out, or add the file to .gitignore, and retry.",
            )
        notes = await self.move_branch(tip)
        start = await self._last_merge(tip) if self.unmerged else self.tip
        is_resolution = any(work["commit"] == self.target for work in self.unmerged)
        if start != self.tip and not is_resolution:  # merging the target is work of its own
            commits = await self.repository.commits([tip], [start])
        assert self.branch
        changes: Changes = {
            "branch": self.branch,
            "base": self.base,
            "from": start,
            "to": tip,
            "commits": commits,
        }
        return CommitResult(changes, await self._check_merged(tip), notes)

    async def _keep_patch(self, submodule: Submodule) -> str:
        ref = await self.writer.keep_patch(submodule.patch)
        where, command = format_paths([submodule.path]), f"git show {ref}:changes.patch"
        return f"What the step changed in {where} was saved. `{command}` prints it."

    async def _check_branch(self, now: WorkingTreeStatus) -> tuple[Code, str] | None:
        """Return an error if the step left its branch, rewrote history or left a conflict."""
        # Agents often create a branch. Commits on a new branch count as the step's work.
        is_own = now.branch == self.branch or (
            now.branch and not self.worktree.step_dir.is_copied_branch(now.branch)
        )
        if not is_own or now.commit is None:
            where = now.branch or "a detached HEAD"
            message = f"The step left {self.branch} for {where}. It must stay on it."
            return Code.WORKSPACE_BASE, message
        if now.commit != self.tip and await self.repository.commits([self.tip], [now.commit]):
            message = f"The step rewrote history below {self.tip[:12]}. It may only add commits."
            return Code.WORKSPACE_BASE, message
        unmerged = {entry.path for entry in now.entries if entry.unmerged}
        root = self.worktree.path
        # A conflict with no markers, as in a binary file, is resolved by an edit or by `git add`.
        unedited = {p for p in unmerged if self.conflicted.get(p) == fingerprint(root / p)}
        paths = sorted(unmerged | self.conflicted.keys())
        remaining = [path for path in paths if self._has_markers(path) or path in unedited]
        if remaining:
            return Code.MERGE_CONFLICT, f"The step left a conflict in {format_paths(remaining)}."
        return None

    def _has_markers(self, path: str) -> bool:
        file = self.worktree.path / path
        if file.is_symlink() or not file.is_file():
            return False
        content = file.read_bytes()
        return all(re.search(marker, content) for marker in (rb"(?m)^<{7,} ", rb"(?m)^>{7,} "))

    async def _defuse_own(self, head: str, masker: Masker) -> str:
        others = [self.tip, *(work["commit"] for work in self.unmerged)]
        return head if head == self.tip else await self.writer.defuse_own(head, others, masker)

    async def _commit(self, head: str, changed: list[StatusEntry]) -> str:
        if merging := self.worktree.merge_heads():
            # Commit the resolution alone, so that other edits are reported as the step's own.
            resolved = [e for e in changed if e.unmerged or e.path in self.conflicted]
            head = await self.writer.commit(await self.writer.stage(resolved), [head, *merging])
        return await self._commit_tree(await self.writer.stage(changed), [head])

    async def _commit_tree(self, tree_id: str, parents: list[str]) -> str:
        """Commit a tree, or return the first parent if a new commit would add nothing."""
        head, *merged = parents
        is_committed = not merged and tree_id == await tree_of(self.repository, head)
        if is_committed and not (
            self.writer.always_commits
            if head == self.tip
            else await self.writer.lacks_trailers(head)
        ):
            return head
        return await self.writer.commit(tree_id, parents)

    async def _last_merge(self, tip: str) -> str:
        """Return the step's last merge commit, which is where its own work begins."""
        options = ("--first-parent", "--merges", "--max-count=1", tip, f"^{self.tip}")
        return await self.worktree.git.text("rev-list", *options) or self.tip

    async def _merge_rest(self, tip: str) -> str:
        """Merge the branches that were queued behind the conflict, up to the next conflict."""
        await self.worktree.check_out(tip)
        for work in self.unmerged[1:]:
            if await self.writer.merge(work):
                await self.worktree.git.run("reset", "--quiet", "--hard")
                break
        return await self.worktree.git.text("rev-parse", "HEAD")

    async def move_branch(self, commit: str) -> tuple[str, ...]:
        """Move the step's branch to `commit` in the clone and the worktree. Return log notes."""
        notes: tuple[str, ...] = ()
        if self.branch and not await self.worktree.update_branch(commit, self.branch):
            ref = await self.writer.keep(commit, "branch")
            notes = (f"You have checked out or moved {self.branch}, so this work is at {ref}.",)
        await self.worktree.sync_step_dir(Head(commit, self.branch))
        return notes

    async def _keep_other_commits(self, head: str | None) -> tuple[str, ...]:
        notes = []
        commits = await self.worktree.side_commits(filter(None, [self.tip, head]))
        for name, commit in commits.items():
            ref = await self.writer.keep(commit, "side")
            notes.append(
                f"The commits that the step left on {format_paths([name])} were saved as {ref}."
            )
        return tuple(notes)

    async def _check_merged(self, tip: str) -> Failure | None:
        if not self.unmerged:
            return None
        missing = await self.repository.commits((w["commit"] for w in self.unmerged), [tip])
        if remaining := [work["branch"] for work in self.unmerged if work["commit"] in missing]:
            message = f"The step left {format_paths(remaining)} unmerged."
            return Failure(code=Code.MERGE_CONFLICT, message=message)
        return None


def _failed(code: Code, message: str, notes: tuple[str, ...] = ()) -> CommitResult:
    return CommitResult(failure=Failure(code=code, message=message), notes=notes)


def _check_submodules(submodules: list[Submodule]) -> tuple[Code, str] | None:
    if not (paths := [each.path for each in submodules if each.has_unpushed_commit]):
        return None
    return Code.WORKSPACE_BASE, (
        f"The step committed in the submodule {format_paths(paths)}, whose origin lacks that "
        "commit, so nobody could check its branch out. Make that change in the submodule's own "
        "repository."
    )


def _check_overlay(paths: list[str]) -> tuple[Code, str] | None:
    if not paths:
        return None
    return Code.MERGE_CONFLICT, (
        f"The step edited {format_paths(paths)}, where it saw the base's version or an asset, "
        "and the "
        "edit conflicts with the branch's own version. Make the edits of such a file in one step, "
        "or in a command that has no secrets. If an asset hides the file, rename the asset."
    )
