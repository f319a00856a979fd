"""Benchmark a wake that finds nothing to do, against the loopback GitHub."""

import shutil
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks import projects
from benchmarks.lab import BATON, Cost, Lab, expect
from benchmarks.projects import git
from benchmarks.table import Row, ratio

_FLOW = projects.workflow(
    """\
  - id: change
    workspace: new
    command: echo 1 > changed
    deliver: pr
  - id: news
    needs: change
    wait: { for: [checks_failed, feedback, conflict] }
"""
)
_PARKED = "refs/baton/parked/"


def idle(lab: Lab) -> Iterator[Row]:
    few, many, finished = lab.size(10, 1), lab.size(100, 3), lab.size(1000, 5)
    # The rigs have no type annotations.
    with import_module("tests.rigs.forge_github").FakeGitHub() as forge:
        forge.origin = large = lab.folder()
        source = projects.repository(lab, 100, _FLOW)
        git(lab, large, "clone", "--quiet", "--bare", str(source), ".")
        _park(lab, forge, range(few))
        small, crowded = _copy(lab, large), _copy(lab, large)
        _park(lab, forge, range(few, many))
        _add_finished(lab, crowded, finished)
        forge.sync_heads()
        forge.origin = None  # or the fake would read all of origin's refs at each call
        sizes = {small: few, crowded: few, large: many}
        for origin in sizes:
            git(lab, origin, "gc", "--quiet")
        wakes = {origin: partial(_wake, lab, forge, origin, n) for origin, n in sizes.items()}
        alone, beside, more = (each.seconds for each in lab.compare(wakes, 3).values())
    work = f"An idle `--wake` with {few} parked runs, beside {finished:,} finished runs / none"
    yield ratio(work, beside, alone, 2)
    yield ratio(f"An idle `--wake` with {many} parked runs / {few}", more, alone, 11)


def _park(lab: Lab, forge: Any, numbers: range) -> None:
    for number in numbers:
        _job(lab, forge, forge.origin, 1 + number, "flow", "--park", "--best-effort")
        expect(lab.answer()["status"] == "waiting", "the run to park")
        forge.add_pipeline(request=forge.requests[-1], status="success")


def _copy(lab: Lab, origin: Path) -> Path:
    return Path(shutil.copytree(origin, lab.folder(), dirs_exist_ok=True))


def _add_finished(lab: Lab, origin: Path, runs: int) -> None:
    """Add the refs that finished runs leave, each at a commit of its own."""
    stream = ""
    for number in range(runs):
        run, thread = f"r{number:012x}", 10_000 + number
        for ref in (
            f"baton/runs/{run}",
            f"baton/records/request-{thread}",
            f"heads/baton/{run}/change/p1",
            f"pull/{thread}/head",
        ):
            stream += f"commit refs/{ref}\ncommitter Bench <bench@example.invalid> 1 +0000\n"
            stream += f"data {len(ref)}\n{ref}\nfrom refs/heads/main^0\n"
    git(lab, origin, "fast-import", "--quiet", stdin=stream)


def _wake(lab: Lab, forge: Any, origin: Path, parked: int) -> Cost:
    before = git(lab, origin, "for-each-ref", _PARKED)
    cost = _job(lab, forge, origin, 100_000, "--wake")
    expect(f"{parked:,} run" in lab.answer().get("reason", ""), "a look at each run, and no more")
    expect(not lab.warned(), "every look to succeed")
    expect(git(lab, origin, "for-each-ref", _PARKED) == before, "the runs to stay parked")
    return cost


def _job(lab: Lab, forge: Any, origin: Path, pipeline: int, *arguments: str) -> Cost:
    """Time `baton ci` in a new shallow clone."""
    clone = lab.folder()
    git(lab, clone, "clone", "--quiet", "--depth=1", origin.as_uri(), ".")
    env = forge.job_env("schedule", {}, lab.folder(), pipeline)
    env |= {"GITHUB_REF": "refs/heads/main", "GITHUB_SHA": git(lab, clone, "rev-parse", "@")[:-1]}
    return lab.run(clone, BATON, "ci", *arguments, "--json", **env)
