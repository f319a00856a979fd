"""Pushing reported branches, off the steps' path."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from runner.driver.plugin import Plugin
from runner.driver.push_pace import PushSchedule
from runner.engine import bookkeeping
from runner.engine.events import HistoryEvent
from runner.engine.lineage import reported_branches
from runner.engine.requirements import all_steps
from runner.errors import BatonError
from runner.project.run_workspace import RunWorkspace
from runner.project.runs import is_from_ci
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.workspace.kept_refs import protect_base

if TYPE_CHECKING:
    from runner.workspace.publish import Send

logger = logging.getLogger(__name__)

_CUT_SHORT = "Baton stopped before it was pushed. Resume the run to push it."
_WARNING_SECONDS = 20  # that the steps may wait for origin to answer


class BranchPusher(Plugin):
    """Pushes each branch as steps report on it, and records those that origin lacks."""

    def __init__(
        self,
        store: Store,
        workspace: RunWorkspace,
        schedule: PushSchedule,
        masker: Masker,
        why_not: str | None,
        send: Send | None = None,
        *,
        sends_history: bool,
        may_deliver: bool,
    ) -> None:
        """`why_not` is the reason where this driver is not to push, except to deliver.

        `send` sets refs on origin, in place of a plain push, and may be one that `sends_history`.
        """
        if why_not is None and not workspace.has_origin:
            why_not = "This repository has no remote named origin."
        self._store, self._workspace, self._schedule = store, workspace, schedule
        self._masker, self._why_not, self._send = masker, why_not, send
        self._may_deliver = may_deliver
        # A local run's history is on disk before the push.
        self._needs_records = is_from_ci(store.run) and not sends_history
        self._due = set(store.run.branch_nodes)
        # The tips seen on origin. A pull request's branch that people deleted stays deleted.
        self._checked = {
            name: each.pushed for name, each in store.run.branch_nodes.items() if each.pr_url
        }
        self.has_failed = False  # whether it ended with a branch that it should have pushed
        self._reasons: dict[str, str] = {}
        self._lock = asyncio.Lock()
        self._news = asyncio.Event()
        schedule.expected = not why_not
        store.listeners.append(self._notice)

    async def prepare(self) -> None:
        """Before any step runs, so that the user can push while the steps work."""
        run = self._store.run
        steps = [step for step in all_steps(run.definitions) if step.workspace == "new"]
        if not (steps and self._workspace.has_commits):
            return
        if (base := run.base["commit"]) and not (
            run.branch_nodes or run.root.settled or is_from_ci(run)
        ):
            await protect_base(self._workspace.repository, run.id, base)
        # A run from CI may come to a laptop when it already has branches.
        if not run.branch_nodes or self._workspace.is_local:
            await self._workspace.publisher.unpushed.record_branches()
        if run.branch_nodes and not run.root.settled and self._workspace.is_local:
            await self._warn_of_local_commits()
        delivers = self._may_deliver and any(step.deliver for step in steps)
        if run.root.settled or (self._why_not and not delivers):
            return
        with suppress(BatonError, TimeoutError):  # an origin that cannot be read is told of later
            async with asyncio.timeout(_WARNING_SECONDS):
                if obstacle := await self._obstacle(delivers):
                    logger.warning(obstacle)

    async def _warn_of_local_commits(self) -> None:
        repository, run = self._workspace.repository, self._store.run
        prefix, tips = f"baton/{run.id}/", reported_branches(run)
        listing = await repository.git.text(
            *("for-each-ref", "--format=%(refname) %(objectname)"),
            *(f"refs/heads/{prefix}", f"refs/remotes/origin/{prefix}"),
        )
        refs = dict(line.split(" ") for line in listing.split("\n") if line)
        for branch, tip in tips.items():
            here = refs.get(f"refs/heads/{branch}", tip)
            if here in (tip, refs.get(f"refs/remotes/origin/{branch}")):
                continue
            if not await repository.missing_commits([tip]) and await repository.commits(
                [here], [tip]
            ):
                logger.warning(
                    f"{branch} has commits that no step reported, and the run goes on "
                    f"without them. It takes yours from origin: `git push origin {branch}`."
                )

    async def _obstacle(self, delivers: bool) -> str | None:
        target = self._store.run.base["ref"]
        if reason := await self._workspace.publisher.unpushed.in_base():
            return f"{reason} Until then the steps run, but nothing is pushed or delivered."
        if not delivers or is_from_ci(self._store.run):
            return None
        if target is None:
            return "The run starts from a detached HEAD, so it has no branch to deliver to."
        ref = f"refs/heads/{target}"
        if not (tip := (await self._workspace.repository.origin.ls_remote(ref)).get(ref)):
            return f"Origin has no branch {target} to deliver to. Push it while the steps run."
        if await self._is_behind(tip):
            return (
                f"Origin's {target} has commits that your checkout lacks, so `deliver: push` will "
                "fail. Pull, and start a new run."
            )
        return None

    async def _is_behind(self, tip: str) -> bool:
        run, repository = self._store.run, self._workspace.repository
        # A push may go to an earlier pull request's branch. After a step, the tip may be ours.
        kinds = {step.deliver.kind for step in all_steps(run.definitions) if step.deliver}
        if kinds != {"push"} or run.branch_nodes or not (base := run.base["commit"]) or tip == base:
            return False
        return bool(await repository.missing_commits([tip])) or not await repository.is_ancestor(
            tip, base
        )

    async def keep_up(self) -> None:
        """Push as steps report, until cancelled."""
        while not self._why_not:
            await self._push(self._due)
            await self._news.wait()
            await self._schedule.pace.wait()
            self._news.clear()

    async def finish(self) -> None:
        """Push the rest, and try once more each branch that was refused."""
        if not self._why_not:
            await self._push(set(self._store.run.branch_nodes))

    async def push_now(self, branch: str) -> str | None:
        """For a delivery. Gives the reason, if origin does not have the branch afterwards."""
        await self._push({branch})
        return self._reasons.get(branch)

    async def record(self) -> None:
        """Store what origin lacks, and why."""
        mask = self._masker.text
        with self._store.change("push") as run:
            unpushed = {
                branch: mask(self._reasons.get(branch) or self._why_not or _CUT_SHORT)
                for branch, commit in reported_branches(run).items()
                if run.branch_nodes[branch].pushed != commit
            }
            bookkeeping.record_unpushed(run, unpushed)
        self.has_failed = bool(unpushed) and not self._why_not

    def _notice(self, entry: HistoryEvent) -> None:
        run = self._store.run
        moved = [run.branch(run.nodes[key]) for key, _, facts in entry["nodes"] if "tip" in facts]
        if moved:
            self._due.update(moved)
            self._news.set()

    async def _push(self, names: set[str]) -> None:
        async with self._lock, self._schedule.round(names, self._store.run.revision):
            tips = {name: self._store.run.branch_nodes[name].tip for name in names}
            self._due.difference_update(tips)
            pending = {
                name: tip for name, tip in tips.items() if tip and tip != self._checked.get(name)
            }
            if not pending:
                return
            failed = await self._publish(pending)
            with self._store.change("push") as run:
                for name in pending.keys() - failed.keys():
                    self._checked[name] = pending[name]
                    self._reasons.pop(name, None)
                    bookkeeping.record_pushed(run, name, pending[name])
            self._reasons |= failed

    async def _publish(self, tips: Mapping[str, str]) -> dict[str, str]:
        """Gives the reason for each branch that origin still lacks."""
        from runner.workspace.branch_push import BranchPush

        publisher, merger = self._workspace.publisher, self._workspace.merger()
        push = BranchPush(publisher, merger, self._send, records=self._needs_records)
        owners = self._store.run.branch_nodes
        return await push.push(tips, {name: owners[name].pushed for name in tips if name in owners})
