"""The bundle in the run ref. Each grows from the last that origin took, to be stored only once."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from runner.errors import BatonError
from runner.git.bundle_format import read_header
from runner.project.run_workspace import RunWorkspace
from runner.store.claim import Claim

_Contents = tuple[Mapping[str, str], Mapping[str, str]]  # the branches, and the kept refs


class RefBundle:
    def __init__(self, workspace: RunWorkspace, claim: Claim, scratch: Path) -> None:
        self._workspace, self._inherited = workspace, claim.inherited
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
            await self._workspace.bundler.write(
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
        kept, stored = await self._workspace.kept_work(), {}
        if kept and self._stored.exists():
            with suppress(BatonError):
                stored = read_header(self._stored).heads
        new = [r for r in kept if r not in stored and not self._workspace.may_be_the_users(kept[r])]
        waiting = {r for r in new if await self._workspace.bundler.overlaps(kept[r], later)}
        self.has_deferred = bool(waiting)
        return {r: c for r, c in kept.items() if r in stored or (r in new and r not in waiting)}
