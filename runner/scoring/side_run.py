"""Runs one step in a run of its own, which shares no folder, session or limit with the real one."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from runner.driver.capabilities import built_in_profile, capabilities, needs_sandbox
from runner.driver.lease_loop import LeaseLoop
from runner.driver.run_context import RunContext
from runner.driver.steps.command import run_setup
from runner.driver.steps.commit_retry import failed
from runner.driver.steps.environment import StepContext, StepHost
from runner.driver.steps.log_output import LogOutput
from runner.driver.task import StoppedError, Task
from runner.driver.workflow_dir import setup_folder, temporary_copy
from runner.engine import controls
from runner.engine.events import FORMAT
from runner.engine.messages import DriverProfile, Failure, StepResult, WorkspaceSpec
from runner.engine.negotiate import Fail, Hold, negotiate
from runner.engine.reports import Receipt
from runner.engine.run import Run
from runner.engine.transitions import failure
from runner.errors import BatonError, Code
from runner.fs.files import remove
from runner.language.definition import (
    Graph,
    PromptAction,
    Requirements,
    Scorer,
    SetupCommand,
    Step,
    Workflow,
)
from runner.sandbox.policy import SandboxSupport
from runner.store.database import Store
from runner.store.home import RunFolder
from runner.workspace.commit_writer import AttemptInfo

Action = Callable[[StepContext], Awaitable[StepResult]]
_NAME = "a scorer"  # no workflow's file has this name


class SideRun:
    """Ask `obstacle`, and then call `drive`, which leaves the result in `node` and `task`."""

    def __init__(
        self, context: RunContext, scorer: Scorer, step: Step, setup: SetupCommand | None = None
    ) -> None:
        self._context, self._scorer = context, scorer
        self._store = Store(_start(context.store.run, step, setup), time.time)
        self.node = self._store.run.root.children[step.id]
        self.task: Task | None = None
        self.own_failure: Failure | None = None  # as its action gave it
        self._profile: DriverProfile

    async def obstacle(self, probe: Callable[[], Awaitable[SandboxSupport]]) -> Failure | None:
        """Say why this machine cannot run the step. No option of the driver waives a limit."""
        context, run = self._context, self._store.run
        machine = context.project.machine
        settings = context.settings._replace(only=None, best_effort=False, strict=False, setup=True)
        support = self._support = await probe() if needs_sandbox(run, machine) else None
        can = capabilities(settings, (), in_git=True, has_sandbox=False)
        profile = built_in_profile(
            settings, machine, context.secrets, run.definitions, support, can
        )
        self._profile = profile._replace(scatter=False, confinement_hint="")
        match negotiate(run, self.node, self._profile):
            case Hold(held) if support and {"isolation", "network"} & set(held["missing"]):
                return failure(Code.NO_SANDBOX, support.limitation or held["reason"])
            case Hold(held):
                return failure(Code.NOT_JUDGED, held["reason"])
            case Fail(cause):
                return cause
        return None

    async def drive(self, action: Action, workspace: WorkspaceSpec, output: LogOutput) -> None:
        self._action, self._workspace, self._output = action, workspace, output
        await LeaseLoop(self._store, self._profile, self, workers=1).drive()

    async def execute(self, task: Task) -> None:
        self.task, parent = task, self._context.folder.scratch
        parent.mkdir(exist_ok=True)
        folder = RunFolder(Path(tempfile.mkdtemp(prefix="scorer-", dir=parent)))
        folder.processes = self._context.folder.processes  # for the driver after a crash
        try:
            result = await task.until_stopped(self._attempt(task, folder))
            task.result |= result
        except StoppedError:
            pass
        except BatonError as error:
            task.result |= failed(failure(error.code, error.message))
        finally:
            with suppress(OSError):  # the next driver clears what is left
                await asyncio.to_thread(remove, folder.path)
        if cause := task.result.get("failure"):
            # The engine would park the step at a quota, and nothing waits for a label.
            self.own_failure = cause
            task.result["failure"] = failure(Code.TOOL_FAILED, cause["message"])

    async def reported(self, task: Task, receipt: Receipt) -> None:
        """Do nothing: its worktree is back in the pool already."""

    async def _attempt(self, task: Task, folder: RunFolder) -> StepResult:
        context, run = self._context, self._store.run
        project, scratch, empty = context.project, folder.scratch, folder.path / "empty"
        for each in (scratch, folder.run_dir, empty):
            each.mkdir()
        host = StepHost(project, folder, context.settings, context.workspace, self._support)
        task.lease["workspace"] = self._workspace
        step = StepContext(
            *(run, host, project.machine, context.secrets, context.masker),
            *(task, self._output, scratch, empty, {}),
        )
        if not step.sandboxed:
            context.workspace.caches.home_is_trusted = False
        async with AsyncExitStack() as stack:
            if context.workspace.has_commits:
                step, error = await self._in_worktree(step, stack)
                if error:
                    return failed(error)
            elif step.sandboxed:  # with no commit there is only the checkout, shown read-only
                step = step._replace(path=project.root)
            copy = await stack.enter_async_context(
                temporary_copy(run, self._scorer.folder, scratch)
            )
            return await self._action(step._replace(workflow_dir=copy))

    async def _in_worktree(
        self, step: StepContext, stack: AsyncExitStack
    ) -> tuple[StepContext, Failure | None]:
        lease, error = step.task.lease, None
        opening = self._context.workspace.worktrees.open(
            self._workspace,
            AttemptInfo(lease["run"], lease["step"], lease["pass"], lease["attempt"]),
            setup=lease.get("setup"),
            prompt=isinstance(self.node.step.action, PromptAction),
            sandboxed=step.sandboxed,
            has_secrets=False,
            setup_has_secrets=False,
        )
        worktree = await stack.enter_async_context(opening)
        step = step._replace(path=worktree.path, git_variables=worktree.environment)
        if worktree.setup_due:
            holder = setup_folder(step.run, lease)
            async with temporary_copy(step.run, holder, step.scratch) as copy:
                error = await run_setup(step._replace(workflow_dir=copy), lease["setup"])
            await worktree.end_setup(error is None, None)
        return step, error


def _start(real: Run, step: Step, setup: SetupCommand | None) -> Run:
    """The real run's workflows stay among the definitions, so that their secrets are withheld."""
    flow = Workflow(
        name=_NAME,
        description="",
        steps={step.id: step},
        graph=Graph({step.id: ()}, {step.id: ()}, {}, {}),
        inputs={},
        outputs={},
        ends={},
        loop=None,
        timeout=None,
        budget=None,
        setup=setup,
        requires=Requirements(),
        model=None,
        paths_read={},
    )
    workflows = {**real.definitions.workflows, _NAME: flow}
    header = real.header.copy()
    header.pop("rerun", None)
    header.update({"format": FORMAT, "workflow": _NAME, "inputs": {}, "at": time.time()})
    if commit := real.config_commit or real.base["commit"]:  # so that it runs in a worktree
        header["origin"] = header["origin"] | {"config": commit}
    return controls.start(header, real.definitions._replace(name=_NAME, workflows=workflows))
