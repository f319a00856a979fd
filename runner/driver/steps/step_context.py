"""Where one attempt's processes run, and what they are given."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runner.driver.capabilities import DriverSettings
from runner.driver.steps.log_output import LogOutput
from runner.driver.task import Task
from runner.engine.messages import Confinement, EnvScope
from runner.engine.run import Run
from runner.language.config import MachineConfig
from runner.process.spawn import Command, Runner, Sink, stream
from runner.project.project import Project
from runner.secrets.environment import StepEnvironment, step_environment
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.store.home import RunFolder

if TYPE_CHECKING:
    from runner.agents.sessions import SessionStore
    from runner.sandbox.policy import SandboxSupport

# A runner that cancels a job may signal the step before Baton. That is no failure of the step's.
_OWN_SIGNAL_GRACE = 1.5
_STOP_STATUSES = {status for s in (signal.SIGINT, signal.SIGTERM) for status in (-s, 128 + s)}


class SandboxAccess(NamedTuple):
    """What a confined process needs beyond its folder."""

    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    endpoints: Sequence[tuple[str, int]] = ()


_NO_MORE = SandboxAccess()


class StepHost:
    """What all of a driver's steps share on this machine."""

    def __init__(self, project: Project, folder: RunFolder, settings: DriverSettings) -> None:
        self._env, self._folder, self._is_shard = project.env, folder, settings.is_shard
        self.home, self.handoffs = project.home.root, settings.excluded  # hidden from steps
        self._support: SandboxSupport | None = None

    @cached_property
    def sessions(self) -> SessionStore:
        from runner.agents.sessions import SessionStore

        return SessionStore(self._folder.sessions, parallel_jobs=self._is_shard)

    async def support(self) -> SandboxSupport:
        """What this machine can enforce."""
        from runner.sandbox.backends import probe

        self._support = self._support or await probe(self._env)
        return self._support

    async def run(self, command: Command, on_stdout: Sink, on_stderr: Sink) -> int:
        status = await stream(command, on_stdout, on_stderr, self._folder.processes)
        if status in _STOP_STATUSES:
            await asyncio.sleep(_OWN_SIGNAL_GRACE)
        return status


class StepContext(NamedTuple):
    """All that an action's executor is given."""

    run: Run
    host: StepHost
    machine: MachineConfig
    secrets: SecretSources
    masker: Masker
    task: Task
    output: LogOutput
    scratch: Path  # this attempt's own, and removed after it
    path: Path  # the checkout or the worktree
    git_variables: Mapping[str, str]

    @property
    def sandboxed(self) -> bool:
        """Whether the step runs in Baton's sandbox. A machine that is one already needs none."""
        asked = self.task.lease.get("confine", {}).get("isolation") == "sandbox"
        return asked and not self.machine.sandbox

    def environment(self, scope: EnvScope, keep: Collection[str] = ()) -> StepEnvironment:
        lease = self.task.lease
        env = step_environment(self.secrets, scope, keep)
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
        self, confine: Confinement, access: SandboxAccess = _NO_MORE
    ) -> AsyncIterator[Runner]:
        """A way to start processes here, under that confinement."""
        run = self.host.run
        if self.machine.sandbox:  # this host is one already
            confine = Confinement(network=confine["network"]) if "network" in confine else {}
        if "network" not in confine and confine.get("isolation") != "sandbox":
            yield run
            return

        from runner.sandbox.backends import confined
        from runner.sandbox.policy import Policy
        from runner.workspace.worktree import sandbox_home

        private = self.host.handoffs
        for folder in private if confine.get("isolation") == "sandbox" else ():
            # Only what exists can be hidden, and a handoff may be written while the step runs.
            with suppress(OSError):
                folder.mkdir(parents=True)
        lease = self.task.lease
        in_worktree = lease["workspace"]["start"]
        policy = Policy(
            confine,
            self.path,
            self.secrets.environ,
            writable=[self.scratch, *access.writable],
            readable=access.readable,
            hidden=[self.host.home, *private],
            read_only=not (in_worktree or lease.get("keepEdits")),
            home=sandbox_home(self.path) if in_worktree and self.sandboxed else None,
            endpoints=access.endpoints,
            on_refused=lambda host: self.output.line(
                f"baton: refused a connection to {host}, which `requires.network` does not list"
            ),
        )
        async with confined(policy, await self.host.support()) as wrap:
            yield lambda command, on_stdout, on_stderr: run(wrap(command), on_stdout, on_stderr)
