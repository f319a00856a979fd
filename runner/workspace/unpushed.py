"""The user's commits that origin lacks. Pushing what grew from them would publish them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from runner.engine.messages import Base
from runner.fs.atomic import write_atomic
from runner.git.client import joined
from runner.workspace.repository import FROM_ORIGIN, Repository

_HEADS, _TRACKING = "refs/heads/", "refs/remotes/origin/"


class UnpushedCommits:
    def __init__(
        self, repository: Repository, base: Base, record: Path | None = None, *, in_ci: bool = False
    ) -> None:
        """`record` is where `record_branches` writes.

        A job's clone is new, so `in_ci` what it has fetched counts as origin's. A person's
        remote-tracking branches may be long out of date, so there origin is asked.
        """
        self._repository, self._base, self._record, self._in_ci = repository, base, record, in_ci
        self._published: set[str] = set()  # never the contrary: the user may push at any time

    async def record_branches(self) -> None:
        """Note the user's branches and stash before any step runs, since a step can merge them."""
        if self._record and not self._record.exists():
            listing = await self._repository.git.text(
                "for-each-ref", "--format=%(objectname) %(refname)", _HEADS, "refs/stash"
            )
            rows = (line.partition(" ") for line in listing.split("\n") if line)
            tips = {tip for tip, _, ref in rows if not ref.startswith(f"{_HEADS}baton/")}
            write_atomic(self._record, "\n".join(sorted(tips - {self._base["commit"]})).encode())

    async def in_base(self) -> str | None:
        """Why nothing of the run may go to origin yet, if that is so."""
        ref, commit = self._base["ref"], self._base["commit"]
        if not commit or not await self._lacked_by_origin([commit]):
            return None
        return (
            f"The run starts from commit {commit[:12]}{f' of {ref}' if ref else ''}, which you "
            "have not pushed, and Baton does not publish your commits. Push it first."
        )

    async def in_work(self, commit: str) -> str | None:
        """Why this commit of the run's may not go to origin yet, if that is so."""
        if reason := await self.in_base():
            return reason
        repository, base = self._repository, self._base["commit"]
        tips = self._record.read_text().split() if self._record and self._record.exists() else []
        if not (tips := await self._present(tips)) or not base:
            return None
        own = await repository.visible_commits([commit], [base, *tips])
        merged = [each for each in await repository.commits([commit], [base]) if each not in own]
        if lacked := await self._lacked_by_origin(merged):
            return (
                f"A step merged your commit {lacked[-1][:12]}, which you have not pushed, and "
                "Baton does not publish your commits. Push it first."
            )
        return None

    async def _lacked_by_origin(self, commits: Sequence[str]) -> list[str]:
        """Raises `git_failed` if origin cannot be asked."""
        repository = self._repository
        await repository.ensure(*commits)
        self._published |= repository.origin.boundary()
        left = [commit for commit in commits if commit not in self._published]
        if left and self._in_ci:
            options = ("--stdin", "--not", *FROM_ORIGIN)
            listed = await repository.git.text("rev-list", *options, stdin=joined(left, "\n"))
            left = _among(left, listed.split())
        if left and (ref := self._base["ref"]):
            left = await self._not_in(left, await self._fetched([_HEADS + ref]))
        if left:
            refs = await repository.origin.ls_remote()
            left = await self._not_in(left, await self._present(list(refs.values())))
        if left:  # A branch that has them may have moved on since the last fetch.
            left = await self._not_in(left, await self._fetched(await self._likely_refs(left)))
        self._published |= set(commits) - set(left)
        return left

    async def _likely_refs(self, commits: Sequence[str]) -> list[str]:
        options = ("--format=%(refname)", "--count=20", f"--contains={commits[-1]}")
        tracking = await self._repository.git.text("for-each-ref", *options, _TRACKING)
        names = (ref.removeprefix(_TRACKING) for ref in tracking.split("\n") if ref)
        return ["HEAD", *(_HEADS + name for name in names)]

    async def _fetched(self, refs: Sequence[str]) -> list[str]:
        listed = await self._repository.origin.ls_remote(*refs)
        tips = [listed[ref] for ref in refs if ref in listed]
        await self._repository.ensure(*tips, base=self._base["commit"])
        return tips

    async def _present(self, commits: Sequence[str]) -> list[str]:
        absent = set(await self._repository.lacking(commits))
        return [commit for commit in commits if commit not in absent]

    async def _not_in(self, commits: Sequence[str], tips: Sequence[str]) -> list[str]:
        """Only tips that were `_fetched` give a sure answer, so those are asked last."""
        return _among(commits, await self._repository.visible_commits(commits, tips))


def _among(commits: Sequence[str], listed: Iterable[str]) -> list[str]:
    found = set(listed)
    return [commit for commit in commits if commit in found]
