"""GitLab's behaviour around a job: triggered pipelines, variable expansion and defaults."""

import json
import subprocess

import pytest
import yaml

from runner.cli.ci_options import from_environment
from runner.dryrun.pipeline.gitlab import read_jobs
from runner.dryrun.pipeline.yaml_file import read_documents
from tests.rigs import repos
from tests.rigs.gitlab_variables import expanded
from tests.rigs.tools import ROOT, need


@pytest.mark.parametrize(("deliver", "is_personal"), [("push", True), ("pr", False)])
def test_pipelines_triggered_by_batons_pushes_are_skipped(pipeline, deliver, is_personal):
    step = f"{{id: a, workspace: new, command: 'mark a; echo a >> a', deliver: {deliver}}}"
    ci = pipeline(f"steps: [{step}]", platform="gitlab")
    if is_personal:
        ci.forge.use_personal_token()
    before = ci.refs()
    assert ci.job().run("flow").status == 0
    jobs, before = ci.jobs_for_pushes(before), ci.refs()
    assert ("main" in [job.env["CI_COMMIT_REF_NAME"] for job in jobs]) == (deliver == "push")
    assert {job.run("flow").data["status"] for job in jobs} == {"skipped"}
    assert (ci.marks, ci.refs()) == (["a"], before)


def test_output_is_not_altered_by_gitlabs_variable_expansion(pipeline):
    text = "%CI_JOB_NAME% $CI_JOB_NAME ${CI_JOB_NAME} $5 $$ %%"
    assert expanded(text, {"CI_JOB_NAME": "work"}) == "work work work  $ %%"
    body = """
        outputs: {text: steps.a.outputs.text}
        steps: [{id: a, output: {text: string}, command: cat text.json}]
    """
    ci = pipeline(body, {"text.json": json.dumps({"text": text})}, platform="gitlab")
    assert (job := ci.job()).run("flow").status == 0
    assert json.loads(job.outputs["outputs"]) == {"text": text}


def test_escaped_dollar_sign_in_a_pipeline_variable_is_not_expanded_twice():
    env = {"BATON_INPUT_INPUT": "issue=$ISSUE", "BATON_INPUT_EXPAND_VARIABLES": "true", "A": "a"}
    env["ISSUE"] = expanded("lost: $5, kept: $$5 $$A", env)
    assert "--input=issue=lost: , kept: $5 $A" in from_environment(env)


def test_gitlab_job_inherits_only_tags_and_retry_from_defaults(gitlab, tmp_path):
    default = {"before_script": ["npm ci"], "after_script": ["npm run report"], "tags": ["big"]}
    default |= {"services": ["postgres"], "cache": {"paths": ["."]}, "interruptible": True}
    component = "$CI_SERVER_FQDN/GROUP/baton/baton@2"
    text = {
        "default": default,
        "include": [{"component": component, "inputs": {"job": job}} for job in ("plain", "all")],
        "all": {"inherit": {"default": True}},
    }
    repo = repos.seeded_repo(tmp_path / "repo", {".gitlab-ci.yml": json.dumps(text)})
    jobs = yaml.safe_load(gitlab(repo).preview())
    assert jobs["plain"].keys() & default.keys() == {"tags"}
    assert jobs["all"].keys() >= {"before_script", "after_script", "services", "cache"}
    _, top = read_documents(json.dumps(text), "pipeline", [])
    linted = {job.name: "npm ci" in job.preparation for job in read_jobs(top, repo)}
    assert linted == {"plain": False, "all": True}


def test_gitlab_mirror_releases_each_version_tag(isolated):
    file = ROOT / ".gitlab-ci.yml"
    lint = [need("check-jsonschema"), "--builtin-schema=vendor.gitlab-ci", file]
    subprocess.run(lint, check=True)
    assert yaml.safe_load(file.read_text())["release"]["release"]["tag_name"] == "$CI_COMMIT_TAG"
