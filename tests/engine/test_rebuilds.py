"""Lost artifacts are rebuilt for the step that needs them, and nothing else is repeated."""

import json

import pytest

from runner.engine import rebuilds
from tests.engine.harness import BASE, Harness, changes, make_driver


def files(digest):
    return [{"path": "app", "mode": 0o644, "size": 1, "sha256": digest}]


def with_lost_files(build=None, ship=None, *, between=None, **reported):
    """Return a run in which `build` and `test` ran, and `ship` found the artifacts missing."""
    action = {} if "prompt" in (build or {}) else {"command": "make"}
    harness = Harness(
        [
            {"id": "build", "artifacts": ["app"], **action, **(build or {})},
            {
                "id": "test",
                "needs": "build",
                **(between or {"workspace": "checkout", "command": "x"}),
            },
            {"id": "ship", "needs": "test", "workspace": "read-only", "command": "x"}
            | (ship or {}),
        ]
    )
    harness.report(harness.take(), artifacts=files("old"), outputs={"v": 1}, **reported)
    if between:
        harness.respond("test", "yes")
    else:
        harness.report(harness.take())
    harness.report(harness.take(), "released", lost=["build"])
    return harness


def test_rebuild_replaces_only_the_builders_artifacts():
    harness = with_lost_files(ship={"once": True})
    lease = harness.take()
    assert (lease["step"], lease["rebuildFor"], lease["command"]) == ("build", "ship", "make")
    assert "once" not in lease
    harness.report(lease, "released")  # the step that waits for it has not begun
    harness.report(harness.take(), artifacts=files("new"), outputs={"v": 2})
    lease = harness.take()
    assert (lease["step"], lease["artifactsFrom"]) == ("ship", {"build": files("new")})
    harness.report(lease)
    assert (harness.state(), harness["build"].outputs) == ("succeeded", {"v": 1})
    assert {number for _, number in harness.run.nodes} == {1}


@pytest.mark.parametrize(("build", "start"), [({}, BASE), ({"prompt": "Do it"}, "buildP1")])
def test_rebuild_of_a_writing_step_runs_on_no_branch(build, start):
    harness = with_lost_files({"workspace": "new"} | build)
    workspace = (lease := harness.take())["workspace"]
    assert (workspace["start"], workspace["merge"], workspace["branch"]) == (start, [], None)
    assert "session" not in lease and ("were lost" in lease.get("prompt", "")) == bool(build)
    harness.report(lease, artifacts=files("new"), changes=changes(lease, "other"))
    assert harness.take()["workspace"]["start"] == harness["build"].tip == "buildP1"


def test_rebuild_in_a_shared_worktree_starts_at_the_builders_original_commit():
    harness = Harness("""
        - id: w
          workspace: new
          workflow:
            steps:
              - {id: edit, workspace: continue, command: x}
              - {id: build, needs: [], command: make, artifacts: [app]}
              - {id: more, needs: build, workspace: continue, command: x}
              - {id: ship, needs: more, command: x}
    """)
    harness.report(harness.take())
    harness.report(harness.take(), artifacts=files("old"))
    harness.report(harness.take())
    harness.report(harness.take(), "released", lost=["build"])
    assert harness.take()["workspace"]["start"] == "weditP1"


@pytest.mark.parametrize(
    ("build", "between", "words"),
    [
        ({"once": True}, None, "a `once` step"),
        ({"prompt": "Plan it"}, {"approve": "Good?"}, '"test" was answered'),
    ],
)
def test_builder_that_cannot_be_rebuilt_automatically_can_be_retried_by_name(build, between, words):
    harness = with_lost_files(build, between=between)
    assert (harness.play(), harness.state("ship")) == ([], "failed:missing_artifact")
    assert words in harness["ship"].failure["message"]
    harness.retry("build")
    assert harness.play(artifacts=files("new"))[0] == "build"
    assert harness.state("test") == ("waiting" if between else "succeeded")


def test_rebuild_waits_for_a_driver_that_meets_the_builders_requirements():
    harness = Harness("""
        - {id: build, command: make, artifacts: [app], requires: {labels: [big]}}
        - {id: ship, needs: build, command: x, requires: {labels: [near]}}
    """)
    big, near = make_driver("big", {"labels": ["big"]}), make_driver("near", {"labels": ["near"]})
    harness.play(driver=big, artifacts=files("old"))
    harness.report(harness.take(near), "released", near, lost=["build"])
    assert harness.held(near) == {"ship": ["label.big"]}
    found = Harness.of(harness.lines)
    found.do(lambda run: rebuilds.record_found(run, lambda _: True))
    assert found.play(driver=near) == ["ship"]
    assert harness.play(driver=big, artifacts=files("new")) == ["build"]
    assert harness.play(driver=near) == ["ship"]


def test_rebuild_uses_the_builders_limits_and_not_the_waiting_steps():
    build = {"prompt": "Do it", "timeout": "60s", "budget": {"tokens": 100}}
    harness = with_lost_files(build, {"timeout": "5s"}, tokens=90)
    lease = harness.take()
    assert lease["tokensLeft"] == 100
    harness.wait(59)
    harness.report(lease, artifacts=files("new"), tokens=80)
    harness.take()
    harness.wait(4)
    assert (harness.state("ship"), harness.summary()["tokens"]) == ("leased", 170)
    harness.wait(1)
    assert harness.state("ship") == "failed:timeout"


def test_steps_share_one_rebuild_and_its_failure_until_a_retry():
    harness = Harness("""
        - {id: build, command: make, artifacts: [app]}
        - {id: a, needs: build, command: x}
        - {id: b, needs: build, command: x}
    """)
    harness.report(harness.take(), artifacts=files("old"))
    harness.report(harness.take(), "released", lost=["build"])
    assert (harness.take_all(), harness.held()) == (["build"], {"b": ["artifacts"]})
    harness.report("a", "failed", artifacts=files("half"))
    assert (harness.play(), harness.state("b")) == ([], "failed:missing_artifact")
    harness.retry()
    assert harness.play(artifacts=files("new")) == ["build", "a", "b"]


def test_history_grows_linearly_when_many_items_are_rebuilt():
    flow = {
        "inputs": {"items": "json"},
        "steps": [
            {"id": "each", "for_each": "inputs.items", "command": "x", "artifacts": ["app"]},
            {"id": "join", "needs": "each", "command": "x"},
        ],
    }
    harness = Harness(flow, {"items": list(range(8))})
    for path in harness.take_all():
        harness.report(path, artifacts=files("old"))
    harness.report(lease := harness.take(), "released", lost=list(lease["artifactsFrom"]))
    assert len(harness.play(artifacts=files("new"))) == 9
    assert max(json.dumps(line).count("began") for line in harness.lines) == 3


def test_step_fails_when_its_artifacts_are_lost_too_often():
    harness = with_lost_files()
    for _ in range(rebuilds.MAX_LOSSES):
        harness.report(harness.take(), artifacts=files("new"))
        harness.report(harness.take(), "released", lost=["build"])
    assert harness.state("ship") == "failed:missing_artifact"


def test_driver_without_the_rebuild_capability_gets_no_rebuild():
    assert with_lost_files().play(driver=make_driver(without=["rebuild"])) == ["ship"]


def test_commit_reported_too_late_for_its_branch_is_recorded_as_a_stray():
    harness = Harness("""
        - id: w
          workspace: new
          workflow:
            ends: {done: succeeded}
            steps:
              - {id: slow, workspace: continue, command: x}
              - {id: quick, needs: [], workspace: checkout, command: x, end: done}
    """)
    harness.take_all()
    harness.report("w.quick")
    harness.report("w.slow", "released", changes=changes(harness.leases["w.slow"], "late"))
    assert (harness["w"].tip, list(harness.run.strays)) == (None, ["late"])
