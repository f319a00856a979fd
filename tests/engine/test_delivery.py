"""A step that delivers is leased once more, and what needs it waits."""

import pytest

from tests.engine.harness import RUN, Bench, changes, offer

ONE = """
- {id: a, workspace: new, command: x, deliver: pr}
- {id: b, needs: a, prompt: '{{ steps.a.changes.pr_url }}'}
"""


def test_a_delivery_waits_for_a_driver_that_can_and_holds_its_dependents():
    bench = Bench(ONE)
    assert bench.report(bench.take())["cleanup"]
    assert bench.held(offer(can={"deliver": ["push"]})) == {"a": ["deliver"]}
    assert bench.state("a", "b") == "delivering pending"
    other = offer("m2")
    bench.report(bench.take(other), "released", other)
    lease = bench.take(other)
    assert "command" not in lease
    assert lease["deliver"] == {
        "kind": "pr",
        "branch": f"baton/{RUN}/a/p1",
        "commit": "aP1",
        "target": "main",
        "title": "main: a",
        "body": "",
        "draft": False,
        "labels": [],
        "key": None,
    }
    bench.report(lease, driver=other, pr_url="https://forge.test/1")
    assert bench.take()["prompt"] == "https://forge.test/1"


def test_with_no_change_there_is_nothing_to_deliver():
    bench = Bench(ONE)
    lease = bench.take()
    bench.report(lease, changes=changes(lease, "base"))
    assert bench.state("a") == "succeeded"


def test_each_item_delivers_with_its_own_filled_in_fields():
    flow = """
    inputs: {n: json}
    steps:
      - id: each
        for_each: inputs.n
        workspace: new
        command: x
        deliver:
          {title: "Bump {{ item }}", draft: true, labels: ["{{ item }}"], key: "k-{{ item }}"}
    """
    bench = Bench(flow, {"n": ["p", "q"]})
    assert bench.play(pr_url="u") == ["each[0]"] * 2 + ["each[1]"] * 2
    spec = bench.leases["each[1]"]["deliver"]
    assert (spec["title"], spec["labels"], spec["key"], spec["draft"]) == (
        "Bump q",
        ["q"],
        "k-q",
        True,
    )


def test_a_request_and_a_push_target_the_nearest_delivered_branch():
    bench = Bench("""
    - {id: a, workspace: new, command: x, deliver: pr}
    - {id: b, needs: a, workspace: new, command: x, deliver: pr}
    - {id: c, needs: b, workspace: new, command: x}
    - {id: d, needs: c, workspace: new, deliver: pr, workflow: {steps: [{id: p, prompt: x}]}}
    - {id: e, needs: d, workspace: new, command: x, deliver: push}
    """)
    bench.play(pr_url="u")
    targets = [bench.leases[step]["deliver"]["target"] for step in "abde"]
    assert targets == ["main", f"baton/{RUN}/a/p1", f"baton/{RUN}/b/p1", f"baton/{RUN}/d/p1"]


@pytest.mark.parametrize(
    ("code", "action"), [("delivery_failed", "deliver"), ("protected_path", "command")]
)
def test_a_retry_only_delivers_again_unless_the_commit_itself_was_refused(code, action):
    bench = Bench(ONE)
    bench.report(bench.take())
    bench.report(bench.take(), "failed", failure={"code": code, "message": "No."})
    assert bench.state("a", "b") == f"failed:{code} skipped"
    bench.retry()
    assert action in bench.take()


@pytest.mark.parametrize("action", ["command: x", "workflow: {steps: [{id: p, prompt: x}]}"])
def test_finished_work_is_not_redone_when_the_run_stopped_before_its_delivery_began(action):
    bench = Bench(ONE.replace("command: x", action))
    bench.report(bench.take())
    bench.cancel()
    bench.retry()
    assert bench.take()["deliver"]["branch"] == f"baton/{RUN}/a/p1"


def test_finished_work_is_not_redone_after_a_timeout_during_its_delivery():
    bench = Bench(ONE.replace("command: x", "command: x, timeout: 10s"))
    bench.report(bench.take())
    first = bench.take()
    bench.wait(10)
    assert bench.state("a") == "failed:timeout"
    bench.retry()
    assert bench.take()["deliver"] == first["deliver"]


def test_retrying_a_delivery_that_is_under_way_only_delivers_again():
    bench = Bench(ONE)
    bench.report(bench.take())
    first = bench.take()
    bench.retry("a")
    answer = bench.next()
    assert (answer["cancelled"], answer["lease"]["deliver"]) == (
        [first["attempt"]],
        first["deliver"],
    )


def target_of_push(bench, **delivered):
    """Plays the run, with a request for each `deliver: pr`."""
    while lease := bench.take():
        if "deliver" not in lease:
            unchanged = lease.get("command") == "true"
            start = lease["workspace"]["start"]
            bench.report(lease, **({"changes": changes(lease, start)} if unchanged else {}))
        elif lease["deliver"]["kind"] == "push":
            return lease["deliver"]["target"]
        else:
            bench.report(lease, pr_url="u", **delivered)
    return None


def test_a_push_goes_to_the_branch_of_a_request_that_a_key_found():
    bench = Bench("""
    - {id: a, workspace: new, command: x, deliver: {key: k}}
    - {id: b, needs: a, workspace: new, command: x, deliver: push}
    """)
    delivered = {"result": "updated", "branch": "baton/earlier/a/p1"}
    assert target_of_push(bench, delivery=delivered) == "baton/earlier/a/p1"


def test_a_push_sees_a_request_for_a_commit_that_another_branch_has_too():
    bench = Bench("""
    - {id: build, workspace: new, command: x}
    - {id: ship, needs: build, workspace: new, command: "true", deliver: pr}
    - {id: repair, needs: [build, ship], workspace: new, command: x, deliver: push}
    """)
    assert target_of_push(bench) == f"baton/{RUN}/ship/p1"


def test_a_push_sees_a_request_that_was_merged_into_its_copy_midway():
    bench = Bench("""
    - id: all
      workspace: new
      deliver: push
      workflow:
        steps:
          - {id: part, workspace: new, command: x, deliver: pr}
          - {id: rest, needs: part, prompt: x}
    """)
    assert target_of_push(bench) == f"baton/{RUN}/all.part/p1"


def test_a_push_to_a_request_waits_for_a_driver_with_a_forge_token():
    bench = Bench("""
    - {id: a, workspace: new, command: x, deliver: pr}
    - {id: b, needs: a, workspace: new, command: x, deliver: push}
    """)
    for fields in {}, {"pr_url": "u"}, {}:
        bench.report(bench.take(), **fields)
    assert bench.held(offer(can={"deliver": ["push"]})) == {"b": ["deliver"]}


def test_work_that_was_pushed_is_not_delivered_again_by_a_step_that_adds_nothing():
    bench = Bench("""
    - {id: a, workspace: new, command: x, deliver: push}
    - {id: b, needs: a, workspace: new, command: x, deliver: pr}
    """)
    bench.report(bench.take())
    bench.report(bench.take(), delivery={"result": "pushed"})
    lease = bench.take()
    bench.report(lease, changes=changes(lease, "aP1"))
    assert bench.state("b") == "succeeded"
