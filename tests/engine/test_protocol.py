"""`next`, `report`, `respond` and `cancel`, with the run saved and loaded after each."""

import pytest

from runner.engine import leasing
from runner.errors import Code
from tests.engine.harness import RUN, Bench, changes, offer, refused

ONE = "[{id: a, command: x}]"
TWO = "[{id: a, command: x}, {id: b, needs: [], command: y}]"
WRITER = "[{id: a, workspace: new, command: x}]"
OTHER, PERSON = offer("m2"), offer(can={"hitl": True})


def test_a_lease_has_the_filled_in_step():
    flow = """
    inputs: {who: string}
    steps: [{id: a, command: 'echo $W', env: {W: 'to {{ inputs.who }}'}, output: {n: number}}]
    """
    lease = Bench(flow, {"who": "{{ all }}"}).take()
    assert lease.pop("attempt")
    base = {"ref": "main", "commit": "base"}
    place = {"mode": "checkout", "base": base, "start": None, "merge": [], "branch": None}
    assert lease == {
        "run": RUN,
        "step": "a",
        "pass": 1,
        "revision": 3,
        "output": {"n": "number"},
        "command": "echo $W",
        "env": {"W": "to {{ all }}"},
        "unenforced": [],
        "workspace": place | {"configFrom": "base"},
        "envScope": {"provide": [], "withhold": []},
    }


@pytest.mark.parametrize("inputs", [{}, {"n": True}, {"n": 1, "more": 2}])
def test_wrong_inputs_make_no_run(inputs):
    with refused(Code.INVALID_INPUTS):
        Bench("{inputs: {n: number}, steps: [{id: a, command: x}]}", inputs)


def test_steps_are_offered_in_file_order_with_a_childs_in_its_place():
    child = "[{id: x, command: x}, {id: y, needs: [], command: x}]"
    bench = Bench("[{id: z, workflow: w}, {id: a, needs: [], command: x}]", w=child)
    assert bench.take_all() == ["z.x", "z.y", "a"]


def test_done_has_the_end_and_the_failure():
    bench = Bench("{ends: {bad: failed}, steps: [{id: a, command: x, end: bad}]}")
    bench.play()
    done = bench.next()["done"]
    assert (done["outcome"], done["end"], done["failure"]["code"]) == (
        "failed",
        "bad",
        "failed_end",
    )


def test_a_lease_that_running_omits_comes_back_the_same_even_when_no_more_are_wanted():
    bench = Bench(TWO)
    lease = bench.take()
    assert bench.next(running=[], canTakeLease=False)["lease"] == lease
    assert "wait" in bench.next(canTakeLease=False)


def test_a_handed_back_lease_that_no_longer_qualifies_is_cancelled():
    bench = Bench("[{id: a, once: true, command: x, requires: {labels: [gpu]}}]")
    lease = bench.take(offer(can={"labels": ["gpu"]}))
    assert "done" in bench.next(running=[])
    with refused(Code.LEASE_CANCELLED):
        bench.report(lease)
    # The driver may have begun it before it restarted.
    assert bench.state("a") == "failed:interrupted"


def test_a_handed_back_lease_whose_key_is_gone_fails():
    bench = Bench("[{id: a, command: x, requires: {env: [K]}}]")
    bench.take(offer(keys={"K"}))
    assert bench.next(running=[])["done"]["failure"]["code"] == "missing_env"


def test_a_freed_step_goes_to_another_driver_in_the_same_pass():
    bench = Bench("[{id: a, command: x, requires: {labels: [gpu]}}]")
    first = bench.take(offer(can={"labels": ["gpu"]}))
    assert bench.next(running=[])["wait"]["held"][0]["missing"] == ["label.gpu"]
    second = bench.take(offer("m2", {"labels": ["gpu"]}))
    assert (second["pass"], second["attempt"] != first["attempt"]) == (1, True)


def test_several_drivers_hold_leases_and_report_in_any_order():
    bench = Bench(TWO)
    first, second = bench.take(), bench.take(OTHER)
    assert (first["step"], second["step"]) == ("a", "b")
    assert bench.next()["wait"] == {"reason": "Steps: 2 under way", "held": []}
    assert bench.next(OTHER, running=[second["attempt"], first["attempt"], "x"])["cancelled"] == [
        first["attempt"],
        "x",
    ]
    assert bench.report(second, driver=OTHER)["revision"] == bench.run.revision
    bench.report(first)
    assert bench.state() == "succeeded"


def test_the_machine_caps_a_drivers_open_leases():
    bench = Bench(TWO)
    assert bench.take_all(offer(max_leases=1)) == ["a"]
    assert bench.take_all(offer("m2", max_leases=1)) == ["b"]


def test_taking_a_run_over_frees_only_the_departed_drivers_leases():
    bench = Bench(TWO)
    bench.take(), bench.take(OTHER)
    bench.do(lambda run: leasing.release_drivers(run, lambda driver: driver["machine"] == "m1"))
    assert bench.state("a", "b") == "pending leased"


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
def test_a_refused_report_changes_nothing(flow, wrong, code):
    bench = Bench(flow)
    lease, lines = bench.take(), list(bench.lines)
    if wrong.get("changes") is not None:
        wrong = {"changes": changes(lease, "c1") | wrong["changes"]}
    with refused(code):
        bench.report(lease, **wrong)
    assert bench.lines == lines
    bench.report(lease)
    with refused(Code.REPEATED_REPORT):
        bench.report(lease)


def test_a_released_step_comes_back_in_the_same_pass():
    bench = Bench(ONE)
    first = bench.take()
    bench.report(first, "released")
    second = bench.take()
    assert (second["pass"], second["attempt"] != first["attempt"]) == (1, True)


@pytest.mark.parametrize(
    "take_away",
    [
        lambda bench: bench.report("ends"),
        lambda bench: bench.report("breaks"),
        lambda bench: bench.report("spends", tokens=11),
        lambda bench: bench.cancel("a"),
        lambda bench: bench.cancel(),
        lambda bench: bench.retry("a"),
        lambda bench: setattr(bench, "now", 60),
    ],
    ids=["end", "break", "budget", "cancel", "cancel-run", "retry", "deadline"],
)
def test_a_cancelled_attempt_may_only_be_released(take_away):
    bench = Bench("""
    ends: {over: succeeded}
    budget: {tokens: 10}
    steps:
      - {id: a, prompt: x, workspace: new, timeout: 1m}
      - {id: ends, needs: [], command: x, end: over}
      - {id: breaks, needs: [], command: x, break: 'true'}
      - {id: spends, needs: [], prompt: x}
    """)
    bench.take_all()
    lease = bench.leases["a"]
    take_away(bench)
    with refused(Code.LEASE_CANCELLED):
        bench.report(lease)
    assert lease["attempt"] in bench.next(canTakeLease=False)["cancelled"]
    status, session = bench.run.nodes["a", 1].status, {"tool": "t", "id": "1", "how": "fresh"}
    left = {"tokens": 3, "session": session, "changes": changes(lease, "c1")}
    bench.report(lease, "released", outputs={"x": 1}, log="text", **left)
    node = bench.run.nodes["a", 1]
    assert (node.spent, node.session, node.changes) == tuple(left.values())
    assert (node.status, node.outputs, node.log) == (status, None, None)


@pytest.mark.parametrize(
    ("outputs", "words"),
    [({"n": True}, "n"), (None, "output"), ({"n": 1, "x": "x" * 2**24}, "16 MiB")],
    ids=["mistyped", "absent", "too-large"],
)
def test_outputs_that_do_not_fit_fail_the_step(outputs, words):
    bench = Bench("[{id: a, command: x, output: {n: number}}]")
    bench.play(outputs=outputs)
    assert (bench.state("a"), bench["a"].outputs) == ("failed:invalid_output", None)
    assert words in bench["a"].failure["message"]


def test_later_steps_read_the_code_and_the_end_of_the_log():
    bench = Bench("""
    - {id: a, command: x}
    - {id: b, needs: a, if: always(), prompt: "{{ steps.a.code }} {{ steps.a.log }}"}
    """)
    bench.report(
        bench.take(), "failed", log="é" * 9000 + "!", failure={"code": "odd", "message": ""}
    )
    assert bench.take()["prompt"] == "odd " + "é" * 8191 + "!"


GATES = """
- {id: pick, choose: {message: "Which?", options: [red, blue], default: blue}}
- {id: go, needs: pick, approve: "Take {{ steps.pick.choice }}, {{ steps.pick.note }}?"}
- {id: must, needs: go, approve: {message: "Sure?", required: true}, command: x}
"""


def test_a_gate_is_put_only_to_a_driver_with_a_person():
    bench = Bench(GATES)
    assert bench.next()["wait"]["reason"] == "Steps: 1 waiting for an answer"
    assert bench.next(PERSON)["hitl"] == {
        "run": RUN,
        "step": "pick",
        "pass": 1,
        "kind": "choose",
        "message": "Which?",
        "options": ["red", "blue"],
        "default": "blue",
        "required": False,
    }
    bench.respond("pick", "red", note="now")
    assert bench["pick"].answer == {
        "choice": "red",
        "note": "now",
        "at": 0,
        "channel": "test",
        "by": "ann",
    }
    assert bench.next(PERSON)["hitl"]["message"] == "Take red, now?"


def test_auto_approve_takes_defaults_and_never_a_required_approval():
    bench = Bench(GATES)
    assert bench.next(PERSON, autoApprove=True)["hitl"]["step"] == "must"
    assert bench["pick"].answer["choice"] == "blue"
    bench.respond("must", "no")
    assert bench.state("must", "") == "skipped succeeded"


def test_an_answer_must_fit_its_gate():
    bench = Bench(GATES + "- {id: plain, needs: [], command: x}")
    for step, choice, number in [
        ("pick", "green", 1),
        ("pick", "red", 2),
        ("go", "yes", 1),
        ("plain", "yes", 1),
    ]:
        with refused(Code.INVALID_RESPONSE):
            bench.respond(step, choice, number)
    with refused(Code.STEP_NOT_FOUND):
        bench.respond("gone", "yes")
    bench.respond("pick", "red", 1)
    lines = list(bench.lines)
    bench.respond("pick", "red")
    with refused(Code.REPEATED_RESPONSE):
        bench.respond("pick", "blue")
    assert bench.lines == lines


def test_cancel_stops_a_step_and_all_inside_it_or_the_run():
    child = "[{id: x, command: x}, {id: y, needs: x, command: x}]"
    bench = Bench("[{id: a, workflow: w}, {id: b, needs: [], command: x}]", w=child)
    bench.take_all()
    bench.cancel("a")
    bench.cancel("a")
    assert bench.state("a", "a.x", "a.y", "b") == "cancelled:cancelled " * 2 + "skipped leased"
    with refused(Code.INVALID_STATE):
        bench.cancel("a.y")
    bench.cancel()
    assert bench.next()["done"]["outcome"] == "cancelled"
