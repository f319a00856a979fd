"""Find the runs of a thread among those stored on this machine."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from providers.job import Thread
from runner.engine import history
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import BatonError
from runner.project.forge_client import thread_of
from runner.project.project import Project
from runner.store.database import read_lines

_SEARCHED = 200  # of a workflow's newest runs


def pull_request_at(url: str | None) -> Thread | None:
    number = re.search(r"/([0-9]{1,12})/?$", url or "")
    return Thread("request", int(number[1])) if number else None


def delivered_to(run: Run, thread: Thread) -> bool:
    return any(pull_request_at(node.pr_url) == thread for node in run.nodes.values())


def stored_runs(project: Project, workflow: str, thread: Thread) -> Iterator[Run]:
    """Yield the workflow's runs that were on the thread or delivered to it, newest first."""
    folders = (folder for folder, about in project.home.runs() if about.workflow == workflow)
    hints = (f'"{thread.kind}:{thread.number}"', f'/{thread.number}"')  # far cheaper than loading
    for folder in islice(folders, _SEARCHED):
        with suppress(BatonError):
            lines = read_lines(folder.database)
            if any(hint in line for line in lines for hint in hints):
                run = history.load(lines)
                if thread_of(run) == thread or delivered_to(run, thread):
                    yield run


def seen_commit(run: Run) -> str | None:
    """Return the pull request's head that the run has seen. Only a run that succeeded has."""
    is_on_head = run.config_commit and (thread := thread_of(run)) and thread.kind == "request"
    return run.base["commit"] if is_on_head and run.root.status is Status.SUCCEEDED else None


def last_seen_here(project: Project, workflow: str, thread: Thread) -> str | None:
    runs = (run for run in stored_runs(project, workflow, thread) if thread_of(run) == thread)
    return next(filter(None, map(seen_commit, runs)), None)
