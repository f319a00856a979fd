"""`baton add`: recipes, the commands that it finds, and workflows from other repositories."""

import json
import os
import re

import pytest
import yaml

from runner.recipes.built_in import descriptions
from runner.recipes.toolchains import detect_commands
from tests.rigs import repos
from tests.rigs.repos import git

SOURCE = ("--github", "--source", "https://github.com/acme/baton#v2")
NODE = {"package.json": '{"scripts": {"test": "node --test"}}', "package-lock.json": "{}"}
RECIPES = ["ci-doctor", "fix", "report", "review", "triage", "upgrade"]


def test_add_alone_lists_the_recipes(baton):
    assert list(baton("add", "--json").data["recipes"]) == RECIPES
    assert descriptions()["review"] in baton("add").out
    assert 'did you mean "review"' in baton("add", "reveiw").err


@pytest.mark.parametrize("files", [NODE, {}, {"pyproject.toml": "[project]", "tests/a.py": ""}])
def test_each_recipe_is_short_bounded_and_valid(baton, files):
    repos.seeded_repo(baton.repo, files | {".github/workflows/ci.yml": "name: CI\non: push\n"})
    for name in RECIPES:
        done = baton("add", name, *SOURCE)
        assert f"Wrote .github/workflows/baton-{name}.yml" in done.out, done
        text = (baton.repo / f".baton/workflows/{name}.yaml").read_text()
        assert len(text.splitlines()) <= 60 and not re.search("make (setup|test|outdated)", text)
        assert {"timeout", "budget"} <= yaml.safe_load(text).keys()
        assert ("Found no command" in done.out) == (not files and name in ("fix", "upgrade"))
    assert baton("check", "--json").data["diagnostics"] == []
    assert baton("sync", "--check").status == 0


@pytest.mark.parametrize(
    ("thread", "pr", "skipped"),
    [
        ("{kind: issue, state: closed}", "null", "advise"),
        ("{kind: pr, state: open}", "{fork: false}", "advise"),
        ("{kind: pr, state: closed}", "{fork: false}", "change"),
        ("{kind: pr, state: merged}", "{fork: false}", "change"),
    ],
)
def test_fix_only_answers_where_it_could_not_push(baton, thread, pr, skipped):
    repos.seeded_repo(baton.repo, NODE | {"event.yaml": f"thread: {thread}\npr: {pr}\n"})
    baton("add", "fix", *SOURCE)
    done = baton("run", "fix", "--dry-run", "--json", "--event", "@event.yaml")
    assert [n for n in ("change", "advise") if done.steps[n]["status"] == "skipped"] == [skipped]


def test_adding_again_keeps_the_projects_edits(baton):
    repos.seeded_repo(baton.repo, NODE)
    assert "Its test command: npm test" in baton("add", "fix", *SOURCE).out
    file = baton.repo / ".baton/workflows/fix.yaml"
    file.write_text(edited := file.read_text().replace("npm test", "npm run check"))
    assert "Left .baton/workflows/fix.yaml as it is" in baton("add", "fix").out
    assert file.read_text() == edited


def test_a_recipe_that_was_emptied_does_not_lose_its_pipeline(baton):
    repos.seeded_repo(baton.repo)
    baton("add", "review", *SOURCE)
    (baton.repo / ".baton/workflows/review.yaml").write_text("")
    assert "review.yaml:1: is empty" in baton("sync").err
    assert (baton.repo / ".github/workflows/baton-review.yml").exists()


@pytest.mark.parametrize(
    ("files", "setup", "test"),
    [
        (NODE, "npm ci", "npm test"),
        ({"package.json": NODE["package.json"]}, "--no-package-lock", "npm test"),
        ({**NODE, "pnpm-lock.yaml": ""}, "pnpm install", "pnpm test"),
        ({**NODE, "yarn.lock": ""}, "yarn install", "yarn test"),
        ({"package.json": "\ufeff" + NODE["package.json"]}, "npm install", "npm test"),
        ({"package.json": "{", "Makefile": "test: all\n"}, "npm install", "make test"),
        (
            {"package.json": "{}", "requirements-dev.txt": "", "tests/test_a.py": ""},
            "-r requirements-dev.txt pytest",
            "-m pytest",
        ),
        (
            {"pyproject.toml": "[project.optional-dependencies]\ntest = ['pytest']"},
            "--editable '.[test]'",
            "-m pytest",
        ),
        (
            {"pyproject.toml": "[dependency-groups]\ntests = ['pytest']", "uv.lock": ""},
            "uv sync --frozen --group tests",
            "-m pytest",
        ),
        ({"poetry.lock": "", "tests/test_a.py": ""}, "poetry install", "-m unittest"),
        ({"manage.py": "", "requirements.txt": ""}, "-r requirements.txt", "manage.py test"),
        ({**NODE, "go.mod": ""}, "go mod download", "go test ./..."),
        ({"Cargo.toml": ""}, "", "cargo test"),
    ],
)
def test_the_projects_commands_are_found(tmp_path, files, setup, test):
    repos.write(tmp_path, files)
    found = detect_commands(tmp_path)
    assert setup in found.setup and found.test.endswith(test)


AUDIT = """\
schemaVersion: v1alpha1
name: audit
description: Audit.
on: {comment: audit}
timeout: 10m
steps:
  - {id: ask, prompt_file: audit.md, agent: auditor, workspace: read-only}
  - {id: child, needs: ask, workflow: scan}
"""
SCAN = "{schemaVersion: v1alpha1, name: scan, description: x, steps: [{id: a, command: %s}]}\n"
SHARED = {
    "workflows/audit.yaml": AUDIT,
    "workflows/scan.yaml": SCAN % ".baton/scripts/scan.sh",
    "prompts/audit.md": "One\nTwo\nThree\nFour\nFive\n",
    "agents/auditor.md": "Be strict.\n",
    "scripts/scan.sh": "#!/bin/sh\n",
}
OTHERS = {"config.yaml": "unprotected: ['**']\n", "prompts/other.md": "x", "scripts/other.sh": "x"}


@pytest.fixture
def shared(baton, tmp_path):
    """A repository with `audit` on the branch team/stable, and a project that has added it."""
    repo = repos.seeded_repo(tmp_path / "shared")
    git(repo, "checkout", "--quiet", "-b", "team/stable")
    repos.write(repo, {f"ci/{path}": text for path, text in (SHARED | OTHERS).items()})
    (repo / "ci/scripts/scan.sh").chmod(0o755)
    repos.commit(repo, {})
    repos.seeded_repo(baton.repo)
    done = baton("add", f"{repo.as_uri()}#team/stable/ci/workflows/audit.yaml", *SOURCE)
    assert done.status == 0, done
    return repo


def recorded(baton):
    return json.loads((baton.repo / ".baton/added.lock").read_text())["workflows"]["audit"]


def test_a_remote_workflow_comes_with_what_it_needs_and_nothing_else(baton, shared):
    folder = baton.repo / ".baton"
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {*SHARED, "added.lock", "config.yaml"}
    assert "unprotected" not in (folder / "config.yaml").read_text()
    assert os.access(folder / "scripts/scan.sh", os.X_OK)
    assert recorded(baton)["commit"] == git(shared, "rev-parse", "HEAD")
    assert (baton.repo / ".github/workflows/baton-audit.yml").exists()
    assert baton("check", "--json").data["diagnostics"] == []
    assert "audit is up to date" in baton("add", "--update").out


def test_an_update_keeps_local_edits_and_syncs(baton, shared):
    repos.write(baton.repo, {".baton/prompts/audit.md": "Mine\r\nTwo\r\nThree\r\nFour\r\nFive\r\n"})
    changes = {"ci/prompts/audit.md": "One\nTwo\nThree\nFour\nNew\n"}
    changes["ci/workflows/audit.yaml"] = AUDIT.replace("comment: audit", "comment: inspect")
    commit = repos.commit(shared, changes)
    assert baton("add", "--update").status == 0
    assert (baton.repo / ".baton/prompts/audit.md").read_text() == "Mine\nTwo\nThree\nFour\nNew\n"
    assert "inspect" in (baton.repo / ".github/workflows/baton-audit.yml").read_text()
    assert recorded(baton)["commit"] == commit


def test_a_conflict_is_named_and_changes_nothing(baton, shared):
    repos.commit(baton.repo, {".baton/prompts/audit.md": "Mine\n"})
    repos.commit(shared, {"ci/prompts/audit.md": "Theirs\n", "ci/agents/auditor.md": "Kind.\n"})
    done = baton("add", "--update")
    assert done.status == 1 and "your edits to .baton/prompts/audit.md" in done.out
    assert git(baton.repo, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        ("", "GIT-URL#REF/PATH"),
        ("#team/stable/README.md", "GIT-URL#REF/PATH"),
        ("#mian/ci/workflows/audit.yaml", 'did you mean "main"'),
        ("#team/stable/ci/workflows/adit.yaml", 'did you mean "audit"'),
        ("-gone#main/workflows/a.yaml", "Could not read"),
        ("#team/stable/ci/workflows/audit.yaml", "has its own .baton/prompts/audit.md"),
    ],
)
def test_a_bad_source_changes_nothing(baton, shared, tail, words):
    repos.commit(baton.repo, {".baton/prompts/audit.md": "Mine\n"})
    done = baton("add", shared.as_uri() + tail)
    assert done.status == 2 and words in done.err
    assert git(baton.repo, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("text", "words"), [('{"format": 2}', "Upgrade Baton"), ("<<<<<<<", "line 1"), ("[]", "wrote")]
)
def test_a_record_that_cannot_be_read_is_refused(baton, text, words):
    repos.seeded_repo(baton.repo, {".baton/added.lock": text})
    assert words in baton("add", "--update").err
