"""Where one attempt's processes run, and what they are given."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from runner.driver.run_context import RunContext
from runner.driver.steps.log_output import LogOutput
from runner.driver.task import Task
from runner.engine.messages import Confinement, EnvScope
from runner.process.spawn import Command, Runner, Sink, stream
from runner.secrets.environment import StepEnvironment, step_environment

# A runner that cancels a job may signal the step before Baton. That is no failure of the step's.
_OWN_SIGNAL_GRACE = 1.5
_STOP_STATUSES = {status for s in (signal.SIGINT, signal.SIGTERM) for status in (-s, 128 + s)}


class SandboxAccess(NamedTuple):
    """What a confined process needs beyond its folder."""

    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    endpoints: Sequence[tuple[str, int]] = ()


_NO_MORE = SandboxAccess()


class StepContext(NamedTuple):
    run_context: RunContext
    task: Task
    output: LogOutput
    scratch: Path  # this attempt's own, and removed after it
    path: Path  # the checkout or the worktree
    git_variables: Mapping[str, str]

    @property
    def sandboxed(self) -> bool:
        """Whether the step runs in Baton's sandbox. A machine that is one already needs none."""
        asked = self.task.lease.get("confine", {}).get("isolation") == "sandbox"
        return asked and not self.run_context.project.machine.sandbox

    def environment(self, scope: EnvScope, keep: Collection[str] = ()) -> StepEnvironment:
        lease = self.task.lease
        env = step_environment(self.run_context.keys, scope, keep)
        env.variables.update(
            self.git_variables,
            PWD=str(self.path),
            BATON_RUN=lease["run"],
            BATON_STEP=lease["step"],
            BATON_PASS=str(lease["pass"]),
            BATON_ATTEMPT=lease["attempt"],
            BATON_ARTIFACTS=str(self.scratch / "artifacts"),
        )
        return env

    @asynccontextmanager
    async def runner(
        self, confine: Confinement, reach: SandboxAccess = _NO_MORE
    ) -> AsyncIterator[Runner]:
        """A way to start processes here, under that confinement."""
        run_context = self.run_context

        async def run(command: Command, on_stdout: Sink, on_stderr: Sink) -> int:
            status = await stream(command, on_stdout, on_stderr, run_context.folder.processes)
            if status in _STOP_STATUSES:
                await asyncio.sleep(_OWN_SIGNAL_GRACE)
            return status

        if run_context.project.machine.sandbox:  # this host is one already
            confine = Confinement(network=confine["network"]) if "network" in confine else {}
        if "network" not in confine and confine.get("isolation") != "sandbox":
            yield run
            return

        from runner.sandbox.backends import confined
        from runner.sandbox.policy import Policy
        from runner.workspace.worktree import sandbox_home

        private = run_context.settings.excluded
        for folder in private if confine.get("isolation") == "sandbox" else ():
            # Only what exists can be hidden, and a handoff may be written while the step runs.
            with suppress(OSError):
                folder.mkdir(parents=True)
        lease = self.task.lease
        policy = Policy(
            confine,
            self.path,
            run_context.project.env,
            writable=[self.scratch, *reach.writable],
            readable=reach.readable,
            hidden=[run_context.project.home.root, *private],
            read_only=not (lease["workspace"]["start"] or lease.get("keepEdits")),
            home=sandbox_home(self.path)
            if lease["workspace"]["start"] and self.sandboxed
            else None,
            endpoints=reach.endpoints,
            on_refused=lambda host: self.output.line(
                f"baton: refused a connection to {host}, which `requires.network` does not list"
            ),
        )
        async with confined(policy, await run_context.support()) as wrap:
            yield lambda command, on_stdout, on_stderr: run(wrap(command), on_stdout, on_stderr)
