"""Which of a run's commits travel in a bundle."""

from collections.abc import Mapping
from pathlib import Path

from runner.errors import BatonError
from runner.workspace.bundle import write_bundle
from runner.workspace.publish import Publisher
from runner.workspace.repository import Repository, is_run_branch


class Bundler:
    def __init__(self, repository: Repository, run: str, base: str, publisher: Publisher) -> None:
        self._repository, self._run, self._base, self._publisher = repository, run, base, publisher

    async def write(
        self, file: Path, branches: Mapping[str, str], *, for_origin: bool = False
    ) -> bool:
        """Bundle all that origin is not known to have, less any branch that holds a secret.

        One `for_origin` also leaves out what grew from the user's unpushed commits. False if
        there is nothing to carry.
        """
        if for_origin and await self._is_private(None):
            return False  # even a bundle with no branch would carry the base
        on_origin = dict(self._publisher.on_origin)  # a push may add to them meanwhile
        open_ = {b: c for b, c in branches.items() if c not in (self._base, on_origin.get(b))}
        absent = await self._repository.lacking([*open_.values(), *on_origin.values()])
        carried = {
            branch: commit
            for branch, commit in open_.items()
            if is_run_branch(branch, self._run)
            and commit not in absent
            and not await self._publisher.danger(commit)
            and not (for_origin and await self._is_private(commit))
        }
        known = [commit for commit in on_origin.values() if commit not in absent]
        return await write_bundle(self._repository, file, self._base, carried, known)

    async def _is_private(self, commit: str | None) -> bool:
        """Whether the commit, or else the base, may hold commits that the user has not pushed."""
        unpushed = self._publisher.unpushed
        try:
            return bool(await (unpushed.in_work(commit) if commit else unpushed.in_base()))
        except BatonError:
            return True
