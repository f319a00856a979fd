"""Benchmark start-up: `baton --help`, and a run of one trivial step."""

import sys
from collections.abc import Iterator

from benchmarks import projects
from benchmarks.lab import BATON, ROOT, Cost, Lab, expect
from benchmarks.table import Row, ratio


def one_step(lab: Lab) -> Iterator[Row]:
    repo = projects.repository(lab, 100, projects.chain(1))

    def run() -> Cost:
        cost = lab.run(repo, BATON, "run", "flow")
        lab.expect_tally([0])
        return cost

    def show_help() -> Cost:
        cost = lab.run(repo, BATON, "--help")
        expect("usage: baton" in lab.printed(), "the help")
        return cost

    def core() -> Cost:
        return lab.run(repo, sys.executable, "-P", ROOT / "benchmarks/core.py")

    costs = lab.compare({"run": run, "help": show_help, "core": core}, 11, warm_up=True)
    floor = costs["core"].seconds
    yield ratio("A run of one step / importing the core", costs["run"].seconds, floor, 1.5)
    yield ratio("`--help` / importing the core", costs["help"].seconds, floor, 0.5)
