"""Find the steps that no case reaches."""

from collections.abc import Iterable

from runner.cases.paths import steps_in_file
from runner.engine.node import Node
from runner.engine.run import Run
from runner.language.definition import Definitions


class Coverage:
    """Counts a step under the file that has it, whichever workflow's case reached it."""

    def __init__(self) -> None:
        self._reached: set[tuple[str, str]] = set()

    def add(self, run: Run) -> None:
        self._reached.update(_place(n) for n in run.nodes.values() if n.is_step and _ran(n))

    def unreached(self, tested: Iterable[Definitions]) -> dict[str, list[str]]:
        """Return the paths by workflow, also for the files that the tested ones call."""
        flows = {name: flow for each in tested for name, flow in each.workflows.items()}
        found = {
            name: [path for path, _ in steps_in_file(flow) if (name, path) not in self._reached]
            for name, flow in sorted(flows.items())
        }
        return {name: paths for name, paths in found.items() if paths}


def _ran(node: Node) -> bool:
    return (
        bool(node.attempts or node.question is not None)
        or (node.skip is None and (node.settled or bool(node.children)))
        or node.skip == "refused"
    )


def _place(node: Node) -> tuple[str, str]:
    ids = [node.step.id]
    for each in node.parent.lineage():
        if each.workflow and each.workflow.name is not None:
            return each.workflow.name, ".".join(reversed(ids))
        if each.is_step:
            ids.append(each.step.id)
    raise AssertionError("the root has a name")
