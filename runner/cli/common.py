"""What several commands do alike."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import cast

from runner.cli.console import Console
from runner.engine.run import Run
from runner.engine.summary import RunSummary
from runner.project.new_run import NewRun, RunRequest, draft_run
from runner.project.project import Project
from runner.project.runs import OpenRun, Purpose, is_from_ci, open_run
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.views.summary_text import summary_text

_PURPOSES: dict[str, Purpose] = {
    "logs": "inspect",
    "diff": "inspect",
    "page": "inspect",
    "cancel": "cancel",
}


async def open_project(options: Namespace, console: Console) -> Project:
    agents = getattr(options, "tools", ())
    return await Project.open(Path.cwd(), console.env, options.dir, mapped_agents=agents)


def learn_secrets(project: Project, console: Console, run: Run | None = None) -> SecretSources:
    """Read the project's keys, and mask them from here on."""
    keys = project.keys(run)
    console.masker = Masker(keys.secrets(), keys.log_secrets(), console.log.mask)
    return keys


@asynccontextmanager
async def opened(
    options: Namespace,
    console: Console,
    *,
    to_change: bool = False,
    trial: Callable[[Run], object] | None = None,
) -> AsyncIterator[tuple[Project, OpenRun]]:
    """The run that the command names: on this machine, or else in its run ref on origin."""
    project = await open_project(options, console)
    purpose = _PURPOSES.get(options.module, "change" if to_change else "look")
    async with AsyncExitStack() as stack:
        found = None
        if project.home.find(options.run, anywhere=True):
            opening = open_run(project, options.run, to_change=to_change)
            found = await stack.enter_async_context(opening)
        if found is None or is_from_ci(found.run):
            from runner.ci.remote import open_remote

            opening = open_remote(project, options.run, found, purpose, console.say, trial)
            found = await stack.enter_async_context(opening)
        learn_secrets(project, console, found.run)
        yield project, found


async def drafted(project: Project, options: Namespace, console: Console, *, keep: bool) -> NewRun:
    """The run that the starting options describe. Call `learn_secrets` first."""
    start = RunRequest(options.name, options.inputs, options.input, options.last_valid)
    draft = await draft_run(project, start, console.masker, keep=keep)
    for warning in draft.warnings:
        console.say(str(warning))
    return draft


def masked(summary: RunSummary, console: Console) -> RunSummary:
    return cast(RunSummary, console.masker.record(summary))


def show_run(summary: RunSummary, console: Console, *, handed_on: bool = False) -> None:
    if console.as_json:
        console.data(masked(summary, console))
    else:
        console.show(summary_text(masked(summary, console), handed_on=handed_on))


def user_name(project: Project) -> str:
    """Who is at this machine, for the record of an answer."""
    named = project.repository and project.repository.pinned.setting("user.name")
    return named or project.env.get("USER") or f"user {os.getuid()}"
