"""Restore a run into the local store from its handoffs and run ref, merging any shards."""

import logging
import time
from contextlib import suppress
from typing import NamedTuple

from runner.engine import history, shards
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.teardown import has_outcome
from runner.errors import BatonError, Code
from runner.project.project import Project
from runner.project.remote import lost_jobs, verify
from runner.project.remote.sources import RunSources
from runner.store.database import Database, Store, read_lines
from runner.store.handoff import Handoff
from runner.store.home import RunFolder
from runner.store.markers import Markers
from runner.store.select_state import StateSelection

logger = logging.getLogger(__name__)


class UnverifiedRun(NamedTuple):
    """A run that has been read but not yet verified."""

    run: Run
    lines: list[str]
    recorded: list[str]  # the prefix of `lines` that the run ref also has


async def read_candidate(
    project: Project,
    sources: RunSources,
    handoff: Handoff,
    folder: RunFolder,
    *,
    trusts_local: bool = False,
) -> UnverifiedRun:
    """Read the handoff's history, or a longer one that a killed job left in `folder`."""
    lines = handoff.lines()
    local = local_lines(folder)
    is_ahead = len(local) > len(lines) and local[: len(lines)] == lines
    if is_ahead and await _has_commits_of(project, local[len(lines) :]):
        lines = local
    run = history.load(lines)
    if run.id != sources.run:
        message = f"{handoff.source} holds the history of another run, and is left as it is."
        raise BatonError(Code.RUN_UNREADABLE, message)
    ref, agreed = sources.recorded, 0
    if ref and "shard" in handoff.writer:
        handoff = handoff.until(handoff.writer["shard"]["since"])
    if ref and (handoff.extends(ref) or ref.extends(handoff)):
        agreed = min(ref.sequence, handoff.sequence)
    is_own = trusts_local and lines[: len(local)] == local
    if agreed and run.waits and (end := _first_look(lines, max(agreed, len(local) * is_own))):
        logger.info("The run ref lacks what a wait last saw, so the run goes on from before that.")
        lines = lines[:end]
        run = history.load(lines)
    return UnverifiedRun(run, lines, lines[:agreed])


def _first_look(lines: list[str], start: int) -> int | None:
    """Return the first line from `start` with a wait's report, which only the run ref can confirm.

    A killed job may have left it. Nothing that followed can have delivered or posted.
    """
    for number, entry in enumerate(history.parse_events(lines[start:]), start):
        if any("watched" in facts for _, _, facts in entry["nodes"]):
            return number
    return None


async def restore_run(
    project: Project,
    sources: RunSources,
    choice: StateSelection,
    candidate: UnverifiedRun,
    trusted_facts: verify.TrustedFacts,
    folder: RunFolder,
    *,
    is_shard: bool = False,
) -> Database:
    """Verify the candidate, and only then import its commits, files and history."""
    run, lines = candidate.run, candidate.lines
    closes_scatter = run.root.scattered is not None and not is_shard
    markers = await lost_jobs.read_markers(project, sources, run)
    merged = _merge_shards(candidate, choice, markers) if closes_scatter else []
    await verify.verify(project, run, trusted_facts)
    await sources.import_state(choice, run, folder, merged)
    # After a merge, reload the history so that the shards' events are validated too.
    store = Database.restore(folder.database, lines, time.time, None if closes_scatter else run)
    # The shards of a run that was cancelled meanwhile are not merged.
    left_out = [*choice.losers, *(choice.shards if closes_scatter and not merged else ())]
    if markers.removals or left_out:
        with store.change("lost jobs", clock_ran=False) as restored:
            lost_jobs.record_removals(restored, markers)
            for handoff in left_out:
                for line in lost_jobs.record_discarded_job(restored, handoff):
                    logger.info(line)
    return store


def _merge_shards(
    candidate: UnverifiedRun, choice: StateSelection, markers: Markers
) -> list[Handoff]:
    """Merge the available shards, close the open scatter, and return the merged handoffs."""
    run, lines = candidate.run, candidate.lines
    merged = [] if has_outcome(run) else shards_of_open_scatter(lines, choice)
    store = Store(run, time.time)
    store.listeners.append(lambda entry: lines.append(history.encode(entry)))
    with history.unreadable_if_damaged(), store.change("merge", clock_ran=False):
        items: set[Node] = set()
        for handoff in merged:
            shard = handoff.writer["shard"]
            entries = history.parse_events(handoff.lines(shard["since"]))
            items |= shards.merge_shard(run, shard["index"], shard["count"], entries)
        known = [w for each in merged for w in (each.writer, *each.manifest["earlier"])]
        lost_jobs.record_lost_shards(run, markers, last_scatter(lines), known)
        shards.close_scatter(run, items)
    return merged


def shards_of_open_scatter(lines: list[str], choice: StateSelection) -> list[Handoff]:
    """Return one handoff per shard index. If a rerun changed the shard count, use the latest."""
    scattered_at = last_scatter(lines)
    matches = [each for each in choice.shards if each.writer["shard"]["since"] > scattered_at]
    matches.sort(key=lambda each: each.writer["attempt"])
    count = matches[-1].writer["shard"]["count"] if matches else 0
    latest = {s.writer["shard"]["index"]: s for s in matches if s.writer["shard"]["count"] == count}
    return [latest[index] for index in sorted(latest)]


def has_merge_event(lines: list[str]) -> bool:
    """Whether these history lines close a scatter."""
    return any(_has_operation(line, "merge") for line in lines)


def last_scatter(lines: list[str]) -> int:
    """Return the index of the last scatter in the history, or its length if it has none."""
    marks = (n for n in reversed(range(1, len(lines))) if _has_operation(lines[n], "scatter"))
    return next(marks, len(lines))


def _has_operation(line: str, operation: str) -> bool:
    return f',"op":"{operation}"' in line[:40]  # far cheaper than parsing the line


async def _has_commits_of(project: Project, lines: list[str]) -> bool:
    """Whether the clone has the commits in `lines`. A runner may keep its home but clone afresh."""
    patches = (patch for entry in history.parse_events(lines) for patch in entry["nodes"])
    tips = [tip for _, _, facts in patches if (tip := facts.get("tip"))]
    return not (project.repository and await project.repository.missing_commits(tips))


def local_lines(folder: RunFolder) -> list[str]:
    if folder.about():
        with suppress(BatonError):
            return read_lines(folder.database)
    return []
