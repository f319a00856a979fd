"""`once` steps that a job may have run without leaving a record in this history.

Such a job is noted on the run, or on the items that were its share. A `once` step beneath that
fails instead of starting, until a retry names it.
"""

from collections.abc import Iterable, Iterator

from runner.engine.events import LostJob
from runner.engine.nested_steps import has_step, holds, runs_once
from runner.engine.node import Node
from runner.engine.run import Run


def holds_once_step(run: Run, node: Node) -> bool:
    """Whether it is a `once` step, or has one inside, opened or not."""
    return has_step(run, node.flow, runs_once) if node.is_root else holds(run, node.step, runs_once)


def note_lost_job(run: Run, nodes: Iterable[Node], job: LostJob) -> None:
    """A job that is already noted stays as it is, and so does a retry that has cleared it."""
    for node in nodes:
        if job not in node.lost_jobs and holds_once_step(run, node):
            run.update(node, lost_jobs=[*node.lost_jobs, job])


def lost_jobs_around(node: Node) -> Iterator[LostJob]:
    return (job for each in node.lineage() for job in each.lost_jobs)
