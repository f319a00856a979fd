"""A job accepts only the run that its own pipeline would start."""

import shutil

import pytest

from tests.ci.forges import edited, on_both_forges, thread_job
from tests.rigs.baton import workflow
from tests.rigs.repos import commit, git

FLOW = """
    inputs: {title: string, extra: json}
    steps:
      - {id: fix, workspace: new, command: echo fixed > file}
      - {id: sign, needs: fix, workspace: checkout, command: mark sign, requires: {labels: [key]}}
"""
EDIT = "steps: [{id: fix, workspace: new, command: echo fixed > file%s}]"
START = ("flow", "--input", "title=honest", "--input", "extra=1")
FIRST = ("--no-push", "--handoff")
PUBLISH = ("--labels", "key", "--min-format", "2")


def move_main(ci, files=None) -> str:
    moved = commit(ci.repo, files or {"later.txt": "x"})
    git(ci.repo, "push", "--quiet")
    return moved


def assert_refused(ci, done, reason, code="handoff_untrusted"):
    assert (done.error["code"], reason in done.error["message"]) == (code, True), done.error
    assert (ci.marks, list(ci.refs("refs/heads/")), ci.forge.comments) == ([], ["main"], [])


@on_both_forges
def test_handoff_with_other_inputs_base_origin_or_format_is_refused(pipeline, platform):
    ci = pipeline(FLOW, platform=platform)
    older, base = ci.refs()["heads/main"], move_main(ci)
    work = thread_job(ci)
    assert work.run(*START, *FIRST, "--no-comment").status == 0
    for pattern, replacement, reason in (
        ('"title":"honest"', '"title":"forged"', 'its input "title"'),
        ('"extra":1', '"extra":true', 'its input "extra"'),
        (base, older, f"its base is {older}"),
        ('"ref":"main"', '"ref":"production"', "on production"),
        ('"open_to_outsiders":true', '"open_to_outsiders":false', "'open_to_outsiders'"),
        (',"open_to_outsiders":true', "", "'open_to_outsiders'"),
        ('"issue:42"', '"issue:43"', "'thread'"),
        (',"pipeline":"7"', "", "'pipeline'"),
        ('"format":2', '"format":1', "format 1"),
    ):
        job = thread_job(ci, "publish", given=[edited(work, pattern, replacement)])
        assert_refused(ci, job.run(*START, *PUBLISH), reason)

    done = thread_job(ci, "publish", given=[work]).run(*START, *PUBLISH)
    assert (done.status, ci.marks, "word for" in done.err) == (0, ["sign"], False)


def test_handoff_of_another_workflow_is_refused(pipeline):
    ci = pipeline(FLOW, workflow("steps: [{id: a, workspace: new, command: touch a}]", "other"))
    work = ci.job()
    assert work.run("other", *FIRST).status == 0
    done = ci.job("publish", given=[work]).run(*START, *PUBLISH)
    assert_refused(ci, done, 'workflow "other"', "invalid_usage")


def test_job_without_a_workflow_refuses_a_run_of_an_older_workflow_version(pipeline):
    ci = pipeline(FLOW)
    work = ci.job()
    assert work.run(*START, *FIRST).status == 0
    move_main(ci, workflow(FLOW.replace("mark sign", "mark safer")))
    done = ci.job("publish", given=[work]).run(*PUBLISH)
    assert_refused(ci, done, "its base is")
    assert "word for the run's workflow and inputs" in done.err


def test_other_pipelines_run_without_a_run_ref_is_accepted_only_by_id(pipeline):
    ci = pipeline(FLOW)
    work = ci.job()
    assert work.run(*START, *FIRST, GITHUB_RUN_ID="6").status == 0
    run, passing = work.outputs["run"], ci.job("passing", given=[work])
    assert passing.run("--run", run, *FIRST).status == 0
    assert_refused(ci, ci.job("publish", given=[passing]).run(*PUBLISH), "did not start it")
    assert ci.job("publish", given=[passing]).run("--run", run, *PUBLISH).status == 0


@pytest.mark.parametrize("forged", [False, True])
def test_base_on_a_moving_branch_is_accepted_only_from_the_events_commit_on(pipeline, forged):
    ci = pipeline(FLOW)
    older, event = ci.refs()["heads/main"], move_main(ci, {"event.txt": "x"})
    base = move_main(ci, {"first.txt": "x"})
    work = ci.job(GITHUB_SHA=event)
    assert work.run(*START, *FIRST).status == 0
    move_main(ci)
    state = edited(work, base, older if forged else base)
    done = ci.job("publish", given=[state], GITHUB_SHA=event).run(*START, *PUBLISH)
    if forged:
        assert_refused(ci, done, f"its base is {older}")
    else:
        assert (done.status, ci.marks) == (0, ["sign"]), done


def test_pipeline_written_for_1_0_finishes_its_format_1_run(pipeline):
    ci = pipeline(FLOW)
    work = thread_job(ci)
    assert work.run(*START, *FIRST).status == 0
    stored = edited(work, '"format":2(.*?),"open_to_outsiders":true', r'"format":1\1')
    assert thread_job(ci, "publish", given=[stored]).run("--handoff").status == 0
    # The run ref has it from then on, so a job of this version takes it too.
    done = thread_job(ci, "sign").run(*PUBLISH)
    assert (done.status, ci.marks) == (0, ["sign"]), done


def test_generic_ci_refuses_a_handoff_with_other_inputs(pipeline):
    ci = pipeline(FLOW, platform="generic")
    work = ci.job()
    assert work.run(*START, *FIRST).status == 0
    job = ci.job("publish", given=[edited(work, "honest", "forged")])
    assert 'its input "title"' in job.run(*START, *PUBLISH).error["message"]
    assert ci.job("publish", given=[work]).run(*START, *PUBLISH).status == 0


@pytest.mark.parametrize("platform", ["github", "gitlab", "generic"])
def test_job_with_other_inputs_does_not_continue_a_recorded_run(pipeline, platform):
    ci = pipeline(FLOW, platform=platform)
    work = ci.job()
    assert work.run(*START, "--handoff").status == 0
    for other in ("title=other", "undeclared=1"):
        error = ci.job("publish", given=[work]).run(*START, "--input", other, *PUBLISH).error
        assert (error["code"], ci.marks) == ("invalid_usage", [])
        assert f'input "{other.partition("=")[0]}"' in error["message"]
    by_id = ("flow", "--run", work.outputs["run"], "--input", "title=")
    assert (ci.job("publish").run(*by_id, *PUBLISH).status, ci.marks) == (0, ["sign"])


def test_reused_state_folder_does_not_pass_a_later_commit(pipeline):
    ci = pipeline("steps: [{id: test, command: mark test}]", platform="generic")
    first = ci.job()
    assert first.run("flow").status == ci.job(given=[first]).run("flow").status == 0
    move_main(ci)
    later = ci.job()
    shutil.copytree(first.state, later.state)
    error = later.run("flow").error
    assert (error["code"], "empty --state" in error["message"]) == ("invalid_usage", True)
    assert not (later.state / "baton.env").exists()
    assert ci.job(given=[first]).run("--run", first.outputs["run"]).status == 0
    assert ci.marks == ["test"]


def test_generic_ci_job_on_a_moved_checkout_still_pushes(pipeline):
    ci = pipeline(EDIT % "", platform="generic")
    work = ci.job()
    assert work.run("flow", *FIRST).status == 0
    move_main(ci)
    done = ci.job(given=[work]).run("flow")
    assert (done.status, "starts none for the commit" in done.err) == (0, True)
    assert len(ci.refs("refs/heads/")) == 2


def test_generic_ci_job_on_the_runs_own_delivered_commit_passes(pipeline):
    ci = pipeline(EDIT % ", deliver: push", platform="generic")
    base, work = ci.refs()["heads/main"], ci.job()
    assert work.run("flow").status == 0 and ci.refs()["heads/main"] != base
    assert ci.job(given=[work]).run("flow").status == 0
