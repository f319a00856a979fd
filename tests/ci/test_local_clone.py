"""A person can inspect, control and finish a CI run from a plain clone."""

from tests.rigs.baton import wait_until
from tests.rigs.repos import commit, git

GATED = """
steps:
  - {id: write, workspace: new, command: mark write; echo written; echo one > one.txt}
  - id: ship
    needs: write
    workspace: read-only
    approve: {message: Ship it, required: true}
    command: mark ship $(cat one.txt); test -n "$WORKS"
"""
SLOW = """
steps:
  - {id: slow, workspace: new, command: hold slow; echo x > x}
  - {id: after, needs: slow, command: mark after}
"""


def test_clone_can_inspect_answer_retry_and_finish_a_ci_run(pipeline):
    ci = pipeline(GATED)
    first = ci.job()
    assert first.run("flow", "--park", "--artifact", "handoff").status == 0
    first.upload("handoff")
    run, laptop = first.outputs["run"], ci.laptop()
    status = laptop("status", run[:6], "--json").data
    assert (status["status"], status["gates"][0]["step"]) == ("waiting", "ship")
    assert "+one" in laptop("diff", run).out

    assert laptop("respond", run, "ship", "yes").status == 0
    assert (ci.job(pipeline=8).run("--run", run).status, ci.marks) == (1, ["write", "ship one"])
    assert laptop("retry", run, "ship").status == 0
    assert laptop("respond", run, "ship", "yes").status == 0
    done = laptop("resume", run, "--json", WORKS="yes")
    assert (done.status, ci.marks[2:]) == (0, ["ship one"])
    assert ci.job(pipeline=9).run("--run", run).data == done.data
    assert git(laptop.repo, "status", "--porcelain") == ""


def test_logs_command_fetches_the_artifact_named_in_the_run_ref(pipeline):
    ci = pipeline("steps: [{id: a, command: echo written}]")
    (job := ci.job()).run("flow", "--artifact", "handoff")
    job.upload("handoff")
    run, laptop = job.outputs["run"], ci.laptop()
    done = laptop("logs", run)
    assert (done.out, "GH_TOKEN" in done.err) == ("", True)

    url = f"{ci.forge.url}/{ci.forge.path}.git"  # the forge's address, for the bare repository
    git(laptop.repo, "remote", "set-url", "origin", url)
    git(laptop.repo, "config", f"url.{ci.origin.as_uri()}.insteadOf", url)
    assert laptop("logs", run, GH_HOST=ci.forge.url, GH_TOKEN=ci.forge.token).out == "written\n"


def test_local_cancel_stops_the_running_job_unless_the_step_is_mistyped(pipeline):
    ci = pipeline(SLOW)
    process, laptop = ci.job().start("flow", until="slow"), ci.laptop()
    [run] = ci.refs("refs/baton/runs/")
    wait_until(lambda: "data" in laptop("status", run, "--json").out)
    assert laptop("cancel", run, "slwo", "--json").error["code"] == "step_not_found"
    assert laptop("status", run, "--json").data["status"] == "running"
    assert laptop("cancel", run).status == 0
    before = ci.refs()
    ci.skip_minutes(0.5)  # its next renewal
    assert (process.finish().error["code"], ci.survivors(), ci.refs()) == ("claim_lost", [], before)
    done = ci.job(attempt=2).run("flow")
    assert (done.status, done.data["status"], ci.marks) == (1, "cancelled", [])


def test_downloaded_handoff_resumes_with_its_commits_and_logs(pipeline):
    ci = pipeline(GATED.replace("required: true", "required: false"))
    (job := ci.job()).run("flow", "--park", "--no-push")
    laptop = ci.laptop(WORKS="yes")
    assert laptop("resume", "last", "--from", job.state, "--auto-approve").status == 0
    assert (ci.marks, list(ci.refs())) == (["write", "ship one"], ["heads/main"])
    assert laptop("logs", "last", "write").out == "written\n"


def test_local_progress_without_push_reaches_origin_on_the_next_resume(pipeline):
    ci = pipeline(GATED)
    run, laptop = ci.job().run("flow", "--only", "none").data["run"], ci.laptop(WORKS="yes")
    before = ci.refs()
    assert laptop("resume", run, "--no-push").status == 3
    assert "ahead of origin" in laptop("respond", run, "ship", "yes").err
    assert ci.refs() == before
    assert laptop("resume", run, "--only", "none").status == 3
    assert (ci.job(WORKS="yes").run().status, ci.marks) == (0, ["write", "ship one"])


def test_unreadable_origin_is_not_reported_as_a_missing_run(pipeline):
    laptop = pipeline(SLOW).laptop()
    assert laptop("status", "r0123456789ab", "--json").error["code"] == "run_not_found"
    git(laptop.repo, "remote", "set-url", "origin", laptop.folder / "gone")
    for command in ("status", "resume"):
        assert laptop(command, "r0123456789ab", "--json").error["code"] == "git_failed"


def test_clean_remote_removes_only_finished_runs_without_unpushed_work(pipeline):
    ci = pipeline("steps: [{id: a, workspace: new, command: echo a > a}]")
    done = ci.job(pipeline=1).run("flow")
    git(ci.fetched(), "push", "--quiet", "origin", f"{done.steps['a']['changes']['to']}:main")
    git(ci.repo, "push", "--quiet", "origin", "HEAD:refs/heads/old")
    waiting = ci.job(pipeline=2, branch="old").run("flow", "--only", "none").data["run"]
    ci.hook("! grep -q refs/heads/")
    unpushed = ci.job(pipeline=3, branch="old").run("flow").data["run"]
    ci.hook(None)

    laptop = ci.laptop()
    result = laptop("clean", "--remote", "--json").data
    assert (set(ci.refs("refs/baton/runs/")), ci.refs("refs/heads/baton/")) == (
        {waiting, unpushed},
        {},
    )
    assert f"baton resume {unpushed} --push" in result["kept"][0]["reason"]
    assert laptop("clean", waiting, "--remote", "--json").error["code"] == "invalid_state"
    assert laptop("clean", unpushed[:8], "--remote", "--force").status == 0
    assert list(ci.refs("refs/baton/runs/")) == [waiting]


def test_waiting_run_survives_a_reset_base_and_git_gc(pipeline):
    ci = pipeline("""
    steps:
      - {id: ok, approve: Go on}
      - {id: use, needs: ok, workspace: new, command: mark $(cat local)}
    """)
    baton = ci.laptop()
    commit(baton.repo, {"local": "first"})
    assert baton("run", "flow", "--json").data["status"] == "waiting"
    git(baton.repo, "reset", "--quiet", "--hard", "HEAD~")
    git(baton.repo, "reflog", "expire", "--all", "--expire=now")
    git(baton.repo, "gc", "--quiet", "--prune=now")
    assert (baton("resume", "last", "--auto-approve").status, ci.marks) == (0, ["first"])
    baton("clean")
    assert git(baton.repo, "for-each-ref", "refs/baton/bases") == ""
