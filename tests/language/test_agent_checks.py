"""Unknown agents and typos in `tools` are errors."""

import pytest

from runner.agents import registry
from runner.language.folder import folder_of
from runner.language.pull import pins_the_same
from tests.language.samples import errors, pull_folder, pull_workflow, workflow

VALID = workflow(["id: a, command: x"])


def workflow_with_agent(agent):
    return workflow([f"id: a, prompt: x, workspace: checkout, agent: {agent}"])


MAPPED = {"config.yaml": "tools: {reviewer: codex}\ncustom_tools: {mine: {command: x}}"}


@pytest.mark.parametrize("agent", ["critic", "reviewer", "mine", "claude", "local"])
def test_agent_may_name_a_file_a_tool_or_an_entry_of_tools(agent):
    folder = folder_of(
        {"workflows/w.yaml": workflow_with_agent(agent), "agents/critic.md": "x"} | MAPPED
    )
    result = pull_folder(folder, mapped_agents=["local"])
    assert result.diagnostics == []
    assert pins_the_same(folder, {}, result.pin("w"), registry.TOOLS), "where `local` has no tool"


@pytest.mark.parametrize(
    ("agent", "path", "words"),
    [
        ("crtic", "agents/critic.md", 'did you mean "critic"'),
        ("critic.md", "agents/critic.md", 'did you mean "critic"'),
        ("claud", "agents/critic.md", 'did you mean "claude"'),
        ("nobody", "agents/critic.md", "create .baton/agents/nobody.md"),
        ("team/x", "agents/team/x.md", "bare name"),
        ("reviewer", "agents/Reviewer.md", 'did you mean "Reviewer"'),
        ("reviewer", "agents/reviewer.yml", "reviewer.yml is not read"),
        ("reviewer", "agents/reviewer.md.txt", "reviewer.md.txt is not read"),
        ("reviewer", "agents/reviewer/AGENT.md", "AGENT.md is not read"),
        ("reviewer", "agent/reviewer.md", "agent/reviewer.md is not read"),
    ],
)
def test_agent_whose_file_is_missing_or_misnamed_is_an_error(agent, path, words):
    result = pull_workflow(workflow_with_agent(agent), MAPPED | {path: "Be strict."})
    [error] = result.diagnostics
    assert (error.code, error.line, error.field) == ("missing_agent", 5, "steps[0].agent")
    assert words in error.message
    assert result.workflows == {"w": "none"}


@pytest.mark.parametrize(("entry", "meant"), [("defualt", "default"), ("crtic", "critic")])
def test_misspelled_entry_of_tools_is_refused(entry, meant):
    files = {"agents/critic.md": "x", "config.yaml": f"tools:\n  {entry}: codex"}
    [error] = errors(workflow_with_agent("critic"), files)
    assert (error.file, error.line) == (".baton/config.yaml", 2)
    assert f'did you mean "{meant}"' in error.message
    assert errors(workflow_with_agent(entry), files) == []


@pytest.mark.parametrize("tool", ["Claude", "claude.", "ｃｌａｕｄｅ"])
def test_misspelled_tool_is_an_error_but_an_unrelated_name_is_not(tool):
    [error] = errors(VALID, {"config.yaml": f"tools:\n  default: {tool}"})
    assert (error.line, 'did you mean "claude"' in error.message) == (2, True)
    assert errors(VALID, {"config.yaml": "tools: {default: gemini}"}) == []
