"""The diagnostics for invalid workflows, and the graph of valid ones."""

import pytest

from tests.language.samples import FakeScope, compiled, errors, pull_workflow, workflow

A = "id: a, command: x, output: {n: number, risk: low | high, xs: [{size: number}]}"
B = "id: b, needs: a, "
RUN = B + "command: x, "
LOOP = "loop: {back_to: a, max_iterations: 2}"
CHILD = workflow(
    ["id: c, command: x, output: {n: number}, end: done"],
    "inputs: {py: string}\noutputs: {n: steps.c.outputs.n}\nends: {done: succeeded}",
    "child",
)
OTHERS = {"workflows/child.yaml": CHILD, "prompts/bad.md": "One\n{{ inputs.nope }}\n"}
CALL = B + "workflow: child, with: {py: 3.10}"


def later(condition):
    return f'id: c, needs: b, command: x, if: "{condition}"'


@pytest.mark.parametrize(
    ("steps", "code", "words"),
    [
        (["id: b, command: x"], "missing_needs", "needs: []"),
        (["id: b, needs: aa, command: x"], "invalid_need", 'did you mean "a"'),
        (["id: b, needs: b, command: x"], "cycle", "b -> b"),
        (["id: b, needs: c, command: x", "id: c, needs: b, command: x"], "cycle", "b -> c -> b"),
        (["id: a, needs: [], command: x"], "duplicate_id", "line 5"),
        (["id: b.c, needs: [], command: x"], "invalid_value", "only letters"),
        ([RUN + "timeot: 1s"], "unknown_key", 'did you mean "timeout"'),
        ([RUN + "isolation: sandbox"], "unknown_key", "write `requires: {isolation: ...}`"),
        ([RUN + "requires: {lables: [x]}"], "unknown_key", 'did you mean "labels"'),
        ([RUN + "timeout: 30"], "invalid_value", "not a duration"),
        ([RUN + "timeout: 0s"], "invalid_value", "at least 1ms"),
        ([B + "workflow: {steps: [{id: c, command: x}], timeout: -1m}"], "invalid_value", "1h30m"),
        ([B + "prompt: x, budget: {tokens: 10k}"], "invalid_value", "whole number"),
        ([B + "prompt: x, budget: {tokens: 0}"], "invalid_value", "whole number"),
        ([B + "prompt: x, budget: 100"], "invalid_value", "tokens"),
        ([RUN + "budget: {tokens: 1}"], "misplaced_key", "a prompt"),
        ([CALL + ", once: true"], "misplaced_key", "on its own steps"),
        ([CALL + ", artifacts: [dist]"], "misplaced_key", "on its own steps"),
        ([RUN + "continue_on_failure: yes"], "invalid_value", "true or false"),
        (
            [RUN + "continue-on-error: true"],
            "unknown_key",
            "`continue_on_failure` they are skipped",
        ),
        ([RUN + "artifacts: [a, '*.[ch']"], "invalid_value", "opens no class"),
        ([RUN + "for_each: [a, b]"], "invalid_value", "must be an expression"),
        ([RUN + "once: yes"], "invalid_value", "true or false"),
        ([RUN + "requires: {network: no}"], "invalid_value", "list of hosts"),
        ([RUN + "env: {1X: y}"], "invalid_value", "variable's name"),
        ([RUN + "artifacts: [../x]"], "invalid_value", "inside the repository"),
        ([RUN + "output: strng"], "invalid_value", 'did you mean "string"'),
        ([RUN + "output: string | number"], "invalid_value", "not types"),
        ([RUN + "prompt: x"], "invalid_action", "one action"),
        ([B], "invalid_action", "does nothing"),
        ([RUN + "model: m"], "misplaced_key", "a prompt"),
        ([RUN + "deliver: pr"], "invalid_delivery", "workspace: new"),
        ([RUN + "end: x"], "invalid_end", "not declared"),
        ([B + "choose: {message: m, options: [x, x]}"], "invalid_value", "distinct"),
        ([B + "choose: {message: m, options: [x, y], default: z}"], "invalid_value", "x, y"),
        ([B + "command: 'echo {{ inputs.x }}'"], "invalid_template", "`env`"),
        ([B + "command: 'echo ${{ github.sha }}'"], "invalid_template", "`env`"),
        ([B + "prompt: '{{ steps.a.log'"], "invalid_template", "never closed"),
        ([B + "prompt: '{{ with.x }}'"], "invalid_template", "`with`"),
        ([B + "prompt_file: ../config.yaml"], "invalid_prompt_file", "outside"),
        ([B + "prompt_file: bat.md"], "invalid_prompt_file", "prompts/bad.md"),
        ([RUN + "if: steps.b.log"], "invalid_read", "reads itself"),
        (["id: b, needs: [], command: x, if: steps.a.log"], "invalid_read", "does not need"),
        ([RUN + "if: steps.a.outputs.rsk"], "invalid_read", 'did you mean "risk"'),
        ([RUN + "if: steps.a.choice"], "invalid_read", "`approve`"),
        ([RUN + "if: steps.a.outcome == 'succeeded'"], "type_mismatch", '"success"'),
        ([RUN + "if: steps.a.outputs.risk > 1"], "type_mismatch", "compares numbers"),
        ([RUN + "if: length(steps.a.outputs.n)"], "type_mismatch", "takes a list"),
        ([RUN, later("any(steps.a.outputs.xs, .sise)")], "invalid_read", '"size"'),
        ([RUN + "if: false && steps.a.log"], "always_false", "never run"),
        ([RUN + "if: steps.a.log == 'x' && steps.a.log == 'y'"], "always_false", "never run"),
        ([RUN + "for_each: steps.a.outputs.n"], "type_mismatch", "takes a list"),
        ([RUN + "for_each: '[]', if: item"], "invalid_read", "outside a fan-out"),
        ([RUN + "for_each: '[]', approve: m"], "misplaced_key", "for_each"),
        ([RUN + "for_each: '[]'", later("steps.b.outputs")], "invalid_read", "results"),
        ([B + "for_each: steps.a.outputs.xs, prompt: '{{ item.x }}'"], "invalid_template", "size"),
        ([f"id: b, needs: [], command: x, {LOOP}"], "invalid_loop", "does not need"),
        ([RUN + LOOP, f"id: c, needs: b, command: x, {LOOP}"], "invalid_loop", "overlaps"),
        ([RUN + LOOP + ", break: true"], "invalid_loop", "range"),
        (
            [
                "id: p, needs: [], command: x",
                f"id: b, needs: [a, p], command: x, {LOOP}",
                "id: q, needs: [a, p], command: x, loop: {back_to: p, max_iterations: 2}",
            ],
            "invalid_loop",
            "wait for each other",
        ),
        ([B + "prompt: x, session: {from: a}"], "invalid_session", "not a prompt"),
        (
            [B + "prompt: x, for_each: '[]'", "id: c, needs: b, prompt: x, session: {from: b}"],
            "invalid_session",
            "fan-out",
        ),
        ([B + "workflow: chld"], "missing_child", 'did you mean "child"'),
        ([B + "workflow: w"], "recursion", "w -> w"),
        ([B + "workflow: child"], "with_mismatch", 'lacks "py"'),
        ([CALL, later("steps.b.outputs.m")], "undeclared_by_child", "does not declare"),
        ([CALL, later("steps.b.end == 'don'")], "undeclared_by_child", '"done"'),
        ([CALL, later("length(steps.b.outputs.n)")], "type_mismatch", "a number"),
        (
            [B + "workflow: {steps: [{id: x, command: x}]}", later("steps.b.outputs.n")],
            "undeclared_by_child",
            "does not declare",
        ),
    ],
)
def test_invalid_step_gets_one_diagnostic_with_its_line_and_cause(steps, code, words):
    [error] = errors(workflow([A, *steps]), OTHERS)
    assert error.code == code
    assert words in error.message
    assert 6 <= error.line <= 5 + len(steps)


def test_all_errors_in_a_file_are_reported_at_once():
    text = workflow(
        [
            A + ", timeout: soon",
            "id: b, needs: a, end: done, if: steps.a.outputs.rsk",
            "id: c, needs: b, workflow: nowhere",
            "id: d, needs: [], prompt_file: bad.md",
        ],
        "ends: {done: succeeded, spare: failed}",
        "other",
    )
    found = errors(text, OTHERS)
    assert [(each.line, each.field) for each in found] == [
        (2, "steps[3].prompt_file"),
        (2, "name"),
        (4, "ends.spare"),
        (6, "steps[0].timeout"),
        (7, "steps[1].if"),
        (8, "steps[2].needs"),
        (8, "steps[2].workflow"),
    ]
    assert found[0].file == ".baton/prompts/bad.md"
    assert str(found[4]) == (
        ".baton/workflows/w.yaml:7: steps[1].if: reads steps.a.outputs.rsk, "
        'which "a" does not declare; did you mean "risk"?'
    )


def test_graph_records_loop_ranges_waits_and_reads_of_the_previous_pass():
    inline = "workflow: {steps: [{id: in, prompt: '{{ steps.c.log }}{{ steps.a.log }}'}]}"
    steps = [
        "id: a, command: x",
        B + inline,
        f"id: c, needs: b, command: x, {LOOP}",
        "id: side, needs: b, command: x",
    ]
    flow = compiled(workflow(steps))
    assert flow.steps["c"].loop.range == ("a", "b", "c")
    assert flow.graph.waits == {"a": (), "b": ("a",), "c": ("b",), "side": ("b", "c")}
    assert flow.graph.waited_by["c"] == ("side",)
    assert flow.graph.looks_back == {"b": {"c"}}


def test_looping_workflow_lets_a_step_read_one_that_it_does_not_need():
    steps = ["id: a, prompt: '{{ steps.b.log }}'", RUN + "break: steps.b.outputs"]
    flow = compiled(workflow(steps, "loop: {max_iterations: 3, while: steps.b.log}"))
    assert flow.graph.looks_back == {"a": {"b"}}


def test_with_values_keep_their_source_text_where_text_is_expected():
    prompt = "id: c, needs: b, prompt: x, with: {py: 3.10, n: 3, l: [true, '{{ steps.a.log }}']}"
    steps = compiled(workflow([A, CALL, prompt]), OTHERS).steps
    scope = FakeScope(steps={"a": {"log": [1]}})
    assert steps["b"].arguments["py"].render(scope) == "3.10"
    rendered = {name: value.render(scope) for name, value in steps["c"].arguments.items()}
    assert rendered == {"py": "3.10", "n": 3, "l": [True, [1]]}


@pytest.mark.parametrize(
    ("steps", "codes"),
    [
        (["id: a, prompt: x"], ["cannot_edit"]),
        (["id: a, prompt: x, output: json"], []),
        (["id: a, prompt: x, workspace: new", RUN], []),
        (["id: a, prompt: x, workspace: new", RUN + "workspace: checkout"], []),
        (["id: a, workflow: edit, workspace: new", B + "approve: m", later("1")], []),
    ],
)
def test_prompt_that_cannot_edit_gets_a_warning_and_stays_valid(steps, codes):
    """A file that is called with `workspace: new` can edit, so it gets no warning."""
    edit = {"workflows/edit.yaml": workflow(["id: e, prompt: x"], name="edit")}
    result = pull_workflow(workflow(steps), edit if "edit" in steps[0] else {})
    assert [each.code for each in result.diagnostics] == codes
    assert result.warnings("w") == result.diagnostics
    assert result.workflows["w"] == "current"


@pytest.mark.parametrize(("levels", "codes"), [(32, []), (33, ["limit"])])
def test_sub_workflows_nest_32_levels_deep(levels, codes):
    files = {
        f"workflows/f{n}.yaml": workflow(
            [f"id: a, workflow: f{n + 1}" if n < levels else A], name=f"f{n}"
        )
        for n in range(1, levels + 1)
    }
    assert [each.code for each in errors(workflow(["id: a, workflow: f1"]), files)] == codes


@pytest.mark.parametrize(
    ("step", "codes"),
    [
        ("command: x, continue_on_failure: true, allow_failure: true", []),
        ("for_each: '[]', command: x, continue_on_failure: true", []),
        ("approve: m, continue_on_failure: true", []),
        ("end: e, continue_on_failure: true", ["misplaced_key"]),
        ("approve: m, allow_failure: true", ["no_effect"]),
        ("approve: m, timeout: 1h", ["no_effect"]),
        ("approve: m, command: x, allow_failure: true, timeout: 1h", []),
    ],
)
def test_failure_keys_are_reported_where_they_have_no_effect(step, codes):
    text = workflow([f"id: a, {step}"], "ends: {e: failed}" if "end:" in step else "")
    assert [each.code for each in pull_workflow(text).diagnostics] == codes


def test_long_chain_of_needs_compiles_without_overflowing_the_stack():
    chain = [f"id: s{n}, needs: s{n + 1}, command: x" for n in range(1500)]
    last = "id: s1500, needs: [], command: x"
    assert len(compiled(workflow([*chain, last])).steps) == 1501


@pytest.mark.parametrize(
    ("wait", "step", "codes"),
    [
        ("{for: checks_passed}", "command: x", ["unchecked_wait"]),
        ("{for: checks_passed}", "command: x, if: true", []),
        ("{for: feedback}", "command: x, env: {A: '{{ steps.a.outputs.reason }}'}", []),
        ("{up_to: 1h}", "command: x", []),
    ],
)
def test_a_step_that_ignores_how_a_wait_ended_gets_a_warning(wait, step, codes):
    result = pull_workflow(workflow([f"id: a, wait: {wait}", f"id: b, needs: a, {step}"]), {})
    assert [each.code for each in result.diagnostics] == codes
    assert result.workflows["w"] == "current"
