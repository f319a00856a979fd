"""The `install` input provides a working agent, or stops the job with the reason.

npm and the vendors' packages, with their install scripts, are real. Only the large binary in each
platform package, or a bundle of scripts, is replaced by a script that starts the one in .tools/.
"""

import json
import os
import shutil

import pytest

from runner.agents import registry
from tests.rigs import repos
from tests.rigs.forked import Forked
from tests.rigs.npm_registry import NpmRegistry
from tests.rigs.tools import need

MODULES = "node_modules"
VERSIONS = "steps: [{id: versions, command: 'for tool in $WANTED; do $tool --version; done'}]"


def publish(npm, folder):
    def content(file):
        if os.access(file, os.X_OK) and (is_bundle or file.stat().st_size > 1e6):
            return f'#!/bin/sh\nexec "{file}" "$@"\n'
        return file.read_text(errors="ignore") if file.stat().st_size < 1e6 else ""

    paths = [path for path in folder.rglob("*") if path.is_file()]
    if is_bundle := (folder / "bundle").is_dir():
        paths = [folder / "package.json", folder / "bundle/gemini.js"]
    files = {str(path.relative_to(folder)): content(path) for path in paths}
    manifest = json.loads(files.pop("package.json"))
    npm.publish(**manifest | {"files": files})


def publish_vendor_package(npm, tool, *, with_program=True):
    modules = next(path for path in reversed(need(tool).resolve().parents) if path.name == MODULES)
    folder = modules / registry.TOOLS[tool].package
    manifest = json.loads((folder / "package.json").read_text())
    platforms = [name for name in manifest["optionalDependencies"] if tool in name]
    for name in (*manifest.get("dependencies", ()), *platforms * with_program):
        if (modules / name).exists():
            publish(npm, modules / name)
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


def test_each_agent_is_installed_once_and_starts_despite_npm_settings(baton, npm):
    for tool in registry.TOOLS:
        publish_vendor_package(npm, tool)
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


def test_package_without_its_binary_is_refused_and_not_cached(baton, npm):
    publish_vendor_package(npm, "claude", with_program=False)
    error = baton("ci", "flow", "--json", "--install", "claude").error
    assert "was installed, but does not start" in error["message"]
    assert list((baton.home / "tools").iterdir()) == []


def install_error(baton, tool, **env):
    return baton("ci", "flow", "--json", "--install", tool, **env).error["message"]


def test_install_of_an_unknown_tool_lists_the_known_ones(baton):
    message = install_error(baton, "claud")
    assert "cannot install 'claud'. It knows claude, codex, opencode" in message


def test_install_names_the_package_that_the_registry_lacks(baton):
    assert "npm could not install @openai/codex@" in install_error(baton, "codex")


def test_install_reports_that_the_job_has_no_npm(baton, tmp_path):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    assert "takes npm, and this job has none" in install_error(baton, "codex", PATH=tmp_path)
