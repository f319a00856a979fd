"""Logs what a prompt runs without, once for each driver."""

from weakref import WeakKeyDictionary

from runner.agents.left_off import Survey
from runner.driver.steps.environment import StepContext, StepHost
from runner.engine.mcp import server_names
from runner.language.compiler import compile_file
from runner.language.definition import PromptAction
from runner.language.diagnostics import Diagnostic, sort_diagnostics
from runner.language.folder import read_folder
from runner.language.mcp import servers_named

_logged: WeakKeyDictionary[StepHost, set[Diagnostic]] = WeakKeyDictionary()


def log_left_off(context: StepContext) -> None:
    """The step's folder has the base's configuration by now, as its tool will see it."""
    lease, definitions = context.task.lease, context.run.definitions
    node = context.run.nodes[lease["step"], lease["pass"]]
    prompt = node.step.action
    assert isinstance(prompt, PromptAction)
    survey = Survey(context.path, {*definitions.mcp, *_servers_of_all_workflows(context)})
    logged = _logged.setdefault(context.host, set())
    found = survey.left_off(prompt, definitions, lease["tool"], server_names(node))
    for each in sort_diagnostics(each for each in found if each not in logged):
        logged.add(each)
        context.output.line(f"baton: {each}")


def _servers_of_all_workflows(context: StepContext) -> set[str]:
    """A server that another workflow lists is off here by choice."""
    folder = read_folder(context.path / context.host.workspace.rules.folder, "")
    paths = ((name, path) for name, (path, *_) in folder.workflow_paths().items())
    likely = ((name, path) for name, path in paths if "mcp" in str(folder.files[path]))
    return servers_named(compile_file(folder, name, path) for name, path in likely)
