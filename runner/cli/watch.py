"""`--watch`: poll for a parked run, and drive it whenever it can go on.

Between drives it holds no lock and no claim, so other commands and CI jobs can have the run.
"""

import asyncio
import logging
import time
from argparse import Namespace

from runner.cli.common import show_run
from runner.cli.console import Console
from runner.cli.local_driver import drive_locally, exit_status
from runner.driver.capabilities import DriverSettings
from runner.engine import parking
from runner.engine.run import Run
from runner.engine.summary import RunSummary
from runner.errors import BatonError, Code, Exit
from runner.git.errors import FailureKind, failure_of
from runner.process.signals import catching_signals
from runner.project.forge_client import ForgeClient
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import OpenRun, Purpose, is_from_ci
from runner.waiting.look import is_due

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE = 2.0, 1.5, 60.0
_WAITS_PER_PAUSE = 5  # a look takes about 6 calls, and a token may have 5,000 an hour
_TAKEN = (Code.DRIVER_RUNNING, Code.RUN_CLAIMED, Code.CLAIM_LOST)


async def watch(
    project: Project, run: str, settings: DriverSettings, options: Namespace, console: Console
) -> int:
    """Go on until the run ends or has no parked step. Print its summary, and return its status."""
    return await _Watcher(project, run, settings, options, console).watch()


class _Watcher:
    def __init__(
        self,
        project: Project,
        run: str,
        settings: DriverSettings,
        options: Namespace,
        console: Console,
    ) -> None:
        self._project, self._id, self._settings = project, run, settings
        self._options, self._console = options, console
        self._pause, self._settled = _FIRST_PAUSE, 0
        self._run: Run  # as last read
        self._summary: RunSummary

    async def watch(self) -> int:
        while True:
            async with open_run(self._project, self._id, Purpose.READ, quiet=True) as found:
                self._remember(found)
            with catching_signals() as signals:
                polling = asyncio.create_task(self._poll())
                signals.listeners.append(polling.cancel)
                await asyncio.wait([polling])
            if signals.received or not polling.result():
                show_run(self._summary, self._project, self._console)
                if signals.received:
                    return Exit.SIGNALLED + signals.received
                return exit_status(self._run, unpushed=False)
            if (status := await self._drive()) is not None:
                return status

    def _remember(self, found: OpenRun) -> None:
        self._run, self._summary = found.run, found.summary()
        # Only progress quickens the pace: a step that is due and parks again must not.
        if (settled := sum(node.settled for node in found.run.nodes.values())) != self._settled:
            self._pause, self._settled = _FIRST_PAUSE, settled

    async def _poll(self) -> bool:
        """Return once the run is due, or False if watching can no longer help it."""
        forge, parked = (
            ForgeClient(self._project, self._project.secrets(self._run)),
            self._run.parked,
        )
        if parked and all(node.watched for node in parked) and not self._can_look(forge):
            return False  # the driver has said why
        logger.info(f"Watching run {self._id}. Ctrl-C stops watching, and leaves the run parked.")
        revision = self._run.revision
        while True:
            await asyncio.sleep(self._next_pause())
            async with open_run(self._project, self._id, Purpose.READ, quiet=True) as found:
                self._remember(found)
                is_driven = found.driver_at_work
            run = self._run
            if run.root.settled:
                return False
            if is_driven:
                continue
            # Another command may have made steps ready, as by answering a gate.
            if not run.parked or (run.revision != revision and run.schedule.ready.members):
                return True
            if (due := await self._is_due(forge, run)) is not None:
                return due

    async def _is_due(self, forge: ForgeClient, run: Run) -> bool | None:
        """Return None for "not yet", and False if this driver could take no parked step."""
        if parking.due(run, now := time.time()):
            return True
        waits = [node for node in run.parked if node.watched]
        if waits and not self._can_look(forge):
            return None if len(waits) < len(run.parked) else False
        for node in waits:
            if await is_due(forge, self._project, self._console.masker, run, node, now):
                return True
        return None

    def _can_look(self, forge: ForgeClient) -> bool:
        return bool(forge.token) and (self._options.push is not False or not is_from_ci(self._run))

    def _next_pause(self) -> float:
        parked = self._run.parked
        pause = self._pause * max(1, sum(bool(node.watched) for node in parked) / _WAITS_PER_PAUSE)
        self._pause = min(self._pause * _GROWTH, _LONGEST_PAUSE)
        left = (node.parked["until"] - time.time() for node in parked if node.parked)
        return min([pause, *(seconds for seconds in left if seconds > 0)])

    async def _drive(self) -> int | None:
        """Drive the run as far as it goes. Return its exit status, or None to watch on."""
        project, push, post = self._project, self._options.push, self._options.post
        try:
            async with open_run(project, self._id, Purpose.DRIVE, push=push) as found:
                moved = await project.has_moved_from(found.run)
                status = await drive_locally(
                    *(found, self._settings, push, self._console),
                    moved=moved,
                    post=post,
                    watch=True,
                    is_again=True,
                )
        except BatonError as error:
            if error.code not in _TAKEN and failure_of(error.root_cause) != FailureKind.TRANSIENT:
                raise
            logger.warning(f"will try again. {error.message}")
            return None
        return None if status == Exit.UNFINISHED and found.run.parked else status
