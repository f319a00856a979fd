"""Benchmark large fan-outs: in the engine alone, in one CI job, and over shards."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import projects
from benchmarks.lab import BATON, ROOT, Cost, Lab, expect, typical
from benchmarks.table import Row, duration, memory, ratio

_WORKERS = "--max-parallel=16"


def engine_alone(lab: Lab) -> Iterator[Row]:
    def run(items: int) -> Cost:
        cost = lab.run(ROOT, sys.executable, "-m", "benchmarks.engine_alone", str(items))
        reported, seconds = lab.printed().split()
        expect(int(reported) == items, "a report for every item, and the run to succeed")
        return cost._replace(seconds=float(seconds))

    few = lab.size(10_000, 2)
    many = 10 * few
    costs = lab.compare({items: partial(run, items) for items in (few, many)}, 3)
    work = f"The engine alone, {many:,} items / {few:,}"
    yield ratio(work, costs[many].seconds, costs[few].seconds, 12)


def through_ci(lab: Lab) -> Iterator[Row]:
    repo = projects.repository(lab, 100, projects.FAN_OUT)
    next_jobs: dict[int, Cost] = {}

    def run(items: int) -> Cost:
        state = lab.folder()
        cost = lab.run(repo, BATON, "ci", "flow", _inputs(lab, items), "--state", state, _WORKERS)
        expect(sorted(lab.tally()) == list(range(items)), "every item to run once")
        next_jobs[items] = _finish(lab, repo, state, items)
        return cost

    few = lab.size(10_000, 2)
    many = 10 * few
    # The large run takes minutes, so it runs once, between two small ones.
    before, large = run(few), run(many)
    small = typical([before, *(run(few) for _ in range(lab.rounds(2) - 1))])
    yield ratio(f"`ci --state`, {many:,} items / {few:,}", large.seconds, small.seconds, 11)
    yield memory(f"{many:,} items", large.peak, 1024)
    row = memory("The next job, which reads and rewrites that handoff", next_jobs[many].peak, 1024)
    yield row._replace(figures=f"in {duration(next_jobs[many].seconds)}")


def merge(lab: Lab) -> Iterator[Row]:
    repo, shards = projects.repository(lab, 100, projects.FAN_OUT), lab.size(16, 2)

    def scattered(items: int) -> Callable[[], Cost]:
        handoffs, ran = lab.folder(), []
        first = handoffs / "scatter"
        lab.run(repo, BATON, "ci", "flow", _inputs(lab, items), "--scatter", "--state", first)
        for shard in range(1, shards + 1):
            share = (f"--shard={shard}/{shards}", "--state", handoffs / str(shard))
            lab.run(repo, BATON, "ci", "--run=last", "--from", first, *share, _WORKERS)
            ran += lab.tally()
        expect(sorted(ran) == list(range(items)), "every item to run in one shard")
        return partial(_finish, lab, repo, handoffs, items)

    few = lab.size(1_000, 2)
    many = 10 * few
    costs = lab.compare({items: scattered(items) for items in (few, many)}, 3)
    work = f"The job that merges {shards} shards, {many:,} items / {few:,}"
    yield ratio(work, costs[many].seconds, costs[few].seconds, 12)


def _inputs(lab: Lab, items: int) -> str:
    file = lab.folder() / "inputs.json"
    file.write_text(json.dumps({"items": list(range(items))}))
    return f"--inputs=@{file}"


def _finish(lab: Lab, repo: Path, handoffs: Path, items: int) -> Cost:
    """Time the next job, which must find every item finished from the handoffs alone."""
    options = ("--run=last", "--from", handoffs, "--state", lab.folder(), "--json")
    cost = lab.run(repo, BATON, "ci", *options)
    lab.expect_tally([])
    succeeded = sum(step["status"] == "succeeded" for step in lab.answer()["steps"])
    expect(succeeded == items + 1, "the handoffs to hold every item's result")
    return cost
