"""GitHub's generated files pass the linters, grant little, and start a job only for a match."""

import subprocess

import pytest
import yaml

from providers.plan import ProjectPlan, Source
from providers.registry import PROVIDERS
from runner.language.folder import read_folder
from runner.sync.plan import plan_workflows
from runner.sync.settings import read_settings
from tests.rigs import repos
from tests.rigs.baton import workflow
from tests.rigs.tools import need

ODD_LABEL = "it's ${x} }}: #é"
STEPS = "steps: [{id: a, prompt: Hi}]\n"
EVERY_KEY = {
    "review": "{pull_request: [opened, updated], comment: review, label: look}",
    "fix": '{comment: "*"}',
    "label": f'{{label: ["{ODD_LABEL}", go]}}',
    "triage": "{issue: opened, from: [robot]}",
    "red": '{checks_failed: ["*"]}',
    "timed": '{push: [main, "feature/**"], schedule: "0 6 * * 1"}',
}
TWO_JOBS = """
on: {}
inputs: {title: string, count: number, dry: boolean, level: low | high, more: [string]}
steps:
  - {id: a, prompt: Hi, workspace: new, deliver: pr}
  - {id: b, needs: [], command: sign, requires: {env: [SIGN], labels: [self-hosted]}}
  - {id: c, needs: [], read: {issues: {}}}
"""
WAITS = """
on: {comment: stay, from: ["critic[bot]"]}
steps:
  - {id: asked, wait: {for: [feedback]}}
  - {id: a, needs: asked, prompt: Hi, workspace: new, deliver: pr}
  - {id: news, needs: a, wait: {for: [checks_failed, feedback, conflict]}}
"""
SETTINGS = f"""
ci:
  github:
    runs-on: [ubuntu-24.04]
    container: "python@sha256:{"a" * 64}"
    services: {{db: {{image: "postgres@sha256:{"b" * 64}", ports: ["5432:5432"]}}}}
    app: {{id: APP_ID, key: APP_KEY}}
    steps:
      - {{uses: actions/setup-python@{"c" * 40}, with: {{python-version: 3.10, cache: pip}}}}
      - {{uses: actions/cache@{"d" * 40}, with: {{path: x, key: x}}}}
      - run: |
          echo one
          echo two
"""


def generate(root, events, more=None):
    files = {".github/workflows/ci.yml": "name: C++ [fast]\non: push\n"} | (more or {})
    for name, on in events.items():
        files |= workflow(f"on: {on}\n{STEPS}", name)
    repos.write(root, files)
    folder = read_folder(root / ".baton", ".baton")
    source = Source("https://github.com/OWNER/baton", "e" * 40)
    settings = read_settings(folder).get("github", {})
    plan = ProjectPlan(source, "", plan_workflows(folder), settings)
    return PROVIDERS["github"].generate(plan, root)


def load(files, name):
    return yaml.safe_load(files[f".github/workflows/baton-{name}.yml"])


@pytest.mark.usefixtures("isolated")
def test_every_key_of_on_and_every_setting_passes_the_linters(tmp_path):
    paths = []
    for name, config in (("plain", ""), ("set", SETTINGS)):
        more = workflow(TWO_JOBS, "two") | workflow(WAITS, "stay") | {".baton/config.yaml": config}
        repos.write(tmp_path / name, files := generate(tmp_path / name, EVERY_KEY, more))
        paths += (tmp_path / name / path for path in files)
    for tool, *options in (
        ("actionlint", f"-shellcheck={need('shellcheck')}"),
        ("zizmor", "--offline", "--strict-collection", "--format=plain"),
        ("check-jsonschema", "--builtin-schema=vendor.github-workflows"),
    ):
        done = subprocess.run([need(tool), *options, *paths], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_only_the_first_and_last_jobs_can_write_and_only_work_jobs_get_secrets(tmp_path):
    jobs = load(generate(tmp_path, {}, workflow(TWO_JOBS, "two")), "two")["jobs"]
    reads = {"actions": "read", "contents": "read", "issues": "read"}
    writes = reads | {"actions": "write", "contents": "write", "pull-requests": "write"}
    assert {name: job["permissions"] for name, job in jobs.items()} == {
        "start": writes,
        "work-a": reads,
        "work-b": reads,
        "publish": writes,
    }
    secrets = [list(job["steps"][-1].get("env", ())) for job in jobs.values()]
    assert secrets == [[], ["ANTHROPIC_API_KEY"], ["SIGN"], []]
    assert jobs["work-b"]["runs-on"] == ["self-hosted"]


def test_only_a_job_with_prompts_logs_in_and_may_ask_for_an_identity_token(tmp_path):
    config = "ci: {keys: {claude: []}, github: {steps: [{run: make}], login: [{run: log in}]}}"
    files = generate(tmp_path, {}, workflow(TWO_JOBS, "two") | {".baton/config.yaml": config})
    jobs = load(files, "two")["jobs"]
    assert [name for name in jobs if "id-token" in jobs[name]["permissions"]] == ["work-a"]
    assert [name for name in jobs if "log in" in str(jobs[name])] == ["work-a"]
    assert [step.get("run") for step in jobs["work-a"]["steps"]] == [None, "make", "log in", None]
    assert "env" not in jobs["work-a"]["steps"][-1]


def test_the_projects_steps_run_only_in_work_jobs_and_save_no_cache_from_a_head(tmp_path):
    files = generate(tmp_path, EVERY_KEY, {".baton/config.yaml": SETTINGS})
    review, timed = (load(files, name)["jobs"] for name in ("review", "timed"))
    assert [len(job["steps"]) for job in review.values()] == [3, 5, 3]
    assert review["work"]["steps"][1]["with"] == {"python-version": "3.10"}
    assert review["work"]["steps"][2]["uses"].startswith("actions/cache/restore@")
    assert timed["work"]["steps"][2]["uses"].startswith("actions/cache@")
    assert "write" not in review["publish"]["permissions"].values()


def test_every_other_workflow_is_listed_by_its_escaped_name(tmp_path):
    on = load(generate(tmp_path, EVERY_KEY), "red")[True]
    assert on["workflow_run"]["workflows"] == [r"C\+\+ \[fast\]"]


def test_what_githubs_defaults_keep_from_an_event_is_listed_as_left_to_do(tmp_path):
    def left(**events):
        generate(root := tmp_path / "-".join(events), events)
        flows = plan_workflows(read_folder(root / ".baton", ".baton"))
        checks = PROVIDERS["github"].check_setup(ProjectPlan(Source("", ""), "", flows, {}), None)
        return " ".join(each.hint for each in checks[1:])

    assert left(plain="{pull_request: opened}") == ""
    assert "pull_request_target" in left(label="{label: go}")
    bot = '{pull_request: opened, from: ["dependabot[bot]"]}'
    assert "ANTHROPIC_API_KEY in Settings > Secrets and variables > Dependabot" in left(bot=bot)
    assert "dependabot" not in load(generate(tmp_path, {"bot": bot}), "bot")["jobs"]["start"]["if"]


def test_only_new_commits_cancel_a_pipeline_and_other_events_have_their_own_group(tmp_path):
    files = generate(tmp_path, EVERY_KEY)
    concurrency = load(files, "review")["concurrency"]
    assert concurrency["cancel-in-progress"] == "${{ github.event.action == 'synchronize' }}"
    for term in "!github.event.pull_request.draft", "action != 'labeled'", "run_attempt == 1":
        assert f"{term} && " in concurrency["group"]
    assert "concurrency" not in load(files, "fix")


def comment(text):
    return "issue_comment", {"action": "created", "comment": {"body": text}}


def request(action, repository="acme/demo", draft=False):
    head = {"repo": {"full_name": repository}}
    return {"action": action, "number": 1, "pull_request": {"head": head, "draft": draft}}


def labelled(event, repository="acme/demo", private=False, name="go"):
    home = {"full_name": "acme/demo", "private": private}
    return event, request("labeled", repository) | {"label": {"name": name}, "repository": home}


def ended(conclusion, repository="acme/demo"):
    run = {"conclusion": conclusion, "head_repository": {"full_name": repository}, "path": "ci.yml"}
    return "workflow_run", {"workflow_run": run}


def review(repository):
    body = {"review": {"body": "/baton review"}}
    return "pull_request_review", request("submitted", repository) | body


WITH_STAR = [
    (comment("/baton review"), ["review"]),
    (comment("/Baton Review\r\nthe tests"), ["review"]),
    (comment("/baton approve\nFine."), ["commands"]),
    (comment("/baton aprove"), ["fix"]),
    (comment("/baton make it faster"), ["fix"]),
    (comment("<!-- baton:1 run=r1 -->\n/baton approve"), []),
    (review("acme/demo"), ["review"]),
    (review("fork/demo"), []),
    (("pull_request", request("opened")), ["review"]),
    (("pull_request", request("opened", draft=True)), []),
    (("pull_request", request("opened", "fork/demo")), []),
    (("issues", {"action": "labeled", "label": {"name": ODD_LABEL}}), ["label"]),
    (("issues", {"action": "labeled", "label": {"name": "other"}}), []),
    (labelled("pull_request"), ["label"]),
    (labelled("pull_request", private=True), []),
    (labelled("pull_request", "fork/demo"), []),
    (labelled("pull_request_target", "fork/demo"), ["label"]),
    (labelled("pull_request", name="other"), []),
    (("pull_request", request("opened") | {"sender": {"login": "dependabot[bot]"}}), []),
    (("issues", {"action": "opened", "issue": {"body": None}}), ["triage"]),
    (("issues", {"action": "opened", "issue": {"body": "<!-- baton:1 key=a -->"}}), []),
    (ended("failure"), ["red"]),
    (ended("success"), []),
    (ended("failure", "fork/demo"), []),
]
WITHOUT_STAR = [
    (comment("/baton review now"), ["review"]),
    (comment("/baton reveiw"), ["commands"]),
    (comment("Try /baton review"), []),
]


def assert_jobs_start(act, tmp_path, generated, cases):
    """Each case is an event, and the files whose first job it starts."""
    files = {}
    for path, text in generated.items():
        document = yaml.load(text, yaml.BaseLoader)
        first = next(iter(document["jobs"].values()))
        job = {"if": first["if"], "runs-on": "ubuntu-latest", "steps": [{"run": ":"}]}
        jobs = {document["name"].removeprefix("Baton "): job}
        files[path] = yaml.safe_dump({"on": list(document["on"]), "jobs": jobs})
    origin = repos.bare_origin(tmp_path / "origin.git")
    repos.seeded_repo(tmp_path / "repo", files, origin)
    github = act(origin)
    for (event, payload), expected in cases:
        pipeline = github.run(event=event, payload=payload)
        assert (pipeline.ok, sorted(pipeline.jobs)) == (True, expected), (payload, pipeline.log)


@pytest.mark.parametrize("has_star", [True, False])
def test_an_event_starts_only_the_job_that_it_is_for(act, tmp_path, has_star):
    events = {name: on for name, on in EVERY_KEY.items() if has_star or name != "fix"}
    files = generate(tmp_path / "project", events)
    assert_jobs_start(act, tmp_path, files, WITH_STAR if has_star else WITHOUT_STAR)
