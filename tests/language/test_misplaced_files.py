"""Misnamed or misplaced files are reported, not silently ignored."""

import pytest

from runner.errors import BatonError
from runner.language.config import MachineConfig, read_machine_config
from runner.language.config_shapes import MachineFile
from runner.language.folder import folder_of, read_folder
from runner.language.validation import MACHINE_KEYS
from tests.language.samples import errors, pull_folder, pull_workflow, workflow
from tests.rigs.repos import write

VALID = workflow(["id: a, command: x"])
OTHER = workflow(["id: a, command: x"], name="n")
TOOLS, SECRETS, VARIABLES = "tools: {}", "secrets: [{key: K}]", "variables: []"


def pull_from_disk(tmp_path, files):
    """Pull the files from disk, and assert that pulling them from memory gives the same result."""
    files = {"workflows/w.yaml": VALID} | files
    write(tmp_path, files)
    result = pull_folder(read_folder(tmp_path, ".baton"))
    assert result.diagnostics == pull_folder(folder_of(files)).diagnostics
    return result


@pytest.mark.parametrize(
    ("path", "text", "expected"),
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
def test_misplaced_settings_file_blocks_every_run(tmp_path, path, text, expected):
    result = pull_from_disk(tmp_path, {path: text})
    [error] = result.diagnostics
    assert (error.file, error.code) == (f".baton/{path}", "misplaced_file")
    with pytest.raises(BatonError, match=f"move it to .baton/{expected}"):
        result.pin("w", last_valid=True)


@pytest.mark.parametrize(
    "path",
    [
        "workflows/n.YAML",
        "workflows/n.yaml.txt",
        "workflows/n",
        "workflow/n.yaml",
        "Workflow/n.yaml",
        "n.yaml",
    ],
)
def test_misplaced_workflow_is_reported_and_blocks_no_other(tmp_path, path):
    result = pull_from_disk(tmp_path, {path: OTHER})
    assert [each.file for each in result.diagnostics] == [f".baton/{path}"]
    assert result.pin("w").name == "w"
    with pytest.raises(BatonError, match=f"{path}:1: .* move it to .baton/workflows/n.yaml"):
        result.pin("n")


def test_settings_file_in_the_workflows_folder_blocks_every_run():
    with pytest.raises(BatonError, match=r"move it to \.baton/env/secrets\.yaml"):
        pull_workflow(VALID, {"workflows/secrets.yaml": SECRETS}).pin("w")


def test_workflow_named_config_is_not_taken_for_settings():
    named = {"workflows/config.yaml": workflow(["id: a, command: x"], name="config")}
    assert pull_workflow(VALID, named).diagnostics == []


def test_misplaced_workflow_blocks_the_workflow_of_the_same_name():
    with pytest.raises(BatonError, match="merge it into that"):
        pull_workflow(VALID, {"workflows/w/workflow.yaml": VALID}).pin("w")


def test_symlinked_subfolder_of_workflows_is_reported(tmp_path):
    write(tmp_path, {"workflows/w.yaml": VALID, "elsewhere/n.yaml": OTHER})
    (tmp_path / "workflows/shared").symlink_to("../elsewhere")
    [error] = pull_folder(read_folder(tmp_path, ".baton")).diagnostics
    assert (error.file, "symlink" in error.message) == (".baton/workflows/shared", True)


def test_unrelated_files_are_not_reported_as_misplaced(tmp_path):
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
    assert pull_from_disk(tmp_path, files).diagnostics == []


@pytest.mark.parametrize("name", ["config.yml", "Config.yaml", "config.toml", "settings.yaml"])
def test_misnamed_machine_config_is_refused(tmp_path, name):
    write(tmp_path, {name: "sandbox: true", "config.yaml.bak": "sandbox: true"})
    with pytest.raises(BatonError, match=f"{name}:1: is not read"):
        read_machine_config(tmp_path / "config.yaml")


def test_machine_config_in_the_wrong_folder_is_refused_unless_it_is_unrelated(tmp_path):
    expected = tmp_path / "home/config.yaml"
    files = {"a/config.yaml": "port: 1", "b/config.yaml": TOOLS, "b/workflows/w.yaml": VALID}
    write(tmp_path, files | {"c/config.yaml": "allow: {env: []}"})
    assert read_machine_config(expected, [tmp_path / "a", tmp_path / "b"]) == MachineConfig()
    with pytest.raises(BatonError, match=f"settings go in {expected}"):
        read_machine_config(expected, [tmp_path / "c"])


def test_machine_setting_in_the_project_config_gets_a_hint():

    [error] = errors(VALID, {"config.yaml": "sandbox: true"})
    assert "$BATON_HOME/config.yaml" in error.message


def test_machine_keys_match_the_machine_config_shape():
    assert sorted(MACHINE_KEYS) == sorted(MachineFile.__annotations__)
