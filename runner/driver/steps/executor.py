"""Doing one lease's work: find its folder, run its action, and see what it left."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, cast
from weakref import WeakValueDictionary

from runner.driver.branch_updates import BranchUpdates
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.shutdown import Shutdown
from runner.driver.steps.actions import EXECUTORS
from runner.driver.steps.checkouts import Checkouts
from runner.driver.steps.command import run_setup
from runner.driver.steps.commit import commit_only, commit_step, with_hint
from runner.driver.steps.delivery import Deliverer
from runner.driver.steps.format1 import has_old_commands
from runner.driver.steps.log_output import LogOutput
from runner.driver.steps.outage import raise_if_outage
from runner.driver.steps.scratch import Scratch
from runner.driver.steps.step_context import StepContext, StepHost
from runner.driver.task import StoppedError, Task
from runner.engine.lineage import needs_clean_base
from runner.engine.messages import Failure, Lease, StepResult
from runner.engine.reports import Receipt
from runner.engine.requirements import all_steps
from runner.engine.transitions import failure
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.git.errors import CredentialsExpired
from runner.language.definition import Action
from runner.secrets.masker import Masker

if TYPE_CHECKING:
    from runner.workspace.step_worktree import StepWorktree

logger = logging.getLogger(__name__)

# Failures around a step's action that a signal to one of Baton's children can cause.
_AROUND_THE_ACTION = (
    *(Code.GIT_FAILED, Code.COMMIT_FAILED, Code.SETUP_FAILED, Code.SANDBOX_FAILED),
    Code.DELIVERY_FAILED,
)


class StepExecutor:
    """The lease loop's executor for real runs."""

    def __init__(
        self,
        context: RunContext,
        host: StepHost,
        plugins: Sequence[Plugin],
        shutdown: Shutdown,
        deliverer: Deliverer | None,
        stack: AsyncExitStack,
    ) -> None:
        """`stack` is closed once the driver is done."""
        project, store, workspace = context.project, context.store, context.workspace
        self._project, self._store, self._workspace = project, store, workspace
        self._folder, self._progress, self._host = context.folder, context.progress, host
        self._secrets, self._masker = context.secrets, context.masker
        self._plugins, self._shutdown, self._deliverer = plugins, shutdown, deliverer
        self.checkouts = Checkouts(project, store, workspace, host.handoffs, context.at_base, stack)
        self._scratch = Scratch(self._folder.scratch)
        self._updates = BranchUpdates(store, workspace)
        stack.callback(self._scratch.close)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by step
        steps = all_steps(store.run.definitions)
        self._deliveries = {step.deliver.kind for step in steps if step.deliver}

    async def execute(self, task: Task) -> None:
        lease = task.lease
        self._progress.started(lease)
        output = LogOutput(lease, self._folder.logs, self._masker, self._progress)
        # A retry leases a step's next pass while the last one may still be stopping.
        lock = self._locks.setdefault(lease["step"], asyncio.Lock())
        try:
            async with lock:
                task.result |= await self._outcome(task, output)
        except StoppedError:
            pass  # the result still says `released`
        finally:
            task.result = cast(StepResult, self._masker.report(task.result))
            output.close()
            if self._store.run.nodes[lease["step"], lease["pass"]].is_log_read:
                task.result["log"] = output.tail()

    async def reported(self, task: Task, receipt: Receipt) -> None:
        for plugin in self._plugins:
            plugin.after_report(task)
        branch = task.lease["workspace"]["branch"]
        if receipt["cleanup"] and branch:
            await self._workspace.worktrees.release(branch)

    async def _outcome(self, task: Task, output: LogOutput) -> StepResult:
        began = time.monotonic()
        try:
            result = await self._attempt(task, output)
        except BatonError as error:
            result = _failed(with_hint(self._blame(error), task.result))
        if (cause := result.get("failure")) and cause["code"] in _AROUND_THE_ACTION:
            await self._rule_out_stop(task, began)
        if "rebuildFor" in task.lease:
            self._compare_with_lost(task.lease, result)
        return result

    def _compare_with_lost(self, lease: Lease, result: StepResult) -> None:
        lost = self._store.run.nodes[lease["step"], lease["pass"]].artifacts
        if paths := [each["path"] for each in result.get("artifacts", ()) if each not in lost]:
            logger.warning(
                f"{lease['step']} built {format_paths(paths)} again, with other content than "
                "the lost files had. Steps that have already run saw the old content."
            )

    async def _rule_out_stop(self, task: Task, began: float) -> None:
        """Raises StoppedError if the failure comes with a stop of the job, its likely cause."""
        await task.until_stopped(
            self._shutdown.signals.wait_for_possible_stop(time.monotonic() - began)
        )

    async def _attempt(self, task: Task, output: LogOutput) -> StepResult:
        lease = task.lease
        if "deliver" in lease:
            return await task.until_stopped(self._deliver(lease))
        shared = self._store.run, self._host, self._project.machine, self._secrets, self._masker
        async with self._scratch.folder(lease["attempt"]) as scratch:
            context = StepContext(*shared, task, output, scratch, self._project.root, {})
            if lost := await self._lay_out_artifacts(context):
                return StepResult(outcome="released", lost=lost)  # the engine has them built again
            if not self._action_of(lease).uses_workspace:
                return await self._act(context, None)
            if lease["workspace"]["start"]:
                return await self._in_worktree(context)
            if self._project.repository:
                return await self._in_checkout(context)
            task.result["unenforced"] = ["read_only"]
            return await self._with_artifacts(context, await self._act(context, None))

    async def _deliver(self, lease: Lease) -> StepResult:
        assert self._deliverer
        await self._before_side_effect(lease)  # a displaced job must learn of it before it delivers
        if lease["attempt"] not in self._store.run.leased:
            raise StoppedError
        try:
            return await self._deliverer.deliver(lease)
        except BatonError as error:
            if not (self._shutdown.hands_off and self._deliverer.is_token_refused):
                raise
            self._shutdown.fail(CredentialsExpired(error.code, error.message))
            raise StoppedError from error

    async def _before_side_effect(self, lease: Lease) -> None:
        """If a plug-in objects, the driver stops and the step is put back, not failed."""
        try:
            for plugin in self._plugins:
                await plugin.before_side_effect(lease)
        except BatonError as error:
            self._shutdown.fail(error)
            raise StoppedError from error

    async def _lay_out_artifacts(self, context: StepContext) -> list[str]:
        """Gives the folders of those that are lost."""
        if not (wanted := context.task.lease.get("artifactsFrom")):
            return []
        from runner.store.artifacts import restore_artifacts

        store, target = self._folder.artifacts, context.scratch / "artifacts"
        return await context.task.until_stopped(
            asyncio.to_thread(restore_artifacts, wanted, store, target)
        )

    async def _in_checkout(self, context: StepContext) -> StepResult:
        task, lease = context.task, context.task.lease
        run = self._store.run
        checkout = await task.until_stopped(self.checkouts.for_step(lease))
        try:
            variables = await task.until_stopped(checkout.begin(lease["step"]))
            node = run.nodes[lease["step"], lease["pass"]]
            if needs_clean_base(run, node) and not self.checkouts.is_base(checkout):
                raise StoppedError  # edited since the lease: the next one names a worktree
            context = context._replace(path=checkout.path, git_variables=variables)
            result = await self._act(context, None)
            dirty = None if lease.get("keepEdits") else await checkout.end(lease["step"])
        finally:
            checkout.forget(lease["step"])
        return await self._with_artifacts(context, _unless(dirty, result))

    async def _in_worktree(self, context: StepContext) -> StepResult:
        from runner.workspace.author import AttemptInfo

        task, lease = context.task, context.task.lease
        attempt = AttemptInfo(lease["run"], lease["step"], lease["pass"], lease["attempt"])
        if self._deliveries:
            name = self._store.run.definitions.name
            attempt = attempt._replace(workflow=name, pushes="push" in self._deliveries)
        if earlier := lease.get("commitOnly"):
            task.result |= {"uncommitted": earlier["work"], "outputs": earlier["outputs"]}
        inherits = has_old_commands(self._store.run)  # 1.0 passed on undeclared credentials
        opening = self._workspace.worktrees.open(
            lease["workspace"],
            attempt,
            setup=lease.get("setup"),
            prompt="prompt" in lease,
            sandboxed=context.sandboxed,
            has_secrets=inherits or bool(lease["envScope"]["provide"]),
            setup_has_secrets=inherits or ("setup" in lease and bool(lease["setup"]["env"])),
            uncommitted=earlier["work"] if earlier else None,
            more_merges=lambda: self._updates.merges_for(lease, context.output.line),
        )
        async with AsyncExitStack() as stack:
            worktree = await task.until_stopped(stack.enter_async_context(opening))
            context = context._replace(path=worktree.path)
            _log_notes(context, worktree.notes)
            if earlier and (ended := await commit_only(context, worktree)):
                return ended
            if worktree.setup_due and (
                error := await task.until_stopped(self._set_up(context, worktree))
            ):
                return _failed(error)
            _log_notes(context, worktree.notes)
            if worktree.assets_digest:
                task.result["assets"] = worktree.assets_digest
            context = context._replace(git_variables=worktree.environment)
            try:
                async with worktree.guarding_home(self._masker_of(lease["envScope"]["provide"])):
                    result = await self._with_artifacts(context, await self._act(context, worktree))
            except StoppedError:
                if "rebuildFor" in lease:
                    raise
                # An interrupted command starts again. Anything else keeps what it has done.
                restarts = EXECUTORS[self._action_of(lease).kind].restarts
                if restarts and task.stopping == "interrupted":
                    await worktree.abandon()
                    raise
                result = StepResult(outcome="released")
            if "rebuildFor" in lease:
                return result  # whatever else it did goes when the worktree is next used
            left = await commit_step(context, worktree, result)
            _log_notes(context, list(left.notes))
            if left.ignored_files:
                task.result["ignored_files"] = list(left.ignored_files)
            task.result["changes"] = left.changes
            if left.failure and result["outcome"] == "released" and not worktree.conflict:
                # Its work is off the branch, and a resumed agent would not know.
                return result | _failed(left.failure)
            return _unless(left.failure, result)

    async def _set_up(self, context: StepContext, worktree: StepWorktree) -> Failure | None:
        setup = context.task.lease["setup"]
        await self._confirm(context.task)
        error = await run_setup(context._replace(git_variables=worktree.environment), setup)
        await worktree.end_setup(error is None, self._masker_of(setup["env"]))
        return error

    def _masker_of(self, names: list[str]) -> Masker | None:
        own = [pair for pair in self._secrets.secrets() if pair[0] in names] if names else []
        return Masker(own) if own else None

    async def _act(self, context: StepContext, worktree: StepWorktree | None) -> StepResult:
        began = time.monotonic()
        try:
            result = await context.task.until_stopped(self._run_action(context, worktree))
        except BatonError as error:  # what it left until then is still looked at
            return _failed(self._blame(error))
        if result["outcome"] == "failed":
            await self._rule_out_stop(context.task, began)
        return result

    def _blame(self, error: BatonError) -> Failure:
        if error.code is Code.RUN_UNREADABLE:  # what a newer Baton left must not fail the step
            raise error
        raise_if_outage(error, self._project, self._store.run.id)
        return failure(error.code, error.message)

    async def _run_action(self, context: StepContext, worktree: StepWorktree | None) -> StepResult:
        lease = context.task.lease
        if lease.get("once"):
            await self._before_side_effect(lease)
        await self._confirm(context.task)
        context.task.result["began"] = True
        return await EXECUTORS[self._action_of(lease).kind].run(context, worktree)

    def _action_of(self, lease: Lease) -> Action:
        return self._store.run.nodes[lease["step"], lease["pass"]].step.action

    async def _confirm(self, task: Task) -> None:
        """Start nothing on a lease that another process took back since the last poll."""
        for plugin in self._plugins:
            await plugin.before_step()
        with self._store.change("drive") as run:
            taken_back = task.lease["attempt"] not in run.leased
        if taken_back:
            raise StoppedError

    async def _with_artifacts(self, context: StepContext, result: StepResult) -> StepResult:
        globs = context.task.lease.get("artifacts")
        if not globs:
            return result
        from runner.store.artifacts import collect_artifacts

        try:
            result["artifacts"] = await asyncio.to_thread(
                collect_artifacts, context.path, globs, self._folder.artifacts, self._masker
            )
        except BatonError as error:
            return _unless(self._blame(error), result)
        return result


def _log_notes(context: StepContext, notes: list[str]) -> None:
    """Empties the list, so that each is logged once."""
    while notes:
        context.output.line(f"baton: {notes.pop(0)}")


def _failed(cause: Failure) -> StepResult:
    return StepResult(outcome="failed", failure=cause)


def _unless(error: Failure | None, result: StepResult) -> StepResult:
    """The result, unless what the step left fails it. Its own failure comes first, as a rule."""
    if error is None:
        return result
    outweighs = error["code"] in (Code.SECRET_IN_COMMIT, Code.WORKSPACE_BASE)
    return result | _failed(error) if outweighs or result["outcome"] == "success" else result
