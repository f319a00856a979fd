"""Track lost jobs, which may have run a `once` step without recording it in this history."""

from collections.abc import Iterable, Iterator

from runner.engine.events import LostJob
from runner.engine.node import Node
from runner.engine.requirements import is_once, step_contains, workflow_contains
from runner.engine.run import Run


def contains_once_step(run: Run, node: Node) -> bool:
    """Whether the node is a `once` step or contains one, even one that has no node yet."""
    return (
        workflow_contains(run, node.flow, is_once)
        if node.is_root
        else step_contains(run, node.step, is_once)
    )


def record_lost_job(run: Run, nodes: Iterable[Node], job: LostJob) -> None:
    """Record a lost job on the root, or on the items of its shard. Repeating this does nothing.

    A `once` step inside those nodes then fails instead of starting, until a retry names it.
    """
    for node in nodes:
        if job not in node.lost_jobs and contains_once_step(run, node):
            run.update(node, lost_jobs=[*node.lost_jobs, job])


def lost_jobs_around(node: Node) -> Iterator[LostJob]:
    return (job for each in node.lineage() for job in each.lost_jobs)
