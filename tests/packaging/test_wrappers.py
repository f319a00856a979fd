"""The Action and the GitLab job use inputs safely, and pipelines pass only declared inputs."""

import json
import re

import pytest
import yaml

from tests.packaging.pipeline_files import (
    ACTION,
    EXAMPLE_PIPELINES,
    EXAMPLE_WORKFLOWS,
    OWN_WORKFLOWS,
    TEMPLATE_INPUTS,
    TEMPLATE_JOB,
    manual_pipelines,
)
from tests.rigs import repos

STEPS = ACTION["runs"]["steps"]


def test_no_input_is_interpolated_into_a_script():
    assert not [step for step in STEPS if "${{" in step.get("run", "")]
    assert not [script for script in TEMPLATE_JOB["script"] if "$[[" in script]


def test_the_action_uses_only_the_inputs_that_it_declares():
    assert set(re.findall(r"\binputs\.([\w-]+)", json.dumps(STEPS))) == ACTION["inputs"].keys()


def test_pipelines_give_only_inputs_that_exist():
    """Neither actionlint nor gitlab-ci-local detects a misspelt input."""
    workflows = [file.read_text() for file in OWN_WORKFLOWS + EXAMPLE_WORKFLOWS]
    for text in workflows + manual_pipelines("github"):
        for job in yaml.safe_load(text)["jobs"].values():
            for step in job.get("steps", []):
                if re.search(r"/baton@|^\./$", step.get("uses", "")):
                    assert step.get("with", {}).keys() <= ACTION["inputs"].keys(), text
    for text in [file.read_text() for file in EXAMPLE_PIPELINES] + manual_pipelines("gitlab"):
        *_, pipeline = yaml.safe_load_all(text)
        for include in pipeline.get("include", []):
            assert include.get("inputs", {}).keys() <= TEMPLATE_INPUTS.keys(), text


@pytest.fixture
def jobs(gitlab, tmp_path):
    given = {"job": "given", "needs": ["plain"], "tags": ["big"], "parallel": 3}
    component = "$CI_SERVER_FQDN/GROUP/baton/baton@2"
    includes = [{"component": component, "inputs": i} for i in ({"job": "plain"}, given)]
    repo = repos.seeded_repo(tmp_path / "r", {".gitlab-ci.yml": json.dumps({"include": includes})})
    return yaml.safe_load(gitlab(repo).preview())


def test_a_gitlab_job_has_needs_tags_and_shards_only_if_they_are_given(jobs):
    assert not jobs["plain"].keys() & {"needs", "tags", "parallel"}
    assert jobs["plain"]["variables"]["BATON_INPUT_SHARD"] == ""
    assert [need["job"] for need in jobs["given"]["needs"]] == ["plain"]
    assert (jobs["given"]["tags"], jobs["given"]["parallel"]) == (["big"], 3)
    assert jobs["given"]["variables"]["BATON_INPUT_SHARD"] == "$CI_NODE_INDEX/$CI_NODE_TOTAL"
