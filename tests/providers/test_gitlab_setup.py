"""GitLab's generated files, `sync --webhook` and the checks of the project's settings."""

import re
import subprocess
from itertools import count

import pytest
import yaml

from providers.api import RetryPolicy
from providers.errors import ProviderError
from providers.gitlab import PROVIDER
from providers.gitlab.events import EVENTS_BRANCH as BRANCH
from providers.gitlab.pipeline import BRANCH_FILE, ENTRY, WAKE_FILE
from providers.plan import GENERATED, Events, ProjectPlan, Source, WorkflowPlan, WorkJob
from providers.repository import make_repository
from tests.rigs import repos
from tests.rigs.gitlab_local import HOST
from tests.rigs.gitlab_setup_routes import GitLabWithSettings
from tests.rigs.tools import need

SOURCE = Source(f"https://{HOST}/GROUP/baton.git", "2.0.0")
AGENT = WorkJob("work", (), (), (), ("claude",), ("ANTHROPIC_API_KEY",), has_prompts=True)
SIGNER = WorkJob("sign", ("SIGNING_KEY",), ("hsm",), ("sign",), (), ())
DEPLOY = "deploy: {script: [./deploy]}\n"


def flow(name="flow", jobs=(AGENT,), **events):
    return WorkflowPlan(name, "", Events(**events), {}, jobs, 40, frozenset(), False)


def plan_of(*workflows, source=SOURCE, **settings):
    return ProjectPlan(source, "", workflows, settings)


def waiting(*conditions, **events):
    waits = {"uses": frozenset({"wait"}), "waits": frozenset(conditions), "may_park": True}
    return plan_of(flow(**events)._replace(**waits, longest_wait=30 * 24 * 3600))


EVERYDAY = plan_of(
    flow("fix", comments=("*",), push=("main", "release/**")),
    flow("report", schedule=("0 8 * * 1",), checks_failed=("CI",)),
)


@pytest.fixture
def fake(tmp_path):
    with GitLabWithSettings() as fake:
        fake.origin = repos.bare_origin(tmp_path / "origin.git")
        files = {".gitlab-ci.yml": DEPLOY, ENTRY: GENERATED}
        repos.seeded_repo(tmp_path / "repo", files, fake.origin)
        yield fake


def client(fake, token=None):
    policy = RetryPolicy(pauses=(0, 0), write_gap=0)
    repository = make_repository(PROVIDER, fake.url, fake.path)
    return repository.connect({}, token or fake.maintainer_token, policy)


def set_up(fake, plan=EVERYDAY):
    return PROVIDER.create_webhook(plan, client(fake))


def problems(fake, plan=EVERYDAY):
    checks = PROVIDER.check_setup(plan, client(fake))
    return "\n".join(f"{each.what}: {each.hint}" for each in checks if not each.is_set)


def add_variables(fake):
    fake.add_variable("BATON_WRITE_TOKEN", scope="baton-write")
    fake.add_variable("ANTHROPIC_API_KEY", scope="baton-agent", group=True)


def test_an_event_gets_one_job_and_a_workflow_gets_its_own(gitlab, tmp_path):
    settings = {"image": "node:24", "tags": ["docker"], "services": ["postgres:17"]}
    settings |= {"id_tokens": {"CLOUD_JWT": {"aud": "cloud"}}, "login": ["log in"]}
    plan = plan_of(flow(jobs=(AGENT, SIGNER)), flow("other"), **settings, before_script="make db")
    origin = repos.bare_origin(tmp_path / "origin.git")
    files = PROVIDER.generate(plan, tmp_path)
    repo = repos.seeded_repo(tmp_path / "repo", files | {".gitlab-ci.yml": DEPLOY}, origin)
    repos.commit(repo, {".gitlab-ci.yml": BRANCH_FILE}, "Replace the pipeline")
    repos.git(repo, "push", "--quiet", "origin", f"HEAD:refs/heads/{BRANCH}")
    runner = gitlab(origin)

    def jobs(**inputs):
        text = runner.preview(branch=BRANCH, inputs=inputs)
        repos.write(tmp_path, {"preview.yml": text})
        lint = [need("check-jsonschema"), "--builtin-schema=vendor.gitlab-ci", "preview.yml"]
        subprocess.run(lint, cwd=tmp_path, check=True)
        whole = yaml.safe_load(text)
        assert "rules" not in whole["workflow"]
        assert whole["workflow"]["auto_cancel"] == {"on_new_commit": "none"}
        return {name: job for name, job in whole.items() if "script" in job}

    assert list(jobs()) == ["events"]
    found = jobs(workflow="flow", inputs='{"text": "a: $B"}')
    assert found.pop("events")["rules"] == [{"if": '"flow" == ""'}]
    assert {name: job["environment"]["name"] for name, job in found.items()} == {
        "start": "baton-write",
        "work": "baton-agent",
        "sign": "baton-agent-signing_key",
        "publish": "baton-write",
    }
    # The runner shows a variable that is not expanded with its dollar signs doubled.
    assert found["start"]["variables"]["BATON_INPUT_INPUTS"] == '{"text": "a: $$B"}'
    for name, job in found.items():
        is_work = name in ("work", "sign")
        assert ("WRITE_TOKEN" in str(job), bool(job["artifacts"]["reports"]["dotenv"])) == (
            (not is_work,) * 2
        )
        assert {word in str(job) for word in ("node:24", "postgres:17", "make db")} == {is_work}
        assert {"id_tokens" in job, "log in" in str(job)} == {name == "work"}
        assert job["tags"] == ["docker", *["hsm"] * (name == "sign")]


@pytest.mark.parametrize(
    ("source", "include"),
    [
        (Source("https://github.com/o/b.git", "v2"), "raw.githubusercontent.com/o/b/v2/templates/"),
        (Source("https://gitlab.com/g/s/b", "v2"), "https://gitlab.com/g/s/b/-/raw/v2/templates/"),
        (Source("https://gitlab.com/own/b", "v2"), "component: $CI_SERVER_FQDN/own/b/baton@v2"),
        (Source("git@git.example:g/b.git", "v2"), "component: $CI_SERVER_FQDN/g/b/baton@v2"),
    ],
)
def test_the_template_is_included_from_the_source(source, include, tmp_path):
    plan = plan_of(flow(), source=source)._replace(host="gitlab.com" * ("own" in source.url))
    for text in PROVIDER.generate(plan, tmp_path).values():
        assert text.startswith(GENERATED) and include in text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"runs-on": "x"}, "`ci.gitlab.runs-on` is not a setting. Use image, tags"),
        ({"image": ["a"]}, "`ci.gitlab.image` is not an image"),
        ({"services": [{"alias": "db"}]}, "`ci.gitlab.services` is not a list of images"),
        ({"id_tokens": {"JWT": "cloud"}}, "`ci.gitlab.id_tokens` is not a map of tokens"),
        ({"before_script": [{"echo a": "b"}]}, "`ci.gitlab.before_script` is not a list of text"),
        ({"tags": ["$[[ inputs.run ]]"]}, "`ci.gitlab.tags` holds `$[[`"),
        ({"source": Source("/opt/baton", "v2")}, "from `ci.source`"),
    ],
)
def test_a_bad_setting_is_named(given, message, tmp_path):
    with pytest.raises(ProviderError, match=re.escape(message)):
        PROVIDER.generate(plan_of(flow(), **given), tmp_path)


def test_set_up_makes_everything_once_and_shows_no_token(fake):
    assert "no webhook" in problems(fake)
    said = set_up(fake)
    [hook], [trigger] = fake.hooks, fake.triggers
    assert {name for name, value in hook.items() if value is True} == {"note_events", "push_events"}
    branches = ("main", "release/1/x", "main2", BRANCH, "baton/fix")
    pushed = [name for name in branches if re.search(hook["push_events_branch_filter"], name)]
    assert pushed == ["main", "release/1/x"]
    assert trigger["token"] not in str(said) + hook["url"]
    assert [each["description"] for each in fake.schedules] == ["baton: report", "baton poll"]
    assert fake.git("show", f"{BRANCH}:.gitlab-ci.yml") == BRANCH_FILE.strip()
    assert fake.git("show", "main:.gitlab-ci.yml") == DEPLOY.strip()
    fake.schedules[1]["cron"] = "0 * * * *"
    assert set_up(fake) == []
    add_variables(fake)
    assert problems(fake) == ""


@pytest.mark.parametrize("fault", ["lost", "502"])
def test_a_fault_at_any_write_leaves_one_of_each(fake, fault):
    add_variables(fake)
    for at in range(6):
        writes = count()
        fake.fault = lambda call: (call.verb != "GET" and next(writes) == at and fault) or None  # noqa: B023
        set_up(fake)
        assert next(writes) > at
        assert (len(fake.hooks), len(fake.triggers), len(fake.schedules)) == (1, 1, 2)
        assert problems(fake) == ""
        fake.rules, fake.hooks, fake.triggers, fake.schedules = {}, [], [], []
        fake.git("branch", "-D", BRANCH)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda fake: fake.triggers.clear(), "trigger was deleted"),
        (lambda fake: fake.hooks[0].update(alert_status="disabled"), "disabled the webhook"),
        (lambda fake: fake.hooks[0].update(confidential_note_events=True), "wrong events"),
        (lambda fake: fake.schedules[0].update(active=False), "not active"),
        (lambda fake: fake.rules.clear(), "less protected"),
        (lambda fake: fake.protect(BRANCH, merge=30), "less protected"),
        (lambda fake: fake.project_settings.update(ci_config_path="ci/all.yml"), "is missing"),
    ],
)
def test_damage_is_reported_and_repaired(fake, damage, problem):
    add_variables(fake)
    set_up(fake)
    damage(fake)
    assert problem in problems(fake)
    assert set_up(fake)
    assert (problems(fake), len(fake.hooks), len(fake.triggers)) == ("", 1, 1)


def test_only_batons_own_settings_are_removed(fake):
    theirs = [
        [{"id": 1, "url": "https://chat.example/hook", "url_variables": []}],
        [{"id": 2, "description": "Nightly", "token": "their-dummy-token"}],
        [{"id": 3, "description": "baton: report", "ref": "main", "cron": "0 0 * * *"}],
    ]
    fake.hooks, fake.triggers, fake.schedules = map(list, theirs)
    set_up(fake)
    set_up(fake, plan_of())
    assert [fake.hooks, fake.triggers, fake.schedules] == theirs


def test_set_up_refuses_what_it_cannot_make_safe(fake):
    with pytest.raises(ProviderError, match="a Maintainer's access token"):
        PROVIDER.create_webhook(EVERYDAY, client(fake, fake.token))
    fake.project_settings["ci_config_path"] = "all.yml@group/pipelines"
    with pytest.raises(ProviderError, match="outside its repository"):
        set_up(fake)
    fake.project_settings.clear()
    fake.git("branch", BRANCH, "main")
    with pytest.raises(ProviderError, match="Baton did not write"):
        set_up(fake)
    assert {call.verb for call in fake.calls} == {"GET"}


def test_too_many_schedules_are_explained(fake):
    with pytest.raises(ProviderError, match="as many schedules as its plan allows"):
        set_up(fake, plan_of(flow(schedule=tuple(f"0 {hour} * * *" for hour in range(11)))))


@pytest.mark.parametrize(
    ("variable", "problem"),
    [
        ({"key": "BATON_WRITE_TOKEN"}, "gives BATON_WRITE_TOKEN to agents' jobs"),
        ({"key": "BATON_WRITE_TOKEN", "scope": "baton-*"}, "to agents' jobs"),
        ({"key": "BATON_WRITE_TOKEN", "scope": "x", "protected": False}, "merge request pipeline"),
        ({"key": "ANTHROPIC_API_KEY", "masked": False}, "ANTHROPIC_API_KEY is not masked"),
        ({"key": "SIGNING_KEY"}, "gives SIGNING_KEY to agents' jobs"),
        ({"key": "DEPLOY_KEY", "group": True}, "Agents' jobs get DEPLOY_KEY"),
    ],
)
def test_a_variable_that_reaches_too_far_is_reported(fake, variable, problem):
    plan = plan_of(flow(jobs=(AGENT, SIGNER)))
    set_up(fake, plan)
    add_variables(fake)
    fake.add_variable("SIGNING_KEY", scope="baton-agent-signing_key")
    assert problems(fake, plan) == ""
    fake.add_variable(**variable)
    assert problem in problems(fake, plan)
    assert "a-dummy-value" not in problems(fake, plan)


def test_without_a_maintainers_token_the_checks_say_what_to_set(fake):
    for forge in None, client(fake, fake.token):
        first = PROVIDER.check_setup(EVERYDAY, forge)[0]
        assert first.is_set is None and "environment baton-write" in first.hint


@pytest.mark.parametrize(
    "hidden",
    [
        {"issues_access_level": "private"},
        {"merge_requests_access_level": "private"},
        {"builds_access_level": "private"},
        {"public_jobs": False},
    ],
)
def test_a_repository_that_shows_more_than_the_rest_of_its_project_needs_a_key(fake, hidden):
    plan = plan_of(flow(comments=("go",), checks_failed=("*",)))
    set_up(fake, plan)
    add_variables(fake)
    fake.project_settings |= {
        "visibility": "private",
        "repository_access_level": "enabled",
    } | hidden
    assert problems(fake, plan) == ""
    fake.project_settings["visibility"] = "public"
    assert "BATON_STATE_KEY" in problems(fake, plan)
    fake.add_variable("BATON_STATE_KEY", scope="baton-*")
    assert problems(fake, plan) == ""


def test_the_webhook_sends_what_the_waits_need(fake):
    def sent(plan):
        set_up(fake, plan)
        [hook] = fake.hooks
        return {name.removesuffix("_events") for name, value in hook.items() if value is True}

    assert sent(waiting("feedback")) == {"note", "merge_requests"}
    on_issues = plan_of(waiting("feedback").workflows[0]._replace(watches_issues=True))
    assert sent(on_issues) == {"note", "merge_requests", "issues"}
    everything = waiting("checks_failed", "conflict")
    assert sent(everything) == {"note", "merge_requests", "deployment", "push"}
    assert fake.hooks[0]["push_events_branch_filter"] == "^(main)$"
    assert "webhook:" not in problems(fake, everything)


def test_one_schedule_polls_at_the_shortest_interval(fake):
    def schedules(plan):
        set_up(fake, plan)
        return [(each["description"], each["cron"]) for each in fake.schedules]

    assert schedules(waiting()) == [("baton poll every 6h", "17 */6 * * *")]
    fake.schedules[0]["cron"] = "0 9 * * *"
    assert schedules(waiting()) == [("baton poll every 6h", "0 9 * * *")]
    often = waiting()._replace(poll_minutes=30)
    assert schedules(often) == [("baton poll every 30m", "*/30 * * * *")]
    assert schedules(waiting(checks_failed=("*",))) == [("baton poll", "*/15 * * * *")]
    assert schedules(plan_of(flow())) == []


def test_the_wake_job_is_asked_for_until_it_is_included(fake, tmp_path):
    plan, repo = waiting("checks_failed"), tmp_path / "repo"
    line = f"include: [{{ local: {WAKE_FILE} }}]"  # as Prettier, which tests may run, formats it
    assert any(line in each.hint for each in PROVIDER.check_setup(plan, None))
    assert WAKE_FILE in problems(fake, plan)
    assert WAKE_FILE not in PROVIDER.generate(waiting("feedback"), repo)
    own = {".gitlab-ci.yml": f"{DEPLOY}include: [{{local: {WAKE_FILE}}}]\n"}
    repos.commit(repo, PROVIDER.generate(plan, repo) | own)
    repos.git(repo, "push", "--quiet", "origin", "HEAD")
    assert WAKE_FILE not in problems(fake, plan)
    # While it is included, the file stays, with no job.
    assert list(yaml.safe_load(PROVIDER.generate(plan_of(), repo)[WAKE_FILE])) == [".baton-wake"]


@pytest.mark.parametrize(
    ("condition", "when"), [("checks_failed", "on_failure"), ("checks_passed", "always")]
)
def test_the_wake_job_is_valid_and_has_no_token(tmp_path, condition, when):
    files = PROVIDER.generate(waiting(condition), tmp_path)
    repos.write(tmp_path, files)
    lint = [need("check-jsonschema"), "--builtin-schema=vendor.gitlab-ci", WAKE_FILE]
    subprocess.run(lint, cwd=tmp_path, check=True)
    [job] = yaml.safe_load(files[WAKE_FILE]).values()
    assert (job["stage"], job["allow_failure"], job["rules"][-1]["when"]) == (".post", True, when)
    assert "TOKEN" not in files[WAKE_FILE]
    assert files[".gitlab/ci/baton/flow.yml"].count("retention-days: 37") == 3
