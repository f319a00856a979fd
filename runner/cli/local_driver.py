"""Driving a run on this machine, for `run` and `resume`, and what `ci` does alike."""

from __future__ import annotations

import logging
import os
from argparse import Namespace
from typing import TYPE_CHECKING

from runner.cli.common import learn_secrets, show_run, user_name
from runner.cli.console import Console
from runner.cli.gate_prompt import TerminalAsker, has_terminal
from runner.cli.settings import declared, with_machine
from runner.driver.branch_pusher import BranchPusher
from runner.driver.capabilities import DriverSettings
from runner.driver.driver import Driver
from runner.driver.kept_work import KeptWork
from runner.driver.run_context import RunContext
from runner.driver.steps.delivery import Deliverer
from runner.engine.messages import Identity
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import summarise
from runner.errors import Exit
from runner.process.signals import catching_signals
from runner.project.project import Project
from runner.store.database import Database
from runner.store.home import RunFolder
from runner.views.select_progress import progress_for

if TYPE_CHECKING:
    from runner.project.remote.sources import Sources

logger = logging.getLogger(__name__)


def local_settings(options: Namespace, project: Project) -> DriverSettings:
    identity = Identity(kind="local", machine=os.uname().nodename, workspace=str(project.root))
    return with_machine(declared(options, identity), options, project)._replace(hitl=has_terminal())


async def drive_here(
    project: Project,
    folder: RunFolder,
    store: Database,
    settings: DriverSettings,
    options: Namespace,
    console: Console,
    sources: Sources | None = None,
) -> int:
    """`sources` are those of a run that came from CI."""
    run = store.run
    keys = learn_secrets(project, console, run)
    forge, ref, pushes = None, None, bool(options.push)
    if options.push is not False and any(step.deliver for step in all_steps(run.definitions)):
        from runner.project.forge_client import ForgeClient, deliveries

        forge = ForgeClient(project, keys)
        settings = settings._replace(deliver=deliveries(project, forge))
    progress = progress_for(
        console.log.text, console.write_error, console.env, terminal=os.isatty(2)
    )
    run_context = RunContext(project, folder, store, settings, keys, console.masker, progress)
    ask = TerminalAsker(console, progress, user_name(project)) if settings.hitl else None
    if sources and sources.claim:
        from runner.ci.checkpoints import RefCheckpoint

        ref = RefCheckpoint(run_context, sources.claim, sources.scratch)
    logger.info(f"Run {run.id} of {run.definitions.name}")
    why_not = None if pushes else "A local run pushes only with --push."
    pusher = BranchPusher(run_context, why_not, ref.push if ref else None, sends_history=bool(ref))
    kept = KeptWork(run_context, pushes=pushes, in_run_ref=bool(ref))
    plugins = [plugin for plugin in (pusher, kept, ref) if plugin]
    deliverer = Deliverer(run_context, forge, pusher) if forge else None
    with catching_signals() as signals:
        await Driver(
            run_context, plugins, signals, pushes=pushes, deliverer=deliverer, ask=ask
        ).work()
    show_run(summarise(store.run), console)
    if signals.received:
        return Exit.SIGNALLED + signals.received
    return exit_status(store.run, unpushed=pusher.has_failed)


def exit_status(run: Run, *, unpushed: bool) -> int:
    if run.root.settled and run.root.status is not Status.SUCCEEDED:
        return Exit.FAILED
    return Exit.OK if run.root.settled and not unpushed else Exit.UNFINISHED
