"""A `once` step is not repeated by a job that has no record of it."""

import shutil

import pytest

from tests.rigs.repos import git

PAY = "steps: [{id: pay, once: true, command: mark pay}]"
ITEMS = """
inputs: {names: [string]}
steps:
  - {id: each, for_each: inputs.names, once: true, env: {N: "{{ item }}"}, command: mark $N}
"""
SCATTER = ("flow", "--scatter", "--inputs", '{"names": ["a", "b"]}')


def test_once_step_in_a_rerun_without_state_waits_for_a_manual_retry(pipeline):
    ci = pipeline(PAY)
    run = ci.job().run("flow").data["run"]
    git(ci.origin, "update-ref", "-d", f"refs/baton/runs/{run}")
    done = ci.job(attempt=2).run("flow", "--retry-failed", as_json=False)
    assert (done.status, ci.marks) == (1, ["pay"])
    assert f"baton retry {run} pay &&" in done.out
    assert ci.laptop()("retry", run, "pay").status == 0
    assert (ci.job(attempt=3).run("flow").status, ci.marks) == (0, ["pay", "pay"])


@pytest.mark.parametrize("is_given_its_handoff", [False, True])
def test_once_step_in_a_no_push_rerun_needs_the_last_handoff(pipeline, is_given_its_handoff):
    ci = pipeline("""
    steps:
      - {id: test, command: test -n "$OK"}
      - {id: pay, needs: test, once: true, command: mark pay}
    """)
    ci.job("start").run("flow", "--only", "none", "--handoff")
    (first := ci.job()).run("--no-push")
    done = ci.job(attempt=2, given=[first] * is_given_its_handoff, OK="yes").run("--no-push")
    assert done.steps["pay"]["code"] == (None if is_given_its_handoff else "interrupted")
    assert ci.marks == ["pay"] * is_given_its_handoff


def test_older_attempts_handoff_does_not_cover_the_last_gitlab_attempt(pipeline):
    ci = pipeline(PAY, platform="gitlab")
    (first := ci.job()).run("flow", "--no-push", "--only", "none")
    second, third = (ci.job(given=[first], CI_JOB_RETRY_COUNT=n) for n in (1, 2))
    assert [job.run("--no-push").status for job in (second, third)] == [0, 1]
    assert ci.marks == ["pay"]


def test_once_step_ignores_a_lost_attempt_that_could_not_have_run_it(pipeline):
    ci = pipeline(PAY.replace("once:", "requires: {labels: [prod]}, once:"))
    ci.job("start").run("flow", "--handoff")
    (agent := ci.job("agent", attempt=2)).run("--no-push", "--handoff")
    done = ci.job("release", attempt=2, given=[agent]).run("--labels", "prod")
    assert (done.status, ci.marks) == (0, ["pay"])


def test_shard_detects_its_lost_attempt_on_generic_ci(pipeline):
    ci = pipeline(ITEMS, platform="generic")
    (scatter := ci.job()).run(*SCATTER)
    one, two, again = (ci.job(given=[scatter]) for _ in range(3))
    for job, share in ((one, "1/2"), (two, "2/2"), (again, "1/2")):
        assert job.run("--shard", share).status == 0
    done = ci.job(given=[scatter, again, two]).run()
    assert (done.steps["each[0]"]["code"], done.steps["each[1]"]["code"]) == ("interrupted", None)
    assert ci.marks == ["a", "b"]


def test_merge_job_detects_a_shards_lost_later_attempt(pipeline):
    ci = pipeline(ITEMS)
    (scatter := ci.job("scatter")).run(*SCATTER)
    (idle := ci.job("shard", given=[scatter])).run("--shard", "1/1", "--only", "none")
    (lost := ci.job("shard", given=[scatter, idle], attempt=2)).run("--shard", "1/1")
    shutil.rmtree(lost.state)
    assert ci.job("merge", given=[scatter, idle], attempt=2).run().status == 1
    assert sorted(ci.marks) == ["a", "b"]


GATED = "steps: [{id: ok, approve: Go on}, {id: pay, needs: ok, once: true, command: mark pay}]"


def test_once_step_does_not_start_while_origin_rejects_the_run_ref(pipeline):
    ci = pipeline(GATED)
    run = ci.job().run("flow", "--park").data["run"]
    assert ci.laptop()("respond", run, "ok", "yes").status == 0
    ci.hook("echo 'Push freeze until ten.'; exit 1")
    done = ci.job().run("--run", run, as_json=False)
    assert (done.status, ci.marks, "Push freeze" in done.err) == (2, [], True)
    assert "token that may push" not in done.err
    ci.hook(None)
    assert (ci.job().run("--run", run).status, ci.marks) == (0, ["pay"])


def test_once_step_in_a_superseded_handoff_is_marked_interrupted(pipeline):
    ci = pipeline(GATED)
    run = ci.job().run("flow", "--park").data["run"]
    (first := ci.job()).run("--run", run, "--no-push", "--respond", "ok=yes")
    assert ci.laptop()("respond", run, "ok", "yes").status == 0
    done = ci.job(given=[first]).run("--run", run)
    assert (done.steps["pay"]["code"], ci.marks) == ("interrupted", ["pay"])
    assert ci.laptop()("retry", run, "pay").status == 0
    assert (ci.job(given=[first]).run("--run", run).status, ci.marks) == (0, ["pay", "pay"])
