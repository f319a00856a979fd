"""Putting a file's jobs in an order in which they can run."""

from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.job import PipelineJob
from runner.errors import BatonError, Code
from runner.language.diagnostics import SourceLocation


def check_need(location: SourceLocation, name: str, jobs: Collection[str]) -> None:
    if name not in jobs and "$" not in name:
        error(
            location, Finding.UNKNOWN_JOB, f'there is no job "{name}"{location.suggest(name, jobs)}'
        )


def in_running_order(
    file: str, needs: Mapping[str, Sequence[str]], jobs: Sequence[PipelineJob]
) -> list[PipelineJob]:
    """Fills in `after`. `needs` has every group, Baton's or not, and its order breaks ties."""
    groups: dict[str, list[PipelineJob]] = {}
    for job in jobs:
        groups.setdefault(job.group, []).append(job)
    rank = {name: at for at, name in enumerate(needs)}
    sorter = TopologicalSorter({name: [n for n in needs[name] if n in rank] for name in needs})
    try:
        sorter.prepare()
    except CycleError as circle:
        message = f"{file}: these jobs wait for each other: {', '.join(circle.args[1][1:])}."
        raise BatonError(Code.INVALID_USAGE, message) from None
    ordered: list[PipelineJob] = []
    ready: list[tuple[int, str]] = []
    nearest: dict[str, frozenset[str]] = {}
    while sorter.is_active():
        for name in sorter.get_ready():
            heappush(ready, (rank[name], name))
        _, name = heappop(ready)
        after = frozenset[str]().union(*(nearest.get(need, ()) for need in needs[name]))
        nearest[name] = frozenset([name]) if name in groups else after
        ordered += (job._replace(after=after | job.after) for job in groups.get(name, ()))
        sorter.done(name)
    return ordered
