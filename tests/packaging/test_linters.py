"""The wrappers, the scripts and every pipeline pass the linters that exist for them."""

import json
import shutil
import subprocess

import pytest

from tests.packaging.pipeline_files import (
    ACTION_FILE,
    EXAMPLE_PIPELINES,
    EXAMPLE_WORKFLOWS,
    OWN_WORKFLOWS,
    TEMPLATE_JOB,
    manual_pipelines,
)
from tests.rigs import repos
from tests.rigs.tools import ROOT, need

pytestmark = pytest.mark.usefixtures("isolated")


@pytest.fixture
def workflows(tmp_path):
    guide = manual_pipelines("github")
    files = {f".github/workflows/guide-{index}.yml": text for index, text in enumerate(guide)}
    repos.write(tmp_path, files)
    return [*OWN_WORKFLOWS, *EXAMPLE_WORKFLOWS, *(tmp_path / name for name in files)]


def lint(tool, *arguments):
    done = subprocess.run([need(tool), *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_actionlint_passes_every_workflow(workflows):
    lint("actionlint", f"-shellcheck={need('shellcheck')}", *workflows)


def test_zizmor_passes_the_action_and_every_workflow(workflows, tmp_path):
    zizmor = ("zizmor", "--offline", "--strict-collection", "--format=plain")
    lint(*zizmor, ACTION_FILE, *OWN_WORKFLOWS)
    # An example names its actions by tag, as a reader would.
    config = tmp_path / "zizmor.yml"
    config.write_text('rules: {unpinned-uses: {config: {policies: {"*": ref-pin}}}}')
    lint(*zizmor, "--config", config, *workflows)


def test_shellcheck_passes_every_script(tmp_path):
    lint("shellcheck", *ROOT.glob("scripts/*.sh"), *ROOT.glob(".ci/*"))
    job = tmp_path / "job.sh"
    job.write_text("\n".join(TEMPLATE_JOB["script"]))
    lint("shellcheck", "--shell=sh", job)


def test_the_action_and_every_workflow_fit_githubs_schemas(workflows):
    lint("check-jsonschema", "--builtin-schema=vendor.github-actions", ACTION_FILE)
    lint("check-jsonschema", "--builtin-schema=vendor.github-workflows", *workflows)


def test_the_template_and_every_pipeline_fit_gitlabs_schema(gitlab, tmp_path):
    bare = {"include": [{"component": "$CI_SERVER_FQDN/GROUP/baton/baton@2"}]}
    repos.write(tmp_path, {"pipelines/template/.gitlab-ci.yml": json.dumps(bare)})
    for index, text in enumerate(manual_pipelines("gitlab")):
        repos.write(tmp_path, {f"pipelines/guide-{index}/.gitlab-ci.yml": text})
    for file in EXAMPLE_PIPELINES:
        shutil.copytree(file.parent, tmp_path / "pipelines" / file.parent.name)
    for folder in sorted((tmp_path / "pipelines").iterdir()):
        repos.seeded_repo(folder)
        (tmp_path / f"{folder.name}.yml").write_text(gitlab(folder).preview())
    lint("check-jsonschema", "--builtin-schema=vendor.gitlab-ci", *tmp_path.glob("*.yml"))
