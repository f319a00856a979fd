"""Drive a run on this machine, for `baton run` and `baton resume`."""

import logging
import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from runner.cli.common import load_secrets, show_run, user_name
from runner.cli.console import Console
from runner.cli.gate_prompt import TerminalAsker, has_terminal
from runner.cli.settings import driver_settings
from runner.driver.branch_pusher import BranchPusher
from runner.driver.capabilities import DriverSettings
from runner.driver.driver import Driver
from runner.driver.kept_work import KeptWork
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.steps.delivery import Deliverer
from runner.driver.steps.forge_steps import ForgeSteps, calls_forge
from runner.engine.messages import Identity
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import summarise
from runner.errors import Exit
from runner.memory.plugin import MemoryPlugin
from runner.process.signals import catching_signals
from runner.project.project import Project
from runner.project.runs import OpenRun, is_from_ci
from runner.views.progress import Progress, progress_for

logger = logging.getLogger(__name__)


def local_settings(options: Namespace, project: Project, handoff: Path | None) -> DriverSettings:
    """Build the driver's settings. Call it first, so that a bad option or config starts no run."""
    identity, excluded = _identity(project), [handoff] if handoff else []
    hitl = has_terminal()
    return driver_settings(options, identity, project.machine, hitl=hitl, excluded=excluded)


def plain_settings(project: Project) -> DriverSettings:
    """Return the settings for a command that has no options for its driver."""
    machine = project.machine
    return DriverSettings(
        _identity(project), workers=machine.max_parallel, best_effort=machine.best_effort
    )


def _identity(project: Project) -> Identity:
    return Identity(kind="local", machine=os.uname().nodename, workspace=str(project.root))


async def drive_locally(
    found: OpenRun,
    settings: DriverSettings,
    push: bool | None,
    console: Console,
    *,
    moved: bool,
    post: bool = False,
    watch: bool = False,
    is_again: bool = False,
    progress: Progress | None = None,
    plugin: Callable[[RunContext], Plugin] | None = None,
    shows_summary: bool = True,
) -> int:
    """Drive the run as far as it can go, print its summary, and return the exit status.

    `push` is None if neither option was given. `moved` means the checkout left the run's base.
    With `watch`, the summary of a run that is to be watched is left to the caller.
    `is_again` means that this command has driven the run before.
    """
    project, folder, store, sources = found.project, found.folder, found.store, found.sources
    secrets, masker = load_secrets(project, console, store.run), console.masker
    forge, ref, kinds = None, None, []
    if push is not False and any(step.deliver for step in all_steps(store.run.definitions)):
        from runner.project.forge_client import ForgeClient, available_deliveries

        forge = ForgeClient(project, secrets)
        kinds = available_deliveries(project, forge)
    terminal = os.isatty(2)
    progress = progress or progress_for(
        console.log.text, console.write_error, console.env, terminal=terminal
    )
    context = RunContext(project, folder, store, settings, secrets, masker, progress, kinds, moved)
    workspace, schedule, pushes = context.workspace, context.schedule, bool(push)
    ask = TerminalAsker(console, progress, user_name(project)) if settings.hitl else None
    if sources and sources.claim:
        from runner.ci.checkpoints import RefCheckpoint

        ref = RefCheckpoint(
            store, workspace, schedule, sources.claim, sources.scratch, sources.record_refs
        )
    if not is_again:
        logger.info(f"Run {store.run.id} of {store.run.definitions.name}")
    pusher = BranchPusher(
        *(store, workspace, schedule, masker),
        skip_reason=None if pushes else "A local run pushes only with --push.",
        send=ref.push if ref else None,
        sends_history=bool(ref),
        may_deliver=bool(kinds),
    )
    kept = KeptWork(store, workspace, masker, pushes=pushes, in_run_ref=bool(ref))
    memory = MemoryPlugin(
        context, forge, recalls="rerun" not in store.run.header, records=bool(ref)
    )
    plugins = [each for each in (plugin and plugin(context), memory, pusher, kept, ref) if each]
    if store.run.definitions.scorers:
        from runner.scoring.plugin import ScoringPlugin

        plugins.append(ScoringPlugin(context, [ref] if ref else []))
    if "rerun" in store.run.header:
        from runner.rerun.branches import KeptBranches

        plugins.append(KeptBranches(store, workspace))
    deliverer = Deliverer(store, workspace, masker, forge, pusher.push_now) if forge else None
    waits = bool(ref) or not is_from_ci(store.run)
    steps = _forge_steps(context, post=post, waits=waits) if calls_forge(store.run) else None
    if steps and "wait" not in steps.kinds and any(node.watched for node in store.run.parked):
        logger.warning(f"cannot look at the forge from here. {steps.hint_for(['wait'])}")
    with catching_signals() as signals:
        await Driver(
            context,
            plugins,
            signals,
            pushes=pushes,
            deliverer=deliverer,
            forge_steps=steps,
            ask=ask,
        ).work()
    if shows_summary and (signals.received or not (watch and store.run.parked)):
        show_run(summarise(store.run), project, console)
    if signals.received:
        return Exit.SIGNALLED + signals.received
    return exit_status(store.run, unpushed=pusher.has_failed)


async def watch_if_asked(
    project: Project,
    run: Run,
    status: int,
    settings: DriverSettings,
    options: Namespace,
    console: Console,
) -> int:
    """With --watch, stay with a run that has parked. Call it once the run's lock is released."""
    if not (options.watch and status == Exit.UNFINISHED and run.parked):
        return status
    from runner.cli.watch import watch

    return await watch(project, run.id, settings, options, console)


def _forge_steps(context: RunContext, *, post: bool, waits: bool) -> ForgeSteps:
    from runner.project.forge_client import ForgeClient

    run, forge = context.store.run, ForgeClient(context.project, context.secrets)
    drivers = (attempt["driver"] for node in run.nodes.values() for attempt in node.attempts)
    if "pipeline" not in run.header["origin"] and all(e["kind"] == "local" for e in drivers):
        if post:  # or a `resume` without it would print the later posts, and so lose them
            context.folder.sends_posts.touch()
        sends = context.folder.sends_posts.exists()
        inherited = run.revision if run.header.get("rerun", {}).get("is_from_ci") else 0
        return ForgeSteps(
            context, forge, posts="send" if sends else "print", inherited=inherited, waits=waits
        )
    # People wait for a CI run's posts. Printing one would finish its step, and nobody would see it.
    return ForgeSteps(
        context, forge, posts="send" if post else "hold", inherited=run.revision, waits=waits
    )


def exit_status(run: Run, *, unpushed: bool) -> int:
    if run.root.settled and run.root.status is not Status.SUCCEEDED:
        return Exit.FAILED
    return Exit.OK if run.root.settled and not unpushed else Exit.UNFINISHED
