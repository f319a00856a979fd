"""Which of a run's commits may travel in a bundle."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from runner.errors import BatonError
from runner.git.client import joined
from runner.secrets.masker import Masker
from runner.workspace.bundle import write_bundle
from runner.workspace.publish import Publisher
from runner.workspace.repository import FROM_ORIGIN, Repository, is_run_branch
from runner.workspace.secret_scan import leak_in_commits

_HEADS = "refs/heads/"


class Bundler:
    def __init__(
        self, repository: Repository, run: str, base: str, publisher: Publisher, masker: Masker
    ) -> None:
        self._repository, self._run, self._base = repository, run, base
        self._publisher, self._masker = publisher, masker
        self._secrets: dict[str, str | None] = {}  # by kept commit

    async def write(
        self,
        file: Path,
        branches: Mapping[str, str],
        kept: Mapping[str, str] | None = None,
        *,
        for_origin: bool = False,
        being_pushed: Iterable[str] = (),
        earlier: Path | None = None,
    ) -> bool:
        """Bundle what origin lacks of the branches and `kept` refs, less any that holds a secret.

        One `for_origin` also leaves out what grew from the user's unpushed commits, and counts on
        the commits `being_pushed` with it. `earlier` is as for `write_bundle`. False if there is
        nothing to carry.
        """
        if for_origin and await self.is_private(None):
            return False  # even a bundle with no branch would carry the base
        on_origin = dict(self._publisher.on_origin)  # a push may add to them meanwhile
        open_ = {b: c for b, c in branches.items() if c not in (self._base, on_origin.get(b))}
        absent = await self._repository.lacking([*open_.values(), *on_origin.values()])
        heads = {
            _HEADS + branch: commit
            for branch, commit in open_.items()
            if is_run_branch(branch, self._run)
            and commit not in absent
            and not await self._publisher.danger(commit)
        }
        heads |= {r: c for r, c in (kept or {}).items() if not await self.secret_in(r, c)}
        if for_origin:
            heads = {r: c for r, c in heads.items() if not await self.is_private(c)}
        known = [*(commit for commit in on_origin.values() if commit not in absent), *being_pushed]
        return await write_bundle(self._repository, file, self._base, heads, known, earlier)

    async def secret_in(self, ref: str, commit: str) -> str | None:
        """Where a kept ref holds a secret. Unlike a branch, it need not grow from the base."""
        if key := self._masker.find(os.fsencode(ref)):
            return f"The value of {key} is in its name."
        if commit not in self._secrets:
            commits = await self._not_on_origin([commit])
            leak = await leak_in_commits(self._repository, commits, self._masker)
            self._secrets[commit] = leak and f"The value of {leak.key} is in {leak.where}."
        return self._secrets[commit]

    async def is_private(self, commit: str | None) -> bool:
        """Whether the commit, or else the base, may hold commits that the user has not pushed."""
        unpushed = self._publisher.unpushed
        try:
            return bool(await (unpushed.in_work(commit) if commit else unpushed.in_base()))
        except BatonError:
            return True

    async def overlaps(self, commit: str, tips: Collection[str]) -> bool:
        """Whether it shares with those tips any commit that origin lacks."""
        pushed = list(self._publisher.on_origin.values())
        theirs = await self._not_on_origin(tips, pushed) if tips else []
        return bool(theirs and set(theirs).intersection(await self._not_on_origin([commit])))

    async def _not_on_origin(self, tips: Iterable[str], pushed: Iterable[str] = ()) -> list[str]:
        known = [self._base, *pushed, *self._repository.origin.boundary()]
        revisions = joined([*tips, *(f"^{commit}" for commit in known)], "\n")
        options = ("--ignore-missing", "--stdin", "--not", *FROM_ORIGIN)
        return (await self._repository.git.text("rev-list", *options, stdin=revisions)).split()
