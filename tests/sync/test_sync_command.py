"""`baton sync` writes only its own files, saves the source, and agrees with `--check`."""

import asyncio
import json
import os

import pytest
import yaml

from providers.registry import PROVIDERS
from providers.repository import make_repository
from runner.errors import BatonError
from runner.project.project import Project
from runner.sync import source
from runner.sync.pipelines import sync
from runner.sync.report import sync_text
from runner.sync.settings import with_source
from tests.rigs import repos
from tests.rigs.baton import workflow
from tests.rigs.forge_github import FakeGitHub
from tests.rigs.forge_state import Token
from tests.rigs.forked import Forked
from tests.rigs.gitlab_setup_routes import GitLabWithSettings

SOURCE = "https://github.com/OWNER/baton#v2"
CONFIG = ".baton/config.yaml"
FILE, COMMANDS = ".github/workflows/baton-flow.yml", ".github/workflows/baton_commands.yml"
FLOW = "on: {comment: go}\nsteps: [{id: a, prompt: Hi, workspace: new, deliver: pr}]\n"


@pytest.fixture
def repo(tmp_path):
    return repos.seeded_repo(tmp_path / "repo", workflow(FLOW))


def synced(repo, forges=("github",), **options):
    async def run():
        return await sync(await Project.open(repo, os.environ, None), forges, **options)

    return asyncio.run(run())


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_sync_lists_each_tools_key_and_what_a_keyless_login_needs(repo, forge):
    def todo(ci):
        repos.write(repo, {CONFIG: json.dumps({"ci": {"source": SOURCE, **ci}})})
        return {each.what.split(maxsplit=2)[2]: each.hint for each in synced(repo, [forge]).todo}

    login = {forge: {"login": [{"run": "log in"} if forge == "github" else "log in"]}}
    keyless = {"keys": {"claude": []}}
    assert f"Set `ci.{forge}.login`" in todo(keyless)["of claude"]
    assert "{ claude: [] }" in todo(login)["cloud login"]
    assert "{ claude: [] }" not in todo(login | keyless)["cloud login"]
    steps = "steps: [{id: a, prompt: Hi}, {id: b, needs: a, tool: gemini, prompt: Hi}]"
    repos.write(repo, workflow(f"on: {{comment: go}}\n{steps}"))
    assert {"ANTHROPIC_API_KEY", "GEMINI_API_KEY"} <= todo({}).keys()


def test_the_command_writes_once_and_check_finds_what_is_stale(repo):
    baton = Forked(repo)
    first = baton("sync", "--github", "--source", SOURCE)
    assert f"Wrote {FILE}" in first.out
    assert "gh secret set ANTHROPIC_API_KEY" in first.out
    (repo / FILE).write_bytes((repo / FILE).read_bytes().replace(b"\n", b"\r\n"))
    assert baton("sync", "--check").status == 0

    repos.write(repo, workflow(FLOW.replace("comment: go", "issue: opened")))
    stale = baton("sync", "--check", "--json")
    assert (stale.status, stale.data) == (1, {"stale": [FILE, COMMANDS]})
    checked = baton("check")
    assert checked.status == 0
    assert FILE in checked.err
    assert "Run `baton sync`" in baton("run", "flow", "--dry-run", "--pipeline", FILE).err


def test_only_its_own_files_are_removed(repo):
    repos.write(repo, {".github/workflows/baton-mine.yml": "on: push\n"})
    synced(repo, source=SOURCE)
    repos.write(repo, workflow("steps: [{id: a, command: x}]"))
    assert synced(repo, ()).removed == [FILE, COMMANDS, ".github/workflows/baton_wake.yml"]
    assert [path.name for path in (repo / ".github/workflows").iterdir()] == ["baton-mine.yml"]


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        ({FILE: "on: push\n"}, SOURCE, f"{FILE} is in the way"),
        (workflow("on: {issue: opened}\nsteps: [{id: a}]", "bad"), SOURCE, '"bad" is not valid'),
        ({".baton/workflows/bad.yaml": "on: {issue"}, SOURCE, '"bad" is not valid'),
        ({}, "https://gitlab.com/a/baton#v2", "cannot take an Action"),
        ({}, "https://github.com/a/baton", "then # and a commit"),
        ({}, "https://x:hidden@github.com/a/baton#v2", "holds credentials"),
        ({CONFIG: "ci: {githb: {a: b}}"}, SOURCE, "config.yaml:1.*github"),
        ({CONFIG: "ci: {github: {runs_on: x}}"}, SOURCE, "Did you mean `runs-on`"),
        ({CONFIG: "ci: {github: {steps: [make]}}"}, SOURCE, "either `uses` or `run`"),
        ({CONFIG: "ci: {github: {app: {id: 12, key: K}}}"}, SOURCE, "names of two secrets"),
        ({CONFIG: "ci: {github: {steps: [{uses: actions/cache/save@v5}]}}"}, SOURCE, "saves a"),
        (
            {CONFIG: "ci: {github: {app: {id: APP_ID, key: app_key}}}"}
            | workflow("on: {}\nsteps: [{id: a, prompt: Hi, requires: {env: [APP_KEY]}}]"),
            SOURCE,
            "the App's key",
        ),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(repo, files, given, cause):
    repos.commit(repo, files)
    with pytest.raises(BatonError, match=cause) as raised:
        synced(repo, source=given)
    assert "hidden" not in raised.value.message
    assert not repos.git(repo, "status", "--porcelain")


def test_an_invalid_workflow_without_on_does_not_matter(repo):
    repos.write(repo, workflow("steps: [{id: a}]", "bad"))
    assert FILE in synced(repo, source=SOURCE).written


def test_the_forge_comes_from_origin_or_has_to_be_named(repo):
    with pytest.raises(BatonError, match="--github"):
        synced(repo, (), source=SOURCE)
    repos.git(repo, "remote", "add", "origin", "git@github.com:acme/demo.git")
    assert FILE in synced(repo, (), source=SOURCE).written


def test_the_source_comes_from_the_clone_that_was_installed_or_is_asked_for(repo, monkeypatch):
    clone = repos.seeded_repo(repo.with_name("my baton"))
    record = {"url": clone.as_uri(), "dir_info": {}}
    metadata = {"METADATA": "Name: baton-ci\n", "direct_url.json": json.dumps(record)}
    repos.write(repo.with_name("site") / "baton_ci-2.0.0.dist-info", metadata)
    monkeypatch.syspath_prepend(repo.with_name("site"))
    with pytest.raises(BatonError, match=r"ci: \{ source:"):
        synced(repo)
    synced(repo, ask=lambda _: SOURCE + "\n")
    assert (repo / CONFIG).read_text() == f"ci:\n  source: {SOURCE}\n"

    repos.git(clone, "remote", "add", "origin", "https://me:hidden@github.com/acme/baton.git")
    expected = f"https://github.com/acme/baton#{repos.git(clone, 'rev-parse', 'HEAD')}"
    assert asyncio.run(source.installed_source(os.environ)) == expected


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Mine\ntools: {} # x", "# Mine\ntools: {} # x\nci:\n  source: S\n"),
        ("ci: # x\n    # y\n    github: {}\n", "ci: # x\n    source: S\n    # y\n    github: {}\n"),
        ("ci: { github: {} } # x\n", "ci: { source: S, github: {} } # x\n"),
        ("ci:\r\n  source: 'old' # x\r\n", "ci:\r\n  source: S # x\r\n"),
        ("# é\r\nci: # x\r\ntools: {}\r\n", "# é\r\nci: { source: S } # x\r\ntools: {}\r\n"),
        ("{tools: {}}", "{ ci: { source: S },tools: {}}"),
    ],
)
def test_saving_the_source_keeps_the_rest_of_the_file(before, after):
    assert with_source(before, SOURCE, CONFIG) == after.replace(": S", f": {SOURCE}")
    assert yaml.safe_load(after)["ci"]["source"] == "S"


def test_the_forges_side_is_checked_as_far_as_the_token_may_read(repo):
    github = PROVIDERS["github"]
    plan = synced(repo, source=SOURCE).plans[github]
    with FakeGitHub(described=True) as forge:
        forge.tokens["admin"] = Token("writer", {"secrets": "read", "administration": "read"})
        hosted = make_repository(github, forge.url, forge.path)

        def states(token):
            return [each.is_set for each in github.check_setup(plan, hosted.connect({}, token))]

        assert states(forge.token) == [None, None]
        assert states("admin") == [False, True]
        forge.secrets["ANTHROPIC_API_KEY"], forge.actions_may_open_requests = "x", False
        assert states("admin") == [True, False]
        assert not forge.problems


@pytest.mark.usefixtures("isolated")
def test_doctor_lists_the_forges_side_as_unchecked_without_a_token(repo):
    synced(repo, source=SOURCE)
    (repo / FILE).unlink()
    checks = Forked(repo)("doctor", "--json").data["checks"]
    found = {each["detail"]: each["status"] for each in checks}
    assert found[f"Stale: {FILE}"] == "missing"
    assert found["The secret ANTHROPIC_API_KEY"] == "unchecked"


def test_steps_are_listed_in_order_and_only_while_they_are_new(repo):
    def left_after(body, name):
        repos.write(repo, workflow(body, name))
        return sync_text(synced(repo, ["gitlab"], source=SOURCE))

    steps = ["BATON_WRITE_TOKEN", "ANTHROPIC_API_KEY", "Commit the changes", "--webhook"]
    first = left_after(FLOW, "flow")
    assert sorted(steps, key=first.index) == steps
    same = left_after(FLOW.replace("go", "more"), "more")
    assert [each for each in steps if each in same] == ["Commit the changes"]
    assert same.count("baton doctor") == 1
    other = left_after("on: {issue: opened}\nsteps: [{id: a, command: x}]", "other")
    assert [each for each in steps if each in other] == ["Commit the changes", "--webhook"]


def test_doctor_says_that_no_run_can_start(repo, isolated):
    synced(repo, ["gitlab"], source=SOURCE)
    unchecked = Forked(repo)("doctor")
    assert unchecked.status == 0 and "which could not be checked" in unchecked.out
    with GitLabWithSettings() as fake:
        fake.origin = repos.bare_origin(repo.with_name("origin.git"))
        repos.git(repo, "push", "--quiet", str(fake.origin), "HEAD:refs/heads/main")
        repos.git(repo, "remote", "add", "origin", f"{fake.url}/{fake.path}")
        env = {"GITLAB_HOST": fake.url, "GITLAB_TOKEN": fake.maintainer_token}
        missing = Forked(repo)("doctor", **env)
        fake.add_variable("BATON_WRITE_TOKEN")  # unsafe, since every job gets it
        unsafe = Forked(repo)("doctor", **env)
    needed = missing.out.partition("No run can start on the forge until")[2]
    assert missing.status == 1 and "BATON_WRITE_TOKEN" in needed and "webhook" in needed
    assert "ANTHROPIC" not in needed and "matters only" not in missing.out
    assert "BATON_WRITE_TOKEN" not in unsafe.out.partition("No run can start")[2]
