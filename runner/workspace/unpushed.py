"""Finds the user's unpushed commits, so that pushing a run's work does not publish them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from runner.engine.messages import Base
from runner.fs.files import write_atomic
from runner.workspace.repository import HEADS, Repository

_TRACKING = "refs/remotes/origin/"


class UnpushedCommits:
    def __init__(
        self,
        repository: Repository,
        base: Base,
        record: Path | None = None,
        *,
        in_ci: bool = False,
        is_dirty: bool = False,
    ) -> None:
        """`record` is the file that `record_branches` writes.

        A CI clone is fresh, so with `in_ci` its remote-tracking refs are trusted. In a person's
        clone they may be out of date, so origin is asked. `is_dirty` means that the base is the
        commit of `--dirty`.
        """
        self._is_dirty = is_dirty
        self._repository, self._base, self._record, self._in_ci = repository, base, record, in_ci
        self._published: set[str] = set()  # only cache a yes: the user may push at any time

    def assume_base_is_published(self) -> None:
        """A pull request has had it, though a rebase may since have left it on no branch."""
        self._published.update(filter(None, [self._base["commit"]]))

    async def record_branches(self) -> None:
        """Record the user's branches and stash before any step runs, as a step can merge them."""
        if self._record and not self._record.exists():
            refs = await self._repository.refs(HEADS, "refs/stash")
            tips = {tip for ref, tip in refs.items() if not ref.startswith(f"{HEADS}baton/")}
            write_atomic(self._record, "\n".join(sorted(tips - {self._base["commit"]})).encode())

    async def in_base(self) -> str | None:
        """Return an error message if the run's base has not been pushed."""
        if self._is_dirty:
            return (
                "The run starts from your uncommitted edits (--dirty), and Baton does not publish "
                "those. Take its work with `baton apply`, and push that."
            )
        ref, commit = self._base["ref"], self._base["commit"]
        if not commit or not await self._not_on_origin([commit]):
            return None
        return (
            f"The run starts from commit {commit[:12]}{f' of {ref}' if ref else ''}, which you "
            "have not pushed, and Baton does not publish your commits. Push it first."
        )

    async def in_work(self, commit: str, bases: Sequence[str] = ()) -> str | None:
        """Return an error message if `commit` contains an unpushed commit of the user's."""
        if reason := await self.in_base():
            return reason
        repository, base = self._repository, self._base["commit"]
        tips = self._record.read_text().split() if self._record and self._record.exists() else []
        if not (tips := await repository.present(tips)) or not base:
            return None
        bases = bases or [base]
        own = await repository.visible_commits([commit], [*bases, *tips])
        merged = [each for each in await repository.commits([commit], bases) if each not in own]
        if unpushed := await self._not_on_origin(merged):
            return (
                f"A step merged your commit {unpushed[-1][:12]}, which you have not pushed, and "
                "Baton does not publish your commits. Push it first."
            )
        return None

    async def _not_on_origin(self, commits: Sequence[str]) -> list[str]:
        """Return the commits that origin lacks. Raise `git_failed` if it cannot be reached."""
        repository = self._repository
        await repository.fetch_missing(*commits)
        self._published |= repository.origin.boundary()
        unknown = [commit for commit in commits if commit not in self._published]
        if unknown and self._in_ci:
            unknown = _among(unknown, await repository.not_from_origin(unknown, []))
        if unknown and (ref := self._base["ref"]):
            unknown = await self._not_in(unknown, await self._fetch_tips([HEADS + ref]))
        if unknown:
            refs = await repository.origin.ls_remote()
            unknown = await self._not_in(unknown, await repository.present(list(refs.values())))
        if unknown:  # A branch that has them may have moved on since the last fetch.
            unknown = await self._not_in(
                unknown, await self._fetch_tips(await self._likely_refs(unknown))
            )
        self._published |= set(commits) - set(unknown)
        return unknown

    async def _likely_refs(self, commits: Sequence[str]) -> list[str]:
        options = ("--format=%(refname)", "--count=20", f"--contains={commits[-1]}")
        tracking = await self._repository.git.text("for-each-ref", *options, _TRACKING)
        names = (ref.removeprefix(_TRACKING) for ref in tracking.split("\n") if ref)
        return ["HEAD", *(HEADS + name for name in names)]

    async def _fetch_tips(self, refs: Sequence[str]) -> list[str]:
        listed = await self._repository.origin.ls_remote(*refs)
        tips = [listed[ref] for ref in refs if ref in listed]
        await self._repository.fetch_missing(*tips, base=self._base["commit"])
        return tips

    async def _not_in(self, commits: Sequence[str], tips: Sequence[str]) -> list[str]:
        """Return the commits that `tips` lack. This is exact only for tips from `_fetch_tips`."""
        return _among(commits, await self._repository.visible_commits(commits, tips))


def _among(commits: Sequence[str], listed: Iterable[str]) -> list[str]:
    found = set(listed)
    return [commit for commit in commits if commit in found]
