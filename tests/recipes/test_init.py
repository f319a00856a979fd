"""`baton init` takes a new user from an empty folder to a branch with a change."""

import json
import re
import shlex
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from runner.sync import source
from tests.rigs import repos
from tests.rigs.repos import git
from tests.rigs.tools import ROOT

WORKFLOW = ".baton/workflows/hello.yaml"
SOURCE = ("--source", "https://github.com/acme/baton#v2")
COMMIT = "0123456789abcdef" * 2 + "01234567"


def follow(baton, text):
    """Run each command listed under "Next:", and return the result of the last `baton` one."""
    lines = text.partition("Next:\n")[2].partition("\n\n")[0].splitlines()
    for line in filter(shlex.split, (re.sub(r"(^| )# .*", "", line) for line in lines)):
        if line.split()[0] == "baton":
            done = baton(*shlex.split(line)[1:])
            assert done.status == 0, done
        else:
            subprocess.run(line, shell=True, cwd=baton.repo, check=True, capture_output=True)
    return done


def installed_from(monkeypatch, url):
    record = json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}})
    found = SimpleNamespace(read_text=lambda _: record)
    monkeypatch.setattr(source.metadata, "distribution", lambda _: found)


def test_init_prints_commands_that_lead_from_an_empty_folder_to_a_branch(baton):
    assert "baton init" in baton().out
    assert "baton init" in baton("run", "hello").err
    assert "+Hello from Baton" in follow(baton, baton("init").out).out
    [branch] = git(baton.repo, "branch", "--list", "baton/*").split()
    assert git(baton.repo, "diff", "--name-only", "HEAD", branch) == "HELLO.md"
    assert git(baton.repo, "status", "--porcelain") == ""
    assert baton("check", "--json").data == {"workflows": {"hello": "current"}, "diagnostics": []}
    assert "git remote add origin URL" in baton("resume", "last", "--push").out


def test_a_second_init_prints_commands_that_also_commit_the_earlier_files(baton):
    baton("init")
    follow(baton, baton("init", "--github", *SOURCE).out)
    assert git(baton.repo, "status", "--porcelain") == ""


def test_a_run_before_the_first_commit_prints_how_to_make_one(baton):
    baton("init")
    held = baton("run", "hello")
    assert held.status == 3
    repos.write(baton.home, {"gitconfig": "[user]\nname = A\nemail = a@example.invalid\n"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", str(baton.home / "gitconfig"))
        assert "succeeded" in follow(baton, held.out).out


def test_init_overwrites_nothing(baton):
    own = (
        "{schemaVersion: v1alpha1, name: hello, description: x, steps: [{id: a, command: x}]}",
        "test: {script: x}\n",
    )
    files = dict(zip((".baton/workflows/hello.yml", ".gitlab-ci.yml"), own, strict=True))
    repos.write(baton.repo, files)
    listed = baton("init", "--gitlab", *SOURCE, "--json").data["files"]
    assert {"path": ".baton/workflows/hello.yml", "written": False} in listed
    assert {name: (baton.repo / name).read_text() for name in files} == files


def test_init_works_from_a_subfolder_with_the_dir_option(baton):
    root = repos.seeded_repo(baton.repo, {"src/a": ""})
    baton.repo = root / "src"
    done = baton("init", "--github", *SOURCE, "--dir", "../ci flows")
    assert "ci flows" in (root / ".github/workflows/baton-review.yml").read_text()
    assert "+Hello from Baton" in follow(baton, done.out).out
    assert git(root, "status", "--porcelain") == ""


def test_commented_out_lines_of_hello_work_when_uncommented(baton):
    baton("init")
    text = re.sub(r" +command: echo.*\n", "", (baton.repo / WORKFLOW).read_text())
    repos.write(baton.repo, {WORKFLOW: re.sub(r"(?m)^( *)# (?= *[\w-]+:)", r"\1", text)})
    baton("sync", "--github", *SOURCE)
    pipeline = (baton.repo / ".github/workflows/baton-hello.yml").read_text()
    assert "pull-requests: write" in pipeline and "install: claude" in pipeline


@pytest.mark.parametrize(
    "url", ["https://me:hunter2@github.com/acme/baton.git", "ssh://git@github.com/acme/baton"]
)
def test_the_pipelines_pin_the_installed_baton(baton, monkeypatch, url):
    installed_from(monkeypatch, url)
    baton("init", "--github")
    pipeline = (baton.repo / ".github/workflows/baton-review.yml").read_text()
    assert f"uses: acme/baton@{COMMIT}" in pipeline
    assert "hunter2" not in pipeline + (baton.repo / ".baton/config.yaml").read_text()


def test_init_says_how_to_go_on_if_nothing_says_where_baton_is_hosted(baton, monkeypatch):
    installed_from(monkeypatch, "file:///somewhere/baton")
    done = baton("init", "--github")
    assert done.status == 0 and "baton sync --github --source" in " ".join(done.out.split())
    assert "baton-review.yml" in baton("sync", "--github", *SOURCE).out


def test_the_workflows_that_ship_are_in_the_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    assert {"runner/recipes/hello.yaml", "runner/recipes/workflows/review.yaml"} < names
    assert {"runner/recipes/cases/hello.yaml", "runner/recipes/cases/review.yaml"} < names
