"""What a step left in a worktree, and what becomes of it."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from runner.engine.messages import Changes, Failure, Work
from runner.errors import BatonError, Code
from runner.fs.tree_files import fingerprint, naming
from runner.git.status import StatusEntry, WorkingTreeStatus
from runner.secrets.masker import Masker
from runner.workspace.author import Author
from runner.workspace.overlay import Edits, Overlay
from runner.workspace.repository import Head
from runner.workspace.secret_scan import leak_in_commits
from runner.workspace.submodules import Submodule, changed_submodules, edited
from runner.workspace.uncommitted import CommitError, save_uncommitted
from runner.workspace.unnormalised import really_changed
from runner.workspace.worktree import Worktree


class Conflict(NamedTuple):
    branch: str  # whose merge is under way in the tree
    files: list[str]
    remaining: list[Work]  # for the prompt to merge after that, by commit


class CommitResult(NamedTuple):
    changes: Changes | None = None
    failure: Failure | None = None
    notes: tuple[str, ...] = ()  # for the step's log
    ignored_files: tuple[str, ...] = ()  # what it wrote that is never committed


class WorktreeBaseline(NamedTuple):
    """The worktree as the step was given it."""

    tree: Worktree
    author: Author
    overlay: Overlay
    base: str
    start: str  # before the merges
    tip: str  # after them
    branch: str | None  # None if the step may not write
    conflicted: dict[str, str]  # path -> fingerprint
    unmerged: list[Work]


def _failed(code: Code, message: str, notes: tuple[str, ...] = ()) -> CommitResult:
    return CommitResult(failure=Failure(code=code, message=message), notes=notes)


async def _loose(
    tree: Worktree, now: WorkingTreeStatus, passed_over: set[str]
) -> list[StatusEntry]:
    differing = [e for e in now.entries if e.in_tree != "." and e.path not in passed_over]
    return await really_changed(tree, differing)


async def touched(given: WorktreeBaseline) -> list[str]:
    """All that is no longer as it was given, ignored files aside."""
    tree = given.tree
    now = await tree.left()
    untouched = given.overlay.untouched()
    paths = {entry.path for entry in await _loose(tree, now, untouched)}
    paths |= given.overlay.laid.keys() - untouched
    paths |= {*await tree.staged(), *await edited(tree.git)}
    moved = (now.commit, now.branch) != (given.tip, given.branch)
    return sorted(paths) + ["HEAD"] * moved


async def check_read_only(given: WorktreeBaseline) -> CommitResult:
    paths = await touched(given)
    if not paths:
        return CommitResult()
    now = await given.tree.left()
    loose = await _loose(given.tree, now, given.overlay.untouched())
    ref = await given.author.keep_files(loose, now.commit)
    await given.tree.move(given.tip)
    await given.tree.show(Head(given.tip, None))
    return _failed(
        Code.READ_ONLY_DIRTY,
        f"This read-only step changed {naming(paths)}. The change was saved as {ref}, and undone. "
        "Give the step `workspace: new` or `continue`, or add the files to .gitignore.",
    )


async def commit_work(
    given: WorktreeBaseline, branch: str, masker: Masker, merge_rest: bool, built: Collection[str]
) -> CommitResult:
    tree = given.tree
    tree.restore_links()
    edits = await given.overlay.merge_edits()
    try:
        return await _commit_work(given, branch, masker, merge_rest, built, edits)
    except BatonError as error:
        if edits.conflicts:  # the files are not what may be committed
            raise
        attempt = given.author.attempt.id
        tree.slot.record["uncommitted"] = (attempt, sorted({*edits.passed_over, *built}))
        tree.slot.save()
        with suppress(BatonError):
            await save_uncommitted(tree, given.author)
        raise CommitError(error, {"attempt": attempt, "from": given.tip}) from error


async def commit_saved(
    given: WorktreeBaseline, branch: str, masker: Masker, ref: str
) -> CommitResult:
    """As `commit_work`, for what an earlier attempt could not commit."""
    tree = given.tree
    saved, *parents = (await tree.repository.git.text("rev-list", "-1", "--parents", ref)).split()
    await tree.move(saved)
    if refusal := await _refusal(given, WorkingTreeStatus(next(iter(parents), None), branch, [])):
        return _failed(refusal[0], f"{refusal[1]} What it left was saved as {ref}.")
    tip = await _commit_tree(given, await tree.git.text("rev-parse", "HEAD^{tree}"), parents)
    if tip != parents[0]:  # so that it no longer counts as work that is on no branch
        await tree.repository.git.run("update-ref", ref, tip)
    await tree.move(tip)
    tip = await _merge_rest(given, tip) if given.unmerged[1:] else tip
    commits = await tree.repository.commits([tip], [given.tip])
    return await _report(given, branch, masker, tip, commits)


async def _commit_work(
    given: WorktreeBaseline,
    branch: str,
    masker: Masker,
    merge_rest: bool,
    built: Collection[str],
    edits: Edits,
) -> CommitResult:
    tree, repository = given.tree, given.tree.repository
    passed_over, clashing, assets = set(edits.passed_over), edits.conflicts, edits.assets
    now = await tree.left()
    notes = await _keep_other_commits(given, now.commit)
    if staged := {p: rows for p, rows in (await tree.staged()).items() if p not in passed_over}:
        await tree.adopt(staged, given.tip)
        now = await tree.left()
    passed_over |= {e.path for e in now.entries if e.in_tree == "?" and e.path in built}
    loose = await _loose(tree, now, passed_over)
    head = now.commit
    inside = await changed_submodules(repository, tree.git, given.tip)
    notes += tuple([await _keep_patch(given, each) for each in inside if each.patch])
    if refusal := await _refusal(given, now) or _clash(clashing) or _unpushed(inside):
        # A conflict can be saved only with every file of it.
        loose += [entry for entry in now.entries if entry.unmerged and entry.path in passed_over]
        listed = {entry.path for entry in loose}  # an ignored one is not among them
        loose += [StatusEntry(path, "?") for path in clashing if path not in listed]
        ref = await given.author.keep_files(loose, head)
        await end_at(given, given.start)
        return _failed(refusal[0], f"{refusal[1]} What it left was saved as {ref}.", notes)
    assert head
    only_ours = head == given.tip and not given.unmerged
    tip = await _commit(given, head, loose) if loose or staged or not only_ours else head
    if merge_rest and given.unmerged[1:]:
        tip = await _merge_rest(given, tip)
    commits = [tip] * (tip != head) if only_ours else await repository.commits([tip], [given.tip])
    result = await _report(given, branch, masker, tip, commits)
    others = [entry.path for entry in loose if entry.path[-1] == "/"]
    others += [f"{each.path}/{file}" for each in inside for file in each.files]
    if tags := await tree.tags_on(set(commits) if head != given.tip else ()):
        notes += (f"Tags stay in the worktree, and are not delivered: {naming(tags)}.",)
    if others:
        notes += (f"Not committed, being in another repository: {naming(others)}.",)
    if assets:
        notes += (f"Not committed, being assets: {naming(assets)}.",)
    return result._replace(notes=result.notes + notes, ignored_files=(*assets, *others))


async def _report(
    given: WorktreeBaseline, branch: str, masker: Masker, tip: str, commits: list[str]
) -> CommitResult:
    """Put the branch at `tip`, unless one of the step's commits holds a secret."""
    repository = given.tree.repository
    if leak := await leak_in_commits(repository, commits, masker):
        await end_at(given, given.start)
        return _failed(
            Code.SECRET_IN_COMMIT,
            f"The value of {leak.key} is in {leak.where}, so this step's work was left off its "
            "branch. Keep the value out, or add the file to .gitignore, and retry.",
        )
    notes = await end_at(given, tip)
    start = await _after_the_merges(given, tip) if given.unmerged else given.tip
    if start != given.tip:
        commits = await repository.commits([tip], [start])
    changes: Changes = {
        "branch": branch,
        "base": given.base,
        "from": start,
        "to": tip,
        "commits": commits,
    }
    return CommitResult(changes, await _unmerged(given, tip), notes)


async def _keep_patch(given: WorktreeBaseline, submodule: Submodule) -> str:
    ref = await given.author.keep_patch(submodule.patch)
    where = naming([submodule.path])
    return f"What the step changed in {where} was saved. `git show {ref}:changes.patch` prints it."


def _unpushed(submodules: list[Submodule]) -> tuple[Code, str] | None:
    if not (paths := [each.path for each in submodules if each.has_unpushed_commit]):
        return None
    return Code.WORKSPACE_BASE, (
        f"The step committed in the submodule {naming(paths)}, whose origin lacks that commit, so "
        "nobody could check its branch out. Make that change in the submodule's own repository."
    )


def _clash(paths: list[str]) -> tuple[Code, str] | None:
    if not paths:
        return None
    return Code.MERGE_CONFLICT, (
        f"The step edited {naming(paths)}, where it saw the base's version or an asset, and the "
        "edit conflicts with the branch's own version. Make the edits of such a file in one step, "
        "or in a command that has no secrets. If an asset hides the file, rename the asset."
    )


async def _refusal(given: WorktreeBaseline, now: WorkingTreeStatus) -> tuple[Code, str] | None:
    # Agents like to make a branch of their own, and what they leave there is the step's work.
    is_own = now.branch == given.branch or (
        now.branch and not given.tree.step_dir.was_given(now.branch)
    )
    if not is_own or now.commit is None:
        where = now.branch or "a detached HEAD"
        return Code.WORKSPACE_BASE, f"The step left {given.branch} for {where}. It must stay on it."
    if now.commit != given.tip and await given.tree.repository.commits([given.tip], [now.commit]):
        message = f"The step rewrote history below {given.tip[:12]}. It may only add commits."
        return Code.WORKSPACE_BASE, message
    unmerged = {entry.path for entry in now.entries if entry.unmerged}
    left = [
        path
        for path in sorted(unmerged | given.conflicted.keys())
        if _has_markers(given, path) or (path in unmerged and _is_as_given(given, path))
    ]
    return (Code.MERGE_CONFLICT, f"The step left a conflict in {naming(left)}.") if left else None


def _is_as_given(given: WorktreeBaseline, path: str) -> bool:
    """A conflict with no markers, as in a binary file, is settled by an edit or by `git add`."""
    return given.conflicted.get(path) == fingerprint(given.tree.path / path)


def _has_markers(given: WorktreeBaseline, path: str) -> bool:
    file = given.tree.path / path
    if file.is_symlink() or not file.is_file():
        return False
    content = file.read_bytes()
    return all(re.search(marker, content) for marker in (rb"(?m)^<{7,} ", rb"(?m)^>{7,} "))


async def _commit(given: WorktreeBaseline, head: str, loose: list[StatusEntry]) -> str:
    if merging := given.tree.merging():
        # The merge takes only what settles it, so that the step's other edits are in its range.
        settling = [e for e in loose if e.unmerged or e.path in given.conflicted]
        head = await given.author.commit(await given.author.stage(settling), [head, *merging])
    return await _commit_tree(given, await given.author.stage(loose), [head])


async def _commit_tree(given: WorktreeBaseline, tree: str, parents: list[str]) -> str:
    head, *merged = parents
    is_committed = not merged and tree == await given.tree.git.text("rev-parse", f"{head}^{{tree}}")
    if is_committed and (head == given.tip or not await given.author.lacks_trailers(head)):
        return head
    return await given.author.commit(tree, parents)


async def _after_the_merges(given: WorktreeBaseline, tip: str) -> str:
    """Where the step's own work begins, once it has finished merges that brought in others'."""
    options = ("--first-parent", "--merges", "--max-count=1", tip, f"^{given.tip}")
    return await given.tree.git.text("rev-list", *options) or given.tip


async def _merge_rest(given: WorktreeBaseline, tip: str) -> str:
    """Merge what came after the conflict, as far as that goes without another."""
    await given.tree.move(tip)
    for work in given.unmerged[1:]:
        if await given.author.merge(work):
            await given.tree.git.run("reset", "--quiet", "--hard")
            break
    return await given.tree.git.text("rev-parse", "HEAD")


async def end_at(given: WorktreeBaseline, commit: str) -> tuple[str, ...]:
    """Put the step's branch there, in the user's repository and in the worktree's. Gives notes."""
    notes: tuple[str, ...] = ()
    if given.branch and not await given.tree.hold(commit, given.branch):
        ref = await given.author.keep(commit, "branch")
        notes = (f"You have checked out or moved {given.branch}, so this work is at {ref}.",)
    await given.tree.show(Head(commit, given.branch))
    return notes


async def _keep_other_commits(given: WorktreeBaseline, head: str | None) -> tuple[str, ...]:
    others = await given.tree.other_commits(filter(None, [given.tip, head]))
    return tuple(
        [
            f"The commits that the step left on {naming([name])} were saved as "
            f"{await given.author.keep(commit, 'side')}."
            for name, commit in others.items()
        ]
    )


async def _unmerged(given: WorktreeBaseline, tip: str) -> Failure | None:
    if not given.unmerged:
        return None
    outside = await given.tree.repository.commits((w["commit"] for w in given.unmerged), [tip])
    if left := [work["branch"] for work in given.unmerged if work["commit"] in outside]:
        return Failure(code=Code.MERGE_CONFLICT, message=f"The step left {naming(left)} unmerged.")
    return None
