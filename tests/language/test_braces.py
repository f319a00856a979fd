"""Braces that look meant are filled in or refused, and other languages' braces are left alone."""

import json

import pytest

from runner.language.config import read_variables
from runner.language.folder import folder_of
from tests.language.samples import Values, errors, loaded, pulled, workflow

HEADER = "inputs: {bug: string, end: string}"
BUILD = "id: build, command: x"
FAN_OUT = "for_each: steps.build.outputs, "
SCOPE = Values(inputs={"bug": "B"}, run={"id": "r1"})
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
def test_a_near_miss_is_refused_with_what_to_write(text, read):
    [found] = errors(flow(FAN_OUT + "prompt: %s, with: {area: x}", f"See {text}."))
    assert (found.code, found.line, found.field) == ("invalid_template", 7, "steps[1].prompt")
    assert f"write {{{{ {read} }}}}" in found.message


@pytest.mark.parametrize("step", FIELDS.values(), ids=FIELDS)
def test_every_field_with_templates_is_checked(step):
    assert [each.code for each in pulled(flow(step, "${{ inputs.bug }}")).diagnostics] == [
        "invalid_template"
    ]
    assert pulled(flow(step, r"$\{{ inputs.bug }} {{ run.id }}")).diagnostics == []


def test_a_near_miss_in_a_prompt_file_has_that_files_line():
    prompt = {"prompts/p.md": "One {{ inputs.end\n}}\n\n{{ input.bug }}\n"}
    [found] = errors(flow("prompt_file: p.md"), prompt)
    assert (found.file, found.line) == (".baton/prompts/p.md", 4)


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
def test_another_languages_braces_reach_the_prompt(text):
    result = pulled(flow(FAN_OUT + FIELDS["prompt"], text))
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
def test_a_prompt_is_filled_in(text, filled):
    assert loaded(flow("prompt: %s", text)).steps["b"].action.template.render(SCOPE) == filled


@pytest.mark.parametrize(
    "text", ["{{ run.id }}", "{{ input.bug }}", "{{ bug }}", r"\${{ x }}", "{{ step.build.log }}"]
)
def test_a_command_takes_no_template(text):
    [found] = errors(flow("command: %s", f"echo {text}"))
    assert (found.code, "never filled in" in found.message) == ("invalid_template", True)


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
def test_a_command_keeps_its_braces(text, run):
    step = "command: %s, env: {BUG: '{{ inputs.bug }}'}"
    assert loaded(flow(step, text)).steps["b"].action.script == (run or text)


@pytest.mark.parametrize(
    ("step", "header", "field"),
    [
        ("prompt: x, model: %s", "", "steps[1].model"),
        ("prompt: x, model: '${{ vars.MODEL }}'", "", "steps[1].model"),
        ("prompt: x, agent: %s", "", "steps[1].agent"),
        ("prompt_file: %s", "", "steps[1].prompt_file"),
        ("command: x, timeout: %s", "", "steps[1].timeout"),
        ("command: x, artifacts: [a, %s]", "", "steps[1].artifacts[1]"),
        ("command: x, artifacts: ['dist/${{ matrix.os }}']", "", "steps[1].artifacts[0]"),
        ("command: x, requires: {labels: [%s]}", "", "steps[1].requires.labels[0]"),
        ("command: x, if: \"steps.build.log == '{{ inputs.bug }}'\"", "", "steps[1].if"),
        ("prompt: x, with: {m: {%s: 1}}", "", "steps[1].with.m.{{inputs.bug}}"),
        (
            "workflow: {steps: [{id: c, prompt: x, model: %s}]}",
            "",
            "steps[1].workflow.steps[0].model",
        ),
        ("command: x", "defaults: {model: '{{ inputs.bug }}'}", "defaults.model"),
        ("command: x", "setup: {command: x, watch: ['{{inputs.bug}}']}", "setup.watch[0]"),
    ],
)
def test_a_field_that_takes_no_template_says_so(step, header, field):
    [found] = errors(flow(step, "{{inputs.bug}}", f"{HEADER}\n{header}"))
    assert (found.field, "takes no template" in found.message) == (field, True)


def test_a_workflows_name_and_description_take_none():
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
def test_other_files_take_no_template(path, text, line):
    [found] = errors(flow("prompt: x, agent: critic"), {"agents/critic.md": "Mind.", path: text})
    assert (found.file, found.line, found.code) == (f".baton/{path}", line, "invalid_template")


def test_other_files_can_hold_braces_as_text():
    files = {
        "agents/critic.md": r"Prefer ${{ inputs.other }} to \{{ inputs.bug }}.",
        "env/env.yaml": r"variables: [{key: K, value: '{{.ID}} $\{{ x }}'}]",
    }
    agent = pulled(flow("prompt: x, agent: critic"), files).pin("w").agents["critic"]
    assert agent.instructions == "Prefer ${{ inputs.other }} to {{ inputs.bug }}."
    assert read_variables(folder_of(files)) == {"K": "{{.ID}} ${{ x }}"}


def test_a_key_passed_as_github_would_is_refused_and_other_contexts_draw_a_warning():
    [found] = errors(flow("command: x, env: {KEY: '${{ secrets.KEY }}'}"))
    assert "requires: {env: [KEY]}" in found.message
    for text in ("${{ github.sha }}", "{{ item.name }}"):
        result = pulled(flow(FIELDS["env"], text))
        assert [each.code for each in result.warnings("w")] == ["unfilled_braces"]
        assert result.pin("w").workflows["w"].steps["b"].env["V"].render(SCOPE) == text


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("read", ["inputs.bug", "steps.build.outputs.tag", "steps.build.log"])
def test_a_read_without_its_braces_is_refused(field, read):
    [found] = errors(flow(FIELDS[field], read))
    assert (found.code, f"{{{{ {read} }}}}" in found.message) == ("invalid_template", True)


@pytest.mark.parametrize("text", ["$VERSION", "${VERSION}", "$V:/opt/bin", "/opt/bin:${V}"])
def test_a_variable_that_only_a_shell_would_expand_is_refused(text):
    [found] = errors(flow(FIELDS["env"], text))
    assert (found.code, "no shell reads this" in found.message) == ("invalid_template", True)


@pytest.mark.parametrize(
    "text", ["inputs.json", "steps.build.txt", "inputs.bug is empty", "$5", "$ORIGIN/lib", "a$VV"]
)
def test_text_that_only_resembles_a_read_or_a_variable_passes(text):
    assert errors(flow(FIELDS["env"], text)) == []


def test_a_file_that_a_fan_out_runs_cannot_read_its_item():
    child = {"workflows/c.yaml": workflow(["id: a, prompt: 'Do {{ item.goal }}'"], name="c")}
    [found] = errors(flow(FAN_OUT + "workflow: c"), child)
    assert (found.code, "c.yaml:5" in found.message) == ("with_mismatch", True)
    assert errors(flow("workflow: c"), child) == []


def test_run_has_only_an_id():
    assert errors(flow("command: x, if: run.id != ''")) == []
    [found] = errors(flow("command: x, if: run.name"))
    assert "the choices are id" in found.message
