"""Where one attempt's processes run, and what they are given."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from runner.driver.bench import Bench
from runner.driver.output import Output
from runner.driver.task import Task
from runner.engine.messages import Confinement, EnvScope
from runner.system.environment import StepEnvironment, step_environment
from runner.system.process import Command, Runner, Sink, stream

# A runner that cancels a job may signal the step before Baton. That is no failure of the step's.
_OWN_SIGNAL_GRACE = 1.5
_STOP_STATUSES = {status for s in (signal.SIGINT, signal.SIGTERM) for status in (-s, 128 + s)}


class Reach(NamedTuple):
    """What a confined process needs beyond its folder."""

    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    endpoints: Sequence[tuple[str, int]] = ()


_NO_MORE = Reach()


class Site(NamedTuple):
    bench: Bench
    task: Task
    output: Output
    scratch: Path  # this attempt's own, and removed after it
    path: Path  # the checkout or the worktree
    git_variables: Mapping[str, str]

    @property
    def sandboxed(self) -> bool:
        """Whether the step runs in Baton's sandbox. A machine that is one already needs none."""
        asked = self.task.lease.get("confine", {}).get("isolation") == "sandbox"
        return asked and not self.bench.project.machine.sandbox

    def environment(self, scope: EnvScope, keep: Collection[str] = ()) -> StepEnvironment:
        lease = self.task.lease
        env = step_environment(self.bench.keys, scope, keep)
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
    async def runner(self, confine: Confinement, reach: Reach = _NO_MORE) -> AsyncIterator[Runner]:
        """A way to start processes here, under that confinement."""
        bench = self.bench

        async def run(command: Command, on_stdout: Sink, on_stderr: Sink) -> int:
            status = await stream(command, on_stdout, on_stderr, bench.folder.processes)
            if status in _STOP_STATUSES:
                await asyncio.sleep(_OWN_SIGNAL_GRACE)
            return status

        if bench.project.machine.sandbox:  # this host is one already
            confine = Confinement(network=confine["network"]) if "network" in confine else {}
        if "network" not in confine and confine.get("isolation") != "sandbox":
            yield run
            return

        from runner.system.sandbox.confine import confined
        from runner.system.sandbox.policy import Policy
        from runner.workspace.worktree import sandbox_home

        private = bench.settings.excluded
        for folder in private if confine.get("isolation") == "sandbox" else ():
            # Only what exists can be hidden, and a handoff may be written while the step runs.
            with suppress(OSError):
                folder.mkdir(parents=True)
        lease = self.task.lease
        policy = Policy(
            confine,
            self.path,
            bench.project.env,
            writable=[self.scratch, *reach.writable],
            readable=reach.readable,
            hidden=[bench.project.home.root, *private],
            read_only=not (lease["workspace"]["start"] or lease.get("keepEdits")),
            home=sandbox_home(self.path)
            if lease["workspace"]["start"] and self.sandboxed
            else None,
            endpoints=reach.endpoints,
            on_refused=lambda host: self.output.line(
                f"baton: refused a connection to {host}, which `requires.network` does not list"
            ),
        )
        async with confined(policy, await bench.support()) as wrap:
            yield lambda command, on_stdout, on_stderr: run(wrap(command), on_stdout, on_stderr)
