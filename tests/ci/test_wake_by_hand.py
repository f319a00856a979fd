"""`baton ci --wake` in a hand-written pipeline, and on a generic CI, drives the runs itself."""

import pytest

from tests.ci.forges import replies
from tests.ci.generated import Generated
from tests.ci.living import FOLLOW, listed

PAUSE = """
    steps:
      - {id: pause, wait: {up_to: 10m}}
      - {id: after, needs: pause, command: mark after}
"""


def test_a_generic_ci_wakes_each_run_whose_time_has_come(pipeline):
    ci = pipeline(PAUSE, platform="generic")
    assert "none is parked" in ci.job().run("--wake").data["reason"]
    unfinished = ci.job().run("flow")
    assert (unfinished.status, "Set `park`" in unfinished.err) == (3, True)
    assert ci.job().run("flow", "--park").status == 0
    idle = ci.job().run("--wake", "--install", "no-such-agent")
    assert (idle.status, idle.data["reason"]) == (0, "No run was woken: 2 runs cannot go on yet.")
    ci.skip_minutes(11)
    job = ci.job()
    assert job.run("--wake").data["status"] == "succeeded"
    assert (ci.marks, listed(ci), len(list(job.state.glob("r*/run.json")))) == (
        ["after"] * 2,
        [],
        2,
    )


def test_a_step_that_the_wake_job_cannot_run_is_left_to_another_job(pipeline):
    ci = pipeline(PAUSE.replace("after}", "after, requires: {labels: [gpu]}}"), platform="generic")
    run = ci.job().run("flow", "--park").data["run"]
    ci.skip_minutes(11)
    assert ci.job().run("--wake").status == 3
    assert ci.job().run("--wake").data["status"] == "skipped"
    assert ci.job().run("--run", run, "--labels", "gpu").data["status"] == "succeeded"
    assert listed(ci) == []


def test_a_comment_on_a_followed_pull_request_is_for_the_wake_job_alone(pipeline):
    project = Generated(pipeline(FOLLOW))
    ci, forge = project.ci, project.forge

    def job(event, *arguments):
        record = project.running()
        done = project.job("baton", record.id, event).run(*arguments, "--best-effort")
        record.status = "success"
        return done

    run = job(project.comment(forge.add_issue(), "/baton do it"), "flow", "--park").data["run"]
    [request] = forge.requests
    event = project.comment(request, "/baton rename it")
    assert f"feedback for run {run}" in job(event, "flow", "--park").data["reason"]
    assert job(project.comment(forge.add_issue(), "Hello"), "--wake").data["status"] == "skipped"
    done = job(event, "--wake")
    assert (done.status, done.data["status"]) == (0, "waiting"), done
    assert (ci.marks, project.runs, forge.started_pipelines) == (["change", "feedback"], [run], [])
    assert job(project.comment(request, "/baton cancel")).data["status"] == "cancelled"
    assert (listed(ci), replies(ci)) == ([], [])


@pytest.mark.parametrize("more", [["--no-push"], ["--role", "work"], ["--respond", "a=yes"]])
def test_inputs_that_do_not_fit_a_wake_are_refused(pipeline, more):
    done = pipeline(PAUSE, platform="generic").job().run("--wake", *more)
    assert done.error["code"] == "invalid_usage"
