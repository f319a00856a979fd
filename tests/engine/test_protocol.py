"""`next`, `report`, `respond` and `cancel`, with the run saved and loaded after each."""

import pytest

from runner.engine import leasing
from runner.errors import Code
from tests.engine.harness import RUN, Harness, changes, make_driver, raises_code

ONE = "[{id: a, command: x}]"
TWO = "[{id: a, command: x}, {id: b, needs: [], command: y}]"
WRITER = "[{id: a, workspace: new, command: x}]"
OTHER, PERSON = make_driver("m2"), make_driver(can={"hitl": True})


def test_lease_contains_the_rendered_step():
    flow = """
    inputs: {who: string}
    steps: [{id: a, command: 'echo $W', env: {W: 'to {{ inputs.who }}'}, output: {n: number}}]
    """
    lease = Harness(flow, {"who": "{{ all }}"}).take()
    assert lease.pop("attempt")
    base = {"ref": "main", "commit": "base"}
    workspace = {"mode": "checkout", "base": base, "start": None, "merge": [], "branch": None}
    assert lease == {
        "run": RUN,
        "step": "a",
        "pass": 1,
        "revision": 3,
        "output": {"n": "number"},
        "command": "echo $W",
        "env": {"W": "to {{ all }}"},
        "unenforced": [],
        "workspace": workspace | {"configFrom": "base"},
        "envScope": {"provide": [], "withhold": []},
    }


@pytest.mark.parametrize("inputs", [{}, {"n": True}, {"n": 1, "more": 2}])
def test_start_rejects_invalid_inputs(inputs):
    with raises_code(Code.INVALID_INPUTS):
        Harness("{inputs: {n: number}, steps: [{id: a, command: x}]}", inputs)


def test_steps_are_leased_in_depth_first_file_order():
    child = "[{id: x, command: x}, {id: y, needs: [], command: x}]"
    harness = Harness("[{id: z, workflow: w}, {id: a, needs: [], command: x}]", w=child)
    assert harness.take_all() == ["z.x", "z.y", "a"]


def test_done_answer_includes_the_end_and_the_failure():
    harness = Harness("{ends: {bad: failed}, steps: [{id: a, command: x, end: bad}]}")
    harness.play()
    done = harness.next()["done"]
    assert (done["outcome"], done["end"], done["failure"]["code"]) == (
        "failed",
        "bad",
        "failed_end",
    )


def test_lease_missing_from_running_is_resent_even_without_can_take_lease():
    harness = Harness(TWO)
    lease = harness.take()
    assert harness.next(running=[], canTakeLease=False)["lease"] == lease
    assert "wait" in harness.next(canTakeLease=False)


def test_forgotten_lease_is_cancelled_if_the_driver_no_longer_qualifies():
    harness = Harness("[{id: a, once: true, command: x, requires: {labels: [gpu]}}]")
    lease = harness.take(make_driver(can={"labels": ["gpu"]}))
    assert "done" in harness.next(running=[])
    with raises_code(Code.LEASE_CANCELLED):
        harness.report(lease)
    # The driver may have begun it before it restarted.
    assert harness.state("a") == "failed:interrupted"


def test_forgotten_lease_fails_if_its_secret_is_gone():
    harness = Harness("[{id: a, command: x, requires: {env: [K]}}]")
    harness.take(make_driver(secrets={"K"}))
    assert harness.next(running=[])["done"]["failure"]["code"] == "missing_env"


def test_revoked_step_goes_to_another_driver_in_the_same_pass():
    harness = Harness("[{id: a, command: x, requires: {labels: [gpu]}}]")
    first = harness.take(make_driver(can={"labels": ["gpu"]}))
    assert harness.next(running=[])["wait"]["held"][0]["missing"] == ["label.gpu"]
    second = harness.take(make_driver("m2", {"labels": ["gpu"]}))
    assert (second["pass"], second["attempt"] != first["attempt"]) == (1, True)


def test_several_drivers_hold_leases_and_report_in_any_order():
    harness = Harness(TWO)
    first, second = harness.take(), harness.take(OTHER)
    assert (first["step"], second["step"]) == ("a", "b")
    assert harness.next()["wait"] == {"reason": "Steps: 2 under way", "held": []}
    assert harness.next(OTHER, running=[second["attempt"], first["attempt"], "x"])["cancelled"] == [
        first["attempt"],
        "x",
    ]
    assert harness.report(second, driver=OTHER)["revision"] == harness.run.revision
    harness.report(first)
    assert harness.state() == "succeeded"


def test_max_leases_limits_the_open_leases_of_all_drivers_together():
    harness = Harness(TWO)
    assert harness.take_all(make_driver(max_leases=1)) == ["a"]
    assert harness.take_all(make_driver("m2", max_leases=1)) == []
    harness.report("a")
    assert harness.take_all(make_driver("m2", max_leases=1)) == ["b"]


def test_release_drivers_revokes_only_the_departed_drivers_leases():
    harness = Harness(TWO)
    harness.take(), harness.take(OTHER)
    harness.do(lambda run: leasing.release_drivers(run, lambda driver: driver["machine"] == "m1"))
    assert harness.state("a", "b") == "pending leased"


@pytest.mark.parametrize(
    ("flow", "wrong", "code"),
    [
        (ONE, {"attempt": "other"}, Code.WRONG_ATTEMPT),
        (ONE, {"revision": 99}, Code.STALE_REVISION),
        (ONE, {"driver": OTHER}, Code.WRONG_DRIVER),
        (ONE, {"tokens": -1}, Code.INVALID_REPORT),
        (ONE, {"changes": {}}, Code.INVALID_REPORT),
        (WRITER, {"changes": None}, Code.INVALID_REPORT),
        (WRITER, {"changes": {"branch": "main"}}, Code.INVALID_REPORT),
        (WRITER, {"changes": {"base": "other"}}, Code.INVALID_REPORT),
        (WRITER, {"changes": {"to": "--force"}}, Code.INVALID_REPORT),
        (WRITER, {"changes": {"commits": ["a:b"]}}, Code.INVALID_REPORT),
    ],
)
def test_invalid_report_is_rejected_and_changes_nothing(flow, wrong, code):
    harness = Harness(flow)
    lease, lines = harness.take(), list(harness.lines)
    if wrong.get("changes") is not None:
        wrong = {"changes": changes(lease, "c1") | wrong["changes"]}
    with raises_code(code):
        harness.report(lease, **wrong)
    assert harness.lines == lines
    harness.report(lease)
    with raises_code(Code.REPEATED_REPORT):
        harness.report(lease)


def test_released_step_is_leased_again_in_the_same_pass():
    harness = Harness(ONE)
    first = harness.take()
    harness.report(first, "released")
    second = harness.take()
    assert (second["pass"], second["attempt"] != first["attempt"]) == (1, True)


@pytest.mark.parametrize(
    "revoke_lease",
    [
        lambda harness: harness.report("ends"),
        lambda harness: harness.report("breaks"),
        lambda harness: harness.report("spends", tokens=11),
        lambda harness: harness.cancel("a"),
        lambda harness: harness.cancel(),
        lambda harness: harness.retry("a"),
        lambda harness: setattr(harness, "now", 60),
    ],
    ids=["end", "break", "budget", "cancel", "cancel-run", "retry", "deadline"],
)
def test_cancelled_attempt_can_only_be_reported_as_released(revoke_lease):
    harness = Harness("""
    ends: {over: succeeded}
    budget: {tokens: 10}
    steps:
      - {id: a, prompt: x, workspace: new, timeout: 1m}
      - {id: ends, needs: [], command: x, end: over}
      - {id: breaks, needs: [], command: x, break: 'true'}
      - {id: spends, needs: [], prompt: x}
    """)
    harness.take_all()
    lease = harness.leases["a"]
    revoke_lease(harness)
    with raises_code(Code.LEASE_CANCELLED):
        harness.report(lease)
    assert lease["attempt"] in harness.next(canTakeLease=False)["cancelled"]
    status, session = harness.run.nodes["a", 1].status, {"tool": "t", "id": "1", "how": "fresh"}
    left = {"tokens": 3, "session": session, "changes": changes(lease, "c1")}
    harness.report(lease, "released", outputs={"x": 1}, log="text", **left)
    node = harness.run.nodes["a", 1]
    assert (node.spent, node.session, node.changes) == tuple(left.values())
    assert (node.status, node.outputs, node.log) == (status, None, None)


@pytest.mark.parametrize(
    ("outputs", "words"),
    [({"n": True}, "n"), (None, "output"), ({"n": 1, "x": "x" * 2**24}, "16 MiB")],
    ids=["mistyped", "absent", "too-large"],
)
def test_invalid_outputs_fail_the_step(outputs, words):
    harness = Harness("[{id: a, command: x, output: {n: number}}]")
    harness.play(outputs=outputs)
    assert (harness.state("a"), harness["a"].outputs) == ("failed:invalid_output", None)
    assert words in harness["a"].failure["message"]


def test_later_steps_can_read_the_failure_code_and_the_log_tail():
    harness = Harness("""
    - {id: a, command: x}
    - {id: b, needs: a, if: always(), prompt: "{{ steps.a.code }} {{ steps.a.log }}"}
    """)
    harness.report(
        harness.take(), "failed", log="é" * 9000 + "!", failure={"code": "odd", "message": ""}
    )
    assert harness.take()["prompt"] == "odd " + "é" * 8191 + "!"


GATES = """
- {id: pick, choose: {message: "Which?", options: [red, blue], default: blue}}
- {id: go, needs: pick, approve: "Take {{ steps.pick.choice }}, {{ steps.pick.note }}?"}
- {id: must, needs: go, approve: {message: "Sure?", required: true}, command: x}
"""


def test_gate_question_goes_only_to_a_driver_with_hitl():
    harness = Harness(GATES)
    assert harness.next()["wait"]["reason"] == "Steps: 1 waiting for an answer"
    assert harness.next(PERSON)["hitl"] == {
        "run": RUN,
        "step": "pick",
        "pass": 1,
        "kind": "choose",
        "message": "Which?",
        "options": ["red", "blue"],
        "default": "blue",
        "required": False,
    }


def test_answer_is_recorded_and_readable_by_later_steps():
    harness = Harness(GATES)
    harness.respond("pick", "red", note="now")
    assert harness["pick"].answer == {
        "choice": "red",
        "note": "now",
        "at": 0,
        "channel": "test",
        "by": "ann",
    }
    assert harness.next(PERSON)["hitl"]["message"] == "Take red, now?"


def test_auto_approve_takes_defaults_and_never_a_required_approval():
    harness = Harness(GATES)
    assert harness.next(PERSON, autoApprove=True)["hitl"]["step"] == "must"
    assert harness["pick"].answer["choice"] == "blue"
    harness.respond("must", "no")
    assert harness.state("must", "") == "skipped succeeded"


def test_answer_that_does_not_match_a_waiting_gate_is_rejected():
    harness = Harness(GATES + "- {id: plain, needs: [], command: x}")
    for step, choice, number in [
        ("pick", "green", 1),
        ("pick", "red", 2),
        ("go", "yes", 1),
        ("plain", "yes", 1),
    ]:
        with raises_code(Code.INVALID_RESPONSE):
            harness.respond(step, choice, number)
    with raises_code(Code.STEP_NOT_FOUND):
        harness.respond("gone", "yes")


def test_answer_can_be_repeated_but_not_changed():
    harness = Harness(GATES)
    harness.respond("pick", "red", 1)
    lines = list(harness.lines)
    harness.respond("pick", "red")
    with raises_code(Code.REPEATED_RESPONSE):
        harness.respond("pick", "blue")
    assert harness.lines == lines


def test_cancel_stops_a_step_with_its_descendants_or_the_whole_run():
    child = "[{id: x, command: x}, {id: y, needs: x, command: x}]"
    harness = Harness("[{id: a, workflow: w}, {id: b, needs: [], command: x}]", w=child)
    harness.take_all()
    harness.cancel("a")
    harness.cancel("a")
    assert harness.state("a", "a.x", "a.y", "b") == "cancelled:cancelled " * 2 + "skipped leased"
    with raises_code(Code.INVALID_STATE):
        harness.cancel("a.y")
    harness.cancel()
    assert harness.next()["done"]["outcome"] == "cancelled"
