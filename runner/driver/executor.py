"""Doing one lease's work: find its place, run its action, and see what it left."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from weakref import WeakValueDictionary

from runner.driver.bench import Bench
from runner.driver.branch_updates import BranchUpdates
from runner.driver.checkouts import Checkouts
from runner.driver.commands import run_command, run_setup
from runner.driver.committing import commit_only, commit_step, with_cure
from runner.driver.format1 import has_old_commands
from runner.driver.outage import raise_if_outage
from runner.driver.output import Output
from runner.driver.scratch import Scratch
from runner.driver.site import Site
from runner.driver.task import StoppedError, Task
from runner.engine.finish import failure
from runner.engine.messages import Failure, Lease
from runner.engine.needs import all_steps
from runner.engine.reports import Receipt
from runner.engine.requests import Result
from runner.engine.work import must_see_base
from runner.errors import BatonError, Code
from runner.system.masker import Masker
from runner.workspace.files import naming

if TYPE_CHECKING:
    from runner.workspace.place import Place

# Failures around a step's action that a signal to one of Baton's children can cause.
_AROUND_THE_ACTION = (
    *(Code.GIT_FAILED, Code.COMMIT_FAILED, Code.SETUP_FAILED, Code.SANDBOX_FAILED),
    Code.DELIVERY_FAILED,
)


class Hooks(NamedTuple):
    """What the caller adds to a step's course."""

    deliver: Callable[[Lease], Coroutine[Any, Any, Result]] | None = None
    before_once: Callable[[], Awaitable[None]] | None = None  # makes its start known beyond here
    after_report: Callable[[Task], None] | None = None
    before_failure: Callable[[float], Coroutine[Any, Any, None]] | None = None  # given its seconds
    before_step: Callable[[], Awaitable[None]] | None = None  # may take its lease back


class StepExecutor:
    def __init__(self, bench: Bench, hooks: Hooks, stack: AsyncExitStack) -> None:
        """`stack` is closed once the driver is done."""
        self._bench, self._hooks = bench, hooks
        self.checkouts = Checkouts(bench, stack)
        self._scratch = Scratch(bench.folder.scratch)
        self._updates = BranchUpdates(bench)
        stack.callback(self._scratch.close)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by step
        steps = all_steps(bench.run.definitions)
        self._deliveries = {step.deliver.kind for step in steps if step.deliver}

    async def execute(self, task: Task) -> None:
        bench, lease = self._bench, task.lease
        bench.progress.started(lease)
        output = Output(bench, lease)
        # A retry leases a step's next pass while the last one may still be stopping.
        turn = self._turns.setdefault(lease["step"], asyncio.Lock())
        try:
            async with turn:
                task.result |= await self._outcome(task, output)
        except StoppedError:
            pass  # the result still says `released`
        finally:
            task.result = cast(Result, bench.masker.report(task.result))
            output.close()
            if bench.run.nodes[lease["step"], lease["pass"]].is_log_read:
                task.result["log"] = output.tail()

    async def reported(self, task: Task, receipt: Receipt) -> None:
        if self._hooks.after_report:
            self._hooks.after_report(task)
        branch = task.lease["workspace"]["branch"]
        if receipt["cleanup"] and branch:
            await self._bench.copies.release(branch)

    async def _outcome(self, task: Task, output: Output) -> Result:
        began = time.monotonic()
        try:
            result = await self._attempt(task, output)
        except BatonError as error:
            result = _failed(with_cure(self._blame(error), task.result))
        if (cause := result.get("failure")) and cause["code"] in _AROUND_THE_ACTION:
            await self._rule_out_stop(task, began)
        if "rebuildFor" in task.lease:
            self._compare_with_lost(task.lease, result)
        return result

    def _compare_with_lost(self, lease: Lease, result: Result) -> None:
        lost = self._bench.run.nodes[lease["step"], lease["pass"]].artifacts
        if paths := [each["path"] for each in result.get("artifacts", ()) if each not in lost]:
            self._bench.note(
                f"warning: {lease['step']} built {naming(paths)} again, with other content than "
                "the lost files had. Steps that have already run saw the old content."
            )

    async def _rule_out_stop(self, task: Task, began: float) -> None:
        """Raises StoppedError if the failure comes with a stop of the job, its likely cause."""
        if self._hooks.before_failure:
            await task.until_stopped(self._hooks.before_failure(time.monotonic() - began))

    async def _attempt(self, task: Task, output: Output) -> Result:
        bench, lease = self._bench, task.lease
        if "deliver" in lease:
            assert self._hooks.deliver
            return await task.until_stopped(self._hooks.deliver(lease))
        async with self._scratch.folder(lease["attempt"]) as scratch:
            site = Site(bench, task, output, scratch, bench.project.root, {})
            if lost := await self._lay_out_artifacts(site):
                return Result(outcome="released", lost=lost)  # the engine has them built again
            if lease["workspace"]["start"]:
                return await self._in_worktree(site)
            if bench.project.repository:
                return await self._in_checkout(site)
            task.result["unenforced"] = ["read_only"]
            return await self._with_artifacts(site, await self._act(site, None))

    async def _lay_out_artifacts(self, site: Site) -> list[str]:
        """Gives the folders of those that are lost."""
        if not (wanted := site.task.lease.get("artifactsFrom")):
            return []
        from runner.store.artifacts import lay_out

        store, target = self._bench.folder.artifacts, site.scratch / "artifacts"
        return await site.task.until_stopped(asyncio.to_thread(lay_out, wanted, store, target))

    async def _in_checkout(self, site: Site) -> Result:
        task, lease = site.task, site.task.lease
        run = self._bench.run
        checkout = await task.until_stopped(self.checkouts.for_step(lease))
        try:
            variables = await task.until_stopped(checkout.begin(lease["step"]))
            node = run.nodes[lease["step"], lease["pass"]]
            if must_see_base(run, node) and not self.checkouts.is_base(checkout):
                raise StoppedError  # edited since the lease: the next one names a worktree
            site = site._replace(path=checkout.path, git_variables=variables)
            result = await self._act(site, None)
            dirty = None if lease.get("keepEdits") else await checkout.end(lease["step"])
        finally:
            checkout.forget(lease["step"])
        return await self._with_artifacts(site, _unless(dirty, result))

    async def _in_worktree(self, site: Site) -> Result:
        from runner.workspace.author import Attempt

        task, lease = site.task, site.task.lease
        attempt = Attempt(lease["run"], lease["step"], lease["pass"], lease["attempt"])
        if self._deliveries:
            name = self._bench.run.definitions.name
            attempt = attempt._replace(workflow=name, pushes="push" in self._deliveries)
        if earlier := lease.get("commitOnly"):
            task.result |= {"uncommitted": earlier["work"], "outputs": earlier["outputs"]}
        inherits = has_old_commands(self._bench.run)  # 1.0 passed on undeclared credentials
        opening = self._bench.copies.open(
            lease["workspace"],
            attempt,
            setup=lease.get("setup"),
            prompt="prompt" in lease,
            sandboxed=site.sandboxed,
            has_secrets=inherits or bool(lease["envScope"]["provide"]),
            setup_has_secrets=inherits or ("setup" in lease and bool(lease["setup"]["env"])),
            uncommitted=earlier["work"] if earlier else None,
            more_merges=lambda: self._updates.merges_for(lease, site.output.line),
        )
        async with AsyncExitStack() as stack:
            place = await task.until_stopped(stack.enter_async_context(opening))
            site = site._replace(path=place.path)
            _log_notes(site, place.notes)
            if earlier and (ended := await commit_only(site, place)):
                return ended
            if place.setup_due and (fault := await task.until_stopped(self._set_up(site, place))):
                return _failed(fault)
            _log_notes(site, place.notes)
            if place.assets_digest:
                task.result["assets"] = place.assets_digest
            site = site._replace(git_variables=place.environment)
            try:
                async with place.guarding_home(self._masker_of(lease["envScope"]["provide"])):
                    result = await self._with_artifacts(site, await self._act(site, place))
            except StoppedError:
                if "rebuildFor" in lease:
                    raise
                # An interrupted command starts again. Anything else keeps what it has done.
                if "command" in lease and task.stopping == "interrupted":
                    await place.abandon()
                    raise
                result = Result(outcome="released")
            if "rebuildFor" in lease:
                return result  # whatever else it did goes when the worktree is next used
            left = await commit_step(site, place, result)
            _log_notes(site, list(left.notes))
            if left.ignored_files:
                task.result["ignored_files"] = list(left.ignored_files)
            task.result["changes"] = left.changes
            if left.failure and result["outcome"] == "released" and not place.conflict:
                # Its work is off the branch, and a resumed agent would not know.
                return result | _failed(left.failure)
            return _unless(left.failure, result)

    async def _set_up(self, site: Site, place: Place) -> Failure | None:
        setup = site.task.lease["setup"]
        await self._confirm(site.task)
        fault = await run_setup(site._replace(git_variables=place.environment), setup)
        await place.end_setup(fault is None, self._masker_of(setup["env"]))
        return fault

    def _masker_of(self, names: list[str]) -> Masker | None:
        own = [pair for pair in self._bench.keys.secrets() if pair[0] in names] if names else []
        return Masker(own) if own else None

    async def _act(self, site: Site, place: Place | None) -> Result:
        began = time.monotonic()
        try:
            result = await site.task.until_stopped(self._run_action(site, place))
        except BatonError as error:  # what it left until then is still looked at
            return _failed(self._blame(error))
        if result["outcome"] == "failed":
            await self._rule_out_stop(site.task, began)
        return result

    def _blame(self, error: BatonError) -> Failure:
        if error.code is Code.RUN_UNREADABLE:  # what a newer Baton left is no fault of the step's
            raise error
        raise_if_outage(error, self._bench.project, self._bench.run.id)
        return failure(error.code, error.message)

    async def _run_action(self, site: Site, place: Place | None) -> Result:
        lease = site.task.lease
        if lease.get("once") and self._hooks.before_once:
            await self._hooks.before_once()
        await self._confirm(site.task)
        site.task.result["began"] = True
        if "command" in lease:
            return await run_command(site)
        from runner.driver.prompts import run_prompt_step

        return await run_prompt_step(site, place)

    async def _confirm(self, task: Task) -> None:
        """Start nothing on a lease that another process took back since the last poll."""
        if self._hooks.before_step:
            await self._hooks.before_step()
        with self._bench.store.change("drive") as run:
            taken_back = task.lease["attempt"] not in run.leased
        if taken_back:
            raise StoppedError

    async def _with_artifacts(self, site: Site, result: Result) -> Result:
        globs, bench = site.task.lease.get("artifacts"), self._bench
        if not globs:
            return result
        from runner.store.artifacts import collect

        try:
            result["artifacts"] = await asyncio.to_thread(
                collect, site.path, globs, bench.folder.artifacts, bench.masker
            )
        except BatonError as error:
            return _unless(self._blame(error), result)
        return result


def _log_notes(site: Site, notes: list[str]) -> None:
    """Empties the list, so that each is logged once."""
    while notes:
        site.output.line(f"baton: {notes.pop(0)}")


def _failed(cause: Failure) -> Result:
    return Result(outcome="failed", failure=cause)


def _unless(fault: Failure | None, result: Result) -> Result:
    """The result, unless what the step left fails it. Its own failure comes first, as a rule."""
    if fault is None:
        return result
    outweighs = fault["code"] in (Code.SECRET_IN_COMMIT, Code.WORKSPACE_BASE)
    return result | _failed(fault) if outweighs or result["outcome"] == "success" else result
