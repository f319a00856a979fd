"""Logs what a prompt runs without, once for each driver."""

from weakref import WeakKeyDictionary

from runner.agents.left_off import Survey
from runner.driver.steps.environment import StepContext, StepHost
from runner.engine.mcp import server_names
from runner.language.definition import PromptAction
from runner.language.diagnostics import Diagnostic, sort_diagnostics

_logged: WeakKeyDictionary[StepHost, set[Diagnostic]] = WeakKeyDictionary()


def log_left_off(context: StepContext) -> None:
    """The step's folder has the base's configuration by now, as its tool will see it."""
    lease, definitions = context.task.lease, context.run.definitions
    node = context.run.nodes[lease["step"], lease["pass"]]
    prompt = node.step.action
    assert isinstance(prompt, PromptAction)
    survey, logged = Survey(context.path, definitions.mcp), _logged.setdefault(context.host, set())
    found = survey.left_off(prompt, definitions, lease["tool"], server_names(node))
    for each in sort_diagnostics(each for each in found if each not in logged):
        logged.add(each)
        context.output.line(f"baton: {each}")
