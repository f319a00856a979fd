"""The Action's download of the handoffs can fail, most often on a re-run."""

from tests.e2e.forges import GitHub, Stage
from tests.rigs import repos
from tests.rigs.baton import workflow


def test_failed_handoff_download_stops_the_job_and_a_rerun_falls_back_to_the_api(act, tmp_path):
    origin, ran = repos.bare_origin(tmp_path / "origin.git"), tmp_path / "ran"
    flow = f"steps: [{{id: a, workspace: new, deliver: push, command: echo | tee a >> {ran}}}]"
    stages = [
        Stage("first", {"workflow": "flow", "push": False, "handoff": True}),
        Stage("second", {"workflow": "flow"}),
    ]
    project = GitHub(act, tmp_path, workflow(flow), stages, origin)

    pipeline = project.run(env={"RIG_BROKEN_DOWNLOADS": "service,api"})
    assert [job.ok for job in pipeline.jobs.values()] == [True, False], pipeline.log
    assert "could not be downloaded" in pipeline.jobs["second"].log
    assert repos.git(origin, "for-each-ref", "refs/baton") == ""

    project.attempt += 1
    pipeline = project.run(env={"RIG_BROKEN_DOWNLOADS": "service"}, ONLY_JOB="second")
    assert pipeline.jobs["second"].ok, pipeline.log
    assert "a" in repos.git(origin, "ls-tree", "--name-only", "main").split()
    assert ran.read_text() == "\n"
