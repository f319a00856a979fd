"""YAML and config files parse in any common encoding, and syntax errors name their cause."""

import pytest

from runner.errors import BatonError, Code
from runner.language.config import MachineConfig, read_machine_config, read_variables
from runner.language.folder import folder_of
from tests.language.samples import FakeScope, compiled, errors, pull_workflow, workflow

TEXT = """\
schemaVersion: v1alpha1
name: w
description: 2026-01-01
x-shared: &shared
  command: true
  env: {PY: 3.10, AT: 1:30, ON: on, OCTAL: 010, EMPTY: }
steps:
  - id: 构建  # a comment
    <<: *shared
  - id: परीक्षण
    <<: *shared
    needs: 构建
    command: |
      one
      two
  - id: ask
    needs: [परीक्षण]
    if: steps.परीक्षण.outcome == 'success'
    choose: {message: Ship?, options: [yes, no], default: no}
"""
ENCODINGS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "markers": lambda text: f"---\n{text}---\n".encode(),
}
each_encoding = pytest.mark.parametrize("save", ENCODINGS.values(), ids=ENCODINGS)


@each_encoding
def test_workflow_parses_the_same_with_crlf_bom_or_document_markers(save):
    flow = compiled(save(TEXT))
    build, test, ask = flow.steps.values()
    assert (flow.description, build.id, build.action.script) == ("2026-01-01", "构建", "true")
    env = {name: value.render(FakeScope()) for name, value in test.env.items()}
    assert env == {"PY": "3.10", "AT": "1:30", "ON": "on", "OCTAL": "010", "EMPTY": ""}
    assert (test.action.script, test.needs) == ("one\ntwo\n", ("构建",))
    assert (ask.gate.options, ask.gate.default) == (("yes", "no"), "no")


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("    needs: 构建", "\tneeds: 构建", 12, "tab"),
        ("    needs: 构建", "    needs: 构建\n    needs: []", 13, "repeated from line 12"),
        ("if: steps", "if: !steps", 18, "put quotes"),
        ("Ship?", "{{ inputs.x }}", 19, "put quotes"),
        ("*shared\n  - id: प", "*share\n  - id: प", 9, "anchor"),
        ("schemaVersion", "```yaml\nschemaVersion", 1, "code fence"),
        ("schemaVersion: ", "schemaVersion:\xa0", 1, "U+00A0"),
        ("schemaVersion: v1alpha1", "schemaVersion:\xa0v1alpha1\n", 1, "U+00A0"),
        ("schemaVersion", "// Exported\nschemaVersion", 1, "such a comment"),
        ("name: w", "name：w", 2, "U+FF1A"),
        ("name: w", "name: w\x07", 2, "U+0007"),
        ("steps:\n", "---\nsteps:\n", 8, "second YAML document"),
    ],
)
def test_yaml_syntax_error_names_its_line_and_cause(old, new, line, cause):
    [error] = errors(TEXT.replace(old, new))
    assert error.line == line
    assert cause in error.message


def test_utf_16_file_gets_a_hint_to_save_as_utf_8():
    assert "save it as UTF-8" in errors(TEXT.encode("utf-16"))[0].message


def test_nul_byte_is_reported_at_its_line():
    assert errors("a: 1\nb: \0")[0].line == 2


@each_encoding
def test_config_parses_the_same_with_crlf_bom_or_document_markers(save, tmp_path):
    path = tmp_path / "config.yaml"
    assert read_machine_config(path) == MachineConfig()
    path.write_bytes(save("max_parallel: 2\nallow:\n  network: false\n  env: []\n"))
    assert read_machine_config(path) == MachineConfig(2, allow_network=False, allow_env=())
    folder = folder_of({"env/env.yaml": save("variables:\n  - {key: PY, value: 3.10}\n")})
    assert read_variables(folder) == {"PY": "3.10"}


@pytest.mark.parametrize(
    "line",
    ["  netwrok: false", "  network: no", "  network:", "  env: KEY", "  env: [A B]", "\tenv: []"],
)
def test_invalid_allow_in_the_machine_config_is_refused_with_its_line(line, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(f"sandbox: true\nallow:\n{line}\n")
    with pytest.raises(BatonError, match=r"config\.yaml:3: ") as caught:
        read_machine_config(path)
    assert caught.value.code is Code.INVALID_CONFIG


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("config.yaml", "\nprotectd: [x]"),
        ("env/secrets.yaml", "secrets:\n  - {name: X}"),
        ("env/env.yaml", "variables:\n  - {key: X}"),
        ("agents/critic.md", "---\nmodle: x\n---\nText"),
    ],
)
def test_error_in_a_config_or_agent_file_is_reported_and_blocks_a_run(path, text):
    files = {"agents/critic.md": "Be blunt.", path: text}
    result = pull_workflow(workflow(["id: a, prompt: x, agent: critic, output: json"]), files)
    assert {(each.file, each.line) for each in result.diagnostics} == {(f".baton/{path}", 2)}
    with pytest.raises(BatonError, match=f"{path}:2"):
        result.pin("w")
