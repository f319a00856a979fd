"""Default inputs, `failure`, `writes`, `answer`, strict requirements and `permissions`."""

import pytest

from tests.engine.harness import BASE, Harness, make_driver, raises_code

FAN_OUT = """
    inputs: {n: number, xs: [string]}
    defaults: {inputs: {n: 2, xs: [a, b, c]}}
    steps: [{id: a, command: x, for_each: {items: inputs.xs, max_parallel: "{{ inputs.n }}"}}]
"""


def test_defaults_fill_a_start_and_a_call_and_may_set_max_parallel():
    harness = Harness(FAN_OUT)
    assert harness.run.header["inputs"] == {"n": 2, "xs": ["a", "b", "c"]}
    assert harness.take_all() == ["a[0]", "a[1]"]
    caller = Harness("[{id: c, workflow: child, with: {n: 1}}]", child=FAN_OUT)
    assert caller.take_all() == ["c.a[0]"]


@pytest.mark.parametrize("value", [0, -1, 1.5])
def test_max_parallel_must_be_a_positive_whole_number(value):
    with raises_code("invalid_inputs", "from 1 up"):
        Harness(FAN_OUT, {"n": value})


def test_failure_is_null_unless_the_step_failed_and_has_a_commands_log():
    harness = Harness("""
        - {id: a, command: x, allow_failure: true}
        - {id: b, needs: [], command: x}
        - id: c
          needs: [a, b]
          command: x
          env: {A: "{{ steps.a.failure.message }}", B: "{{ steps.b.failure }}"}
    """)
    harness.take_all()
    harness.report("a", "failed", failure={"code": "command_failed", "message": "2."}, log="why")
    harness.report("b")
    assert harness.take()["env"] == {"A": "2.\nwhy", "B": ""}


@pytest.mark.parametrize(
    ("given", "filled"), [("docs", "docs/x"), ("/tmp", "/tmp/x"), ("", None), ("..", None)]
)
def test_writes_are_filled_in_and_checked_before_the_command(given, filled):
    flow = "{inputs: {d: string}, steps: [{id: a, command: x, writes: ['{{ inputs.d }}/x']}]}"
    harness = Harness(flow, {"d": given})
    answer = harness.next()
    assert answer.get("lease", {}).get("writes") == (filled and [filled])
    assert harness.state("a") == ("leased" if filled else "failed:invalid_template")


def test_an_answer_never_writes_and_with_new_reads_the_base():
    harness = Harness("""
        workspace: new
        steps:
          - {id: a, prompt: x}
          - {id: b, needs: a, answer: x, output: {text: string}}
          - {id: c, needs: a, answer: x, output: {text: string}, workspace: new}
    """)
    harness.take(), harness.report("a")
    assert harness.take_all() == ["b", "c"]
    b, c = (harness.leases[name]["workspace"] for name in "bc")
    assert (b["mode"], b["start"], harness.leases["b"]["answer"]) == ("read-only", "aP1", True)
    assert (c["mode"], c["start"], c["branch"], c["merge"]) == ("read-only", BASE, None, [])


STRICT = """
    defaults: {requires: {isolation: sandbox, network: ["*.example.com"], strict: true}}
    steps: [{id: a, prompt: x, %s}]
"""


@pytest.mark.parametrize(
    ("inner", "network"),
    [
        ("true", ["*.example.com"]),
        ("[api.example.com, example.org]", ["api.example.com"]),
        ("[example.org]", False),
        ("false", False),
    ],
)
def test_nothing_inside_loosens_a_strict_level(inner, network):
    harness = Harness(STRICT % f"requires: {{isolation: none, network: {inner}}}")
    weak = make_driver("weak", {"isolation": "worktree", "network": False}, best_effort=True)
    assert harness.held(weak) == {"a": ["network", "isolation"]}
    assert harness.take()["confine"] == {"network": network, "isolation": "sandbox", "strict": True}


def test_unattended_needs_a_strict_sandbox_and_a_driver_that_can():
    step = "[{id: a, prompt: x, permissions: unattended, requires: {host: true}}]"
    with raises_code("unattended_unsandboxed", '"c.a"'):
        Harness("[{id: c, workflow: child, requires: {isolation: sandbox}}]", child=step)
    caller = "[{id: c, workflow: child, requires: {isolation: sandbox, strict: true}}]"
    harness = Harness(caller, child=step)
    plain = make_driver("plain", without=["host", "unattended"])
    assert harness.held(plain) == {"c.a": ["host", "unattended"]}
    assert harness.take()["permissions"] == "unattended"


def test_a_shared_limit_never_skips_an_approval():
    harness = Harness("""
        - id: all
          workspace: new
          deliver: pr
          timeout: 1m
          on_limit: end_turn
          workflow:
            steps: [{id: edit, prompt: x}, {id: ask, needs: edit, approve: Ship it}]
    """)
    harness.take()
    harness.wait(61)
    assert harness.state("all") == "failed:timeout"


def test_earlier_passes_have_their_gates_answer_and_their_fan_outs_results():
    harness = Harness(
        """
        inputs: {xs: [string]}
        steps:
          - {id: each, for_each: inputs.xs, command: x}
          - id: ask
            needs: each
            choose: {message: Again, options: [again, done]}
            loop: {back_to: each, max_iterations: 2, while: steps.ask.choice == 'again'}
          - id: tell
            needs: ask
            command: x
            env:
              A: "{{ steps.ask.passes[0].choice }} {{ steps.ask.passes[0].note }}"
              B: "{{ steps.each.passes[0].results[0].outputs }}"
        """,
        {"xs": ["a"]},
    )
    for number, choice in enumerate(["again", "done"]):
        harness.play(outputs=number)
        harness.respond("ask", choice, note=f"note {number}")
    assert harness.take()["env"] == {"A": "again note 0", "B": "0"}
