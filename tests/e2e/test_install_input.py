"""`install` gives steps an agent that starts, or stops the job and says why.

npm and the makers' own packages, with their install scripts, are real. Only the large program in
each platform package is replaced, by a script that starts the tests' copy of it.
"""

import json
import os
import shutil

import pytest

from runner.agents import registry
from tests.rigs import repos
from tests.rigs.forked import Forked
from tests.rigs.npm_registry import NpmRegistry
from tests.rigs.tools import TOOLS, need

MODULES = TOOLS / "agents/node_modules"
VERSIONS = "steps: [{id: versions, command: 'for tool in $WANTED; do $tool --version; done'}]"


def publish(npm, folder):
    def content(file):
        if os.access(file, os.X_OK) and file.stat().st_size > 1e6:
            return f'#!/bin/sh\nexec "{file}" "$@"\n'
        return file.read_text(errors="ignore") if file.stat().st_size < 1e6 else ""

    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): content(path) for path in paths}
    manifest = json.loads(files.pop("package.json"))
    npm.publish(**manifest | {"files": files})


def publish_maker(npm, tool, *, with_program=True):
    need(tool)
    folder = MODULES / registry.TOOLS[tool].package
    platforms = json.loads((folder / "package.json").read_text())["optionalDependencies"]
    for name in platforms:
        if with_program and (MODULES / name).exists():
            publish(npm, MODULES / name)
    publish(npm, folder)


@pytest.fixture
def npm(isolated):
    with NpmRegistry() as registry:
        yield registry


@pytest.fixture
def baton(npm, tmp_path):
    job = Forked.with_workflow(tmp_path, VERSIONS, {".npmrc": "registry=http://127.0.0.1:9\n"})
    job.env |= npm.env
    return job


def test_each_agent_starts_whatever_npm_is_set_to_and_is_installed_once(baton, npm):
    for tool in registry.TOOLS:
        publish_maker(npm, tool)
    repos.write(baton.home.parent, {".npmrc": "ignore-scripts=true\nomit=optional\n"})

    done = baton(
        "ci", "flow", "--install", ",".join(registry.TOOLS), WANTED=" ".join(registry.TOOLS)
    )

    assert done.status == 0, done
    printed = done.err.partition("[versions] started")[2]
    assert [t.version for t in registry.TOOLS.values() if t.version not in printed] == []
    npm.served.clear()
    again = baton("ci", "flow", "--install", "claude", WANTED="claude")
    assert (again.status, "Installing" in again.err) == (0, False), again


def test_a_package_whose_program_did_not_arrive_is_refused_and_not_kept(baton, npm):
    publish_maker(npm, "claude", with_program=False)
    error = baton("ci", "flow", "--json", "--install", "claude").error
    assert "was installed, but does not start" in error["message"]
    assert list((baton.home / "tools").iterdir()) == []


def test_an_unknown_tool_a_registry_without_it_and_a_job_without_npm_are_named(baton, tmp_path):
    def refusal(tool, **env):
        return baton("ci", "flow", "--json", "--install", tool, **env).error["message"]

    assert "cannot install 'claud'. It knows claude, codex, opencode" in refusal("claud")
    assert "npm could not install @openai/codex@" in refusal("codex")
    (tmp_path / "git").symlink_to(shutil.which("git"))
    assert "takes npm, and this job has none" in refusal("codex", PATH=tmp_path)
