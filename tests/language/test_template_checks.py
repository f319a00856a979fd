"""Mistyped or misplaced templates are errors, and other languages' braces stay as text."""

import json

import pytest

from runner.language.config import read_variables
from runner.language.folder import folder_of
from tests.language.samples import FakeScope, compiled, errors, pull_workflow, workflow

HEADER = "inputs: {bug: string, end: string}"
BUILD = "id: build, command: x"
FAN_OUT = "for_each: steps.build.outputs, "
SCOPE = FakeScope(inputs={"bug": "B"}, run={"id": "r1"})
FIELDS = {
    "prompt": "prompt: %s, workspace: checkout",
    "env": "command: x, env: {V: %s}",
    "with": "prompt: x, workspace: checkout, with: {v: [{deep: %s}]}",
    "approve": "approve: %s",
    "choose": "choose: {message: %s, options: [a, b]}",
    "deliver": "command: x, workspace: new, deliver: {labels: [%s]}",
}


def flow(step, text="", header=HEADER):
    step = step.replace("%s", json.dumps(text))
    return workflow([BUILD, f"id: b, needs: build, {step}"], header)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("${{ inputs.bug }}", "inputs.bug"),
        ("${{inputs.bug}}", "inputs.bug"),
        ("${{ inputs['bug'] }}", "inputs.bug"),
        ("${{ github.event.inputs.bug }}", "inputs.bug"),
        ("${{ format('{0}', inputs.bug) }}", "inputs.bug"),
        ("${{ inputs.bug }", "inputs.bug"),
        ("{{ input.bug }}", "inputs.bug"),
        ("{{ Inputs.bug }}", "inputs.bug"),
        ("{{ inptus.bug }}", "inputs.bug"),
        ("{{ .inputs.bug }}", "inputs.bug"),
        ("{{- inputs.bug -}}", "inputs.bug"),
        ("{{-inputs.bug}}", "inputs.bug"),
        ("{{ 'x' == inputs.bug }}", "inputs.bug"),
        ("{{#if inputs.bug}}", "inputs.bug"),
        ("{% if inputs.bug %}", "inputs.bug"),
        ("{inputs.bug}", "inputs.bug"),
        ("{ { inputs.bug } }", "inputs.bug"),
        ("${inputs.bug}", "inputs.bug"),
        ("$[[ inputs.bug ]]", "inputs.bug"),
        ("{{ bug }}", "inputs.bug"),
        ("${{ steps.build.outputs.tag }}", "steps.build.outputs.tag"),
        ("{{ step.build.log }}", "steps.build.log"),
        ("${{ needs.build.result }}", "steps.build.outcome"),
        ("{{ build.outputs.tag }}", "steps.build.outputs.tag"),
        ("${{ item.name }}", "item.name"),
        ("{{ items.name }}", "item.name"),
        ("{{ Item }}", "item"),
        ("${{ with.area }}", "with.area"),
        ("{{ area }}", "with.area"),
        ("${{ run.id }}", "run.id"),
        ("{{ run.ID }}", "run.id"),
        ("{{ run_id }}", "run.id"),
    ],
)
def test_mistyped_template_is_an_error_that_shows_the_correct_form(text, read):
    [error] = errors(flow(FAN_OUT + "prompt: %s, with: {area: x}", f"See {text}."))
    assert (error.code, error.line, error.field) == ("invalid_template", 7, "steps[1].prompt")
    assert f"write {{{{ {read} }}}}" in error.message


@pytest.mark.parametrize("step", FIELDS.values(), ids=FIELDS)
def test_mistyped_template_is_an_error_in_every_templated_field(step):
    assert [each.code for each in pull_workflow(flow(step, "${{ inputs.bug }}")).diagnostics] == [
        "invalid_template"
    ]
    assert pull_workflow(flow(step, r"$\{{ inputs.bug }} {{ run.id }}")).diagnostics == []


def test_mistyped_template_in_a_prompt_file_is_reported_at_its_line():
    prompt = {"prompts/p.md": "One {{ inputs.end\n}}\n\n{{ input.bug }}\n"}
    [error] = errors(flow("prompt_file: p.md"), prompt)
    assert (error.file, error.line) == (".baton/prompts/p.md", 4)


@pytest.mark.parametrize(
    "text",
    [
        '{{ .Values.inputs.bug }} {{- include "chart.name" . | nindent 4 }} {{ .Release.Name }}',
        "{{ range $i, $item := .items }}{{ $item.name }}{{ .bug }}{{ else }}none{{ end }}",
        "{{ with .Input.bug }}{{ .Run.ID }}{{ .Steps.build }}{{ .build.outputs }}{{ end }}",
        "${{ github.sha }} ${{ inputs.other }} ${{ steps.meta.outputs.tags }} ${{ matrix.os }}",
        "${{ secrets.TOKEN }} ${{ needs.test.result }} ${{ github.run_id }} ${{ runner.os }}",
        "{{ user.bug }} {{ run.name }} {{ run.idle }} {{ items | length }} {{ t('inputs.bug') }}",
        '<a style={{ color: "red" }}>`${item.id}` f"{bug}" {"inputs": {"bug": 1}}',
    ],
)
def test_braces_of_other_template_languages_stay_in_the_prompt(text):
    result = pull_workflow(flow(FAN_OUT + FIELDS["prompt"], text))
    assert result.diagnostics == []
    assert result.pin("w").workflows["w"].steps["b"].action.template.render(SCOPE) == text


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        (r"\{{ inputs.bug }} {{ inputs.bug }}", "{{ inputs.bug }} B"),
        (r"$\{{ inputs.bug }}", "${{ inputs.bug }}"),
        (r"\{{ steps.nowhere", "{{ steps.nowhere"),
        (r"\{{ user.name }} \{ \\{{", r"{{ user.name }} \{ \{{"),
        (r"\{{{{ inputs.bug }}}}", "{{B}}"),
        (r"{{ inputs.bug == '\{{' }}", "false"),
        ("Replace {{ bug }} with {{ inputs.bug }}", "Replace {{ bug }} with B"),
        ("{ {{ inputs.bug }} }", "{ B }"),
        ("{{ run.id }} {{ !run.id }}", "r1 false"),
    ],
)
def test_prompt_renders_placeholders_and_escapes(text, filled):
    assert compiled(flow("prompt: %s", text)).steps["b"].action.template.render(SCOPE) == filled


@pytest.mark.parametrize(
    "text", ["{{ run.id }}", "{{ input.bug }}", "{{ bug }}", r"\${{ x }}", "{{ step.build.log }}"]
)
def test_template_in_a_command_is_an_error(text):
    [error] = errors(flow("command: %s", f"echo {text}"))
    assert (error.code, "never filled in" in error.message) == ("invalid_template", True)


@pytest.mark.parametrize(
    ("text", "run"),
    [
        (
            r"echo '\{{ inputs.bug }} $\{{ github.sha }}'",
            "echo '{{ inputs.bug }} ${{ github.sha }}'",
        ),
        (r"grep -E '\{{2}|\{{ name }}'", None),
        ("docker ps --format '{{.ID}}'; python -c 'print(f\"{inputs.bug}\")'", None),
        ('sed "s/{{ bug }}/$BUG/"', None),
    ],
)
def test_command_keeps_escaped_and_unrelated_braces(text, run):
    step = "command: %s, env: {BUG: '{{ inputs.bug }}'}"
    assert compiled(flow(step, text)).steps["b"].action.script == (run or text)


@pytest.mark.parametrize(
    ("step", "header", "field"),
    [
        ("prompt: x, tool: %s", "", "steps[1].tool"),
        ("prompt: x, tool: '${{ vars.MODEL }}'", "", "steps[1].tool"),
        ("prompt: x, agent: %s", "", "steps[1].agent"),
        ("prompt_file: %s", "", "steps[1].prompt_file"),
        ("command: x, timeout: %s", "", "steps[1].timeout"),
        ("command: x, artifacts: [a, %s]", "", "steps[1].artifacts[1]"),
        ("command: x, artifacts: ['dist/${{ matrix.os }}']", "", "steps[1].artifacts[0]"),
        ("command: x, requires: {labels: [%s]}", "", "steps[1].requires.labels[0]"),
        ("command: x, if: \"steps.build.log == '{{ inputs.bug }}'\"", "", "steps[1].if"),
        ("prompt: x, with: {m: {%s: 1}}", "", "steps[1].with.m.{{inputs.bug}}"),
        (
            "workflow: {steps: [{id: c, prompt: x, tool: %s}]}",
            "",
            "steps[1].workflow.steps[0].tool",
        ),
        ("command: x", "defaults: {model: '{{ inputs.bug }}'}", "defaults.model"),
        ("command: x", "setup: {command: x, watch: ['{{inputs.bug}}']}", "setup.watch[0]"),
    ],
)
def test_template_in_a_plain_field_is_an_error(step, header, field):
    [error] = errors(flow(step, "{{inputs.bug}}", f"{HEADER}\n{header}"))
    assert (error.field, "takes no template" in error.message) == (field, True)


def test_template_in_a_description_or_workflow_name_is_an_error():
    found = errors(flow("workflow: %s", "{{ inputs.bug }}").replace("A test.", "On {{ run.id }}"))
    fields = {each.field for each in found if "takes no template" in each.message}
    assert fields == {"description", "steps[1].workflow"}


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("agents/critic.md", "---\nmodel: small\n---\nMind {{ inputs.bug }}.", 4),
        ("agents/critic.md", "---\nmodel: '{{ inputs.bug }}'\n---\nMind.", 2),
        ("config.yaml", "custom_tools:\n  t: {command: 't {{ prompt }}'}", 2),
        ("config.yaml", "protected:\n  - '{{ inputs.bug }}/**'", 2),
        ("env/env.yaml", "variables:\n  - {key: K, value: '${{ secrets.K }}'}", 2),
    ],
)
def test_template_in_an_agent_or_config_file_is_an_error(path, text, line):
    [error] = errors(flow("prompt: x, agent: critic"), {"agents/critic.md": "Mind.", path: text})
    assert (error.file, error.line, error.code) == (f".baton/{path}", line, "invalid_template")


def test_agent_and_variable_files_keep_escaped_and_unrelated_braces():
    files = {
        "agents/critic.md": r"Prefer ${{ inputs.other }} to \{{ inputs.bug }}.",
        "env/env.yaml": r"variables: [{key: K, value: '{{.ID}} $\{{ x }}'}]",
    }
    agent = pull_workflow(flow("prompt: x, agent: critic"), files).pin("w").agents["critic"]
    assert agent.instructions == "Prefer ${{ inputs.other }} to {{ inputs.bug }}."
    assert read_variables(folder_of(files)) == {"K": "{{.ID}} ${{ x }}"}


def test_github_secret_syntax_in_env_is_an_error():
    [error] = errors(flow("command: x, env: {KEY: '${{ secrets.KEY }}'}"))
    assert "requires: {env: [KEY]}" in error.message


@pytest.mark.parametrize("text", ["${{ github.sha }}", "{{ item.name }}"])
def test_braces_that_stay_unfilled_in_env_get_a_warning(text):
    result = pull_workflow(flow(FIELDS["env"], text))
    assert [each.code for each in result.warnings("w")] == ["unfilled_braces"]
    assert result.pin("w").workflows["w"].steps["b"].env["V"].render(SCOPE) == text


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("read", ["inputs.bug", "steps.build.outputs.tag", "steps.build.log"])
def test_read_without_braces_is_an_error(field, read):
    [error] = errors(flow(FIELDS[field], read))
    assert (error.code, f"{{{{ {read} }}}}" in error.message) == ("invalid_template", True)


@pytest.mark.parametrize("text", ["$VERSION", "${VERSION}", "$V:/opt/bin", "/opt/bin:${V}"])
def test_shell_variable_in_env_is_an_error(text):
    [error] = errors(flow(FIELDS["env"], text))
    assert (error.code, "no shell reads this" in error.message) == ("invalid_template", True)


@pytest.mark.parametrize(
    "text", ["inputs.json", "steps.build.txt", "inputs.bug is empty", "$5", "$ORIGIN/lib", "a$VV"]
)
def test_text_that_only_resembles_a_read_or_a_variable_is_valid(text):
    assert errors(flow(FIELDS["env"], text)) == []


def test_workflow_file_called_by_a_fan_out_cannot_read_item():
    child = {"workflows/c.yaml": workflow(["id: a, prompt: 'Do {{ item.goal }}'"], name="c")}
    [error] = errors(flow(FAN_OUT + "workflow: c"), child)
    assert (error.code, "c.yaml:5" in error.message) == ("with_mismatch", True)
    assert errors(flow("workflow: c"), child) == []


def test_id_is_the_only_readable_field_of_run():
    assert errors(flow("command: x, if: run.id != ''")) == []
    [error] = errors(flow("command: x, if: run.name"))
    assert "the choices are id" in error.message
