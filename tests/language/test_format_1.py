"""The files of a format 1 run keep their meaning, and newer checks do not reject them."""

import pytest

from runner.agents import registry
from runner.language.folder import folder_of
from runner.language.pinned import load_pinned
from runner.language.pull import pins_the_same
from tests.language.samples import FakeScope, pull_folder, workflow

W = "workflows/w.yaml"
PLAIN = workflow(["id: a, command: x"])


def one(step):
    return {W: workflow([f"id: a, {step}"], "inputs: {x: string}")}


# Each case is the files that Baton 1.0 pinned, and other files in the folder that it ignored.
NEEDS_SECRET = "id: b, needs: a, command: x, requires: {env: [KEY]}"
NOW_REFUSED = {
    "workspace": ({W: workflow(["id: a, command: x, workspace: new", NEEDS_SECRET])}, {}),
    "artifacts": ({W: workflow(["id: a, command: x, artifacts: ['*.[ch']"])}, {}),
    "watch": ({W: workflow(["id: a, command: x"], r"setup: {command: x, watch: ['a\b']}")}, {}),
    "near miss": (one("prompt: '${{ inputs.x }} {{ input.x }} {{ x }}'"), {}),
    "run.id in a command": (one("command: 'echo {{ run.id }}'"), {}),
    "model": (one("prompt: x, model: '{{ x }}'"), {}),
    "key": (one("prompt: x, with: {m: {'{{ inputs.x }}': 1}}"), {}),
    "secret": (one("command: x, env: {K: '${{ secrets.K }}'}"), {}),
    "agent": (one("prompt: x, agent: nobody"), {}),
    "instructions": (one("prompt: x, agent: a") | {"agents/a.md": "{{ inputs.x }}"}, {}),
    "agent's model": (
        one("prompt: x, agent: a") | {"agents/a.md": "---\nmodel: '{{ m }}'\n---\n"},
        {},
    ),
    "tools": ({W: PLAIN, "config.yaml": "tools: {defualt: codex}"}, {}),
    "custom tool": ({W: PLAIN, "config.yaml": "custom_tools: {t: {command: 't {{prompt}}'}}"}, {}),
    "variable": ({W: PLAIN}, {"env/env.yaml": "variables: [{key: K, value: '{{ run.id }}'}]"}),
    "config.yml": ({W: PLAIN}, {"config.yml": "tools: {}"}),
    "subfolder": ({W: PLAIN}, {"workflows/w/WORKFLOW.yaml": PLAIN}),
    "item": (
        one("workflow: c, for_each: '[]'")
        | {"workflows/c.yaml": workflow(["id: a, prompt: '{{ item }}'"], name="c")},
        {},
    ),
    "protected": ({W: PLAIN, "config.yaml": "protected: ['!x']"}, {}),
}


@pytest.mark.parametrize(("pinned", "beside"), NOW_REFUSED.values(), ids=NOW_REFUSED)
def test_format_1_run_that_fails_newer_checks_still_opens_and_matches_its_commit(pinned, beside):
    folder = folder_of(pinned | beside)
    assert any(each.severity == "error" for each in pull_folder(folder).diagnostics)
    definitions = load_pinned("w", pinned, 1)
    assert pins_the_same(folder, {}, definitions, registry.TOOLS)
    edited = folder_of(pinned | beside | {W: pinned[W] + "timeout: 1h\n"})
    assert not pins_the_same(edited, {}, definitions, registry.TOOLS)


def test_workflow_that_was_invalid_in_format_1_matches_no_commit():
    files = {W: workflow(["id: a, approve: Go on", "id: b, command: x"])}
    assert not pins_the_same(folder_of(files), {}, load_pinned("w", files, 1), registry.TOOLS)


@pytest.mark.parametrize(
    ("run_format", "prompt", "command"),
    [(1, r"{{ run.id }} C:\X", r"\{{ input.x }}"), (2, "r1 C:{{ inputs.x }}", "{{ input.x }}")],
)
def test_the_escape_and_run_id_are_plain_text_in_format_1(run_format, prompt, command):
    steps = [
        r"id: a, prompt: '{{ run.id }} C:\{{ inputs.x }}'",
        r"id: b, command: '\{{ input.x }}'",
    ]
    a, b = load_pinned("w", {W: workflow(steps)}, run_format).workflows["w"].steps.values()
    assert a.action.template.render(FakeScope(inputs={"x": "X"}, run={"id": "r1"})) == prompt
    assert b.action.script == command
