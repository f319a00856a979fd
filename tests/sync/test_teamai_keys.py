"""What `baton sync` makes of `finally`, `defaults.inputs` and `requires.strict`."""

import subprocess

import pytest
import yaml

from providers.plan import ProjectPlan, Source
from providers.registry import PROVIDERS
from tests.rigs import repos
from tests.rigs.tools import need
from tests.sync.test_plan import plan, steps

SIGN = "id: sign, needs: a, command: x, requires: {env: [SIGN]}"
DEFAULTS = r"""
inputs:
  {title: string, n: number, dry: boolean, level: low | high, more: [string], long: string,
   odd: string, plain: string}
defaults:
  inputs: {title: "a: b", n: 0, dry: true, level: high, more: [x], long: "a\nb", odd: '$\{{ x }}'}
steps: [{id: a, command: x}]
finally: [{id: drop, command: x, requires: {env: [DB]}}]
"""


def project_plan(body, settings=None, host=""):
    source = Source("https://github.com/OWNER/baton", "e" * 40)
    return ProjectPlan(source, "", (plan(body),), settings or {}, host)


@pytest.mark.parametrize(
    ("requires", "jobs"),
    [
        ("{}", []),
        ("{env: [SIGN]}", []),
        ("{env: [DB]}", [("work-finally", ("DB",), (), ("finally",))]),
        ("{labels: [db]}", [("work-finally", (), ("db",), ("finally",))]),
    ],
)
def test_finally_goes_to_the_last_job_if_that_can_run_it_or_else_to_one_after_it(requires, jobs):
    last = f"finally: [{{id: drop, command: x, requires: {requires}}}]"
    found = plan(steps("id: a, prompt: Hi", SIGN) + last)
    assert [job.name for job in found.jobs[:2]] == ["work-a", "work-sign"]
    assert [(j.name, j.secrets, j.labels, j.only) for j in found.jobs[2:]] == jobs
    assert (found.minutes, found.may_continue, found.may_park) == (40, True, True)


def test_a_workflow_that_only_posts_gets_a_work_job_for_finally():
    [job] = plan(steps("id: a, post: {comment: Hi}") + "finally: [{id: b, command: x}]").jobs
    assert (job.name, job.agent_secrets) == ("work-finally", ())


@pytest.mark.usefixtures("isolated")
def test_githubs_form_shows_defaults_and_only_a_reading_job_gets_the_secret(tmp_path):
    files = PROVIDERS["github"].generate(project_plan(DEFAULTS), tmp_path)
    repos.write(tmp_path, files)
    subprocess.run([need("actionlint"), *files], cwd=tmp_path, check=True)
    file = yaml.safe_load(files[".github/workflows/baton-flow.yml"])
    fields = file[True]["workflow_dispatch"]["inputs"]
    shown = {name: each["default"] for name, each in fields.items() if "default" in each}
    assert shown == {"title": "a: b", "n": 0, "dry": True, "level": "high", "more": '["x"]'}
    assert fields["long"]["description"] == 'Leave empty for "a\\nb"'
    assert "${{" not in str(fields) and "required" not in str(fields)
    given = file["jobs"]["start"]["steps"][-1]["with"]["inputs"]
    assert "&& inputs.title && format" in given and "&& inputs.plain &&" not in given
    [job] = [job for job in file["jobs"].values() if "secrets.DB" in str(job)]
    assert set(job["permissions"].values()) == {"read"}
    assert file["jobs"]["publish"]["needs"] == ["start", "work-finally"]


def test_gitlabs_file_names_the_defaults_and_gives_finally_its_environment(tmp_path):
    files = PROVIDERS["gitlab"].generate(project_plan(DEFAULTS), tmp_path)
    spec, file = yaml.safe_load_all(files[".gitlab/ci/baton/flow.yml"])
    assert '"level": "high"' in spec["spec"]["inputs"]["inputs"]["description"]
    assert file["work-finally"]["environment"]["name"] == "baton-agent-db"
    [job] = [each["inputs"] for each in file["include"] if each["inputs"].get("env") == "DB"]
    assert (job["role"], "token" in job) == ("work", False)


@pytest.mark.parametrize(
    ("forge", "settings", "host", "is_listed"),
    [
        ("github", {}, "", False),
        ("github", {"container": "python:3"}, "", True),
        ("gitlab", {}, "gitlab.com", False),
        ("gitlab", {}, "git.example.com", True),
    ],
)
def test_a_strict_step_puts_its_runners_sandbox_on_the_list(forge, settings, host, is_listed):
    body = steps("id: a, prompt: Hi, requires: {network: false, strict: true}")
    checks = PROVIDERS[forge].check_setup(project_plan(body, settings, host), None)
    assert any("needs bubblewrap" in each.hint for each in checks) == is_listed
