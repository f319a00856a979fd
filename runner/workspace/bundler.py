"""Chooses which of a run's commits may go into a bundle, and writes it."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from runner.errors import BatonError
from runner.secrets.masker import Masker
from runner.workspace.bundle import write_bundle
from runner.workspace.publish import Publisher
from runner.workspace.repository import HEADS, Repository, is_run_branch
from runner.workspace.secret_scan import find_leak_in_commits


class Bundler:
    def __init__(
        self,
        repository: Repository,
        run: str,
        base: str,
        publisher: Publisher,
        masker: Masker,
        *,
        is_fork: bool = False,
    ) -> None:
        self._is_fork = is_fork
        self._repository, self._run, self._base = repository, run, base
        self._publisher, self._masker = publisher, masker
        self._leaks: dict[str, str | None] = {}  # cache for `find_secret`, by commit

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
        """Bundle the branches and `kept` refs that origin lacks, except any that holds a secret.

        A bundle `for_origin` also omits work based on the user's unpushed commits, and assumes that
        origin has the commits `being_pushed`. See `write_bundle` for `earlier`. Return False if
        there is nothing to bundle.
        """
        if self._is_fork:
            return False  # a later job fetches the base, which origin has as the pull request's ref
        if for_origin and await self.has_unpushed_commits(None):
            return False  # even a bundle with no branch would carry the base
        on_origin = dict(self._publisher.on_origin)  # a push may add to them meanwhile
        pending = self._publisher.pending(branches)
        missing = await self._repository.missing_commits([*pending.values(), *on_origin.values()])
        heads = {
            HEADS + branch: commit
            for branch, commit in pending.items()
            if is_run_branch(branch, self._run)
            and commit not in missing
            and not await self._publisher.unsafe_reason(commit)
        }
        heads |= {r: c for r, c in (kept or {}).items() if not await self.find_secret(r, c)}
        if for_origin:
            heads = {r: c for r, c in heads.items() if not await self.has_unpushed_commits(c)}
        known = [*(commit for commit in on_origin.values() if commit not in missing), *being_pushed]
        bases = {base for commit in heads.values() for base in self._publisher.bases_of(commit)}
        known += await self._repository.present(sorted(bases - {self._base}))
        return await write_bundle(self._repository, file, self._base, heads, known, earlier)

    async def find_secret(self, ref: str, commit: str) -> str | None:
        """Describe a secret in a kept ref, if any. The ref need not descend from the base."""
        if secret := self._masker.find(os.fsencode(ref)):
            return f"The value of {secret} is in its name."
        if commit not in self._leaks:
            commits = await self._not_on_origin([commit])
            leak = await find_leak_in_commits(self._repository, commits, self._masker)
            self._leaks[commit] = leak and f"The value of {leak.secret} is in {leak.where}."
        return self._leaks[commit]

    async def has_unpushed_commits(self, commit: str | None) -> bool:
        """Whether the commit (or the base, for None) may contain the user's unpushed commits."""
        unpushed, bases = self._publisher.unpushed, self._publisher.bases_of(commit or self._base)
        try:
            return bool(await (unpushed.in_work(commit, bases) if commit else unpushed.in_base()))
        except BatonError:
            return True

    async def overlaps(self, commit: str, tips: Collection[str]) -> bool:
        """Whether `commit` and `tips` share any commit that origin lacks."""
        pushed = list(self._publisher.on_origin.values())
        theirs = await self._not_on_origin(tips, pushed) if tips else []
        return bool(theirs and set(theirs).intersection(await self._not_on_origin([commit])))

    async def _not_on_origin(self, tips: Iterable[str], pushed: Iterable[str] = ()) -> list[str]:
        known = [self._base, *pushed, *self._repository.origin.boundary()]
        return await self._repository.not_from_origin(tips, known, "--ignore-missing")
