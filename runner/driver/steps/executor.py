"""Executes one lease: prepare its directory, run its action, then check and commit its changes."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, cast
from weakref import WeakValueDictionary

from runner.driver.branch_updates import BranchUpdates
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.run_dir import RunDir
from runner.driver.shutdown import Shutdown
from runner.driver.steps.actions import EXECUTORS
from runner.driver.steps.checkouts import Checkouts, CheckoutUse
from runner.driver.steps.command import is_format_1, run_setup
from runner.driver.steps.commit_retry import commit_only, commit_step, failed, with_retry_hint
from runner.driver.steps.delivery import Deliverer
from runner.driver.steps.environment import ScratchFolders, StepContext, StepHost
from runner.driver.steps.forge_steps import FORGE_KINDS, ForgeSteps
from runner.driver.steps.log_output import LogOutput
from runner.driver.steps.outage import raise_if_outage
from runner.driver.task import StoppedError, Task
from runner.driver.workflow_dir import setup_folder, step_folder, temporary_copy
from runner.engine.delivery import pushes_elsewhere
from runner.engine.lineage import needs_clean_base, target_of
from runner.engine.messages import Failure, Lease, StepResult
from runner.engine.node import Node
from runner.engine.quota import is_limit
from runner.engine.reports import Receipt
from runner.engine.requirements import all_steps
from runner.engine.transitions import failure
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.git.errors import CredentialsExpired
from runner.secrets.masker import Masker
from runner.workspace.writes import paths_inside

if TYPE_CHECKING:
    from runner.workspace.commit_writer import AttemptInfo
    from runner.workspace.step_worktree import StepWorktree

logger = logging.getLogger(__name__)

# Failures outside the action itself that a signal to a child process of Baton's can cause.
_SIGNAL_PRONE_CODES = (
    Code.GIT_FAILED,
    Code.COMMIT_FAILED,
    Code.SETUP_FAILED,
    Code.SANDBOX_FAILED,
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
        forge_steps: ForgeSteps | None,
        run_dir: RunDir,
        stack: AsyncExitStack,
    ) -> None:
        """`stack` is closed when the lease loop ends."""
        project, store, workspace = context.project, context.store, context.workspace
        self._project, self._store, self._workspace = project, store, workspace
        self._folder, self._progress, self._host = context.folder, context.progress, host
        self._secrets, self._masker = context.secrets, context.masker
        self._plugins, self._shutdown, self._deliverer = plugins, shutdown, deliverer
        self._forge_steps, self._run_dir = forge_steps, run_dir
        is_local = context.settings.identity["kind"] == "local"
        self.checkouts = Checkouts(
            project, store, workspace, host.handoffs, context.at_base, stack, is_local
        )
        self._scratch = ScratchFolders(self._folder.scratch)
        self._updates = BranchUpdates(store, workspace)
        stack.callback(self._scratch.close)
        stack.callback(workspace.close)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by step
        self._delivers = any(step.deliver for step in all_steps(store.run.definitions))
        self._pushes_elsewhere = pushes_elsewhere(store.run)

    async def execute(self, task: Task) -> None:
        lease = task.lease
        self._progress.started(lease)
        output = LogOutput(lease, self._folder.logs, self._masker, self._progress)
        # A retry leases a step's next pass while the last one may still be stopping.
        lock = self._locks.setdefault(lease["step"], asyncio.Lock())
        try:
            async with lock:
                task.result |= await self._with_run_dir(task, output)
        except StoppedError:
            pass  # the result still says `released`
        finally:
            task.result = cast(StepResult, self._masker.report(task.result))
            output.close()
            if self._node_of(lease).is_log_read:
                task.result["log"] = output.tail()

    async def reported(self, task: Task, receipt: Receipt) -> None:
        for plugin in self._plugins:
            plugin.after_report(task)
        branch = task.lease["workspace"]["branch"]
        if receipt["cleanup"] and branch:
            await self._workspace.worktrees.release(branch)

    async def _with_run_dir(self, task: Task, output: LogOutput) -> StepResult:
        """Add the run folder's changes to the report, so that they are stored together."""
        try:
            result = await self._result_of(task, output)
        except StoppedError:
            if self._starts_again(task):
                await self._run_dir.abandon(task)
            elif error := await self._run_dir.end(task, None, output):
                output.line(f"baton: {error['message']}")
            raise
        outputs = result.get("outputs", task.result.get("outputs"))
        error = await self._run_dir.end(task, outputs, output)
        if error and result["outcome"] == "released":
            output.line(f"baton: {error['message']}")
            return result
        return _with_error(error, result)

    def _starts_again(self, task: Task) -> bool:
        """An interrupted command restarts from scratch. Other steps keep their edits."""
        executor = EXECUTORS.get(self._node_of(task.lease).step.action.kind)
        return bool(executor and executor.restarts) and task.stopping == "interrupted"

    async def _result_of(self, task: Task, output: LogOutput) -> StepResult:
        started_at = time.monotonic()
        try:
            result = await self._attempt(task, output)
        except BatonError as error:
            result = failed(with_retry_hint(self._to_failure(error), task.result))
        if (cause := result.get("failure")) and cause["code"] in _SIGNAL_PRONE_CODES:
            await self._raise_if_stopping(task, started_at)
        if cause:
            result["failure"] = self._run_dir.hint_for(cause)
        if "rebuildFor" in task.lease:
            self._warn_if_rebuild_differs(task.lease, result)
        return result

    def _warn_if_rebuild_differs(self, lease: Lease, result: StepResult) -> None:
        lost = self._node_of(lease).artifacts
        if paths := [each["path"] for each in result.get("artifacts", ()) if each not in lost]:
            logger.warning(
                f"{lease['step']} built {format_paths(paths)} again, with other content than "
                "the lost files had. Steps that have already run saw the old content."
            )

    async def _raise_if_stopping(self, task: Task, started_at: float) -> None:
        """Raise StoppedError if the job is being cancelled, which probably caused the failure."""
        await task.until_stopped(
            self._shutdown.signals.wait_for_possible_stop(time.monotonic() - started_at)
        )

    async def _attempt(self, task: Task, output: LogOutput) -> StepResult:
        lease = task.lease
        if "deliver" in lease:
            return await task.until_stopped(self._deliver(lease))
        if not lease.keys().isdisjoint(FORGE_KINDS):
            return await task.until_stopped(self._call_forge(task, output))
        if error := self._run_dir.begin(task, output):
            return failed(error)
        shared = self._store.run, self._host, self._project.machine, self._secrets, self._masker
        async with self._scratch.folder(lease["attempt"]) as scratch:
            context = StepContext(*shared, task, output, scratch, self._project.root, {})
            if lost := await self._restore_artifacts(context):
                return StepResult(outcome="released", lost=lost)  # the engine rebuilds them
            if not self._node_of(lease).step.action.uses_workspace:
                return await self._try_action(context, None)
            if lease["workspace"]["start"]:
                return await self._in_worktree(context)
            if self._project.repository:
                async with AsyncExitStack() as stack:
                    return await self._in_checkout(context, stack)
            task.result["unenforced"] = ["read_only"]
            writes = paths_inside(lease.get("writes", ()), self._project.root)
            async with self.checkouts.using(task, CheckoutUse(False, writes, context.sandboxed)):
                return await self._with_artifacts(context, await self._with_writes(context, writes))

    async def _deliver(self, lease: Lease) -> StepResult:
        assert self._deliverer
        await self._check_claim(lease)
        with self._handing_off_on_expiry(self._deliverer):
            return await self._deliverer.deliver(lease)

    async def _call_forge(self, task: Task, output: LogOutput) -> StepResult:
        assert self._forge_steps

        async def before_writing() -> None:
            await self._check_claim(task.lease)
            task.result["began"] = True

        await self._check_lease(task)
        with self._handing_off_on_expiry(self._forge_steps):
            return await self._forge_steps.run(task.lease, output.line, before_writing)

    async def _check_claim(self, lease: Lease) -> None:
        """A job that has lost its claim must not deliver or post."""
        await self._before_side_effect(lease)
        if lease["attempt"] not in self._store.run.leased:
            raise StoppedError

    @contextmanager
    def _handing_off_on_expiry(self, caller: Deliverer | ForgeSteps) -> Iterator[None]:
        """Leave the step to the next job if this one's token has expired."""
        try:
            yield
        except BatonError as error:
            if not (self._shutdown.hands_off and caller.is_token_refused):
                raise
            self._shutdown.fail(CredentialsExpired(error.code, error.message))
            raise StoppedError from error

    async def _before_side_effect(self, lease: Lease) -> None:
        """Call the plug-ins. If one raises, stop the driver and release the lease."""
        try:
            for plugin in self._plugins:
                await plugin.before_side_effect(lease)
        except BatonError as error:
            self._shutdown.fail(error)
            raise StoppedError from error

    async def _restore_artifacts(self, context: StepContext) -> list[str]:
        """Restore earlier steps' artifacts, and return the folders of those that are lost."""
        if not (wanted := context.task.lease.get("artifactsFrom")):
            return []
        from runner.store.artifacts import restore_artifacts

        store, target = self._folder.artifacts, context.scratch / "artifacts"
        return await context.task.until_stopped(
            asyncio.to_thread(restore_artifacts, wanted, store, target)
        )

    async def _in_checkout(self, context: StepContext, stack: AsyncExitStack) -> StepResult:
        task, lease = context.task, context.task.lease
        own = stack if self._borrower_of(lease) else None
        checkout = await task.until_stopped(self.checkouts.for_step(lease, own))
        needs_base = needs_clean_base(self._store.run, self._node_of(lease))
        writes = paths_inside(lease.get("writes", ()), self._project.root)
        async with self.checkouts.using(task, CheckoutUse(needs_base, writes, context.sandboxed)):
            try:
                variables = await task.until_stopped(checkout.begin(lease["step"], writes))
                if needs_base and not self.checkouts.is_base(checkout):
                    raise StoppedError  # edited since it was leased; the next lease uses a worktree
                context = context._replace(path=checkout.path, git_variables=variables)
                result = await self._with_writes(context, writes)
                dirty = None if lease.get("keepEdits") else await checkout.end(lease["step"])
            finally:
                checkout.forget(lease["step"])
        return await self._with_artifacts(context, _with_error(dirty, result))

    async def _with_writes(self, context: StepContext, writes: list[str]) -> StepResult:
        """Run the action in the checkout. A sandbox lets it change only `writes` there."""
        if not (context.sandboxed and (given := context.task.lease.get("writes"))):
            return await self._try_action(context, None)
        if len(writes) < len(given):
            context.output.line("baton: `writes` opens no path outside the checkout to a sandbox.")
        hidden = [self._host.home, *self._host.handoffs, *self._secrets.stray_logins]
        with self.checkouts.mount_points.opened(context.path, writes, hidden) as paths:
            return await self._try_action(context._replace(writable=paths), None)

    def _attempt_info(self, lease: Lease) -> AttemptInfo:
        from runner.workspace.commit_writer import AttemptInfo

        run = self._store.run
        has_event = "event" in run.header
        return AttemptInfo(
            *(lease["run"], lease["step"], lease["pass"], lease["attempt"]),
            workflow=run.definitions.name if self._delivers else None,
            pushes=self._delivers and (self._pushes_elsewhere or has_event),
            signoff="commit" in lease and lease["commit"]["signoff"],
            defuses=has_event,
            target=target_of(run)["commit"],
        )

    async def _in_worktree(self, context: StepContext) -> StepResult:
        task, lease = context.task, context.task.lease
        attempt = self._attempt_info(lease)
        if saved := lease.get("commitOnly"):
            task.result |= {"uncommitted": saved["work"], "outputs": saved["outputs"]}
        inherits = is_format_1(self._store.run)  # 1.0 passed on undeclared credentials
        opening = self._workspace.worktrees.open(
            lease["workspace"],
            attempt,
            setup=lease.get("setup"),
            prompt="prompt" in lease,
            sandboxed=context.sandboxed,
            has_secrets=inherits or bool(lease["envScope"]["provide"]),
            setup_has_secrets=inherits or ("setup" in lease and bool(lease["setup"]["env"])),
            uncommitted=saved["work"] if saved else None,
            more_merges=lambda: self._updates.merges_for(lease, context.output.line),
            borrower=self._borrower_of(lease),
        )
        async with AsyncExitStack() as stack:
            worktree = await task.until_stopped(stack.enter_async_context(opening))
            context = context._replace(path=worktree.path)
            worktree.writes = paths_inside(lease.get("writes", ()), self._project.root)
            context.output.notes(worktree.notes)
            if saved and (early_result := await commit_only(context, worktree)):
                return early_result
            if worktree.setup_due and (
                error := await task.until_stopped(self._set_up(context, worktree))
            ):
                return failed(error)
            context.output.notes(worktree.notes)
            if worktree.assets_digest:
                task.result["assets"] = worktree.assets_digest
            context = context._replace(git_variables=worktree.environment)
            try:
                async with worktree.guarding_home(self._masker_for(lease["envScope"]["provide"])):
                    result = await self._with_artifacts(
                        context, await self._try_action(context, worktree)
                    )
            except StoppedError:
                if "rebuildFor" in lease:
                    raise
                if self._starts_again(task):
                    await worktree.abandon()
                    raise
                result = StepResult(outcome="released")
            if "rebuildFor" in lease:
                return result  # its edits are discarded when the worktree is next used
            committed = await commit_step(context, worktree, result)
            context.output.notes(list(committed.notes))
            if committed.ignored_files:
                task.result["ignored_files"] = list(committed.ignored_files)
            task.result["changes"] = committed.changes
            if committed.failure and result["outcome"] == "released" and not worktree.conflict:
                # Fail it: its edits are not on the branch, and a resumed agent would not know.
                return result | failed(committed.failure)
            if is_limit(result) and worktree.conflict and _is_conflict(committed.failure):
                return result  # the next attempt begins the merge again, and is told so
            return _with_error(committed.failure, result)

    async def _set_up(self, context: StepContext, worktree: StepWorktree) -> Failure | None:
        setup = context.task.lease["setup"]
        await self._check_lease(context.task)
        holder = setup_folder(context.run, context.task.lease)
        async with temporary_copy(context.run, holder, context.scratch) as copy:
            context = context._replace(git_variables=worktree.environment, workflow_dir=copy)
            error = await run_setup(context, setup)
        await worktree.end_setup(error is None, self._masker_for(setup["env"]))
        if setup["env"] and not error:  # before the step, which may lack those secrets, can look
            return await self._run_dir.check(context.task)
        return error

    def _masker_for(self, names: list[str]) -> Masker | None:
        own = [pair for pair in self._secrets.secrets() if pair[0] in names] if names else []
        return Masker(own) if own else None

    async def _try_action(self, context: StepContext, worktree: StepWorktree | None) -> StepResult:
        started_at = time.monotonic()
        try:
            holder = step_folder(context.run, context.task.lease)
            async with temporary_copy(context.run, holder, context.scratch) as copy:
                context = context._replace(workflow_dir=copy)
                result = await context.task.until_stopped(self._run_action(context, worktree))
        except BatonError as error:  # its edits so far are still checked and committed
            return failed(self._to_failure(error))
        if result["outcome"] == "failed":
            await self._raise_if_stopping(context.task, started_at)
        return result

    def _to_failure(self, error: BatonError) -> Failure:
        """Convert an error to the step's failure, or raise if the step did not cause it."""
        if error.code is Code.RUN_UNREADABLE:  # data from a newer Baton must not fail the step
            raise error
        raise_if_outage(error, self._project, self._store.run.id)
        return failure(error.code, error.message)

    async def _run_action(self, context: StepContext, worktree: StepWorktree | None) -> StepResult:
        lease = context.task.lease
        if lease.get("once"):
            await self._before_side_effect(lease)
        await self._check_lease(context.task)
        context.task.result["began"] = True
        if (worktree or "prompt" in lease) and not context.sandboxed:
            self._workspace.caches.home_is_trusted = False
        logger.debug("step %s: starting in %s", lease["step"], context.path)
        built_in = EXECUTORS[self._node_of(lease).step.action.kind].run
        runners = (plugin.runner_for(lease) for plugin in self._plugins)
        return await next(filter(None, runners), built_in)(context, worktree)

    def _borrower_of(self, lease: Lease) -> str | None:
        return next(filter(None, (plugin.borrower_of(lease) for plugin in self._plugins)), None)

    def _node_of(self, lease: Lease) -> Node:
        return self._store.run.nodes[lease["step"], lease["pass"]]

    async def _check_lease(self, task: Task) -> None:
        """Raise StoppedError if another process has revoked the lease since the last poll."""
        for plugin in self._plugins:
            await plugin.before_step()
        with self._store.change("drive") as run:
            is_revoked = task.lease["attempt"] not in run.leased
        if is_revoked:
            raise StoppedError

    async def _with_artifacts(self, context: StepContext, result: StepResult) -> StepResult:
        if is_limit(result) or not (globs := context.task.lease.get("artifacts")):
            return result
        from runner.store.artifacts import collect_artifacts

        try:
            result["artifacts"] = await asyncio.to_thread(
                collect_artifacts, context.path, globs, self._folder.artifacts, self._masker
            )
        except BatonError as error:
            return _with_error(self._to_failure(error), result)
        return result


def _is_conflict(error: Failure | None) -> bool:
    return error is not None and error["code"] == Code.MERGE_CONFLICT


def _with_error(error: Failure | None, result: StepResult) -> StepResult:
    """Apply the error of a check after the action. The action's own failure usually wins."""
    if error is None:
        return result
    overrides = error["code"] in (Code.SECRET_IN_COMMIT, Code.WORKSPACE_BASE) or is_limit(result)
    return result | failed(error) if overrides or result["outcome"] == "success" else result
