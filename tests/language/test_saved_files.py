"""Files as people save them give the right result, or a message that names the cause."""

import pytest

from runner.errors import BatonError, Code
from runner.language.config import MachineConfig, read_machine_config, read_variables
from runner.language.folder import folder_of
from runner.language.inputs import check_inputs, read_inputs
from runner.language.types import parse_type
from tests.language.samples import Values, errors, loaded, pulled, workflow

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
SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "markers": lambda text: f"---\n{text}---\n".encode(),
}
saved_ways = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


@saved_ways
def test_a_workflow_reads_the_same(save):
    flow = loaded(save(TEXT))
    build, test, ask = flow.steps.values()
    assert (flow.description, build.id, build.action.script) == ("2026-01-01", "构建", "true")
    env = {name: value.render(Values()) for name, value in test.env.items()}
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
def test_a_slip_in_the_yaml_names_its_line_and_cause(old, new, line, cause):
    [found] = errors(TEXT.replace(old, new))
    assert found.line == line
    assert cause in found.message


def test_utf_16_is_named():
    assert "save it as UTF-8" in errors(TEXT.encode("utf-16"))[0].message
    assert errors("a: 1\nb: \0")[0].line == 2


@saved_ways
def test_configuration_reads_the_same(save, tmp_path):
    path = tmp_path / "config.yaml"
    assert read_machine_config(path) == MachineConfig()
    path.write_bytes(save("max_parallel: 2\nallow:\n  network: false\n  env: []\n"))
    assert read_machine_config(path) == MachineConfig(2, allow_network=False, allow_env=())
    folder = folder_of({"env/env.yaml": save("variables:\n  - {key: PY, value: 3.10}\n")})
    assert read_variables(folder) == {"PY": "3.10"}


@pytest.mark.parametrize(
    "mistake",
    ["  netwrok: false", "  network: no", "  network:", "  env: KEY", "  env: [A B]", "\tenv: []"],
)
def test_a_mistake_in_allow_is_refused_with_its_line(mistake, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(f"sandbox: true\nallow:\n{mistake}\n")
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
def test_a_mistake_in_another_file_is_a_diagnostic_and_refuses_a_start(path, text):
    files = {"agents/critic.md": "Be blunt.", path: text}
    result = pulled(workflow(["id: a, prompt: x, agent: critic, output: json"]), files)
    assert {(each.file, each.line) for each in result.diagnostics} == {(f".baton/{path}", 2)}
    with pytest.raises(BatonError, match=f"{path}:2"):
        result.pin("w")


DECLARED = parse_type({"py": "string", "n": "number", "tags": ["string"], "go": "boolean"}).fields
HOSTILE = 'x"; $(touch pwned) ${{ github.token }}'


@pytest.mark.parametrize(
    ("document", "pairs", "values"),
    [
        (
            "\ufeffpy: 3.10\r\nn: 3.10\r\ntags: [no, 1.0]",
            [],
            {"py": "3.10", "n": 3.1, "tags": ["no", "1.0"]},
        ),
        ('{"py": 3.10,\t"go": true}', [], {"py": "3.10", "go": True}),
        ('{"py": "\\ud83d\\ude00"}', [], {"py": "😀"}),
        (f"py: '{HOSTILE}'", [], {"py": HOSTILE}),
        ("n: 1", [f"py={HOSTILE}=", "n=2"], {"py": HOSTILE + "=", "n": 2}),
        (None, ["tags=[a, 3.10]", "go=false"], {"tags": ["a", "3.10"], "go": False}),
        ("# nothing", [], {}),
    ],
)
def test_inputs_are_read_by_their_declared_types(document, pairs, values):
    assert read_inputs(DECLARED, document, pairs, "--inputs") == values


@pytest.mark.parametrize(
    ("document", "pairs"), [("[1]", []), ("a: [", []), ('{"n": 1, "n": 2}', []), (None, ["py"])]
)
def test_unreadable_inputs_are_refused(document, pairs):
    with pytest.raises(BatonError, match="--input") as caught:
        read_inputs(DECLARED, document, pairs, "--inputs")
    assert caught.value.code is Code.INVALID_INPUTS


def test_every_fault_in_the_inputs_is_named_at_once():
    assert check_inputs(DECLARED, {"py": "", "n": True, "tag": [], "go": False}).splitlines() == [
        '"n" must be a number, not a boolean',
        '"tags" is missing; it must be a list',
        '"tag" is not an input; did you mean "tags"?',
    ]


def test_an_input_that_is_declared_as_on_github_gets_the_shorter_form():
    declared = {"version": parse_type({"type": "string"})}
    assert check_inputs(declared, {"version": 3.1}).endswith("should say `version: string`")
