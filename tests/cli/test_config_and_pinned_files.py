"""Through the command line: `run.id`, agent names, misplaced config, and edited pinned files."""

import pytest

from tests.rigs.baton import workflow
from tests.rigs.jobs import Ci
from tests.rigs.repos import commit, git, write

FLOW = ".baton/workflows/flow.yaml"
PROMPT_FLOW = "steps: [{id: a, prompt: x, agent: local, workspace: checkout}]"
TOOL = {".baton/config.yaml": "custom_tools: {mine: {command: 'echo {} > $BATON_RESULT'}}"}


def test_run_id_is_the_same_in_a_child_and_unknown_in_a_dry_run(project):
    step = "{id: a, if: run.id, env: {ID: '{{ run.id }}'}, command: mark $ID}"
    child = workflow(f"steps: [{step}]", "child")
    baton = project(f"steps: [{step}, {{id: b, needs: a, workflow: child}}]", child)
    run = baton.run().data["run"]
    assert baton.marks == [run, run]
    assert "{{ run.id }}" in baton("run", "flow", "--dry-run").out


def test_an_agent_name_can_come_from_machine_config_or_the_tools_option(project):
    baton = project(PROMPT_FLOW, TOOL)
    assert 'no agent or tool "local"' in baton.run().error["message"]
    assert baton.run("--tools", "local=mine").status == 0
    baton.configure("tools: {local: mine}")
    assert (baton("check").status, baton.run().status) == (0, 0)


def test_a_later_job_continues_a_run_without_the_first_jobs_agent_mapping(tmp_path):
    with Ci(tmp_path, PROMPT_FLOW, TOOL, platform="generic") as ci:
        first = ci.job()
        done = first.run("flow", "--tools", "local=mine", "--handoff", "--only", "none")
        assert done.status == 0, done
        later = ci.job(given=[first]).run("--run", done.data["run"], "--tools", "default=mine")
        assert later.data["status"] == "succeeded"


def test_machine_config_misplaced_in_xdg_config_home_is_an_error(project, tmp_path):
    write(tmp_path, {"me/.config/baton/config.yaml": "allow: {network: false}"})
    baton = project("steps: [{id: a, command: mark ran}]")
    done = baton.run(HOME=tmp_path / "me", BATON_HOME="", XDG_CONFIG_HOME="", XDG_DATA_HOME="")
    assert (done.error["code"], baton.marks) == ("invalid_config", [])


def test_resume_rejects_a_secrets_file_with_the_wrong_extension(project):
    baton = project("steps: [{id: a, approve: Go on, command: echo $LICENCE}]")
    baton.run()
    write(baton.repo, {".baton/env/secrets.yml": "secrets: [{key: LICENCE}]"})
    done = baton.resume("--auto-approve", LICENCE="dummy-licence")
    assert "move it to .baton/env/secrets.yaml" in done.error["message"]


def test_retry_and_resume_warn_about_a_changed_pinned_file(project):
    baton = project("steps: [{id: a, command: mark old; false}]")
    baton.run()
    retried, resumed = baton("retry", "last", "--json"), baton.resume()
    assert (retried.data["changed_files"], "pinned" in retried.err + resumed.err) == ([], False)
    write(baton.repo, workflow("steps: [{id: a, command: mark new}]"))
    assert "pinned" not in baton.resume().err, "a finished run uses no file"
    retried, resumed = baton("retry", "last", "--json"), baton.resume()
    assert retried.data["changed_files"] == [FLOW]
    assert all(f"not your changed {FLOW}" in each.err for each in (retried, resumed))
    assert baton.marks == ["old"] * 3


@pytest.mark.parametrize(("platform", "sign"), [("github", "::warning::"), ("gitlab", "warning: ")])
def test_a_ci_job_warns_about_a_changed_pinned_file(isolated, tmp_path, platform, sign):
    with Ci(tmp_path, "steps: [{id: a, command: mark old; false}]", platform=platform) as ci:
        first = ci.job().run("flow")
        commit(ci.repo, workflow("steps: [{id: a, command: mark new}]"))
        git(ci.repo, "push", "--quiet", "origin", "main")
        run = first.data["run"]
        later = ci.job(pipeline=8).run("--run", run, "--retry-failed")
        assert "pinned" not in first.err
        assert f"{sign}Run {run} uses the files that it pinned" in later.err
        assert ci.marks == ["old", "old"]
