"""The user's repository: what it holds, and fetching what it lacks."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.git.client import joined
from runner.git.config import PinnedConfig, pin
from runner.git.errors import FailureKind, failure_of
from runner.git.objects import checked, list_tree, read_blobs
from runner.git.remote import Origin
from runner.git.status import status
from runner.workspace.clone_id import CloneId
from runner.workspace.guard import CheckoutGuard, distrusted_marks

FETCHED = "refs/baton/fetched/"  # holds on to what was fetched, and tells origin that we have it
# For rev-list: the refs that this clone got from origin.
FROM_ORIGIN = ("--remotes=origin", "--remotes=pull", "--glob=refs/pipelines", f"--glob={FETCHED}*")
_FIRST_DEEPENING = 32


class Head(NamedTuple):
    commit: str | None  # None before the first commit
    branch: str | None  # None when detached


class Repository:
    """Make one with `discover`, before any step runs, and keep it for the whole process."""

    def __init__(self, pinned: PinnedConfig, env: Mapping[str, str], home: Path) -> None:
        self.pinned = pinned
        self.git = pinned.git
        self.root = pinned.root
        self.origin = Origin(pinned)
        self.guard = CheckoutGuard(pinned, env, home / "git")
        self.submodules: dict[str, Repository] = {}  # those that are checked out, by path
        self.clone_id = CloneId(pinned.git, pinned.common_dir, home)
        self._worktrees = home / "worktrees"
        patterns = pinned.git_dir / "info/sparse-checkout"
        sparse = pinned.enabled("core.sparsecheckout") and patterns.exists()
        self.sparse_patterns = patterns.read_bytes() if sparse else None
        self._present: set[str] = set()

    @property
    def id(self) -> str:
        """The same from every folder and linked worktree of one clone, and after it is moved."""
        return self.clone_id.value

    @property
    def home(self) -> Path:
        return self._worktrees / self.id

    @classmethod
    async def discover(
        cls, folder: Path, env: Mapping[str, str], home: Path, *, token: str | None = None
    ) -> "Repository | None":
        """The repository that holds `folder`, if any. `home` is $BATON_HOME."""
        home = home.resolve()
        marks = distrusted_marks(home / "git")
        pinned = await pin(folder, env, home / "git", token=token, distrusted=marks)
        if pinned is None:
            return None
        repository = cls(pinned, env, home)
        await repository.clone_id.recall()
        if (pinned.root / ".gitmodules").exists():
            for entry in await pinned.git.items("ls-files", "-z", "--stage"):
                path = entry.partition("\t")[2]
                if entry.startswith("160000") and (pinned.root / path / ".git").exists():
                    # The token is for origin's host, and a submodule may be on another.
                    inner = await cls.discover(pinned.root / path, env, home)
                    if inner and inner.root != pinned.root:
                        repository.submodules[path] = inner
        return repository

    async def head(self) -> Head:
        done = await self.git.attempt("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--")
        if done.returncode:
            return Head(None, await self.git.text("branch", "--show-current") or None)
        commit, ref = os.fsdecode(done.stdout).split("\n")[:2]
        return Head(commit, None if ref == "HEAD" else ref.removeprefix("refs/heads/"))

    async def uncommitted(self, excluded: Iterable[Path] = ()) -> list[str]:
        """The paths that differ from HEAD, which a worktree will not have."""
        return [entry.path for entry in (await status(self.git, excluded)).entries]

    async def files_at(self, commit: str, folder: str) -> dict[str, bytes]:
        """The regular files beneath `folder` (from the root) at a commit, by path within it."""
        files = await list_tree(self.git, commit, folder)
        blobs = {path: blob for path, (mode, blob) in files.items() if mode.startswith("100")}
        contents = await read_blobs(self.git, blobs.values())
        return {path: contents[blob] for path, blob in blobs.items()}

    async def lacking(self, commits: Iterable[str]) -> list[str]:
        """Those of the commits that are not here."""
        unknown = [checked(c) for c in dict.fromkeys(commits) if c not in self._present]
        if unknown:
            # With --missing, a partial clone does not go and fetch them.
            options = ("--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
            listed = await self.git.text("rev-list", *options, stdin=joined(unknown, "\n"))
            self._present.update(listed.split())
        return [commit for commit in unknown if commit not in self._present]

    async def ensure(self, *commits: str, base: str | None = None) -> None:
        """Fetch the commits that are not here.

        A shallow clone gets each alone. Given the `base` that they grew from, it also gets the
        whole history since, even of a commit that was here already, so git can merge them.
        """
        lacking = await self.lacking([base, *commits] if base else commits)
        alone = [commit for commit in lacking if base in (None, commit)]
        for group, depth in ((alone, 1), ([c for c in lacking if c not in alone], 0)):
            if group:
                try:
                    await self.origin.fetch(*(f"{c}:{FETCHED}{c}" for c in group), depth=depth)
                except BatonError as error:
                    if await self.lacking(group):  # else another process fetched it meanwhile
                        raise _unavailable(group[0], error) from None
        if base and self.origin.shallow and (later := set(commits) - {base}):
            await self.commits(later, [base])

    async def fetch_branch(self, branch: str, base: str | None = None) -> str | None:
        """Fetch a branch's tip on origin, as `ensure` would. None if there is no such branch."""
        ref = f"refs/heads/{branch}"
        tip = (await self.origin.ls_remote(ref)).get(ref)
        if tip:
            await self.ensure(tip, base=base)
        return tip

    async def is_ancestor(self, ancestor: str, commit: str) -> bool:
        """Whether `commit` is or contains `ancestor`. Deepens a shallow clone until it is sure."""
        await self.ensure(commit)
        if await self.lacking([ancestor]):
            if not self.origin.shallow:
                return False
            try:
                await self.ensure(ancestor)
            except BatonError as error:
                if failure_of(error.root_cause) is FailureKind.MISSING_COMMIT:
                    return False
                raise
        step = _FIRST_DEEPENING
        while await self.visible_commits([ancestor], [commit]):
            cut = self.origin.boundary()
            if cut:
                cut &= set(await self.visible_commits([commit], [ancestor]))
            if not cut:
                return False
            await self._deepen(cut, step, f"whether {commit} contains {ancestor}")
            step *= 4
        return True

    async def connect(self, *commits: str) -> None:
        """Deepen a shallow clone until it has the history back to where these commits meet."""
        for commit in commits:
            if self.origin.shallow:
                await self.commits(commits, [commit])

    async def _deepen(self, cut: set[str], step: int, question: str) -> None:
        await self.origin.fetch(*cut, deepen=step)
        if cut <= self.origin.boundary():
            raise BatonError(Code.GIT_FAILED, f"Cannot tell {question}: origin is shallow too.")

    async def resolve(self, prefix: str) -> str | None:
        """The commit here whose id begins so, if there is just one."""
        found = (await self.git.text("rev-parse", f"--disambiguate={prefix}")).split()
        return found[0] if len(found) == 1 and not await self.lacking(found) else None

    async def commits(self, tips: Iterable[str], without: Iterable[str]) -> list[str]:
        """The commits in `tips` and not in `without`, oldest first.

        A shallow clone is deepened until the answer is the one that a full clone would give.
        """
        tips, without, step = list(tips), list(without), _FIRST_DEEPENING
        while True:
            boundary = self.origin.boundary()
            parents = await self.visible_commits(tips, without)
            cut = boundary and await self._in_the_way(boundary, parents, without)
            if boundary != self.origin.boundary():
                continue  # another task has fetched meanwhile
            if not cut:
                return list(parents)
            await self._deepen(cut, step, f"what led to {tips[0]}")
            step *= 4

    async def visible_commits(
        self, tips: Iterable[str], without: Iterable[str]
    ) -> dict[str, list[str]]:
        """As `commits`, with each one's parents, but only as far as a shallow clone can see.

        It proves that `without` has a commit of `tips`, and never that it lacks one.
        """
        revisions = [*map(checked, tips), *(f"^{checked(commit)}" for commit in without)]
        options = ("--topo-order", "--reverse", "--parents", "--stdin")
        listing = await self.git.text("rev-list", *options, stdin=joined(revisions, "\n"))
        return {commit: parents for commit, *parents in map(str.split, listing.splitlines())}

    async def _in_the_way(
        self, boundary: set[str], listed: Mapping[str, list[str]], without: list[str]
    ) -> set[str]:
        """The boundary commits that could make a listing wrong.

        One that is listed hides its parents. One beneath `without` may hide that a listed commit
        is its ancestor, unless the oldest listed commits are all seen to descend from it.
        """
        cut = boundary & listed.keys()
        floors = {frozenset(each) for each in listed.values() if listed.keys().isdisjoint(each)}
        for floor in floors:
            if not floor.issuperset(without):
                cut |= boundary & (await self.visible_commits(without, floor)).keys()
        return cut

    async def changed_paths(self, old: str, new: str) -> list[str]:
        """Every path that differs. A rename gives both of its names."""
        options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return await self.git.items("diff-tree", *options, checked(old), checked(new))

    async def diff(self, old: str, new: str) -> bytes:
        """The patch between two commits that are here. It is not masked."""
        patch = bytearray()
        await self.pipe_diff(old, new, patch.extend)
        return bytes(patch)

    async def pipe_diff(self, old: str, new: str, into: Callable[[bytes], object]) -> None:
        options = ("-p", "-M", "--no-ext-diff", "--no-textconv")
        await self.git.pipe("diff-tree", *options, checked(old), checked(new), into=into)

    async def has_checked_out(self, branch: str) -> Path | None:
        """The git folder of the user's own working tree that is on the branch, if one is."""
        common = self.pinned.common_dir
        theirs = [common, *(p for p in common.glob("worktrees/*") if not is_ours(p))]
        for git_dir in theirs:
            if await self._head_ref(git_dir) == f"refs/heads/{branch}":
                return git_dir
        return None

    async def _head_ref(self, git_dir: Path) -> str:
        if self.pinned.setting("extensions.refstorage") == "reftable":
            done = await self.git.attempt("symbolic-ref", "HEAD", env={"GIT_DIR": str(git_dir)})
            return os.fsdecode(done.stdout).strip()
        head = git_dir / "HEAD"
        return os.fsdecode(head.read_bytes()).removeprefix("ref: ").strip() if head.exists() else ""


def is_branch_name(name: str) -> bool:
    """The rules of git-check-ref-format."""
    fault = r"[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|(^|/)(\.|/|$)|\.lock(/|$)|\.$|^-|^@$|^HEAD$"
    return not re.search(fault, name)


def is_run_branch(name: str | None, run: str) -> bool:
    """Whether the name, if there is one, is among the run's own."""
    return name is None or (name.startswith(f"baton/{run}/") and is_branch_name(name))


def is_ours(git_dir: Path) -> bool:
    return bool(re.fullmatch("baton-[0-9a-f]{12}", git_dir.name))


def _unavailable(commit: str, error: BatonError) -> BatonError:
    return BatonError(
        Code.GIT_FAILED,
        f"Commit {commit} is not in this clone and could not be fetched. Push it, or give this "
        f"job the handoff that holds it and the right to read origin. {error.message}",
        cause=error,
    )
