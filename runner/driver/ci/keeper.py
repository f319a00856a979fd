"""Keeping the handoff and the run ref up to date while a driver works."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from runner.driver.bench import Bench
from runner.driver.task import Task
from runner.engine.facts import Entry
from runner.engine.work import reported_branches
from runner.errors import BatonError, Code
from runner.store.claim import Claim
from runner.store.handoff_writer import HandoffWriter
from runner.store.logs import StepLog
from runner.store.run_ref import BranchRefused, RefForbidden, RefUnavailable
from runner.system.origin import Pushed
from runner.workspace.bundler import Bundler

_REF_PAUSE = 2.0  # so that a report is on origin within 5 seconds, and a burst is one write
_LONGEST_REST = 2.0
_REST_PER_SECOND_OF_WORK = 9  # updates take at most a tenth of the time


class _Bundle:
    """The commits that origin lacks, written again only when they change."""

    def __init__(self, bench: Bench, file: Path, *, for_origin: bool) -> None:
        self._bench, self._file, self._for_origin = bench, file, for_origin
        self._holds: dict[str, str] | None = None
        self._exists = False

    async def update(self, being_pushed: Mapping[str, str]) -> Path | None:
        """As of the moment of the call, so that it matches history that was read just before."""
        bench, run = self._bench, self._bench.run
        branches = {
            branch: commit
            for branch, commit in reported_branches(run).items()
            if commit not in (run.copies[branch].pushed, being_pushed.get(f"refs/heads/{branch}"))
        }
        if branches != self._holds and bench.project.repository and run.base["commit"]:
            self._holds = None
            bundler = Bundler(bench.repository, run.id, run.base["commit"], bench.publisher)
            self._exists = await bundler.write(self._file, branches, for_origin=self._for_origin)
            self._holds = branches
        return self._file if self._exists else None


class _Follower:
    def __init__(self, bench: Bench, bundle: Path, *, for_origin: bool) -> None:
        self._bench = bench
        self._bundle = _Bundle(bench, bundle, for_origin=for_origin)
        self._sent = 0  # lines of history
        self._turn = asyncio.Lock()
        self._news = asyncio.Event()
        self._news.set()
        bench.store.listeners.append(self._notice)

    def _notice(self, _: Entry) -> None:
        self._news.set()

    async def _new_state(self, being_pushed: Mapping[str, str]) -> tuple[list[str], Path | None]:
        self._news.clear()
        lines = self._bench.store.lines(self._sent)[: self._bench.run.revision - self._sent]
        bundle = await self._bundle.update(being_pushed)
        self._sent += len(lines)  # the writers keep what they could not write
        return lines, bundle


class HandoffKeeper(_Follower):
    def __init__(self, bench: Bench, writer: HandoffWriter, scratch: Path) -> None:
        super().__init__(bench, scratch / "handoff.bundle", for_origin=False)
        self._writer = writer
        self._changed: list[Path] = []

    def after_report(self, task: Task) -> None:
        folder, lease = self._bench.folder, task.lease
        self._changed += StepLog(folder.logs, lease["step"], lease["pass"]).paths
        self._changed += (folder.artifacts / a["sha256"] for a in task.result.get("artifacts", ()))
        if task.result.get("session"):
            self._changed.append(folder.sessions)
        self._news.set()

    async def keep_up(self) -> None:
        clock, warned = asyncio.get_running_loop().time, False
        while True:
            await self._news.wait()
            began = clock()
            try:
                await self.save()
            except BatonError as error:  # the last update decides whether the job fails
                if not warned:
                    self._bench.note(f"warning: {error.message}")
                warned = True
            await asyncio.sleep(min((clock() - began) * _REST_PER_SECOND_OF_WORK, _LONGEST_REST))

    async def save(self) -> None:
        await asyncio.shield(self._save())  # a thread cannot be cancelled, and order matters

    async def _save(self) -> None:
        async with self._turn:
            lines, bundle = await self._new_state({})
            await asyncio.sleep(0)  # `after_report` comes a turn of the loop after its line
            changed, self._changed = self._changed, []
            await asyncio.to_thread(self._writer.update, lines, bundle=bundle, changed=changed)
            while self._writer.left_out:
                self._bench.note(
                    f"warning: the run's {self._writer.left_out.pop(0)} have outgrown the "
                    "handoff's limits, so later jobs will not have them."
                )


class RefKeeper(_Follower):
    """Every write is made under the claim, and raises `claim_lost` once that is gone."""

    def __init__(self, bench: Bench, claim: Claim, scratch: Path) -> None:
        super().__init__(bench, scratch / "ref.bundle", for_origin=True)
        self.claim = claim
        self._behind = False  # a write failed, or was cut short

    async def keep_up(self) -> None:
        while True:
            await self._news.wait()
            with suppress(RefForbidden, RefUnavailable):  # if it lasts, the claim runs out
                await self.save()
            await asyncio.sleep(_REF_PAUSE)

    async def save(self) -> None:
        if self._behind or self._sent < self._bench.run.revision:
            await self._write({})
        else:
            self._news.clear()

    async def hand_back(self) -> None:
        """The last write, which also releases the claim."""
        await self._write({}, release=True)

    async def save_surely(self) -> None:
        """Before a `once` step starts."""
        while True:
            with suppress(RefForbidden, RefUnavailable):
                return await self.save()
            await asyncio.sleep(_REF_PAUSE)

    async def push(self, updates: Mapping[str, str]) -> dict[str, Pushed]:
        """Push branches, in one atomic push with the history that records them."""
        try:
            try:
                await self._write(updates)
            except BranchRefused:
                # One refused branch must not hold back the history, or the other branches.
                await self._write({})
                return await self._bench.repository.origin.push(updates)
        except BatonError as error:
            if error.code is Code.CLAIM_LOST:
                self._news.set()  # `keep_up` then stops the job
            return dict.fromkeys(updates, Pushed(False, reason=error.message))
        return dict.fromkeys(updates, Pushed(True))

    async def _write(self, branches: Mapping[str, str], *, release: bool = False) -> None:
        async with self._turn:
            self._behind = True
            try:
                lines, bundle = await self._new_state(branches)
                await self.claim.write(lines, bundle=bundle, branches=branches, release=release)
            except BaseException:
                self._news.set()
                raise
            self._behind = False
