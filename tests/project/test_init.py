"""`baton init` takes a new user from an empty folder to a branch with a change, here and in CI."""

import json
import re
import shlex
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from runner.project import starter
from tests.rigs import repos
from tests.rigs.repos import git
from tests.rigs.tools import ROOT, need

WORKFLOW = ".baton/workflows/hello.yaml"
GITHUB, GITLAB = ".github/workflows/baton.yml", ".gitlab-ci.yml"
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
    monkeypatch.setattr(starter.metadata, "distribution", lambda _: found)


def lint(tool, *arguments):
    done = subprocess.run([need(tool), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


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
    follow(baton, baton("init", "--github").out)
    assert git(baton.repo, "status", "--porcelain") == ""


def test_a_run_before_the_first_commit_prints_how_to_make_one(baton):
    baton("init")
    held = baton("run", "hello")
    assert held.status == 3
    repos.write(baton.home, {"gitconfig": "[user]\nname = A\nemail = a@example.invalid\n"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", str(baton.home / "gitconfig"))
        assert "succeeded" in follow(baton, held.out).out


def test_init_overwrites_nothing_and_prints_what_to_add_to_a_gitlab_pipeline(baton):
    own = {".baton/workflows/hello.yml": "mine", GITHUB: "mine", GITLAB: "test: {script: x}\n"}
    repos.write(baton.repo, own)
    files = baton("init", "--github", "--gitlab", "--json").data["files"]
    assert [(file["path"], file["written"]) for file in files] == [(name, False) for name in own]
    assert {name: (baton.repo / name).read_text() for name in own} == own
    assert files[2]["add"] in baton("init", "--gitlab").out
    repos.write(baton.repo, {GITLAB: own[GITLAB] + files[2]["add"]})
    assert baton("init", "--gitlab", "--json").data["files"][1]["add"] is None


def test_init_works_from_a_subfolder_with_the_dir_option(baton):
    root = repos.seeded_repo(baton.repo, {"src/a": ""})
    baton.repo = root / "src"
    done = baton("init", "--github", "--dir", "../ci flows")
    assert '\n          dir: "ci flows"\n' in (root / GITHUB).read_text()
    assert "+Hello from Baton" in follow(baton, done.out).out
    assert git(root, "status", "--porcelain") == ""


def test_commented_out_starter_lines_work_when_uncommented(baton):
    baton("init", "--github", "--gitlab")
    for name in (WORKFLOW, GITHUB, GITLAB):
        text = re.sub(r" +command: echo.*\n", "", (baton.repo / name).read_text())
        repos.write(baton.repo, {name: re.sub(r"(?m)^( *)# (?= *[\w-]+:)", r"\1", text)})
    for pipeline in (GITHUB, GITLAB):
        plan = baton("run", "hello", "--dry-run", "--pipeline", pipeline, "--json").data
        assert (plan["diagnostics"], "prompt" in plan["steps"][1]) == ([], True)
        took = [job["took"] for job in plan["jobs"]]
        assert took == [["change.edit", "change.test"], ["the delivery of change"]]


@pytest.mark.parametrize(
    ("url", "action", "include", "blanks"),
    [
        ("file:///somewhere/baton", "OWNER/baton@v2", "/GROUP/baton/baton@2", 3),
        (
            "https://me:hunter2@github.com/acme/baton.git",
            f"acme/baton@{COMMIT}",
            f"remote: https://raw.githubusercontent.com/acme/baton/{COMMIT}/templates/baton.yml",
            0,
        ),
        ("ssh://git@git.example/a/baton", f"a/baton@{COMMIT}", f"FQDN/a/baton/baton@{COMMIT}", 0),
        ("https://other.example/a/baton", "OWNER/baton@v2", "/GROUP/baton/baton@2", 2),
    ],
)
def test_starter_pipelines_pin_the_installed_baton_or_list_placeholders(
    baton, monkeypatch, url, action, include, blanks
):
    git(repos.seeded_repo(baton.repo), "remote", "add", "origin", "git@git.example:team/app.git")
    installed_from(monkeypatch, url)
    files = baton("init", "--github", "--gitlab", "--json").data["files"]
    github, gitlab = ((baton.repo / name).read_text() for name in (GITHUB, GITLAB))
    assert (f"uses: {action}\n" in github, f"{include}\n" in gitlab) == (True, True)
    assert (f".git#{COMMIT} " in gitlab, "hunter2" in gitlab) == (blanks < 3, False)
    assert sum(len(file["fill_in"]) for file in files) == blanks


def test_starter_pipelines_pass_the_linters(baton, monkeypatch, isolated):
    installed_from(monkeypatch, "https://github.com/acme/baton")  # zizmor wants a commit's id
    baton("init", "--github", "--gitlab")
    lint("actionlint", baton.repo / GITHUB)
    lint("zizmor", "--offline", "--strict-collection", baton.repo / GITHUB)
    lint("check-jsonschema", "--builtin-schema=vendor.github-workflows", baton.repo / GITHUB)
    lint("check-jsonschema", "--builtin-schema=vendor.gitlab-ci", baton.repo / GITLAB)


def test_starter_files_are_in_the_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    pipelines = {f"providers/{kind}/starter.yml" for kind in ("github", "gitlab")}
    assert {"runner/project/starter/hello.yaml", *pipelines} < names


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_starter_pipeline_pushes_a_branch_with_the_change(baton, act, gitlab, tmp_path, forge):
    baton("init", f"--{forge}")
    origin = repos.bare_origin(tmp_path / "origin.git")
    repos.seeded_repo(baton.repo, origin=origin)
    if forge == "github":
        pipeline = act(origin).run(GITHUB, event="workflow_dispatch")
    else:
        pipeline = gitlab(origin).run(manual=["hello"])
    assert pipeline.ok, pipeline.log
    [branch] = git(origin, "branch", "--list", "baton/*").split()
    assert git(origin, "diff", "--name-only", "main", branch) == "HELLO.md"
