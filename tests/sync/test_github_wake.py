"""The wake workflow has only the events and permissions that the project's waits need."""

import pytest
import yaml

from providers.registry import PROVIDERS
from providers.repository import make_repository
from runner.errors import BatonError
from tests.rigs import repos
from tests.rigs.baton import workflow
from tests.rigs.forge_github import FakeGitHub
from tests.rigs.forge_state import Token
from tests.sync.test_github_files import WAITS, assert_jobs_start, comment, generate, request
from tests.sync.test_sync_command import CONFIG, SOURCE, synced

WAKE = ".github/workflows/baton_wake.yml"
APP = {CONFIG: "ci: {github: {app: {id: APP_ID, key: APP_KEY}}}"}
DELIVERS = "{id: a, prompt: Hi, workspace: new, deliver: pr}"


def waiting(wait):
    return workflow(f"on: {{comment: go}}\nsteps: [{DELIVERS}, {{id: b, needs: a, wait: {wait}}}]")


@pytest.mark.parametrize(
    ("files", "events"),
    [
        (workflow(f"on: {{comment: go}}\nsteps: [{DELIVERS}]"), ""),
        (workflow("on: {push: main}\nsteps: [{id: a, wait: {up_to: 1h}}]"), ""),
        (workflow("on: {issue: opened}\nsteps: [{id: a, wait: {for: [feedback]}}]"), "issues"),
        (waiting("{up_to: 1h}"), "pull_request"),
        (waiting("{for: [feedback]}"), "pull_request_review pull_request"),
        (waiting("{for: [conflict]}"), "pull_request push"),
        (waiting("{for: [checks_passed]}"), "workflow_run check_suite status pull_request"),
    ],
)
def test_each_condition_adds_only_its_own_events(tmp_path, files, events):
    wake = yaml.safe_load(generate(tmp_path, {}, files)[WAKE])
    assert list(wake[True]) == [*events.split(), "schedule", "workflow_dispatch"]
    assert ("checks" in wake["jobs"]["wake"]["permissions"]) == ("status" in events)
    assert "concurrency" not in wake


def test_a_project_in_which_nothing_parks_has_no_wake_workflow(tmp_path):
    assert WAKE not in generate(tmp_path, {}, workflow("on: {}\nsteps: [{id: a, command: x}]"))


def test_only_the_jobs_that_look_read_checks_and_the_wake_job_gets_no_agents_key(tmp_path):
    files = generate(tmp_path, {}, waiting("{for: [checks_failed]}") | APP)
    jobs = {k: job for text in files.values() for k, job in yaml.safe_load(text)["jobs"].items()}
    assert jobs.pop("work")["permissions"] == {"actions": "read", "contents": "read"}
    assert list(jobs) == ["start", "publish", "commands", "wake"]
    for job in jobs.values():
        asked = job["steps"][1]["with"]
        assert (asked["permission-checks"], asked["permission-statuses"]) == ("read", "read")
        assert "write" not in job["permissions"].values()
    assert "ANTHROPIC" not in files[WAKE]


def review(state="commented", repository="acme/demo", by="COLLABORATOR", owner="User", bot=""):
    payload = request("submitted", repository)
    payload["pull_request"]["state"] = "open"
    payload["review"] = {"state": state, "author_association": by}
    payload["repository"] = {"full_name": "acme/demo", "owner": {"type": owner}}
    sender = {"sender": {"type": "Bot", "login": bot}} if bot else {}
    return "pull_request_review", payload | sender


def ended(listed=True, path="ci.yml"):
    run = {"conclusion": "success", "path": f".github/workflows/{path}"}
    run |= {
        "head_repository": {"full_name": "acme/demo"},
        "pull_requests": [{"number": 1}] * listed,
    }
    return "workflow_run", {"workflow_run": run}


def status(state, *branches):
    return "status", {"state": state, "branches": [{"name": name} for name in branches]}


BY_THE_APP = {"sender": {"type": "Bot", "login": "app[bot]"}}
OUR_COMMIT = {"head_commit": {"committer": {"email": "1+github-actions[bot]@example.com"}}}
WAKING = [
    review(),
    review(by="NONE", owner="Organization"),
    review(by="NONE", bot="critic[bot]"),
    ended(),
    ("check_suite", {"check_suite": {"pull_requests": [{"number": 1}]}}),
    status("failure", "change"),
    ("pull_request", request("closed")),
    ("issues", {"action": "closed"}),
    ("push", BY_THE_APP),
    ("schedule", {}),
]
IDLE = [
    review("approved"),
    review(by="CONTRIBUTOR"),
    review(repository="fork/demo"),
    review(bot="app[bot]"),
    ended(listed=False),
    ended(path="baton_wake.yml"),
    ("check_suite", {"check_suite": {"pull_requests": []}}),
    status("pending", "change"),
    status("success", "change", "main"),
    status("success"),
    ("pull_request", request("closed", "fork/demo")),
    ("issues", {"action": "closed"} | BY_THE_APP),
    ("push", BY_THE_APP | OUR_COMMIT),
]


def test_only_news_from_others_starts_the_wake_job(act, tmp_path):
    files = generate(tmp_path / "project", {"fix": '{comment: "*"}'}, workflow(WAITS, "stay"))
    cases = [(event, ["wake"]) for event in WAKING] + [(event, []) for event in IDLE]
    cases.append((comment("/baton rename it"), ["commands", "fix"]))
    cases.append((comment("/baton stay here"), ["stay"]))
    assert_jobs_start(act, tmp_path, files, cases)


@pytest.mark.parametrize(
    ("poll", "cron"),
    [("", "17 */6 * * *"), ("poll: 20m", "*/20 * * * *"), ("poll: 7d", "17 0 * * *")],
)
def test_the_setting_poll_gives_the_schedule(tmp_path, poll, cron):
    repo = repos.seeded_repo(
        tmp_path / "repo", waiting("{up_to: 1h}") | {CONFIG: f"ci: {{{poll}}}"}
    )
    synced(repo, source=SOURCE)
    assert yaml.safe_load((repo / WAKE).read_text())[True]["schedule"] == [{"cron": cron}]


@pytest.mark.parametrize("poll", ["1m", "6", "0", "often", "false", "[1h]"])
def test_a_bad_poll_is_refused(tmp_path, poll):
    repo = repos.seeded_repo(tmp_path / "repo", {CONFIG: f"ci: {{poll: {poll}}}"})
    with pytest.raises(BatonError, match=r"ci\.poll.* at least 5m"):
        synced(repo, source=SOURCE)


def test_doctor_finds_what_would_keep_a_run_waiting(tmp_path):
    github = PROVIDERS["github"]
    repo = repos.seeded_repo(tmp_path / "repo", waiting("{for: [checks_failed]}"))
    plan = synced(repo, source=SOURCE).plans[github]
    with FakeGitHub(described=True) as forge:
        forge.tokens["admin"] = Token("writer", {"actions": "read", "administration": "read"})
        client = make_repository(github, forge.url, forge.path).connect({}, "admin")

        def hints(plan):
            return " ".join(
                each.hint for each in github.check_setup(plan, client) if not each.is_set
            )

        assert "ci.github.app" in hints(plan)
        with_app = plan._replace(settings={"app": {"id": "ID", "key": "KEY"}})
        assert "read access to checks, statuses" in hints(with_app)
        assert not any(each in hints(with_app) for each in ("ci.github.app", "days", "enable"))
        forge.retention_days, forge.disabled_workflows = 7, ["baton_wake.yml"]
        assert "at least 30 days" in hints(plan) and "gh workflow enable" in hints(plan)
        assert not forge.problems
