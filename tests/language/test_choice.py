"""Checks of `tool`, `model`, `on_limit`, `tool_args` and models/aliases.yaml."""

import pytest

from runner.agents.registry import TOOLS
from runner.language.definition import Model
from runner.language.folder import folder_of, read_folder
from runner.language.pinned import changed_files, load_pinned
from runner.language.pull import pull

ALIASES = "models/aliases.yaml"
HEAD = "schemaVersion: v1alpha1\nname: w\ndescription: d\ninputs: {m: string}\n"
PROMPT = "prompt: Go, workspace: read-only"


def checked(step=PROMPT, more="", files=None):
    text = f"{HEAD}steps:\n- {{id: a, {step}}}\n{more}"
    return pull(folder_of({"workflows/w.yaml": text, **(files or {})}), {}, built_in_tools=TOOLS)


def only(folder):
    (found,) = folder.diagnostics
    return f"{found.code} {found}"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (f"{PROMPT}, tool: cluade", 'tool: there is no tool "cluade"; did you mean "claude"?'),
        (f"{PROMPT}, tool: reviewer", "a step names one with `agent`"),
        (f"{PROMPT}, tool: '{{{{inputs.m}}}}'", "takes no template"),
        ("command: x, tool: claude", "goes only on a prompt"),
        (f"{PROMPT}, model: ''", "model: is empty"),
        (f"{PROMPT}, model: {{effort: high}}", "model.name: is required"),
        (f"{PROMPT}, model: {{name: a, efort: high}}", 'did you mean "effort"?'),
        (f"{PROMPT}, model: {{name: a b}}", "must be one word"),
        (f"{PROMPT}, model: {{name: '{{{{inputs.m}}}}'}}", "takes no template"),
        (f"{PROMPT}, model: [a]", "must be a map, with keys among name, effort"),
        (f"{PROMPT}, model: '{{{{ inputs.n }}}}'", "invalid_template"),
        (f"{PROMPT}, model: '{{{{ m }}}}'", "write {{ inputs.m }}"),
        (f"{PROMPT}, model: '${{{{ vars.MODEL }}}}'", "its braces would stay as text"),
        (f"{PROMPT}, fallback: [{{model: '{{{{ inputs.m }}}}'}}]", "takes no template"),
        (f"{PROMPT}, on_limit: end_turn", "give it a `timeout`, `max_turns` or `budget`"),
        (f"{PROMPT}, timeout: 1m, on_limit: end-turn", 'did you mean "end_turn"?'),
        (f"{PROMPT}, timeout: 1m, on_limit: end_turn, for_each: inputs", "cannot share a step"),
        ("command: x, timeout: 1m, on_limit: end_turn", "goes only on a prompt"),
        ("workflow: {steps: [{id: b, command: x}]}, on_limit: end_turn", "give it a `timeout`"),
    ],
)
def test_a_wrong_step_gets_its_cause_and_fix(step, words):
    found = checked(step, files={"config.yaml": "tools: {reviewer: codex}"}).diagnostics
    assert any(words in f"{each.code} {each}" and each.severity == "error" for each in found), found


def test_a_tool_that_baton_lacks_is_a_warning():
    assert only(checked(f"{PROMPT}, tool: theirs")).startswith("unknown_tool")


def test_the_default_model_takes_no_template():
    assert "takes no template" in only(checked(more="defaults: {model: '{{ inputs.m }}'}"))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({ALIASES: "strong: {claude: opus}"}, "aliases.yaml:1: strong: is not a known key"),
        ({ALIASES: "aliases:\n  strong: opus"}, "aliases.yaml:2: aliases.strong: must be a map"),
        ({ALIASES: "aliases:\n  s:\n    cluade: opus"}, ":3: aliases.s.cluade: there is no tool"),
        (
            {ALIASES: "aliases:\n  s:\n    claude: {effort: high}"},
            ":3: aliases.s.claude.model: is required",
        ),
        ({ALIASES: "aliases:\n  s:\n    claude: {model: a, efort: b}"}, 'did you mean "effort"?'),
        (
            {ALIASES: "aliases:\n  s:\n    claude: a b"},
            ':3: aliases.s.claude: "a b" must be one word',
        ),
        ({ALIASES: "aliases:\n  s:\n    claude:"}, ":3: aliases.s.claude: is empty"),
        ({ALIASES: "aliases: {s: {claude: '{{inputs.m}}'}}"}, "takes no template"),
        ({ALIASES: "aliases: {s: {claude: [a, b]}}"}, "warning: aliases.s.claude: only the first"),
        ({"models/aliases.yml": "aliases: {}"}, "move it to .baton/models/aliases.yaml"),
        ({"aliases.yaml": "aliases: {}"}, "move it to .baton/models/aliases.yaml"),
        ({"model/aliases.yaml": "aliases: {}"}, "move it to .baton/models/aliases.yaml"),
        ({"models/web/aliases.yaml": "aliases: {}", ALIASES: ""}, "merge it into that"),
        ({"config.yaml": "tool_args: {cluade: [-x]}"}, 'did you mean "claude"?'),
        ({"config.yaml": "tool_args: {claude: --verbose}"}, "must be a list"),
        ({"config.yaml": "tool_args: {claude: ['{{ inputs.m }}']}"}, "takes no template"),
        (
            {"config.yaml": "tool_args: {mine: [-x]}\ncustom_tools: {mine: {command: x}}"},
            "write these arguments in its entry",
        ),
    ],
)
def test_a_wrong_setting_gets_its_line_and_fix(files, words):
    assert words in only(checked(files=files))


def test_aliases_are_read_from_disk_and_pinned_with_the_run(tmp_path):
    text = "aliases:\n  s: {claude: {model: opus, effort: high}, tclaude: x, codex: 5.10}\n"
    files = {"workflows/w.yaml": f"{HEAD}steps: [{{id: a, {PROMPT}}}]", ALIASES: text}
    for name, content in (files | {"models/weights.txt": "\0"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    folder = pull(read_folder(tmp_path, ".baton"), {}, built_in_tools=TOOLS)
    assert folder.diagnostics == []
    pinned = load_pinned("w", folder.pin("w").files)
    expected = {"claude": Model("opus", "high"), "tclaude": Model("x"), "codex": Model("5.10")}
    assert pinned.aliases == {"s": expected}
    assert changed_files(pinned, folder_of(files | {ALIASES: ""})) == [f".baton/{ALIASES}"]


def test_a_run_of_format_1_takes_its_model_as_written():
    files = {
        "workflows/w.yaml": f"{HEAD}steps: [{{id: a, prompt: x, model: '{{{{ inputs.m }}}}'}}]"
    }
    pinned = load_pinned("w", files | {ALIASES: "aliases: {s: {claude: a}}"}, 1)
    assert (pinned.workflows["w"].steps["a"].action.model, pinned.aliases) == ("{{ inputs.m }}", {})


@pytest.mark.parametrize("keys", ["tool: codex, model: s", "fallback: [{tool: codex, model: s}]"])
def test_an_alias_that_lacks_a_named_tool_is_a_warning(keys):
    folder = checked(f"{PROMPT}, {keys}", files={ALIASES: "aliases: {s: {claude: a}}"})
    assert only(folder).startswith("missing_model")
    assert folder.pin("w")


@pytest.mark.parametrize(
    "model", ["FAST", "fast.", "\uff46ast", "fsast", "gpt-5.5", "{name: FAST}"]
)
def test_a_mistyped_alias_is_a_warning_unless_it_looks_like_a_real_name(model):
    files = {ALIASES: "aliases: {fast: {claude: a}, gpt-5: {claude: a}}"}
    found = checked(more=f"defaults: {{model: {model}}}", files=files).diagnostics
    assert ['did you mean "fast"' in each.message for each in found] == [True] * (
        model[0] not in "g{"
    )


def test_outputs_that_a_limit_makes_null_must_be_tested():
    step = f"{PROMPT}, max_turns: 3, on_limit: end_turn, output: {{bad: boolean}}"
    reader = "- {id: b, needs: a, command: x, if: '%s!steps.a.outputs.bad'}"
    assert only(checked(step, reader % "")).startswith("unchecked_limit")
    assert checked(step, reader % "!steps.a.limit && ").diagnostics == []
    assert "has no `on_limit`" in only(checked(PROMPT, reader % "!steps.a.limit && "))
