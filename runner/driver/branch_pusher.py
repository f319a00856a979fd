"""The plug-in that pushes the steps' branches to origin in the background."""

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
from runner.engine.heads import head_under
from runner.engine.lineage import reported_branches
from runner.engine.requirements import all_steps, opens_branches
from runner.engine.shared_branch import is_all_delivered
from runner.errors import BatonError
from runner.project.run_workspace import RunWorkspace
from runner.project.runs import is_from_ci
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.workspace.kept_refs import protect_base

if TYPE_CHECKING:
    from runner.workspace.publish import Send

logger = logging.getLogger(__name__)

_INTERRUPTED_REASON = "Baton stopped before it was pushed. Resume the run to push it."
_ORIGIN_CHECK_TIMEOUT = 20  # how long the check of origin may delay the first step


class BranchPusher(Plugin):
    """Pushes a branch whenever a step moves it, and records the branches left unpushed."""

    def __init__(
        self,
        store: Store,
        workspace: RunWorkspace,
        schedule: PushSchedule,
        masker: Masker,
        skip_reason: str | None,
        send: Send | None = None,
        *,
        sends_history: bool,
        may_deliver: bool,
    ) -> None:
        """If given a reason to skip pushes, it pushes only the branches that are delivered.

        `send` replaces a plain `git push`. `sends_history` says that it pushes the run ref too.
        """
        if skip_reason is None and not workspace.has_origin:
            skip_reason = "This repository has no remote named origin."
        self._store, self._workspace, self._schedule = store, workspace, schedule
        self._masker, self._skip_reason, self._send = masker, skip_reason, send
        self._may_deliver = may_deliver
        # Not needed in a local run, whose history is on disk before the push.
        self._needs_records = is_from_ci(store.run) and not sends_history
        self._moved_branches = set(store.run.branch_nodes)
        # Tips already seen on origin. Pull request branches start here, so that one that was
        # deleted is not pushed again.
        self._tips_on_origin = {
            name: each.pushed for name, each in store.run.branch_nodes.items() if each.pr_url
        }
        self.has_failed = False  # a branch that should have been pushed was not
        self._errors: dict[str, str] = {}
        self._lock = asyncio.Lock()
        self._changed = asyncio.Event()
        schedule.expected = not skip_reason
        store.listeners.append(self._on_event)

    async def prepare(self) -> None:
        """Protect the base commit, and warn early of anything that would block a push."""
        run = self._store.run
        if not (opens_branches(run.definitions) and self._workspace.has_commits):
            return
        base = run.base["commit"]
        if base and not (run.branch_nodes or run.root.settled or is_from_ci(run)):
            await protect_base(self._workspace.repository, run.id, base)
        # A run that began in CI may already have branches when it is resumed locally.
        if not run.branch_nodes or self._workspace.is_local:
            await self._workspace.publisher.unpushed.record_branches()
        if run.branch_nodes and not run.root.settled and self._workspace.is_local:
            await self._warn_of_local_commits()
        delivers = self._may_deliver and any(step.deliver for step in all_steps(run.definitions))
        if run.root.settled or (self._skip_reason and not delivers):
            return
        with suppress(BatonError, TimeoutError):  # the push itself reports an unreachable origin
            async with asyncio.timeout(_ORIGIN_CHECK_TIMEOUT):
                if blocker := await self._find_blocker(delivers):
                    logger.warning(blocker)

    async def _warn_of_local_commits(self) -> None:
        repository, run = self._workspace.repository, self._store.run
        prefix, tips = f"baton/{run.id}/", reported_branches(run)
        listing = await repository.git.text(
            *("for-each-ref", "--format=%(refname) %(objectname)"),
            *(f"refs/heads/{prefix}", f"refs/remotes/origin/{prefix}"),
        )
        refs = dict(line.split(" ") for line in listing.split("\n") if line)
        for branch, tip in tips.items():
            local_tip = refs.get(f"refs/heads/{branch}", tip)
            if local_tip in (tip, refs.get(f"refs/remotes/origin/{branch}")):
                continue
            has_tip = not await repository.missing_commits([tip])
            if has_tip and await repository.commits([local_tip], [tip]):
                logger.warning(
                    f"{branch} has commits that no step reported, and the run goes on "
                    f"without them. It takes yours from origin: `git push origin {branch}`."
                )

    async def _find_blocker(self, delivers: bool) -> str | None:
        """Return the reason why a push or a delivery is going to fail, if there is one."""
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
        if await self._is_base_behind(tip):
            return (
                f"Origin's {target} has commits that your checkout lacks, so `deliver: push` will "
                "fail. Pull, and start a new run."
            )
        return None

    async def _is_base_behind(self, tip: str) -> bool:
        run, repository = self._store.run, self._workspace.repository
        # With `deliver: pr` too, a push may target a pull request's branch. And once a step
        # has run, the tip may be our own.
        kinds = {step.deliver.kind for step in all_steps(run.definitions) if step.deliver}
        if kinds != {"push"} or run.branch_nodes or not (base := run.base["commit"]) or tip == base:
            return False
        is_missing = bool(await repository.missing_commits([tip]))
        return is_missing or not await repository.is_ancestor(tip, base)

    async def run_in_background(self) -> None:
        """Push branches as steps move them, until cancelled."""
        while not self._skip_reason:
            await self._push(self._moved_branches, early=True)
            await self._changed.wait()
            await self._schedule.pace.wait()
            self._changed.clear()

    async def finish(self) -> None:
        """Push the remaining branches, and retry each rejected one once."""
        if not self._skip_reason:
            await self._push(set(self._store.run.branch_nodes))

    async def push_now(self, branch: str) -> str | None:
        """Push one branch for a delivery. Return the reason if the push failed."""
        await self._push({branch})
        return self._errors.get(branch)

    async def record(self) -> None:
        """Record each unpushed branch, with the reason."""
        mask = self._masker.text
        with self._store.change("push") as run:
            unpushed = {
                branch: mask(self._errors.get(branch) or self._skip_reason or _INTERRUPTED_REASON)
                for branch, commit in reported_branches(run).items()
                if run.branch_nodes[branch].pushed != commit
                and not (self._skip_reason and is_all_delivered(run, run.branch_nodes[branch]))
            }
            bookkeeping.record_unpushed(run, unpushed)
        self.has_failed = bool(unpushed) and not self._skip_reason

    def _on_event(self, event: HistoryEvent) -> None:
        run = self._store.run
        moved = [run.branch(run.nodes[key]) for key, _, facts in event["nodes"] if "tip" in facts]
        if moved:
            self._moved_branches.update(moved)
            self._changed.set()

    async def _push(self, names: set[str], *, early: bool = False) -> None:
        async with self._lock, self._schedule.round(names, self._store.run.revision):
            tips = {name: self._store.run.branch_nodes[name].tip for name in names}
            self._moved_branches.difference_update(tips)
            pending = {
                name: tip
                for name, tip in tips.items()
                if tip
                and tip != self._tips_on_origin.get(name)
                and not (early and self._is_on_a_head(name))
            }
            if not pending:
                return
            failed = await self._publish(pending)
            with self._store.change("push") as run:
                for name in pending.keys() - failed.keys():
                    self._tips_on_origin[name] = pending[name]
                    self._errors.pop(name, None)
                    bookkeeping.record_pushed(run, name, pending[name])
            self._errors |= failed

    def _is_on_a_head(self, branch: str) -> bool:
        """Such a branch waits for the driver's end, by when its pull request may have the work."""
        return bool(head_under(self._store.run, self._store.run.branch_nodes[branch]))

    async def _publish(self, tips: Mapping[str, str]) -> dict[str, str]:
        """Push these tips, and return the reason for each branch that failed."""
        from runner.workspace.branch_push import BranchPush

        publisher, merger = self._workspace.publisher, self._workspace.merger()
        push = BranchPush(publisher, merger, self._send, records=self._needs_records)
        owners = self._store.run.branch_nodes
        return await push.push(tips, {name: owners[name].pushed for name in tips if name in owners})
