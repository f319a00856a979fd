"""Benchmark the overhead per step, with chains of steps that each start one bash."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import peers, projects
from benchmarks.lab import BATON, Cost, Lab
from benchmarks.table import Row, memory, ratio

_LOOP = f"""
for ((n = 0; n < $1; n++)); do
    bash -e -c "{projects.tally("$n")}"
    git status --porcelain
done
"""


def baton_chain(lab: Lab, repo: Path, length: int) -> Cost:
    folder = projects.write_workflow(lab.folder(), projects.chain(length))
    cost = lab.run(repo, BATON, "run", "flow", "--dir", folder)
    lab.expect_tally(range(length))
    return cost


def shell_loop(lab: Lab, repo: Path, length: int) -> Cost:
    cost = lab.run(repo, "bash", "-e", "-c", _LOOP, "loop", str(length))
    lab.expect_tally(range(length))
    return cost


def per_step_times(
    lab: Lab, contenders: dict[str, Callable[[int], Cost]], length: int, rounds: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Return each contender's seconds for a one-step run, and for each further step."""
    runs = {(name, n): partial(run, n) for name, run in contenders.items() for n in (1, length)}
    costs = lab.compare(runs, rounds)
    first = {name: costs[name, 1].seconds for name in contenders}
    return first, {
        name: (costs[name, length].seconds - first[name]) / (length - 1) for name in first
    }


def further_steps(lab: Lab) -> Iterator[Row]:
    repo, found = projects.repository(lab, 100), peers.installed(lab)
    contenders: dict[str, Callable[[int], Cost]] = {
        "baton": partial(baton_chain, lab, repo),
        "loop": partial(shell_loop, lab, repo),
        **{name: partial(peer.run, lab) for name, peer in found.items()},
    }
    first, each = per_step_times(lab, contenders, lab.size(200, 3), 5)
    work = "Each further step / a shell loop of `bash` and `git status`"
    yield ratio(work, each["baton"], each["loop"], 1.5)
    for name in peers.PEERS:
        if name not in found:
            yield Row(f"Each further step / {name}", "", "", "not installed", None)
            continue
        target = 1 if name == "Snakemake" else None
        yield ratio(f"Each further step / {name}", each["baton"], each[name], target)
        yield ratio(f"A run of one step / {name}", first["baton"], first[name])


def growth(lab: Lab) -> Iterator[Row]:
    repo, short = projects.repository(lab, 100), lab.size(200, 1)
    long = 10 * short
    costs = lab.compare({n: partial(baton_chain, lab, repo, n) for n in (short, long)}, 3)
    yield ratio(f"{long:,} steps / {short:,}", costs[long].seconds, costs[short].seconds, 12)
    yield memory(f"{long:,} steps", costs[long].peak, 150)
