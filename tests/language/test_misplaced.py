"""A file or an agent that looks meant is used or refused."""

import pytest

from runner.agents import registry
from runner.errors import BatonError
from runner.language.config import MachineConfig, read_machine_config
from runner.language.config_shapes import MachineFile
from runner.language.folder import folder_of, read_folder
from runner.language.pinned import changed_files
from runner.language.pull import pins_the_same, pull
from runner.language.validation import MACHINE_KEYS
from tests.language.samples import errors, pulled, workflow
from tests.rigs.repos import write

VALID = workflow(["id: a, command: x"])
OTHER = workflow(["id: a, command: x"], name="n")
TOOLS, SECRETS, VARIABLES = "tools: {}", "secrets: [{key: K}]", "variables: []"


def on_disk(tmp_path, files):
    """Pulled from a disk, which must give what a commit with those files does."""
    files = {"workflows/w.yaml": VALID} | files
    write(tmp_path, files)
    result = pull(read_folder(tmp_path, ".baton"), {}, built_in_tools=registry.TOOLS)
    assert (
        result.diagnostics == pull(folder_of(files), {}, built_in_tools=registry.TOOLS).diagnostics
    )
    return result


@pytest.mark.parametrize(
    ("path", "text", "right"),
    [
        ("config.yml", TOOLS, "config.yaml"),
        ("config.yml", "toosl: {}", "config.yaml"),
        ("Config.YAML", TOOLS, "config.yaml"),
        ("config.yaml.txt", TOOLS, "config.yaml"),
        ("confg.yaml", TOOLS, "config.yaml"),
        ("config.json", '{"tools": {}}', "config.yaml"),
        ("config.toml", "[tools]", "config.yaml"),
        ("settings.yaml", TOOLS, "config.yaml"),
        ("env/config.yaml", TOOLS, "config.yaml"),
        ("env/secrets.yml", SECRETS, "env/secrets.yaml"),
        ("env/secret.yaml", SECRETS, "env/secrets.yaml"),
        ("env/keys.yaml", SECRETS, "env/secrets.yaml"),
        ("secrets.yaml", SECRETS, "env/secrets.yaml"),
        ("envs/secrets.yaml", SECRETS, "env/secrets.yaml"),
        ("workflows/env/secrets.yaml", SECRETS, "env/secrets.yaml"),
        ("env/env.yml", VARIABLES, "env/env.yaml"),
        ("env/prod.yaml", VARIABLES, "env/env.yaml"),
        ("env.yaml", VARIABLES, "env/env.yaml"),
        ("asset/logo.png", "", "assets/logo.png"),
    ],
)
def test_misplaced_settings_refuse_every_start(tmp_path, path, text, right):
    result = on_disk(tmp_path, {path: text})
    [found] = result.diagnostics
    assert (found.file, found.code) == (f".baton/{path}", "misplaced_file")
    with pytest.raises(BatonError, match=f"move it to .baton/{right}"):
        result.pin("w", last_valid=True)


@pytest.mark.parametrize(
    "path",
    [
        "workflows/n/WORKFLOW.yaml",
        "workflows/team/n/workflow.yml",
        "workflows/team/n.yaml",
        "workflows/n.YAML",
        "workflows/n.yaml.txt",
        "workflows/n",
        "workflow/n.yaml",
        "Workflow/n.yaml",
        "n.yaml",
    ],
)
def test_a_misplaced_workflow_is_named_and_stops_no_other(tmp_path, path):
    result = on_disk(tmp_path, {path: OTHER})
    assert [each.file for each in result.diagnostics] == [f".baton/{path}"]
    assert result.pin("w").name == "w"
    with pytest.raises(BatonError, match=f"{path}:1: .* move it to .baton/workflows/n.yaml"):
        result.pin("n")


def test_settings_among_the_workflows_refuse_every_start():
    with pytest.raises(BatonError, match=r"move it to \.baton/env/secrets\.yaml"):
        pulled(VALID, {"workflows/secrets.yaml": SECRETS}).pin("w")
    named = {"workflows/config.yaml": workflow(["id: a, command: x"], name="config")}
    assert pulled(VALID, named).diagnostics == []


def test_a_misplaced_twin_refuses_its_namesake():
    with pytest.raises(BatonError, match="merge it into that"):
        pulled(VALID, {"workflows/w/WORKFLOW.yaml": VALID}).pin("w")


def test_a_linked_subfolder_of_workflows_is_named(tmp_path):
    write(tmp_path, {"workflows/w.yaml": VALID, "elsewhere/n.yaml": OTHER})
    (tmp_path / "workflows/shared").symlink_to("../elsewhere")
    [found] = pull(read_folder(tmp_path, ".baton"), {}, built_in_tools=registry.TOOLS).diagnostics
    assert (found.file, "symlink" in found.message) == (".baton/workflows/shared", True)


def test_other_files_are_left_alone(tmp_path):
    files = {
        "README.md": "steps: none",
        "config.example.yaml": TOOLS,
        "config.yaml.bak": TOOLS,
        "config.json": '{"port": 1}',
        "config.sh": "",
        "settings.yaml": "port: 1",
        "teamai.yaml": TOOLS,
        "env/env.example.yaml": VARIABLES,
        "env/.secrets.yaml.swp": SECRETS,
        "tools/config.yaml": TOOLS,
        "assets/config.yml": TOOLS,
        "prompts/example.yaml": OTHER,
        "agents/unused.yaml": "name: unused",
        "workflows/README.md": "schemaVersion: v1alpha1",
        "workflows/.old/n.yaml": OTHER,
        "workflows/n.yaml.disabled": OTHER,
        "workflows/data/cases.yaml": "cases: []",
    }
    assert on_disk(tmp_path, files).diagnostics == []


@pytest.mark.parametrize("name", ["config.yml", "Config.yaml", "config.toml", "settings.yaml"])
def test_a_misnamed_machine_config_is_refused(tmp_path, name):
    write(tmp_path, {name: "sandbox: true", "config.yaml.bak": "sandbox: true"})
    with pytest.raises(BatonError, match=f"{name}:1: is not read"):
        read_machine_config(tmp_path / "config.yaml")


def test_a_machine_config_in_a_likely_folder_is_refused_unless_it_is_someone_elses(tmp_path):
    right = tmp_path / "home/config.yaml"
    files = {"a/config.yaml": "port: 1", "b/config.yaml": TOOLS, "b/workflows/w.yaml": VALID}
    write(tmp_path, files | {"c/config.yaml": "allow: {env: []}"})
    assert read_machine_config(right, [tmp_path / "a", tmp_path / "b"]) == MachineConfig()
    with pytest.raises(BatonError, match=f"settings go in {right}"):
        read_machine_config(right, [tmp_path / "c"])


def test_a_key_of_the_machine_in_the_projects_config_says_where_it_goes():
    assert sorted(MACHINE_KEYS) == sorted(MachineFile.__annotations__)
    [found] = errors(VALID, {"config.yaml": "sandbox: true"})
    assert "$BATON_HOME/config.yaml" in found.message


def asking(agent):
    return workflow([f"id: a, prompt: x, workspace: checkout, agent: {agent}"])


MAPPED = {"config.yaml": "tools: {reviewer: codex}\ncustom_tools: {mine: {command: x}}"}


@pytest.mark.parametrize("agent", ["critic", "reviewer", "mine", "claude", "local"])
def test_an_agent_is_a_file_a_tool_or_an_entry_of_tools(agent):
    folder = folder_of({"workflows/w.yaml": asking(agent), "agents/critic.md": "x"} | MAPPED)
    result = pull(folder, {}, ["local"], built_in_tools=registry.TOOLS)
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
        ("reviewer", "agents/reviewer.yaml", "reviewer.yaml is not read"),
        ("reviewer", "agents/reviewer.md.txt", "reviewer.md.txt is not read"),
        ("reviewer", "agents/reviewer/AGENT.md", "AGENT.md is not read"),
        ("reviewer", "agent/reviewer.md", "agent/reviewer.md is not read"),
    ],
)
def test_an_agent_that_would_go_without_its_instructions_is_refused(agent, path, words):
    result = pulled(asking(agent), MAPPED | {path: "Be strict."})
    [found] = result.diagnostics
    assert (found.code, found.line, found.field) == ("missing_agent", 5, "steps[0].agent")
    assert words in found.message
    assert result.workflows == {"w": "none"}


@pytest.mark.parametrize(("entry", "meant"), [("defualt", "default"), ("crtic", "critic")])
def test_a_misspelled_entry_of_tools_is_refused(entry, meant):
    files = {"agents/critic.md": "x", "config.yaml": f"tools:\n  {entry}: codex"}
    [found] = errors(asking("critic"), files)
    assert (found.file, found.line) == (".baton/config.yaml", 2)
    assert f'did you mean "{meant}"' in found.message
    assert errors(asking(entry), files) == []


@pytest.mark.parametrize("tool", ["Claude", "claude.", "ｃｌａｕｄｅ"])
def test_a_misspelled_tool_is_refused_and_an_outside_drivers_is_not(tool):
    [found] = errors(VALID, {"config.yaml": f"tools:\n  default: {tool}"})
    assert (found.line, 'did you mean "claude"' in found.message) == (2, True)
    assert errors(VALID, {"config.yaml": "tools: {default: gemini}"}) == []


def test_changed_files_are_those_that_the_run_uses_or_would_have():
    files = {
        "workflows/w.yaml": workflow(["id: a, prompt_file: p.md, agent: codex"]),
        "prompts/p.md": "One\n",
    }
    pinned = pull(folder_of(files), {}, built_in_tools=registry.TOOLS).pin("w")
    same = {"prompts/p.md": "One\r\n", "prompts/q.md": "x", "workflows/n.yaml": OTHER}
    assert changed_files(pinned, folder_of(files | same)) == []
    other = {"prompts/p.md": "Two", "agents/codex.md": "x", "config.yaml": TOOLS}
    assert changed_files(pinned, folder_of(other)) == sorted(
        f".baton/{path}" for path in (*other, "workflows/w.yaml")
    )
