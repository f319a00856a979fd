"""`once` steps that a job may have run without leaving a record in this history.

Such a job is noted on the run, or on the items that were its share. A `once` step beneath that
fails instead of starting, until a retry names it.
"""

from collections.abc import Iterable, Iterator

from runner.engine.events import LostJob
from runner.engine.node import Node
from runner.engine.run import Run
from runner.language.definition import Step, Workflow


def holds_once_step(run: Run, node: Node) -> bool:
    """Whether it is a `once` step, or has one inside, opened or not."""
    return _in_workflow(run, node.flow) if node.is_root else _in_step(run, node.step)


def note_lost_job(run: Run, nodes: Iterable[Node], job: LostJob) -> None:
    """A job that is already noted stays as it is, and so does a retry that has cleared it."""
    for node in nodes:
        if job not in node.lost_jobs and holds_once_step(run, node):
            run.update(node, lost_jobs=[*node.lost_jobs, job])


def lost_jobs_around(node: Node) -> Iterator[LostJob]:
    return (job for each in node.lineage() for job in each.lost_jobs)


def _in_step(run: Run, step: Step) -> bool:
    inner = step.workflow
    workflow = run.definitions.workflows[inner] if isinstance(inner, str) else inner
    return _in_workflow(run, workflow) if workflow else step.once


def _in_workflow(run: Run, workflow: Workflow) -> bool:
    return any(_in_step(run, step) for step in workflow.steps.values())
