"""The Action's helper scripts. Stand-ins take the place of sudo and of the programs behind it."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.packaging.pipeline_files import TEMPLATE_JOB
from tests.rigs import repos
from tests.rigs.tools import ROOT

SUDO = """#!/bin/sh
echo "$*" >> sudo.log
case $* in
  *apt-get*install*) printf '#!/bin/sh\\ntest -e allowed\\n' > bin/bwrap; chmod +x bin/bwrap ;;
  *sysctl*) test -e locked || : > allowed ;;
esac
"""


@pytest.fixture
def prepare(tmp_path):
    """Run prepare-sandbox.sh without bubblewrap. Return its output and its sudo commands."""
    repos.write(tmp_path, {"bin/sudo": SUDO, "sudo.log": ""})
    for name in ("grep", "chmod", "bash"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    def run(step="isolation: sandbox", **variables):
        repos.write(tmp_path, {".baton/workflows/a.yaml": f"requires:\n  {step}\n"})
        env = {"SANDBOX": "auto", "RUNNER_OS": "Linux", "RUNNER_ENVIRONMENT": "github-hosted"}
        env |= {"PATH": str(tmp_path / "bin"), **variables}
        script = ["bash", ROOT / "scripts/prepare-sandbox.sh"]
        output = subprocess.check_output(script, cwd=tmp_path, env=env, text=True)
        return output, (tmp_path / "sudo.log").read_text()

    return run


@pytest.mark.parametrize(
    "step", ["isolation: sandbox", "prompt: x", "network: false", "network:\n  - a.test"]
)
def test_hosted_runner_gets_bubblewrap_when_the_workflow_needs_a_sandbox(step, prepare):
    output, sudo_log = prepare(step)
    assert output == ""
    assert "bubblewrap" in sudo_log
    assert "apparmor_restrict_unprivileged_userns=0" in sudo_log


@pytest.mark.parametrize("step", ["isolation: worktree", "network: true", "# network: false"])
def test_runner_is_unchanged_unless_the_workflow_or_the_input_needs_a_sandbox(step, prepare):
    assert prepare(step) == ("", "")
    assert "bubblewrap" in prepare(step, SANDBOX="true")[1]


@pytest.mark.parametrize(
    ("variables", "reason"),
    [({"RUNNER_ENVIRONMENT": "self-hosted"}, "self-hosted"), ({"RUNNER_OS": "macOS"}, "Linux")],
)
def test_self_hosted_and_macos_runners_are_unchanged_and_the_reason_is_logged(
    variables, reason, prepare
):
    output, sudo_log = prepare(**variables)
    assert reason in output
    assert sudo_log == ""


def test_a_sandbox_that_still_fails_is_reported(prepare, tmp_path):
    (tmp_path / "locked").touch()
    assert "cannot make its namespaces" in prepare()[0]


@pytest.mark.parametrize(("given", "used"), [("none", "the job's"), ("the input's", "the input's")])
def test_state_key_input_overrides_the_jobs_variable(given, used, tmp_path):
    python = '#!/bin/sh\necho "$* | $BATON_STATE_KEY | $BATON_INPUT_STATE_KEY | ${PWD##*/}"\n'
    script = "share/baton/scripts/run-job.sh"
    repos.write(tmp_path, {"bin/python": python, script: (ROOT / "scripts/run-job.sh").read_text()})
    env = {"BATON_STATE_KEY": "the job's", "BATON_INPUT_STATE_KEY": given}
    env["BATON_INPUT_WORKING_DIRECTORY"] = "share"
    output = subprocess.check_output([tmp_path / script], cwd=tmp_path, env=env, text=True)
    assert output == f"-I -m runner ci | {used} |  | share\n"


@pytest.mark.parametrize(
    ("install", "step", "disposable", "programs", "added"),
    [
        ("claude", "command", "true", ["unshare"], "npm"),
        ("", "command", "true", ["unshare"], ""),
        ("claude", "prompt", "", ["unshare"], ""),
        ("claude", "prompt", "true", ["npm"], ""),
        ("claude", "prompt", "true", ["npm", "unshare", "bwrap"], ""),
        ("codex,opencode", "prompt", "true", ["unshare"], "npm ripgrep bubblewrap"),
    ],
)
def test_the_gitlab_job_adds_packages_only_to_a_container_that_needs_them(
    install, step, disposable, programs, added, tmp_path
):
    """`unshare` among the programs means that the container may create namespaces."""
    files = {"apt-get": '#!/bin/sh\necho "$*" >> asked\n', "asked": "", "app/ci/a.yaml": step}
    repos.write(tmp_path, files | dict.fromkeys(programs, "#!/bin/sh\n"))
    (tmp_path / "grep").symlink_to(shutil.which("grep"))
    env = {"BATON_INPUT_INSTALL": install, "CI_DISPOSABLE_ENVIRONMENT": disposable}
    env |= {"BATON_INPUT_WORKING_DIRECTORY": "app", "BATON_INPUT_DIR": "ci"}
    script = ["/bin/sh", "-ec", TEMPLATE_JOB["script"][1]]
    subprocess.run(script, cwd=tmp_path, env=env | {"PATH": str(tmp_path)}, check=True)
    assert (tmp_path / "asked").read_text().partition("recommends ")[2].strip() == added


@pytest.mark.parametrize(("role", "added"), [("work", "npm"), ("publish", ""), ("", "")])
def test_a_javascript_projects_work_job_gets_npm_without_an_agent(role, added, tmp_path):
    files = {"apt-get": '#!/bin/sh\necho "$*" >> asked\n', "asked": "", "package.json": "{}"}
    repos.write(tmp_path, files)
    env = {"BATON_INPUT_ROLE": role, "CI_DISPOSABLE_ENVIRONMENT": "true", "PATH": str(tmp_path)}
    subprocess.run(["/bin/sh", "-ec", TEMPLATE_JOB["script"][1]], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "asked").read_text().partition("recommends ")[2].strip() == added


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_cancelled_gitlab_job_waits_for_baton_and_ends_with_its_status(shell, tmp_path):
    baton = "trap 'sleep 0.1; : > handed-off; exit 143' TERM; echo ready; while :; do sleep 1; done"
    repos.write(tmp_path, {"share/baton/scripts/run-job.sh": baton})
    script = "\n".join(["baton_environment=.", *TEMPLATE_JOB["script"][2:]])
    env = {"PATH": "/usr/bin:/bin", "CI_JOB_ID": "1", "BATON_INPUT_STATE_KEY": "none"}
    with subprocess.Popen(
        [shell, "-ec", script], cwd=tmp_path, env=env, stdout=subprocess.PIPE, process_group=0
    ) as job:
        assert job.stdout.readline() == b"ready\n"
        os.killpg(job.pid, signal.SIGTERM)
        assert (job.wait(), (tmp_path / "handed-off").exists()) == (143, True)
