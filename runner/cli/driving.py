"""Driving a run on this machine, for `run` and `resume`, and what `ci` does alike."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from runner.cli.asking import TerminalAsker, has_terminal
from runner.cli.common import learn_secrets, show_run, user_name
from runner.cli.console import Console
from runner.cli.settings import declared, with_machine
from runner.driver.bench import Bench
from runner.driver.offers import Settings
from runner.driver.project import Project
from runner.driver.shift import Duties, Shift
from runner.driver.signals import catching_signals
from runner.engine.messages import Identity
from runner.engine.needs import all_steps
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import summarise
from runner.errors import Exit
from runner.store.database import Database
from runner.store.home import RunFolder
from runner.views.choose import progress_for

if TYPE_CHECKING:
    from runner.driver.ci.sources import Sources


def local_settings(options: Namespace, project: Project) -> Settings:
    identity = Identity(kind="local", machine=os.uname().nodename, workspace=str(project.root))
    return with_machine(declared(options, identity), options, project)._replace(hitl=has_terminal())


async def drive_here(
    project: Project,
    folder: RunFolder,
    store: Database,
    settings: Settings,
    options: Namespace,
    console: Console,
    sources: Sources | None = None,
) -> int:
    """`sources` are those of a run that came from CI."""
    run = store.run
    keys = learn_secrets(project, console, run)
    duties = Duties(None if options.push else "A local run pushes only with --push.")
    if options.push is not False and any(step.deliver for step in all_steps(run.definitions)):
        from runner.driver.forge_link import ForgeLink, deliveries

        forge = ForgeLink(project, keys)
        duties, settings = (
            duties._replace(forge=forge),
            settings._replace(deliver=deliveries(project, forge)),
        )
    progress = progress_for(
        console.log.text, console.write_error, console.env, terminal=os.isatty(2)
    )
    bench = Bench(project, folder, store, settings, keys, console.masker, progress)
    if settings.hitl:
        duties = duties._replace(ask=TerminalAsker(console, progress, user_name(project)))
    if sources and sources.claim:
        from runner.driver.ci.keeper import RefKeeper

        duties = duties._replace(ref=RefKeeper(bench, sources.claim, sources.scratch))
    console.log.text(f"Run {run.id} of {run.definitions.name}\n")
    with catching_signals() as signals:
        unpushed = await Shift(bench, duties, signals).work()
    show_run(summarise(store.run), console)
    if signals.received:
        return Exit.SIGNALLED + signals.received
    return exit_status(store.run, unpushed=unpushed)


def exit_status(run: Run, *, unpushed: bool) -> int:
    if run.root.settled and run.root.status is not Status.SUCCEEDED:
        return Exit.FAILED
    return Exit.OK if run.root.settled and not unpushed else Exit.UNFINISHED
