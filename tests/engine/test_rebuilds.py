"""Lost files are built again for the step that needs them, and nothing else is repeated."""

import json

import pytest

from runner.engine import rebuilds
from tests.engine.harness import BASE, Bench, changes, offer


def files(digest):
    return [{"path": "app", "mode": 0o644, "size": 1, "sha256": digest}]


def with_lost_files(build=None, ship=None, *, between=None, **reported):
    """`build` has run, and so has `test`. The driver of `ship` has found the files gone."""
    action = {} if "prompt" in (build or {}) else {"command": "make"}
    bench = Bench(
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
    bench.report(bench.take(), artifacts=files("old"), outputs={"v": 1}, **reported)
    if between:
        bench.respond("test", "yes")
    else:
        bench.report(bench.take())
    bench.report(bench.take(), "released", lost=["build"])
    return bench


def test_only_the_files_of_a_rebuild_count():
    bench = with_lost_files(ship={"once": True})
    lease = bench.take()
    assert (lease["step"], lease["rebuildFor"], lease["command"]) == ("build", "ship", "make")
    assert "once" not in lease
    bench.report(lease, "released")  # the step that waits for it has not begun
    bench.report(bench.take(), artifacts=files("new"), outputs={"v": 2})
    lease = bench.take()
    assert (lease["step"], lease["artifactsFrom"]) == ("ship", {"build": files("new")})
    bench.report(lease)
    assert (bench.state(), bench["build"].outputs) == ("succeeded", {"v": 1})
    assert {number for _, number in bench.run.nodes} == {1}


@pytest.mark.parametrize(("build", "start"), [({}, BASE), ({"prompt": "Do it"}, "buildP1")])
def test_a_builder_that_committed_runs_again_on_no_branch(build, start):
    bench = with_lost_files({"workspace": "new"} | build)
    place = (lease := bench.take())["workspace"]
    assert (place["start"], place["merge"], place["branch"]) == (start, [], None)
    assert "session" not in lease and ("were lost" in lease.get("prompt", "")) == bool(build)
    bench.report(lease, artifacts=files("new"), changes=changes(lease, "other"))
    assert bench.take()["workspace"]["start"] == bench["build"].tip == "buildP1"


def test_a_builder_in_a_copy_sees_the_commit_that_it_saw_before():
    bench = Bench("""
        - id: w
          workspace: new
          workflow:
            steps:
              - {id: edit, workspace: continue, command: x}
              - {id: build, needs: [], command: make, artifacts: [app]}
              - {id: more, needs: build, workspace: continue, command: x}
              - {id: ship, needs: more, command: x}
    """)
    bench.report(bench.take())
    bench.report(bench.take(), artifacts=files("old"))
    bench.report(bench.take())
    bench.report(bench.take(), "released", lost=["build"])
    assert bench.take()["workspace"]["start"] == "weditP1"


@pytest.mark.parametrize(
    ("build", "between", "words"),
    [
        ({"once": True}, None, "a `once` step"),
        ({"prompt": "Plan it"}, {"approve": "Good?"}, '"test" was answered'),
    ],
)
def test_what_may_not_run_again_unasked_can_be_named_in_a_retry(build, between, words):
    bench = with_lost_files(build, between=between)
    assert (bench.play(), bench.state("ship")) == ([], "failed:missing_artifact")
    assert words in bench["ship"].failure["message"]
    bench.retry("build")
    assert bench.play(artifacts=files("new"))[0] == "build"
    assert bench.state("test") == ("waiting" if between else "succeeded")


def test_a_rebuild_has_the_builders_needs_and_waits_for_a_driver_that_meets_them():
    bench = Bench("""
        - {id: build, command: make, artifacts: [app], requires: {labels: [big]}}
        - {id: ship, needs: build, command: x, requires: {labels: [near]}}
    """)
    big, near = offer("big", {"labels": ["big"]}), offer("near", {"labels": ["near"]})
    bench.play(driver=big, artifacts=files("old"))
    bench.report(bench.take(near), "released", near, lost=["build"])
    assert bench.held(near) == {"ship": ["label.big"]}
    found = Bench.of(bench.lines)
    found.do(lambda run: rebuilds.note_found(run, lambda _: True))
    assert found.play(driver=near) == ["ship"]
    assert bench.play(driver=big, artifacts=files("new")) == ["build"]
    assert bench.play(driver=near) == ["ship"]


def test_a_rebuild_has_the_builders_limits_and_uses_up_none_of_the_other_steps():
    build = {"prompt": "Do it", "timeout": "60s", "budget": {"tokens": 100}}
    bench = with_lost_files(build, {"timeout": "5s"}, tokens=90)
    lease = bench.take()
    assert lease["tokensLeft"] == 100
    bench.wait(59)
    bench.report(lease, artifacts=files("new"), tokens=80)
    bench.take()
    bench.wait(4)
    assert (bench.state("ship"), bench.summary()["tokens"]) == ("leased", 170)
    bench.wait(1)
    assert bench.state("ship") == "failed:timeout"


def test_many_steps_share_one_rebuild_and_its_failure_until_a_retry():
    bench = Bench("""
        - {id: build, command: make, artifacts: [app]}
        - {id: a, needs: build, command: x}
        - {id: b, needs: build, command: x}
    """)
    bench.report(bench.take(), artifacts=files("old"))
    bench.report(bench.take(), "released", lost=["build"])
    assert (bench.take_all(), bench.held()) == (["build"], {"b": ["artifacts"]})
    bench.report("a", "failed", artifacts=files("half"))
    assert (bench.play(), bench.state("b")) == ([], "failed:missing_artifact")
    bench.retry()
    assert bench.play(artifacts=files("new")) == ["build", "a", "b"]


def test_the_history_of_rebuilding_many_items_grows_in_step_with_them():
    flow = {
        "inputs": {"items": "json"},
        "steps": [
            {"id": "each", "for_each": "inputs.items", "command": "x", "artifacts": ["app"]},
            {"id": "join", "needs": "each", "command": "x"},
        ],
    }
    bench = Bench(flow, {"items": list(range(8))})
    for path in bench.take_all():
        bench.report(path, artifacts=files("old"))
    bench.report(lease := bench.take(), "released", lost=list(lease["artifactsFrom"]))
    assert len(bench.play(artifacts=files("new"))) == 9
    assert max(json.dumps(line).count("began") for line in bench.lines) == 3


def test_a_driver_that_always_loses_them_does_not_build_for_ever():
    bench = with_lost_files()
    for _ in range(rebuilds.MAX_LOSSES):
        bench.report(bench.take(), artifacts=files("new"))
        bench.report(bench.take(), "released", lost=["build"])
    assert bench.state("ship") == "failed:missing_artifact"


def test_a_driver_that_does_not_say_it_can_is_given_no_rebuild():
    assert with_lost_files().play(driver=offer(without=["rebuild"])) == ["ship"]


def test_a_commit_that_is_reported_too_late_for_its_branch_is_recorded():
    bench = Bench("""
        - id: w
          workspace: new
          workflow:
            ends: {done: succeeded}
            steps:
              - {id: slow, workspace: continue, command: x}
              - {id: quick, needs: [], workspace: checkout, command: x, end: done}
    """)
    bench.take_all()
    bench.report("w.quick")
    bench.report("w.slow", "released", changes=changes(bench.leases["w.slow"], "late"))
    assert (bench["w"].tip, list(bench.run.strays)) == (None, ["late"])
