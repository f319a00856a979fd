"""A re-run job retries what failed, and nothing else."""

import shutil

import pytest

from tests.rigs.repos import commit, git, shallow_clone

FLAKY = """
steps:
  - {id: a, command: mark a}
  - {id: flaky, needs: a, command: mark flaky; test -n "$WORKS"}
  - {id: beside, needs: a, command: mark beside}
  - {id: last, needs: [flaky, beside], command: mark last}
"""
ONE_AT_A_TIME = ("--max-parallel", "1")


def test_only_the_first_job_of_a_github_attempt_retries(pipeline):
    ci = pipeline(FLAKY)
    assert ci.job().run("flow", *ONE_AT_A_TIME).status == 1
    assert ci.job(attempt=2).run("flow").status == 1
    assert ci.job("release", attempt=2).run().status == 1
    assert ci.marks == ["a", "flaky", "beside", "flaky"]
    done = ci.job(attempt=3, WORKS="now").run("flow")
    assert (done.status, ci.marks[4:], done.steps["flaky"]["pass"]) == (0, ["flaky", "last"], 3)


def test_gitlab_job_that_never_wrote_the_run_ref_detects_its_rerun(pipeline):
    ci = pipeline(FLAKY, platform="gitlab")
    (first := ci.job()).run("flow", "--no-push", *ONE_AT_A_TIME)
    assert ci.job("release", given=[first], WORKS="yes").run().status == 1
    assert ci.job(WORKS="yes").run("flow", "--no-push").status == 0
    assert ci.marks == ["a", "flaky", "beside", "flaky", "last"]


def test_generic_ci_retries_only_with_retry_failed(pipeline):
    ci = pipeline(FLAKY, platform="generic")
    job = ci.job()
    job.run("flow", "--no-push", *ONE_AT_A_TIME)
    assert job.run("flow", "--no-push", WORKS="yes").status == 1
    assert job.run("flow", "--no-push", "--retry-failed", WORKS="yes").status == 0
    assert ci.marks == ["a", "flaky", "beside", "flaky", "last"]


def test_run_that_reached_an_end_is_not_retried(pipeline):
    ci = pipeline("ends: {stop: failed}\nsteps: [{id: a, command: mark a, end: stop}]")
    assert [ci.job(attempt=n).run("flow").status for n in (1, 2)] == [1, 1]
    assert ci.marks == ["a"]


WRITES = "steps: [{id: a, workspace: new, command: echo $JOB > a}]"


@pytest.mark.parametrize("cloned_afresh", [False, True])
def test_persistent_runner_resumes_from_its_home_if_it_has_the_commits(pipeline, cloned_afresh):
    ci = pipeline("steps: [{id: a, workspace: new, command: mark a; echo a > a}]")
    job = ci.job()
    job.run("flow", "--only", "none", "--handoff")
    job.run("--no-push")
    shutil.rmtree(job.state)
    if cloned_afresh:
        shutil.rmtree(job.repo)
        shallow_clone(ci.origin, job.repo)
    done = job.run()
    assert (done.status, done.data["unpushed"], len(ci.marks)) == (0, [], 1 + cloned_afresh)


def test_restarted_job_supersedes_its_lost_attempts_branch_without_force(pipeline):
    ci = pipeline(WRITES)
    lost = ci.job(JOB="lost").run("flow", "--no-checkpoint").steps["a"]["changes"]
    done = ci.job(attempt=2, JOB="again").run("flow", "--no-checkpoint")
    assert (done.status, done.data["unpushed"]) == (0, [])
    tip, repo = ci.refs("refs/heads/")[lost["branch"]], ci.fetched()
    assert git(repo, "show", f"{tip}:a") == "again"
    assert git(repo, "rev-parse", f"{tip}^@").split() == [
        done.steps["a"]["changes"]["to"],
        lost["to"],
    ]


def test_restarted_job_never_overwrites_a_persons_push(pipeline):
    ci = pipeline(WRITES)
    branch = ci.job(JOB="lost").run("flow", "--no-checkpoint").steps["a"]["changes"]["branch"]
    git(ci.fetched(), "switch", "--quiet", branch)
    theirs = commit(ci.repo, {"a": "mended by hand"})
    git(ci.repo, "push", "--quiet")
    done = ci.job(attempt=2, JOB="again").run("flow", "--no-checkpoint")
    assert (done.status, ci.refs("refs/heads/")[branch]) == (3, theirs)
