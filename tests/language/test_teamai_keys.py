"""The keys that come from teamai's format: where each may stand, and what Baton refuses."""

import pytest

from runner.errors import BatonError
from runner.language.folder import folder_of, read_folder
from runner.language.pull import pull
from tests.language.samples import compiled, errors, pull_workflow, workflow

CMD = "id: a, command: x"
LAST = "finally: [{id: z, command: x}]"
NUMBER = "inputs: {n: number, xs: [string]}"
STRICT = "requires: {isolation: sandbox, strict: true}"
CHILDREN = {
    f"workflows/{name}.yaml": workflow([step], header, name)
    for name, step, header in (
        ("opens", "id: a, prompt: x", "workspace: new"),
        ("calls-opens", "id: a, workflow: opens", ""),
        ("last", CMD, LAST),
        ("takes", CMD, "inputs: {n: number, m: number}\ndefaults: {inputs: {n: 1}}"),
        ("token", f"{CMD}, requires: {{env: [FORGE_TOKEN]}}", ""),
    )
}


def fan_out(limit):
    return f"{CMD}, for_each: {{items: inputs.xs, max_parallel: '{limit}'}}"


def found(step, header):
    files = {"workflows/w.yaml": workflow([step], header), **CHILDREN}
    pulled = pull(folder_of(files), {}, credentials=["FORGE_TOKEN"])
    return [each for each in pulled.diagnostics if each.file.endswith("/w.yaml")]


@pytest.mark.parametrize(
    ("step", "header"),
    [
        (CMD, "finally: [{id: y, command: x}, {id: z, needs: y, if: always(), command: x}]"),
        (CMD, f"{LAST}\noutputs: {{o: steps.z.outputs.n, p: steps.a.outcome}}"),
        (CMD, f"{LAST}\nloop: {{max_iterations: 2}}"),
        ("id: finally, command: x", ""),
        ("id: a, prompt: x, deliver: pr", "workspace: new"),
        ("id: a, workflow: opens, deliver: pr", ""),
        ("id: a, workflow: takes, with: {m: 1}", ""),
        (fan_out("{{ inputs.n }}"), NUMBER),
        ("id: a, answer: x, output: {text: string}, workspace: new", ""),
        (f"{CMD}, writes: [docs, '{{{{ inputs.n }}}}/x'], workspace: read-only", NUMBER),
        (f"id: a, prompt: x, workspace: new, permissions: unattended, {STRICT}", ""),
        (f"{CMD}, requires: {{env: [FORGE_TOKEN], isolation: sandbox, host: true}}", ""),
        (CMD, "invoke: ask\nalias: go"),
    ],
)
def test_valid(step, header):
    assert found(step, header) == []


@pytest.mark.parametrize(
    ("step", "header", "field", "words"),
    [
        (CMD, "finally: []", "finally", "is empty"),
        (CMD, "finally: {command: x}", "finally", "must be a list"),
        (CMD, "finally: [{id: z, prompt: x, output: string}]", "finally[0].prompt", "take only"),
        (CMD, "finally: [{id: a, command: x}]", "finally[0].id", "is also the id"),
        (CMD, "finally: [{id: z, needs: a, command: x}]", "finally[0].needs", 'no step "a"'),
        (CMD, LAST.replace("id:", "if: steps.a.log, id:"), "finally[0].if", "reads only inputs"),
        (CMD, LAST.replace("x}", "x}, {id: y, command: x}"), "finally[1].needs", "is required"),
        (CMD, LAST.replace("x}", "x, timeout: 1h}"), "finally[0].timeout", "the 10 minutes"),
        (f"{CMD}, needs: finally", LAST, "steps[0]", "runs after it"),
        ("id: finally, command: x", LAST, "steps[0].id", "rename this step"),
        ("id: a, workflow: last", "", "steps[0].workflow", "only be started as a run"),
        (CMD, "defaults: {inputs: {n: 1}}", "defaults.inputs.n", "is not an input"),
        (CMD, f"{NUMBER}\ndefaults: {{inputs: {{n: x}}}}", "defaults.inputs.n", "must be a number"),
        ("id: a, workflow: takes", "", "steps[0].with", 'lacks "m"'),
        (fan_out("{{ inputs.n }}0"), NUMBER, "steps[0].for_each.max_parallel", "one input alone"),
        (fan_out("{{ inputs.xs }}"), NUMBER, "steps[0].for_each.max_parallel", "be a number"),
        (fan_out("{{ inputs.n }}"), f"{NUMBER}\non: {{push: [main]}}", "inputs.n", "defaults"),
        (
            *(fan_out("{{ inputs.n }}"), f"{NUMBER}\ndefaults: {{inputs: {{n: 0}}}}"),
            *("defaults.inputs.n", "from 1 up"),
        ),
        (CMD, "workspace: continue", "workspace", 'cannot be "continue"'),
        ("id: _run, command: x", "workspace: new", "steps[0].id", "the run's own branch"),
        ("id: a, workflow: opens, workspace: read-only", "", "steps[0].workflow", "`read-only`"),
        ("id: a, workflow: calls-opens, workspace: checkout", "", "steps[0].workflow", '"opens"'),
        (f"{CMD}, deliver: pr", "workspace: new", "steps[0].deliver", "writes a branch"),
        ("id: a, answer: x", "", "steps[0].output", "must be a map"),
        ("id: a, answer: x, output: {n: number}, model: m", "", "steps[0].model", "a `prompt`"),
        (
            *("id: a, answer: x, output: {n: number}, workspace: new, deliver: pr", ""),
            *("steps[0].deliver", "writes a branch"),
        ),
        ("id: a, answer_file: q.md, output: {n: number}", "", "steps[0].answer_file", "no file"),
        (f"{CMD}, writes: [../x]", "", "steps[0].writes[0]", "leaves the checkout"),
        (f"{CMD}, writes: [/tmp]", "", "steps[0].writes[0]", "is not relative"),
        (f"{CMD}, writes: [.git/hooks]", "", "steps[0].writes[0]", "git's own"),
        (f"{CMD}, writes: ['*.md']", "", "steps[0].writes[0]", "glob"),
        (f"{CMD}, writes: ['{{{{ run.id }}}}']", "", "steps[0].writes[0]", "only inputs"),
        (f"{CMD}, writes: [x], workspace: new", "", "steps[0].writes", "in a worktree"),
        (f"{CMD}, writes: [x]", "workspace: new", "steps[0].writes", "in a worktree"),
        (f"{CMD}, permissions: unattended", "", "steps[0].permissions", "only on a prompt"),
        (f"{CMD}, requires: {{strict: true}}", "", "steps[0].requires.strict", "no minimum"),
        (
            *(f"{CMD}, requires: {{env: [FORGE_TOKEN]}}", f"defaults: {{{STRICT}}}"),
            *("steps[0].requires", "a strict sandbox never has"),
        ),
        (f"id: a, workflow: token, {STRICT}", "", "steps[0].workflow", "FORGE_TOKEN"),
        (CMD, "outputs: {o: steps.a.pr.url}", "outputs.o", "no `deliver: pr`"),
        (CMD, "outputs: {o: steps.a.failure.text}", "outputs.o", "does not declare"),
        (CMD, "invoke: true", "invoke", "allow, ask, deny"),
        (CMD, "alias: two words", "alias", "one word"),
        (CMD, "alias: w", "alias", "name already"),
    ],
)
def test_a_mistake_gets_one_message_at_its_field(step, header, field, words):
    [each] = found(step, header)
    assert each.field == field and words in each.message, each


@pytest.mark.parametrize(
    ("step", "header", "nearest"),
    [
        ("id: a, prompt: x, workspace: new, role: dev", "", "an `agent`"),
        (CMD, "defaults: {role: dev}", "an `agent`"),
        (CMD, "private: true", "BATON_STATE_KEY"),
        ("id: a, prompt: x, workspace: {confined: d}", "", "isolation: sandbox"),
        (f"{CMD}, workspace: {{clone: {{commit: abc}}}}", "", "`workspace: new`"),
        (f"{CMD}, workspace: {{team: {{}}}}, deliver: pr", "", "`deliver: pr`"),
        (f"{CMD}, workspace: new, deliver: publish", "", "`deliver: push`"),
        (f"{CMD}, output: {{flow: workflow}}", "", "`for_each`"),
        ("id: a, workflow: {from: b}", "", "`for_each`"),
    ],
)
def test_what_baton_leaves_out_is_refused_with_the_nearest_thing(step, header, nearest):
    [each] = errors(workflow([step], header))
    assert each.code == "unsupported" and nearest in each.message


def test_an_input_may_be_named_like_a_refused_key():
    text = workflow([CMD], "inputs: {role: string, private: boolean}")
    assert pull_workflow(text).diagnostics == []


def test_a_default_is_read_as_its_input_is_typed():
    header = (
        "inputs: {v: string, n: number, o: {tags: [string]}}\n"
        r"defaults: {inputs: {v: 3.10, n: 3.10, o: {tags: [no, '\{{ inputs.v }}']}}}"
    )
    defaults = compiled(workflow([CMD], header)).input_defaults
    assert defaults == {"v": "3.10", "n": 3.1, "o": {"tags": ["no", "{{ inputs.v }}"]}}


@pytest.mark.parametrize(
    ("last", "header", "is_valid"),
    [
        ("command: x", "", True),
        ("prompt: x, workspace: new, deliver: push", "", True),
        ("prompt: x, deliver: pr", "", False),
        ("prompt: x, loop: {back_to: a, max_iterations: 2}", "", False),
        ("command: x", "loop: {max_iterations: 2}", False),
    ],
)
def test_a_shared_worktree_does_not_deliver_after_a_wait(last, header, is_valid):
    steps = ["id: a, prompt: x, deliver: pr", "id: w, needs: a, wait: {for: feedback}"]
    text = workflow([*steps, f"id: b, needs: w, {last}"], f"workspace: new\n{header}".strip())
    assert ["after a `wait`" in each.message for each in errors(text)] == [True] * (not is_valid)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("env/web/secrets.yaml", "secrets: [{key: DB}]"),
        ("env/web/env.yaml", "variables: [{key: A, value: b}]"),
        ("models/web/aliases.yaml", "aliases: {big: {claude: opus}}"),
    ],
)
def test_settings_in_a_namespace_are_not_ignored_in_silence(tmp_path, path, text):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(text)
    [each] = pull(read_folder(tmp_path, ".baton"), {}).diagnostics
    assert (each.file, each.code) == (f".baton/{path}", "misplaced_file")


def test_an_alias_in_a_broken_file_gets_that_files_error():
    pulled = pull_workflow(workflow([CMD], "alias: go\n\ttimeout: 1m"))
    with pytest.raises(BatonError, match=r"w\.yaml:5"):
        pulled.pin(pulled.name_for("go"))
