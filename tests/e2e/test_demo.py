"""The demo's workflow runs under `make demo`, both CI runners, and an installed Baton."""

import hmac
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.e2e.forges import reported_ranges, work_on_origin
from tests.rigs import repos
from tests.rigs.pipelines import install_variables
from tests.rigs.tools import ROOT, need

DEMO = ROOT / "examples/demo"
KEY = "a-key-for-the-demo"
WORK = {"bump": ["VERSION"], "notes": ["CHANGELOG.md"], "sign": ["SIGNATURE"]}


@pytest.fixture
def origin(tmp_path):
    shutil.copytree(DEMO, tmp_path / "repo")
    repos.seeded_repo(tmp_path / "repo", origin=repos.bare_origin(tmp_path / "origin.git"))
    return tmp_path / "origin.git"


def assert_released(origin, log):
    """Check the release. The signature covers both branches' work, which proves the merge."""
    assert work_on_origin(origin, log) == WORK
    branch = reported_ranges(log)["sign"][0]
    signed = "1.1.0\n" + (DEMO / "CHANGELOG.md").read_text() + "1.1.0 follows 1.0.0.\n"
    signature = hmac.new(KEY.encode(), signed.encode(), "sha256").hexdigest()
    assert repos.git(origin, "show", f"{branch}:SIGNATURE") == signature
    assert repos.git(origin, "rev-list", "--count", "main") == "1"


def assert_two_jobs(origin, pipeline):
    assert pipeline.ok, pipeline.log
    for job, steps in {"prepare": ["current", "bump", "notes"], "sign": ["sign"]}.items():
        for step in steps:
            started = f"[{step}] started"
            assert pipeline.jobs[job].log.count(started) == pipeline.log.count(started) == 1
    assert_released(origin, pipeline.jobs["sign"].log)


def test_demo_runs_two_jobs_offline_and_leaves_no_files(isolated, tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path)}
    shown = subprocess.check_output([sys.executable, DEMO / "play.py"], env=env, text=True)

    first, second = shown.split("Job 2")
    assert "sign is held" in first
    assert reported_ranges(first).keys() == {"bump", "notes"}
    for step, (_, start, end) in reported_ranges(second).items():
        assert f"{step}: git diff {start} {end}\n    {WORK[step][0]}\n" in second
    assert reported_ranges(second).keys() == WORK.keys()
    assert list(tmp_path.iterdir()) == []


def test_demo_github_pipeline_runs_every_step_once(act, origin):
    dispatch = {"event": "workflow_dispatch", "inputs": {"version": "1.1.0"}}
    assert_two_jobs(origin, act(origin).run(**dispatch, secrets={"SIGNING_KEY": KEY}))


def test_demo_gitlab_pipeline_runs_every_step_once(gitlab, origin):
    assert_two_jobs(origin, gitlab(origin).run(scoped={"SIGNING_KEY": {"signing": KEY}}))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_baton_runs_the_demo(source, isolated, baton_snapshot, origin, tmp_path):
    """Install from the package's metadata, as a user would, and not from the lock file."""
    package = f"git+{baton_snapshot.as_uri()}@v2"
    if source == "wheel":
        build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", tmp_path]
        subprocess.run(build, cwd=baton_snapshot, check=True)
        [package] = tmp_path.glob("*.whl")
    offline = install_variables()
    env = os.environ | {
        "UV_CACHE_DIR": f"{offline['BATON_INSTALL_CACHE']}/downloads",
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
        "SIGNING_KEY": KEY,
    }
    wheels = ["--no-index", "--find-links", offline["PIP_FIND_LINKS"]]
    install = [need("uv"), "tool", "install", "--python", sys.executable, *wheels, package]
    subprocess.run(install, cwd=tmp_path, env=env, check=True)

    def baton(*arguments):
        command = [tmp_path / "bin/baton", *arguments]
        return subprocess.check_output(command, cwd=tmp_path / "repo", env=env, text=True)

    assert_released(origin, baton("run", "release", "--input", "version=1.1.0", "--push"))
    where = [tmp_path / "tools/baton-ci/bin/python", "-I", "-c", "import runner; print(runner)"]
    assert str(tmp_path / "tools") in subprocess.check_output(where, text=True)
    # The page's templates are data files, which a wheel could lack.
    assert json.loads(baton("page", "last", "--json"))["data"]
