"""`baton stats`: what runs cost, how they ended, and what came of them."""

import time
from argparse import Namespace
from difflib import get_close_matches

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.project.project import Project
from runner.project.read_records import local_records, remote_records
from runner.records.record import Unread
from runner.stats import wording
from runner.stats.page import GROUPINGS, stats_html
from runner.stats.statistics import Statistics, iso_time
from runner.stats.text import stats_text
from runner.views.phrases import count

MAX_UNREAD = 3  # that a note names


async def main(options: Namespace, console: Console) -> None:
    project, now = await open_project(options, console), time.time()
    since = max(now - options.since, 0) if options.since else 0
    statistics = Statistics(GROUPINGS if options.page else [options.by], since, options.name)
    unread: list[Unread] = []
    if options.remote:
        async for record in remote_records(project, 0, unread):
            statistics.add(record)
    else:
        for record in local_records(project, 0, unread):
            statistics.add(record)
    notes = await _ask_about_merges(project, console, statistics)
    notes += _notes(statistics, unread, may_add_remote=project.has_origin and not options.remote)
    notes = [console.mask(note) for note in notes]
    scope = wording.scope(is_remote=options.remote, since=since, workflow=options.name)
    if options.page:
        page = stats_html(statistics, scope, notes, now)
        if console.as_json:
            console.data({"html": page})
        else:
            console.write(page.encode())
        return
    total, groups = statistics.total(), statistics.groups(options.by)
    data = {
        "by": options.by,
        "since": iso_time(since) if since else None,
        "groups": groups,
        "total": total,
        "unfinished": statistics.unfinished,
        "unread": len(unread),
        "notes": notes,
    }
    console.result(data, lambda: stats_text(options.by, total, groups, scope, notes))


async def _ask_about_merges(project: Project, console: Console, found: Statistics) -> list[str]:
    if not (urls := found.undecided()):
        return []
    from runner.project.forge_client import ForgeClient
    from runner.stats.merges import ask_forge

    return await ask_forge(ForgeClient(project, load_secrets(project, console)), urls, found.states)


def _notes(found: Statistics, unread: list[Unread], *, may_add_remote: bool) -> list[str]:
    notes = []
    if found.unfinished:
        spent = wording.money(*found.unfinished_spending.cost)
        so_far = f" Cost so far: {spent}." if spent else ""
        notes.append(f"Not counted: {count(found.unfinished, 'unfinished run')}.{so_far}")
    for name, reason in unread[:MAX_UNREAD]:
        notes.append(f"Could not count {wording.name(name)}: {wording.name(reason, 400)}")
    if more := len(unread[MAX_UNREAD:]):
        notes.append(f"Could not count {more:,} more.")
    if found.workflow and found.workflow not in found.workflows:
        near = get_close_matches(found.workflow, found.workflows, 1)
        notes += [f"Did you mean {wording.name(name)}?" for name in near]
    if may_add_remote and not found.points:
        notes.append("For the runs of CI, add `--remote`.")
    elif may_add_remote and found.from_ci:
        notes.append(f"{count(found.from_ci, 'run')} began in CI, and may be in `--remote` too.")
    return notes
