"""The bundle in the run ref. Each grows from the last that origin took, to be stored only once."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from runner.driver.kept_work import kept_work, may_be_the_users
from runner.driver.run_context import RunContext
from runner.errors import BatonError
from runner.git.bundle_format import read_header
from runner.store.claim import Claim

_Contents = tuple[Mapping[str, str], Mapping[str, str]]  # the branches, and the kept refs


class RefBundle:
    def __init__(self, run_context: RunContext, claim: Claim, scratch: Path) -> None:
        self._run_context, self._inherited = run_context, claim.inherited
        self._stored, self._spare = scratch / "ref-1.bundle", scratch / "ref-2.bundle"
        self._contents: _Contents | None = None  # of the stored one, if this job wrote it
        self._drafted: _Contents | None = None  # of the spare one
        self.has_deferred = False  # whether a kept ref waits for a later write

    async def update(
        self, branches: Mapping[str, str], being_pushed: Collection[str], later: Collection[str]
    ) -> Path | None:
        """The bundle for a write that also pushes those commits. The `later` ones will follow."""
        if self._inherited:
            await asyncio.to_thread(self._inherited.write_bundle, self._stored)
            self._inherited = None
        self._drafted, file = None, self._stored
        contents = branches, await self._kept(later)
        if contents != self._contents:
            earlier, file = self._stored if self._stored.exists() else None, self._spare
            file.unlink(missing_ok=True)
            await self._run_context.bundler.write(
                file, *contents, for_origin=True, being_pushed=being_pushed, earlier=earlier
            )
            self._drafted = contents
        return file if file.exists() else None

    def accept(self) -> None:
        """Origin has taken the last update."""
        if self._drafted:
            self._contents, self._drafted = self._drafted, None
            self._stored, self._spare = self._spare, self._stored

    async def _kept(self, later: Collection[str]) -> dict[str, str]:
        """A new kept ref waits for the push of any commit that it shares with a branch."""
        run_context = self._run_context
        kept, stored = await kept_work(run_context), {}
        if kept and self._stored.exists():
            with suppress(BatonError):
                stored = read_header(self._stored).heads
        new = {
            r: c
            for r, c in kept.items()
            if r not in stored and not may_be_the_users(run_context, c)
        }
        waiting = {
            r for r, commit in new.items() if await run_context.bundler.overlaps(commit, later)
        }
        self.has_deferred = bool(waiting)
        return {r: c for r, c in kept.items() if r in stored or (r in new and r not in waiting)}
