"""Delivery: an extra lease on the step, which its dependents wait for."""

import pytest

from tests.engine.harness import RUN, Harness, changes, make_driver

ONE = """
- {id: a, workspace: new, command: x, deliver: pr}
- {id: b, needs: a, prompt: '{{ steps.a.changes.pr_url }}'}
"""


def test_delivery_waits_for_a_capable_driver_and_blocks_dependents():
    harness = Harness(ONE)
    assert harness.report(harness.take())["cleanup"]
    assert harness.held(make_driver(can={"deliver": ["push"]})) == {"a": ["deliver"]}
    assert harness.state("a", "b") == "delivering pending"
    other = make_driver("m2")
    harness.report(harness.take(other), "released", other)
    lease = harness.take(other)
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
    harness.report(lease, driver=other, pr_url="https://forge.test/1")
    assert harness.take()["prompt"] == "https://forge.test/1"


def test_step_without_commits_succeeds_without_a_delivery():
    harness = Harness(ONE)
    lease = harness.take()
    harness.report(lease, changes=changes(lease, "base"))
    assert harness.state("a") == "succeeded"


def test_delivery_fields_are_rendered_for_each_item():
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
    harness = Harness(flow, {"n": ["p", "q"]})
    assert harness.play(pr_url="u") == ["each[0]"] * 2 + ["each[1]"] * 2
    spec = harness.leases["each[1]"]["deliver"]
    assert (spec["title"], spec["labels"], spec["key"], spec["draft"]) == (
        "Bump q",
        ["q"],
        "k-q",
        True,
    )


def test_delivery_targets_the_nearest_delivered_branch():
    harness = Harness("""
    - {id: a, workspace: new, command: x, deliver: pr}
    - {id: b, needs: a, workspace: new, command: x, deliver: pr}
    - {id: c, needs: b, workspace: new, command: x}
    - {id: d, needs: c, workspace: new, deliver: pr, workflow: {steps: [{id: p, prompt: x}]}}
    - {id: e, needs: d, workspace: new, command: x, deliver: push}
    """)
    harness.play(pr_url="u")
    targets = [harness.leases[step]["deliver"]["target"] for step in "abde"]
    assert targets == ["main", f"baton/{RUN}/a/p1", f"baton/{RUN}/b/p1", f"baton/{RUN}/d/p1"]


@pytest.mark.parametrize(
    ("code", "action"), [("delivery_failed", "deliver"), ("protected_path", "command")]
)
def test_retry_repeats_only_the_delivery_unless_a_protected_path_was_changed(code, action):
    harness = Harness(ONE)
    harness.report(harness.take())
    harness.report(harness.take(), "failed", failure={"code": code, "message": "No."})
    assert harness.state("a", "b") == f"failed:{code} skipped"
    harness.retry()
    assert action in harness.take()


@pytest.mark.parametrize("action", ["command: x", "workflow: {steps: [{id: p, prompt: x}]}"])
def test_retry_after_a_cancel_before_delivery_only_delivers(action):
    harness = Harness(ONE.replace("command: x", action))
    harness.report(harness.take())
    harness.cancel()
    harness.retry()
    assert harness.take()["deliver"]["branch"] == f"baton/{RUN}/a/p1"


def test_retry_after_a_timeout_during_delivery_only_delivers():
    harness = Harness(ONE.replace("command: x", "command: x, timeout: 10s"))
    harness.report(harness.take())
    first = harness.take()
    harness.wait(10)
    assert harness.state("a") == "failed:timeout"
    harness.retry()
    assert harness.take()["deliver"] == first["deliver"]


def test_retry_of_a_leased_delivery_only_delivers():
    harness = Harness(ONE)
    harness.report(harness.take())
    first = harness.take()
    harness.retry("a")
    answer = harness.next()
    assert (answer["cancelled"], answer["lease"]["deliver"]) == (
        [first["attempt"]],
        first["deliver"],
    )


def target_of_push(harness, **delivered):
    """Play the run, opening each pull request, and return the target of the first push."""
    while lease := harness.take():
        if "deliver" not in lease:
            unchanged = lease.get("command") == "true"
            start = lease["workspace"]["start"]
            harness.report(lease, **({"changes": changes(lease, start)} if unchanged else {}))
        elif lease["deliver"]["kind"] == "push":
            return lease["deliver"]["target"]
        else:
            harness.report(lease, pr_url="u", **delivered)
    return None


def test_push_targets_the_branch_of_a_pull_request_found_by_key():
    harness = Harness("""
    - {id: a, workspace: new, command: x, deliver: {key: k}}
    - {id: b, needs: a, workspace: new, command: x, deliver: push}
    """)
    delivered = {"result": "updated", "branch": "baton/earlier/a/p1"}
    assert target_of_push(harness, delivery=delivered) == "baton/earlier/a/p1"


def test_push_finds_the_pull_request_when_two_branches_share_a_commit():
    harness = Harness("""
    - {id: build, workspace: new, command: x}
    - {id: ship, needs: build, workspace: new, command: "true", deliver: pr}
    - {id: repair, needs: [build, ship], workspace: new, command: x, deliver: push}
    """)
    assert target_of_push(harness) == f"baton/{RUN}/ship/p1"


def test_push_finds_a_pull_request_that_an_inner_step_merged():
    harness = Harness("""
    - id: all
      workspace: new
      deliver: push
      workflow:
        steps:
          - {id: part, workspace: new, command: x, deliver: pr}
          - {id: rest, needs: part, prompt: x}
    """)
    assert target_of_push(harness) == f"baton/{RUN}/all.part/p1"


def test_push_to_a_pull_request_waits_for_a_driver_with_a_forge_token():
    harness = Harness("""
    - {id: a, workspace: new, command: x, deliver: pr}
    - {id: b, needs: a, workspace: new, command: x, deliver: push}
    """)
    for fields in {}, {"pr_url": "u"}, {}:
        harness.report(harness.take(), **fields)
    assert harness.held(make_driver(can={"deliver": ["push"]})) == {"b": ["deliver"]}


def test_step_that_adds_nothing_to_pushed_commits_is_not_delivered():
    harness = Harness("""
    - {id: a, workspace: new, command: x, deliver: push}
    - {id: b, needs: a, workspace: new, command: x, deliver: pr}
    """)
    harness.report(harness.take())
    harness.report(harness.take(), delivery={"result": "pushed"})
    lease = harness.take()
    harness.report(lease, changes=changes(lease, "aP1"))
    assert harness.state("b") == "succeeded"
