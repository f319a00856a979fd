"""What a case can assume and expect, and that no unknown value lets it pass."""

import pytest

from runner.cases import player
from tests.cases.rig import expects, failure, holds, play

TRIAGE = """
    inputs: { issue: string }
    ends: { too-large: succeeded }
    outputs: { size: steps.judge.outputs.size }
    steps:
      - id: judge
        prompt: Size up {{ inputs.issue }}
        output: { size: small | large, why: string }
      - { id: decline, needs: judge, if: "steps.judge.outputs.size == 'large'", end: too-large }
      - id: fix
        needs: judge
        if: steps.judge.outputs.size == 'small'
        workspace: new
        deliver: { title: "Fix {{ inputs.issue }}", labels: [bot] }
        workflow:
          steps:
            - id: edit
              prompt: "Do it: {{ with.why }}"
              with: { why: "{{ steps.judge.outputs.why }}" }
            - { id: test, needs: edit, command: x, env: { WHY: "{{ steps.judge.outputs.why }}" } }
            - id: repair
              needs: test
              if: steps.test.outcome == 'failed'
              prompt: "Mend {{ steps.test.log }}"
              loop: { back_to: test, max_iterations: 2 }
"""
SMALL = "assume: { judge: { size: small } }"
FAN_OUT = """
    steps:
      - { id: list, command: x, output: { names: [string] } }
      - id: each
        needs: list
        for_each: steps.list.outputs.names
        workflow:
          steps:
            - { id: ask, prompt: "About {{ item }}", output: { parts: [number] } }
            - { id: log, needs: ask, for_each: steps.ask.outputs.parts, command: x }
"""
TWO = "list: { names: [a, b] }, each.ask: { parts: [1, 2] }"
GATES = """
    steps:
      - { id: pick, choose: { message: Which?, options: [left, failed] } }
      - { id: ship, needs: pick, approve: Ship?, command: x }
      - { id: after, needs: ship, prompt: "{{ steps.ship.note }}" }
"""


def test_an_assumption_of_a_step_that_is_skipped_gets_only_a_note():
    given = "assume: { judge: { size: large }, fix.test: failed }"
    true = (
        "steps.fix.outcome == 'skipped'",
        "run.end == 'too-large'",
        "run.outputs.size == 'large'",
    )
    holds(TRIAGE, given, *true, "steps.fix.test.outcome == 'skipped'", "!steps.fix.edit.prompt")
    assert play(TRIAGE, given + expects(*true)).notes == [
        "What it assumes of fix.test was not used."
    ]


def test_passes_and_filled_in_values():
    given = """
        inputs: { issue: 007 }
        assume:
          judge: { size: small, why: easy }
          fix.edit: { text: Done. }
          fix.test:
            passes: [{ outcome: failed, log: one }, { outcome: failed, log: two }, success]
          fix.repair: { text: Again. }
    """
    holds(
        TRIAGE,
        given,
        "steps.judge.prompt == 'Size up 007'",
        "steps.fix.edit.prompt == 'Do it: easy' && steps.fix.test.env.WHY == 'easy'",
        "length(steps.fix.test.passes) == 3 && steps.fix.repair.passes[1].prompt == 'Mend two'",
        "steps.fix.deliver.title == 'Fix 007' && contains(steps.fix.deliver.labels, 'bot')",
        "steps.fix.deliver.body == 'Done.' && steps.fix.deliver.target == 'main'",
        "steps.fix.pr.url && length(steps.fix.changes.commits) == 3",
    )


@pytest.mark.parametrize(
    ("assumed", "true"),
    [
        ("fix.test: failed", "steps.fix.repair.code == 'loop_exhausted' && !steps.fix.deliver"),
        ("fix.test: { passes: [success, failed] }", "run.status == 'succeeded'"),
        ("fix.edit: { commits: 0 }", "!steps.fix.deliver && run.status == 'succeeded'"),
        ("fix.edit: timeout", "steps.fix.edit.outcome == 'timeout' && run.status == 'failed'"),
        ("fix.edit: cancelled", "steps.fix.edit.outcome == 'cancelled'"),
        ("fix.edit: waiting", "run.status == 'waiting' && steps.fix.test.outcome == null"),
        ("fix.edit: { outcome: failed, code: quota }", "run.failure.code == 'quota'"),
        ("fix.edit: { outcome: failed, code: own }", "steps.fix.edit.code == 'own'"),
        ("fix.edit: { outcome: failed, message: No. }", "steps.fix.edit.failure.message == 'No.'"),
        ("fix: { delivery: failed }", "steps.fix.code == 'delivery_failed'"),
        ("fix: { delivery: nothing }", "steps.fix.outcome == 'success' && !steps.fix.pr"),
        ("fix: timeout, fix.edit: success", "steps.fix.test.outcome == 'timeout'"),
        ("run: cancelled", "run.status == 'cancelled' && steps.judge.outcome == 'success'"),
    ],
)
def test_outcomes(assumed, true):
    holds(TRIAGE, f"assume: {{ judge: {{ size: small }}, {assumed} }}", true)


def test_a_failure_may_have_outputs_and_outputs_may_have_batons_names():
    flow = """
        steps:
          - { id: a, command: x, output: { code: number, passes: string }, allow_failure: true }
          - { id: b, needs: a, command: x }
          - { id: c, needs: b, prompt: "{{ steps.a.outputs.code }} {{ steps.b.outputs.code }}" }
    """
    given = "assume: { a: { code: 1, passes: x }, b: { code: 2, more: 3 } }"
    holds(flow, given, "steps.c.prompt == '1 2'")
    given = "assume: { a: { outcome: failed, outputs: { code: 4 } }, b: { outputs: { code: 5 } } }"
    holds(flow, given, "steps.c.prompt == '4 5' && steps.a.outcome == 'failed'")


def test_items_at_any_depth_and_the_most_exact_path():
    holds(
        FAN_OUT,
        f"assume: {{ {TWO}, each.log: failed, 'each[1].log': success, 'each[1].log[0]': timeout }}",
        "steps.each[1].ask.prompt == 'About b' && steps.each[-1].item == 'b'",
        "all(steps.each[0].steps.log.items, .code == 'command_failed')",
        "steps.each[1].steps.log[0].outcome == 'timeout'",
        "steps.each[1].steps.log[1].outcome == 'success'",
        "any(steps.each.items, .ask.prompt == 'About a') && length(steps.each.results) == 2",
    )
    holds(FAN_OUT, f"assume: {{ {TWO}, each: timeout }}", "steps.each.outcome == 'timeout'")


@pytest.mark.parametrize(
    ("assumed", "true"),
    [
        ("pick: failed", "steps.pick.choice == 'failed' && steps.ship.choice == 'yes'"),
        ("ship: no", "steps.ship.outcome == 'skipped' && run.status == 'succeeded'"),
        ("ship: failed", "steps.ship.choice == 'yes' && run.status == 'failed'"),
        ("ship: { choice: yes, note: Go. }", "steps.after.prompt == 'Go.'"),
        ("ship: waiting", "run.status == 'waiting' && steps.ship.choice == null"),
    ],
)
def test_gates(assumed, true):
    holds(GATES, f"assume: {{ {assumed} }}", true)


def test_budgets_limits_and_a_slow_step():
    flow = """
        budget: { tokens: 100, usd: 1 }
        steps:
          - { id: a, prompt: x, timeout: 1m, on_limit: end_turn }
          - { id: b, needs: a, if: steps.a.limit, command: x }
    """
    holds(flow, "assume: { a: { tokens: 101 } }", "run.failure.code == 'budget_exceeded'")
    holds(flow, "assume: { a: { usd: 1.5 } }", "run.failure.code == 'budget_exceeded'")
    holds(flow, "assume: { a: { limit: timeout } }", "steps.b.outcome == 'success'")
    race = """
        ends: { a: succeeded, b: succeeded }
        steps: [{ id: a, command: x, end: a }, { id: b, needs: [], command: x, end: b }]
    """
    holds(race, "", "run.end == 'a'")
    holds(race, "assume: { a: { slow: true } }", "run.end == 'b'")
    shared = """
        steps:
          - id: w
            timeout: 1m
            on_limit: end_turn
            workflow: { steps: [{ id: a, prompt: x }, { id: b, needs: a, prompt: x }] }
    """
    for assumed in ("w.a: { limit: timeout }", "w: { limit: timeout }, w.a: success"):
        true = "steps.w.limit == 'timeout' && steps.w.b.outcome == 'skipped'"
        holds(shared, f"assume: {{ {assumed} }}", true, "run.status == 'succeeded'")


def test_finally_runs_after_a_run_that_is_assumed_to_stop():
    flow = "steps: [{ id: a, command: x }]\nfinally: [{ id: clean, command: x }]"
    true = ("run.status == 'cancelled'", "steps.finally.clean.outcome == 'success'")
    holds(flow, "assume: { run: cancelled }", *true)


def test_a_forks_code_is_not_run_in_a_case_either():
    flow = "steps: [{ id: a, command: x }]"
    holds(flow, "event: { pr: { fork: true } }", "steps.a.code == 'fork_code'")


def test_a_false_expectation_gives_the_values_that_it_compared():
    found = failure(TRIAGE, SMALL, "steps.fix.outcome == 'skipped' && run.end != 'too-large'")
    assert found.values == {"steps.fix.outcome": "success", "run.end": None}
    given = f"assume: {{ {TWO}, 'each[1].ask': failed }}".replace("each.ask", "'each[0].ask'")
    found = failure(FAN_OUT, given, "all(steps.each.items, .ask.outcome == 'success')")
    assert next(iter(found.values.items())) == ("steps.each.items[1].ask.outcome", "failed")
    found = failure(FAN_OUT, given, "steps.each[0].outcome == 'failed'")
    assert found.values == {"steps.each[0].outcome": "success"}


TRUE = "run.status != 'cancelled'"
FAILED_ONCE = "assume: { judge: { size: small }, fix.test: { passes: [failed, success] } }"
ONE = "steps: [{ id: a, command: x }, { id: b, needs: a, command: x, %s }]"
CALLER = """
    steps:
      - { id: a, command: x, output: { n: number } }
      - { id: b, needs: a, workflow: child, with: { n: "{{ steps.a.outputs.n }}" } }
      - { id: c, needs: b, if: steps.b.outputs.ok, command: x }
"""
CHILD = """
    inputs: { n: number }
    outputs: { ok: steps.d.outputs.ok }
    steps: [{ id: d, if: inputs.n > 1, command: x, output: { ok: boolean } }]
"""


@pytest.mark.parametrize(
    ("flow", "given", "expression", "advice"),
    [
        (TRIAGE, "", TRUE, "Assume `judge: { size: … }`."),
        (TRIAGE, SMALL, "steps.judge.prompt != 'x'", "Give `inputs: { issue: … }`."),
        (TRIAGE, SMALL, "!contains(steps.fix.edit.prompt, 'x')", "`judge: { why: … }`"),
        (TRIAGE, SMALL, f"{TRUE} || steps.judge.outputs.why == 'x'", "`judge: { why: … }`"),
        (TRIAGE, SMALL, "steps.fix.test.env.WHY != 'x'", "`judge: { why: … }`"),
        (TRIAGE, SMALL, "steps.fix.deliver.title != 'x'", "`inputs: { issue: … }`"),
        (TRIAGE, SMALL, "steps.fix.deliver.body != 'x'", "`fix.edit: { text: … }`"),
        (TRIAGE, SMALL, "event.kind != 'push' && " + TRUE, "Give `event`."),
        (TRIAGE, FAILED_ONCE, "steps.fix.repair.passes[0].prompt != 'x'", "`log: …` to what it"),
        (TRIAGE, FAILED_ONCE, "steps.fix.test.passes[0].failure.message != 'x'", "`message: …`"),
        (TRIAGE, FAILED_ONCE, "steps.fix.test.passes[2].outcome != 'failed'", "fix.test is 2."),
        (
            TRIAGE,
            "assume: { judge: { size: small }, fix.test: {}, fix.edit: {}, fix: timeout }",
            TRUE,
            "ended before",
        ),
        (FAN_OUT, "", TRUE, "Assume `list: { names: … }`."),
        (FAN_OUT, "assume: { list: { names: [a] } }", TRUE, "`each[0].ask: { parts: … }`"),
        (FAN_OUT, f"assume: {{ {TWO} }}", "steps.each[2].outcome != 'failed'", "each is 2."),
        (FAN_OUT, f"assume: {{ {TWO}, 'each[2].ask': failed }}", TRUE, "last item is each[1]"),
        (FAN_OUT, f"assume: {{ {TWO} }}", "all(steps.each.items, .ask.log != 'x')", "each[1].ask"),
        (GATES, "", "steps.pick.choice != 'left'", "`pick: left` or `pick: failed`"),
        (ONE % "once: false", "assume: { a: { size: 1 } }", "!steps.a.outputs.sise", '"size"?'),
        (ONE % "if: event.pr", "", TRUE, "Give `event`."),
        (ONE % "if: steps.a.outputs.ok", "assume: { a: { okk: true } }", TRUE, "`a: { ok: … }`"),
        (ONE % "break: steps.b.outputs.done", "", TRUE, '`break` of step "b"'),
        (ONE % "loop: { back_to: a, max_iterations: 2, while: steps.a.log }", "", TRUE, "`log: …`"),
        (ONE % "if: 'steps.a.passes[0].outputs.ok'", "", TRUE, "`a: { ok: … }`"),
        (
            "loop: { max_iterations: 2, while: steps.b.outputs.go }\n" + ONE % "once: false",
            "",
            TRUE,
            "`while` of the run",
        ),
        (CALLER, "", TRUE, "Assume `a: { n: … }`."),
        (CALLER, "assume: { a: { n: 2 } }", TRUE, "Assume `b.d: { ok: … }`."),
        (
            "steps: [{ id: a, post: { comment: '{{ event.text }}' } }]",
            "",
            "steps.a.post.comment.body != 'x'",
            "`event`",
        ),
    ],
)
def test_an_unknown_or_absent_value_fails_and_says_what_to_assume(flow, given, expression, advice):
    assert advice in failure(flow, given, expression, child=CHILD).message


def test_a_case_that_goes_on_and_on_is_stopped(monkeypatch):
    monkeypatch.setattr(player, "MAX_STEPS", 20)
    flow = "loop: { max_iterations: 100 }\nsteps: [{ id: a, command: x }]"
    assert "limit of 20 steps" in failure(flow, "", TRUE).message
