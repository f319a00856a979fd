"""Driving a run on this machine, for `run` and `resume`."""

from __future__ import annotations

import asyncio
import os
from argparse import Namespace
from pathlib import Path

from runner.cli.asking import TerminalAsker, has_terminal
from runner.cli.common import show_run, user_name
from runner.cli.console import Console
from runner.driver.bench import Bench
from runner.driver.driver import Driver
from runner.driver.executor import Hooks
from runner.driver.offers import Settings
from runner.driver.project import Project
from runner.driver.pushing import Pushing
from runner.driver.signals import catching_signals
from runner.engine.messages import Identity
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import summarise
from runner.errors import BatonError, Code, Exit
from runner.store.database import Database
from runner.store.home import RunFolder
from runner.system.keys import Keys
from runner.views.progress import Progress


def settings_from(options: Namespace, identity: Identity) -> Settings:
    """The driving options."""
    assets = Path(options.assets).resolve() if options.assets else None
    if assets and not assets.is_dir():
        raise BatonError(Code.INVALID_USAGE, f"--assets {options.assets} is not a folder.")
    return Settings(
        identity,
        workers=options.max_parallel,
        tools=options.tools,
        labels=options.labels,
        only=options.only,
        auto_approve=options.auto_approve,
        strict=options.strict,
        assets=assets,
    )


def local_settings(options: Namespace, project: Project) -> Settings:
    project.machine  # noqa: B018  A mistake in its file must stop the command before a run is made.
    identity = Identity(kind="local", machine=os.uname().nodename, workspace=str(project.root))
    return settings_from(options, identity)._replace(hitl=has_terminal())


async def drive_here(
    project: Project,
    folder: RunFolder,
    store: Database,
    settings: Settings,
    keys: Keys,
    options: Namespace,
    console: Console,
) -> int:
    progress = Progress(console.log.text)
    bench = Bench(project, folder, store, settings, keys, console.masker, progress)
    ask = TerminalAsker(console, progress, user_name(project)) if settings.hitl else None
    pushing = Pushing(bench, None if options.push else "A local run pushes only with --push.")
    driver = Driver(bench, Hooks(), ask)
    progress.note(f"Run {store.run.id} of {store.run.definitions.name}")
    with catching_signals() as signals:
        signals.listeners.append(driver.leave)
        await driver.take_over()
        pushes = asyncio.create_task(pushing.keep_up())
        try:
            await driver.drive()
            if not signals.received:
                rest = asyncio.create_task(pushing.push_the_rest())
                signals.listeners.append(rest.cancel)
                await asyncio.wait([rest])
                if not rest.cancelled():
                    rest.result()
        finally:
            pushes.cancel()
            await asyncio.wait([pushes])
        unpushed = pushing.record()
    show_run(summarise(store.run), console)
    if signals.received:
        return Exit.SIGNALLED + signals.received
    return exit_status(store.run, unpushed=unpushed)


def exit_status(run: Run, *, unpushed: bool) -> int:
    if run.root.settled and run.root.status is not Status.SUCCEEDED:
        return Exit.FAILED
    return Exit.OK if run.root.settled and not unpushed else Exit.UNFINISHED
