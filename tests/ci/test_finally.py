"""In hand-written pipelines, `finally` runs once, in whichever job can still do it."""

import signal

import pytest

from tests.ci.forges import comment_job, replies, thread_job
from tests.cli.test_finally import ENDINGS, FINALLY, GATED, HELD, SPENDER, ending_of
from tests.rigs.baton import wait_until

WITH_KEY = "finally: [{id: drop, command: mark drop $DB, requires: {env: [DB]}}]\n"
SLOW = "finally: [{id: drop, command: 'hold drop; mark drop'}]\n"
FAILS_ONCE = "steps: [{id: a, command: 'mark a; test -n \"$MENDED\"'}]\n"
DB = {"DB": "the-database-key"}
DROPPED = "drop the-database-key"


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_job_that_lacks_its_secret_passes_and_a_later_job_runs_it(pipeline, ending):
    steps, status, code = ENDINGS[ending]
    ci = pipeline(steps + WITH_KEY, SPENDER)
    done = (first := ci.job()).run("flow", "--handoff", "--no-push")
    assert (done.status, done.data["pending_outcome"], ci.marks) == (0, status, [])
    assert "its finally steps are left to run" in first.summary
    done = ci.job("last", given=[first], **DB).run("--env", "DB", "--only", "a.inner")
    assert (done.status, *ending_of(done)) == (int(status == "failed"), status, code)
    assert (ci.marks, ci.refs("refs/baton/parked/")) == ([DROPPED], {})


def test_a_job_with_only_none_does_not_run_it_and_says_so(pipeline):
    ci = pipeline("""
        steps: [{id: a, workspace: new, command: echo db-7 > a; cp a $BATON_RUN_DIR, deliver: pr}]
        finally: [{id: drop, command: mark drop $(cat $BATON_RUN_DIR/a)}]
    """)
    (first := ci.job()).run("flow", "--handoff", "--no-push")
    done = ci.job("publish", given=[first]).run("--only", "none")
    assert (done.status, ci.marks, len(ci.forge.requests)) == (3, [], 1)
    assert "Its `finally` is left. Missing: only" in done.err
    assert (ci.job("last", given=[first]).run("--only", "finally").status, ci.marks) == (
        0,
        ["drop db-7"],
    )


def test_a_failed_teardown_leaves_the_job_green_and_is_reported(pipeline):
    ci = pipeline(ENDINGS["success"][0] + "finally: [{id: drop, command: 'false'}]")
    done = (job := ci.job()).run("flow")
    assert (done.status, job.outputs["status"]) == (0, "succeeded")
    assert "::warning" in done.err and "::error" not in done.err
    assert f"baton retry {done.data['run']} finally" in job.summary


def test_a_signal_or_max_duration_hands_the_run_on_and_tears_nothing_down_early(pipeline):
    ci = pipeline(HELD + SLOW)
    process = ci.job().start("flow", until="a")
    process.signal(signal.SIGTERM)
    assert process.finish().data["pending_outcome"] is None
    ci.release("a")
    done = ci.job("second").run("--max-duration", "2s", "--handoff")
    assert (done.status, done.data["pending_outcome"]) == (0, "succeeded")
    ci.release("drop")
    assert (ci.job("third").run().status, ci.marks) == (0, ["a", "a", "drop"])


def test_the_rerun_of_a_job_that_died_in_it_finishes_it_and_then_retries(pipeline):
    ci = pipeline(FAILS_ONCE + SLOW)
    process = ci.job().start("flow", until="drop")
    [run] = ci.refs("refs/baton/runs/")
    laptop = ci.laptop()
    wait_until(lambda: laptop("status", run, "--json").data["pending_outcome"])
    process.signal(signal.SIGKILL)
    process.finish()
    ci.close()  # the job's machine is gone, with all its processes
    ci.release("drop")
    done = (again := ci.job(attempt=2, MENDED="yes")).run("flow", "--takeover")
    assert (done.status, ci.marks) == (0, ["a", "drop", "a", "drop"])
    assert again.summary.count("### ") == 1 and again.outputs["status"] == "succeeded"


def test_a_cancel_from_a_laptop_stops_the_job_and_a_wake_runs_it(pipeline):
    ci = pipeline(HELD + FINALLY)
    ci.timings = {"renew": 0.2}
    process = ci.job().start("flow", until="a")
    [run] = ci.refs("refs/baton/runs/")
    said = ci.laptop()("cancel", run).out
    assert "left for the run's next `baton ci` job" in said and f"baton resume {run}" in said
    assert (process.finish().error["code"], ci.marks) == ("claim_lost", ["a"])
    assert f"baton cancel {run} finally" in ci.laptop()("cancel", run).out
    assert "`finally` is left" in ci.laptop()("clean", run, "--remote").err
    done = ci.job("wake", pipeline=8, event="schedule").run("--wake")
    assert (done.data["status"], ci.marks) == ("cancelled", ["a", "drop"])
    assert not ci.refs("refs/baton/parked/")


def test_a_wake_cancels_the_run_of_a_cancelled_pipeline_and_runs_it(pipeline):
    ci = pipeline(HELD + FINALLY)
    ci.forge.add_pipeline(id=7, status="canceled")
    assert ci.job().run("flow", "--only", "none", "--handoff").status == 0
    done = ci.job("wake", pipeline=8, event="schedule").run("--wake")
    assert (done.data["status"], ci.marks) == ("cancelled", ["drop"])


def test_a_cancel_comment_runs_it_and_only_one_that_names_it_stops_it(pipeline):
    ci = pipeline(GATED + WITH_KEY)
    assert thread_job(ci).run("flow", "--park").status == 0
    for text in ("/baton cancel", "/baton cancel", "/baton retry"):
        assert comment_job(ci, text).run("--handoff").data["pending_outcome"] == "cancelled"
    again, early = replies(ci)
    assert "/baton cancel finally" in again and "Post this again" in early
    done = comment_job(ci, "/baton cancel finally").run()
    assert (done.data["status"], done.data["stopped_in_finally"]) == ("cancelled", ["finally"])
    done = comment_job(ci, "/baton retry finally", **DB).run("--env", "DB")
    assert (done.data["status"], ci.marks) == ("cancelled", [DROPPED])


FAN = """
inputs: {names: [string]}
defaults: {inputs: {names: [a, b]}}
steps: [{id: each, for_each: inputs.names, env: {N: "{{ item }}"}, command: mark $N}]
"""


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_no_shard_runs_it_and_the_merging_job_does(pipeline, is_cancelled):
    ci = pipeline(FAN + FINALLY)
    run = (scatter := ci.job("scatter")).run("flow", "--scatter").data["run"]
    if is_cancelled:
        ci.laptop()("cancel", run)
    shard, items = ci.job("shard", given=[scatter]), [] if is_cancelled else ["a", "b"]
    assert (shard.run("--shard", "1/1", "--max-parallel", "1").status, ci.marks) == (0, items)
    done = ci.job("merge", given=[scatter, shard]).run()
    assert (done.status, ci.marks) == (int(is_cancelled), [*items, "drop"])


def test_shards_have_nothing_to_do_if_the_run_failed_before_its_scatter(pipeline):
    ci = pipeline(ENDINGS["failure"][0] + WITH_KEY)
    assert (scatter := ci.job("scatter")).run("flow", "--scatter").status == 0
    assert ci.job("shard", given=[scatter], **DB).run("--shard", "1/1", "--env", "DB").status == 0
    assert ci.marks == []
    assert (ci.job("merge", **DB).run("--env", "DB").status, ci.marks) == (1, [DROPPED])
