"""Where an attempt's processes run: its BATON_* variables, scratch folder and sandbox."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runner.agents.registry import SESSION_VARIABLES
from runner.driver.capabilities import DriverSettings
from runner.driver.step_variables import attendance, step_variables
from runner.driver.steps.log_output import LogOutput
from runner.driver.steps.services import Services
from runner.driver.task import Task
from runner.driver.workflow_dir import variables_for
from runner.engine.messages import Confinement, EnvScope
from runner.engine.run import Run
from runner.language.config import MachineConfig
from runner.process.supervise import Command, Runner, Sink, stream
from runner.project.nesting import depth_variable
from runner.project.project import Project
from runner.project.run_workspace import RunWorkspace
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.secrets.withholding import StepEnvironment, step_environment, without_forge_access
from runner.store.home import RunFolder

if TYPE_CHECKING:
    from runner.agents.sessions import SessionStore
    from runner.agents.tool import Private
    from runner.sandbox.policy import SandboxSupport

# A CI runner that cancels a job may signal the step before Baton. Wait for Baton's own signal,
# so that the step is not reported as failed.
_OWN_SIGNAL_GRACE = 1.5
_STOP_STATUSES = {status for s in (signal.SIGINT, signal.SIGTERM) for status in (-s, 128 + s)}


class SandboxAccess(NamedTuple):
    """The paths and endpoints that a sandboxed process needs beyond its working directory."""

    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    endpoints: Sequence[tuple[str, int]] = ()
    private: Private | None = None
    shares_home: bool = True  # with the worktree's steps; otherwise its home is temporary


class StepHost:
    """The machine's resources that all of a driver's steps share."""

    def __init__(
        self,
        project: Project,
        folder: RunFolder,
        settings: DriverSettings,
        workspace: RunWorkspace,
        support: SandboxSupport | None = None,
    ) -> None:
        self.workspace = workspace
        self._env, self._folder, self._is_shard = project.env, folder, settings.is_shard
        self.home, self.handoffs = project.home.root, settings.excluded  # hidden from steps
        self.run_dir = folder.run_dir
        self.depth = depth_variable(project.env)
        self.services = Services()
        self.mode = attendance(project.env, is_job=settings.identity["kind"] != "local")
        self._support = support

    @cached_property
    def sessions(self) -> SessionStore:
        from runner.agents.sessions import SessionStore

        return SessionStore(self._folder.sessions, parallel_jobs=self._is_shard)

    async def sandbox_support(self) -> SandboxSupport:
        """Probe, once, which sandbox this machine supports."""
        from runner.sandbox.backends import probe

        self._support = self._support or await probe(self._env)
        return self._support

    async def run(self, command: Command, on_stdout: Sink, on_stderr: Sink) -> int:
        status = await stream(command, on_stdout, on_stderr, self._folder.processes)
        if status in _STOP_STATUSES:
            await asyncio.sleep(_OWN_SIGNAL_GRACE)
        return status


class ScratchFolders:
    """Provides each attempt with a private folder for its own files.

    A folder that is left empty is reused: creating and removing one costs as much as a short step.
    """

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._unused: list[tuple[Path, object]] = []

    @asynccontextmanager
    async def folder(self, attempt: str) -> AsyncIterator[Path]:
        if self._unused:
            path, initial = self._unused.pop()
        else:
            path = self._parent / attempt
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            initial = _identity_if_empty(path)
        try:
            yield path
        finally:
            if initial and _identity_if_empty(path) == initial:
                self._unused.append((path, initial))
            else:
                await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)

    def close(self) -> None:
        for path, _ in self._unused:
            shutil.rmtree(path, ignore_errors=True)


def _identity_if_empty(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        info = path.lstat()
        return None if os.listdir(path) else (info.st_ino, info.st_mode)  # noqa: PTH208
    return None


class StepContext(NamedTuple):
    """Everything that an action's executor needs to run one attempt."""

    run: Run
    host: StepHost
    machine: MachineConfig
    secrets: SecretSources
    masker: Masker
    task: Task
    output: LogOutput
    scratch: Path  # private to this attempt, and emptied after it
    path: Path  # the checkout or the worktree
    git_variables: Mapping[str, str]
    workflow_dir: Path | None = None  # this attempt's copy of its workflow's folder
    writable: Sequence[Path] = ()  # in the checkout, for a sandboxed step with `writes`
    is_frozen: bool = False  # a sandbox shows its worktree read-only

    @property
    def sandboxed(self) -> bool:
        """Whether the step runs in Baton's sandbox. Never, if the machine is itself a sandbox."""
        is_required = self.task.lease.get("confine", {}).get("isolation") == "sandbox"
        return is_required and not self.machine.sandbox

    def base_files(self) -> tuple[Callable[[], Awaitable[Path]] | None, list[Path]]:
        """Return `PromptJob.base_files`, and the paths that a sandbox must show for it."""
        spec, workspace = self.task.lease["workspace"], self.host.workspace
        commit = spec["configFrom"] or spec["base"]["commit"]
        if not (commit and workspace.has_commits):
            return None, []
        return partial(workspace.base_files.at, commit), [workspace.base_files.root]

    def environment(self, scope: EnvScope, keep: Collection[str] = ()) -> StepEnvironment:
        lease = self.task.lease
        env = step_environment(self.secrets, scope, keep)
        for name in SESSION_VARIABLES:  # a step is the workflow's, even if an agent started the run
            env.variables.pop(name, None)
        if lease.get("confine", {}).get("strict"):
            env = without_forge_access(env, self.secrets, scope["provide"])
        env.variables.update(
            self.git_variables,
            PWD=str(self.path),
            **step_variables(lease, self.host.run_dir, self.host.mode),
            **self.host.depth,
            BATON_ARTIFACTS=str(self.scratch / "artifacts"),
            **variables_for(self.workflow_dir),
        )
        return env

    @asynccontextmanager
    async def runner(self, confine: Confinement, access: SandboxAccess) -> AsyncIterator[Runner]:
        """Yield a function that runs processes with the given isolation and network limits."""
        run = self.host.run
        if self.machine.sandbox:  # the machine is itself a sandbox
            confine = Confinement(network=confine["network"]) if "network" in confine else {}
        if "network" not in confine and confine.get("isolation") != "sandbox":
            yield run
            return

        from runner.sandbox.backends import confined
        from runner.sandbox.policy import Policy
        from runner.workspace.worktree import sandbox_home

        handoffs = self.host.handoffs
        for folder in handoffs if confine.get("isolation") == "sandbox" else ():
            # Only an existing folder can be hidden, and a handoff may appear during the step.
            with suppress(OSError):
                folder.mkdir(parents=True)
        lease = self.task.lease
        in_worktree = lease["workspace"]["start"] and not self.is_frozen
        has_home = in_worktree and self.sandboxed and access.shares_home
        policy = Policy(
            confine,
            self.path,
            self.secrets.environ,
            writable=[self.scratch, self.host.run_dir, *self.writable, *access.writable],
            readable=[*access.readable, *([self.workflow_dir.parent] if self.workflow_dir else [])],
            hidden=[self.host.home, *handoffs, *self.secrets.stray_logins],
            read_only=not (in_worktree or lease.get("keepEdits")),
            home=sandbox_home(self.path) if has_home else None,
            endpoints=access.endpoints,
            private=access.private,
            on_refused=lambda host: self.output.line(
                f"baton: refused a connection to {host}, which `requires.network` does not list"
            ),
        )
        async with confined(policy, await self.host.sandbox_support()) as wrap:
            yield lambda command, on_stdout, on_stderr: run(wrap(command), on_stdout, on_stderr)
