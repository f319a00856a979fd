"""Waiting for what a stopped step leaves.

A deadline, a budget or a cancel settles a step at once, but its commits, session and log arrive
only when its driver has stopped it. Baton's own drivers always report that, so what follows the
step waits for it. An outside driver need not, so nothing waits for one.
"""

from runner.engine.lineage import is_same, work_inside
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import STOPPED, Status


def holds_up(run: Run, node: Node) -> bool:
    """Whether deciding or closing this node now would miss what a step is still leaving."""
    around = [each for stopped in run.draining.values() for each in stopped.lineage()]
    if node.status is not Status.PENDING:
        return not node.open_children and node in around
    waits = node.parent.flow.graph.waits[node.step.id] if node.is_step else ()
    return any(
        each.path == node.path or (each.parent is node.parent and each.name in waits)
        for each in around
        if not each.is_root
    )


def go_on(run: Run, stopped: Node) -> None:
    """The step's driver has said all that it will. The caller settles the run."""
    agenda = run.schedule.agenda
    for each in stopped.lineage():
        if each.children and each.status in STOPPED:
            work = work_inside(run, each, with_stopped=True)
            if not is_same(work, each.incoming if each.work is None else each.work):
                run.update(each, work=list(work))
        current = run.latest.get(each.path, each)
        agenda.append(current)
        if current.is_step:
            scope = current.parent
            agenda.extend(scope.children[n] for n in scope.flow.graph.waited_by[current.step.id])
