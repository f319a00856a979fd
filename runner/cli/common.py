"""Helpers that commands share: open the project or a run, load secrets, print a summary."""

import logging
import os
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import cast

from runner.cli.console import Console
from runner.engine.run import Run
from runner.engine.summary import RunSummary
from runner.language.definition import Definitions
from runner.project.new_run import NewRun, RunRequest, draft_run
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import OpenRun, Purpose
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.skill.invoke import Caller
from runner.views.summary_text import summary_text

logger = logging.getLogger(__name__)


async def open_project(options: Namespace, console: Console) -> Project:
    agents = getattr(options, "tools", ())
    console.project = await Project.open(Path.cwd(), console.env, options.dir, mapped_agents=agents)
    return console.project


def load_secrets(project: Project, console: Console, run: Run | None = None) -> SecretSources:
    """Read the project's secrets, and mask them in all later output."""
    secrets = project.secrets(run)
    console.masker = Masker(secrets.secrets(), secrets.log_secrets(), console.log.mask)
    console.knows_secrets = True
    return secrets


@asynccontextmanager
async def open_named_run(
    options: Namespace,
    console: Console,
    purpose: Purpose,
) -> AsyncIterator[OpenRun]:
    """Open the project and the run that the command line names, and mask the run's secrets."""
    project = await open_project(options, console)
    async with open_run(project, options.run, purpose) as found:
        load_secrets(project, console, found.run)
        yield found


async def draft_from_options(
    project: Project, options: Namespace, console: Console, *, keep: bool
) -> NewRun:
    """Draft the run that the options describe. Call `load_secrets` first."""
    request = RunRequest(
        options.name, options.inputs, options.input, options.last_valid, may_be_alias=True
    )
    draft = await draft_run(project, request, console.masker, keep=keep)
    for warning in draft.warnings:
        logger.info(str(warning))
    if options.event is not None or options.event_text is not None:
        from runner.reading.local_event import pin_local_event

        await pin_local_event(project, console.masker, draft, options.event, options.event_text)
    if getattr(options, "dirty", False):
        from runner.project.dirty_run import DirtyOptions, take_edits

        how = DirtyOptions(push=getattr(options, "push", None), dry_run=not keep)
        await take_edits(project, draft, console.masker, how)
    return draft


def check_invoke(definitions: Definitions, options: Namespace, console: Console) -> None:
    """Raise if the command comes from a coding agent's session that may not run the workflow."""
    Caller.of(console.env).check_invoke(definitions, confirmed=options.confirmed)


def show_run(
    summary: RunSummary, project: Project, console: Console, *, handed_on: bool = False
) -> None:
    masked = cast(RunSummary, console.masker.record(summary))
    text = partial(summary_text, masked, handed_on=handed_on, has_origin=project.has_origin)
    console.result(masked, text)


def user_name(project: Project) -> str:
    """Return the local user's name, to record who answered a gate or cancelled a run."""
    name = project.repository and project.repository.pinned.setting("user.name")
    return name or project.env.get("USER") or f"user {os.getuid()}"
