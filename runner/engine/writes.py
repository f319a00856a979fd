"""Fill in a command's `writes`."""

from runner.engine.messages import Failure
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.transitions import failure
from runner.errors import Code
from runner.language.definition import CommandAction
from runner.language.writes import path_problem


def writes_failure(run: Run, node: Node) -> Failure | None:
    action = node.step.action
    for template in action.writes if isinstance(action, CommandAction) else ():
        scope = NodeScope(run, node)
        path = template.render(scope)
        # An empty input before a slash would turn a path in the checkout into an absolute one.
        first = template.parts[0]
        is_rootless = not isinstance(first, str) and first.expression.evaluate(scope) in (None, "")
        if problem := path_problem("" if is_rootless and path.startswith("/") else path):
            message = f'Its `writes` has {template.source}, which gives "{path}". That {problem}.'
            return failure(Code.INVALID_TEMPLATE, f"{message} Correct the input.")
    return None
