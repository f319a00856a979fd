"""The user's clone: queries about its commits, and fetching the history that it is missing."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.git.client import encode_items
from runner.git.config import PinnedConfig, pin
from runner.git.errors import FailureKind, failure_of
from runner.git.objects import list_tree, read_blobs, validate_commit_id
from runner.git.remote import Origin
from runner.git.status import status
from runner.workspace.checkout_guard import CheckoutGuard, distrusted_marks
from runner.workspace.clone_id import CloneId

HEADS = "refs/heads/"
FETCHED = "refs/baton/fetched/"  # protects fetched commits from gc, and avoids refetching
# For rev-list: the refs that this clone got from origin.
FROM_ORIGIN = ("--remotes=origin", "--remotes=pull", "--glob=refs/pipelines", f"--glob={FETCHED}*")
_FIRST_DEEPENING = 32
_BATCH_SIZE = 500
_MAX_KEPT_LISTING = 4096  # characters
_OWN_WORKTREE = re.compile("baton-[0-9a-f]{12}")


class Head(NamedTuple):
    commit: str | None  # None before the first commit
    branch: str | None  # None when detached


class Repository:
    """Create it with `discover` before any step runs, and reuse it for the whole process."""

    def __init__(self, pinned: PinnedConfig, env: Mapping[str, str], home: Path) -> None:
        self.pinned = pinned
        self.git = pinned.git
        self.root = pinned.root
        self.origin = Origin(pinned)
        self.guard = CheckoutGuard(pinned, env, home / "git")
        self.submodules: dict[str, Repository] = {}  # those that are checked out, by path
        self.is_for_fork = False  # see `pull_request_head.for_fork`
        self.clone_id = CloneId(pinned.git, pinned.common_dir, home)
        self._worktrees = home / "worktrees"
        patterns = pinned.git_dir / "info/sparse-checkout"
        sparse = pinned.enabled("core.sparsecheckout") and patterns.exists()
        self.sparse_patterns = patterns.read_bytes() if sparse else None
        self._present: set[str] = set()
        self._listings: dict[tuple[bytes, frozenset[str]], str] = {}  # of `visible_commits`

    @property
    def id(self) -> str:
        """The clone's id, which is the same in all its linked worktrees and survives a move."""
        return self.clone_id.value

    @property
    def home(self) -> Path:
        return self._worktrees / self.id

    @classmethod
    async def discover(
        cls, folder: Path, env: Mapping[str, str], home: Path, *, token: str | None = None
    ) -> "Repository | None":
        """Return the repository that contains `folder`, if any. `home` is $BATON_HOME."""
        home = home.resolve()
        marks = distrusted_marks(home / "git")
        pinned = await pin(folder, env, home / "git", token=token, distrusted=marks)
        if pinned is None:
            return None
        repository = cls(pinned, env, home)
        await repository.clone_id.load()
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
        """Return the paths that differ from HEAD. A step's worktree will not have these changes."""
        return [entry.path for entry in (await status(self.git, excluded)).entries]

    async def files_at(self, commit: str, folder: str) -> dict[str, bytes]:
        """Read the regular files under `folder` at a commit, by path relative to `folder`."""
        files = await list_tree(self.git, commit, folder)
        blobs = {path: blob for path, (mode, blob) in files.items() if mode.startswith("100")}
        contents = await read_blobs(self.git, blobs.values())
        return {path: contents[blob] for path, blob in blobs.items()}

    async def missing_commits(self, commits: Iterable[str]) -> list[str]:
        """Return the commits that the clone does not have."""
        unknown = [validate_commit_id(c) for c in dict.fromkeys(commits) if c not in self._present]
        if unknown:
            # --missing stops a partial clone from fetching them.
            options = ("--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
            listed = await self.git.text("rev-list", *options, stdin=encode_items(unknown, "\n"))
            self._present.update(listed.split())
        return [commit for commit in unknown if commit not in self._present]

    async def present(self, commits: Collection[str]) -> list[str]:
        """Return the commits that the clone has."""
        missing = set(await self.missing_commits(commits))
        return [commit for commit in commits if commit not in missing]

    async def refs(self, *patterns: str) -> dict[str, str]:
        """Return the refs that match a pattern, with their object ids."""
        listing = await self.git.text(
            "for-each-ref", "--format=%(refname) %(objectname)", *patterns
        )
        return dict(line.split(" ") for line in listing.split("\n") if line)

    async def not_from_origin(
        self, tips: Iterable[str], without: Iterable[str], *options: str
    ) -> list[str]:
        """List the commits in `tips` that are neither in `without` nor fetched from origin."""
        arguments = (*options, "--stdin", "--not", *FROM_ORIGIN)
        return (await self.git.text("rev-list", *arguments, stdin=revisions(tips, without))).split()

    async def fetch_missing(self, *commits: str, base: str | None = None) -> None:
        """Fetch the commits that the clone is missing.

        A shallow clone fetches them without history. With `base`, it also fetches the history from
        there to each commit, even one that it already had, so that git can merge them.
        """
        missing = await self.missing_commits([base, *commits] if base else commits)
        alone = [commit for commit in missing if base in (None, commit)]
        for group, depth in ((alone, 1), ([c for c in missing if c not in alone], 0)):
            if group:
                try:
                    await self.origin.fetch(*(f"{c}:{FETCHED}{c}" for c in group), depth=depth)
                except BatonError as error:
                    if await self.missing_commits(
                        group
                    ):  # else another process fetched it meanwhile
                        raise _unavailable(group[0], error) from None
        if base and self.origin.shallow and (later := set(commits) - {base}):
            await self.commits(later, [base])

    async def fetch_branch(self, branch: str, base: str | None = None) -> str | None:
        """Fetch a branch with `fetch_missing`. Return its tip, or None if origin lacks it."""
        ref = f"refs/heads/{branch}"
        tip = (await self.origin.ls_remote(ref)).get(ref)
        if tip:
            await self.fetch_missing(tip, base=base)
        return tip

    async def is_ancestor(self, ancestor: str, commit: str) -> bool:
        """Whether `commit` is or contains `ancestor`. Deepens a shallow clone as needed."""
        await self.fetch_missing(commit)
        if await self.missing_commits([ancestor]):
            if not self.origin.shallow:
                return False
            try:
                await self.fetch_missing(ancestor)
            except BatonError as error:
                if failure_of(error.root_cause) is FailureKind.MISSING_COMMIT:
                    return False
                raise
        depth = _FIRST_DEEPENING
        while await self.visible_commits([ancestor], [commit]):
            blocking = self.origin.boundary()
            if blocking:
                blocking &= set(await self.visible_commits([commit], [ancestor]))
            if not blocking:
                return False
            await self._deepen(blocking, depth, f"whether {commit} contains {ancestor}")
            depth *= 4
        return True

    async def deepen_to_merge_base(self, *commits: str) -> None:
        """Deepen a shallow clone until it has the merge base of these commits."""
        for commit in commits:
            if self.origin.shallow:
                await self.commits(commits, [commit])

    async def _deepen(self, blocking: set[str], depth: int, question: str) -> None:
        await self.origin.fetch(*blocking, deepen=depth)
        if blocking <= self.origin.boundary():
            # A server deepens only what its refs reach, which a force-pushed commit is not.
            await self.origin.fetch(*blocking, depth=depth)
        if blocking <= self.origin.boundary():
            raise BatonError(Code.GIT_FAILED, f"Cannot tell {question}: origin is shallow too.")

    async def resolve(self, prefix: str) -> str | None:
        """Expand an abbreviated commit id. Return None if it is unknown or ambiguous."""
        found = (await self.git.text("rev-parse", f"--disambiguate={prefix}")).split()
        return found[0] if len(found) == 1 and not await self.missing_commits(found) else None

    async def commits(self, tips: Iterable[str], without: Iterable[str]) -> list[str]:
        """Return the commits in `tips` and not in `without`, oldest first.

        A shallow clone is deepened until it gives the same answer as a full clone.
        """
        tips, without, depth = list(tips), list(without), _FIRST_DEEPENING
        while True:
            boundary = self.origin.boundary()
            parents = await self.visible_commits(tips, without)
            blocking = boundary and await self._blocking_boundary(boundary, parents, without)
            if boundary != self.origin.boundary():
                continue  # another task has fetched meanwhile
            if not blocking:
                return list(parents)
            await self._deepen(blocking, depth, f"what led to {tips[0]}")
            depth *= 4

    async def visible_commits(
        self, tips: Iterable[str], without: Iterable[str]
    ) -> dict[str, list[str]]:
        """Like `commits`, but return each one's parents too, and never deepen the clone.

        In a shallow clone it may list a commit that `without` does contain.
        """
        wanted = revisions(map(validate_commit_id, tips), map(validate_commit_id, without))
        options = ("--topo-order", "--reverse", "--parents", "--stdin")
        # Commits never change, so the answer does only when a shallow clone's boundary moves.
        boundary = frozenset(self.origin.boundary())
        listing = self._listings.get((wanted, boundary))
        if listing is None:
            listing = await self.git.text("rev-list", *options, stdin=wanted)
            if len(listing) <= _MAX_KEPT_LISTING and boundary == self.origin.boundary():
                self._listings[wanted, boundary] = listing
        return {commit: parents for commit, *parents in map(str.split, listing.splitlines())}

    async def _blocking_boundary(
        self, boundary: set[str], listed: Mapping[str, list[str]], without: list[str]
    ) -> set[str]:
        """Return the shallow boundary commits that could make a listing wrong.

        A listed one hides its parents. One that is reachable from `without` may hide that a listed
        commit is its ancestor, unless the oldest listed commits all visibly descend from it.
        """
        blocking = boundary & listed.keys()
        floors = {frozenset(each) for each in listed.values() if listed.keys().isdisjoint(each)}
        for floor in floors:
            if not floor.issuperset(without):
                blocking |= boundary & (await self.visible_commits(without, floor)).keys()
        return blocking

    async def changed_paths(self, old: str, new: str) -> list[str]:
        """Return every path that differs. A rename counts under both names."""
        options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return await self.git.items(
            "diff-tree", *options, validate_commit_id(old), validate_commit_id(new)
        )

    async def diff(self, old: str, new: str) -> bytes:
        """Return the patch between two local commits. Secrets in it are not masked."""
        patch = bytearray()
        await self.pipe_diff(old, new, patch.extend)
        return bytes(patch)

    async def pipe_diff(self, old: str, new: str, into: Callable[[bytes], object]) -> None:
        options = ("-p", "-M", "--no-ext-diff", "--no-textconv")
        await self.git.pipe(
            "diff-tree", *options, validate_commit_id(old), validate_commit_id(new), into=into
        )

    async def has_checked_out(self, branch: str) -> Path | None:
        """Return the git directory of the user's worktree that is on the branch, if any."""
        common = self.pinned.common_dir
        linked = (p for p in common.glob("worktrees/*") if not _OWN_WORKTREE.fullmatch(p.name))
        for git_dir in [common, *linked]:
            if await self._head_ref(git_dir) == f"refs/heads/{branch}":
                return git_dir
        return None

    async def _head_ref(self, git_dir: Path) -> str:
        if self.pinned.has_reftable:
            done = await self.git.attempt("symbolic-ref", "HEAD", env={"GIT_DIR": str(git_dir)})
            return os.fsdecode(done.stdout).strip()
        head = git_dir / "HEAD"
        return os.fsdecode(head.read_bytes()).removeprefix("ref: ").strip() if head.exists() else ""


def is_branch_name(name: str) -> bool:
    """Whether the name is valid by the rules of git-check-ref-format."""
    invalid = r"[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|(^|/)(\.|/|$)|\.lock(/|$)|\.$|^-|^@$|^HEAD$"
    return not re.search(invalid, name)


def is_run_branch(name: str | None, run: str) -> bool:
    """Whether the name is a valid branch of this run, or None."""
    return name is None or (name.startswith(f"baton/{run}/") and is_branch_name(name))


def revisions(tips: Iterable[str], without: Iterable[str]) -> bytes:
    """Format a commit range for `git rev-list --stdin`."""
    return encode_items([*tips, *(f"^{commit}" for commit in without)], "\n")


def batches(items: Sequence[str]) -> list[Sequence[str]]:
    """Split arguments into groups that fit on a command line."""
    return [items[first : first + _BATCH_SIZE] for first in range(0, len(items), _BATCH_SIZE)]


def _unavailable(commit: str, error: BatonError) -> BatonError:
    return BatonError(
        Code.GIT_FAILED,
        f"Commit {commit} is not in this clone and could not be fetched. Push it, or give this "
        f"job the handoff that holds it and the right to read origin. {error.message}",
        cause=error,
    )
