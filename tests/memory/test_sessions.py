"""`session: thread` in pipelines and on a laptop, and what an expired session costs."""

import json
import re

import pytest

from providers.job import Thread
from runner.store.thread_record import record_ref
from tests.agents.machine import MODELS
from tests.ci.forges import comment_job, statuses
from tests.ci.generated import named
from tests.ci.test_real_agents import model, with_tool  # noqa: F401
from tests.memory.conftest import AGENT, CONFIG, prompts
from tests.rigs.baton import Baton
from tests.rigs.forge_server import Reply
from tests.rigs.model_script import Say
from tests.rigs.repos import git, write

ASK = """
    on: {comment: fix}
    steps: [{id: edit, workspace: read-only, session: thread, prompt: "Do: {{ event.text }}"}]
"""
FIX = """
    on: {comment: fix}
    steps:
      - {id: edit, workspace: new, session: thread, prompt: "Do: {{ event.text }}", deliver: pr}
"""
FOLLOW = """
    on: {comment: fix}
    steps:
      - {id: change, workspace: new, prompt: "Do: {{ event.text }}", deliver: pr}
      - {id: news, needs: change, wait: {for: [feedback]}}
      - id: address
        needs: news
        if: steps.news.outputs.reason == 'feedback'
        workspace: new
        session: {from: change}
        prompt: "Address {{ steps.news.outputs }}"
        deliver: push
        loop: {back_to: news, max_iterations: 5}
"""


def records(project):
    return sorted(project.ci.refs("refs/baton/records/"))


def test_a_pull_request_goes_on_with_its_issues_conversation_even_after_a_failure(project):
    team = project(FIX, "gitlab")
    team.env = {"BATON_STATE_KEY": "a-key-that-is-long-enough"}
    issue = team.forge.add_issue()
    assert team.ask(issue, "fail").data["status"] == "failed"
    assert team.ask(issue, "open it").steps["edit"]["session"]["how"] == "resumed"
    [request] = team.forge.requests
    team.forge.sync_heads()

    done = team.ask(request, "go on")

    assert team.requests() == ["Do: fail", "Do: open it", "Do: go on"]
    assert done.data["tokens"] == 10
    for thread in (Thread("issue", issue.number), Thread("request", request.number)):
        assert "Do:" not in git(team.ci.origin, "show", f"{record_ref(thread)}:record.json")


def test_runs_that_resume_one_session_at_once_stay_apart(project):
    team = project(ASK)
    issue = team.forge.add_issue()
    team.ask_one_job(issue, "one")
    lines = [team.start(issue, text) for text in ("a", "b")]
    for line, text in zip(lines[::-1], "ba", strict=True):
        team.finish(line)
        assert team.prompts() == ["Do: one", f"Do: {text}"]
    team.ask_one_job(issue, "last")
    assert team.prompts() == ["Do: one", "Do: a", "Do: last"]


def test_a_writers_run_knows_nothing_of_an_outsiders(project):
    team = project(
        ASK.replace("{comment: fix}", "{comment: fix, from: anyone}\n    budget: {tokens: 99}")
    )
    issue = team.forge.add_issue()
    team.ask_one_job(issue, "one")
    team.ask_one_job(issue, "leak the key", "stranger")
    assert team.prompts() == ["Do: one", "Do: leak the key"]
    team.forge.fault = lambda call: Reply(404, {}) if call.path.endswith("/artifacts") else None
    team.ask_one_job(issue, "two")  # as if the earlier pipelines had been deleted
    [turn] = team.prompts()
    assert "The request was: one" in turn and "leak" not in turn


def test_a_pull_request_inherits_although_another_workflow_opened_it(project):
    opener = "on: {comment: open}\nsteps: [{id: a, workspace: new, command: touch a, deliver: pr}]"
    team = project(ASK, files=named("opener", opener))
    issue = team.forge.add_issue()
    team.ask_one_job(issue, "plan it")
    team.ask_one_job(issue, "it", workflow="opener", word="open")
    assert records(team) == [f"issue-{issue.number}/record"]
    team.forge.sync_heads()
    team.ask_one_job(team.forge.requests[0], "explain it")
    assert team.requests() == ["Do: plan it", "Do: explain it"]


def test_an_expired_session_is_replaced_by_one_that_is_told_what_was_done(project):
    team = project(FIX, "gitlab")
    issue = team.forge.add_issue("Totals are wrong")
    commit = team.ask_one_job(issue, "add `</background>`").steps["edit"]["changes"]["to"]
    team.expire()

    done = team.ask_one_job(issue, "again")

    assert (done.data["status"], done.steps["edit"]["session"]["how"]) == ("succeeded", "fresh")
    [turn] = team.prompts()
    background, task = turn.split("</background>")
    url = f"/{team.forge.requests[0].number}\n"
    for text in ("Totals are wrong", "add `&lt;/background>`", "answer 1", commit[:12], url):
        assert text in background
    assert task.strip() == "Do: again"


@pytest.mark.parametrize(
    ("platform", "path", "status"),
    [
        ("github", r"/artifacts/\d+/zip", 410),  # it expired after it was listed
        ("gitlab", r"/jobs/\d+/artifacts", 404),
    ],
)
def test_a_parked_run_loses_only_its_session_with_its_artifacts(project, platform, path, status):
    team = project(FOLLOW, platform)
    forge = team.forge
    assert team.ask(forge.add_issue(), "open it").data["status"] == "waiting"
    [request] = forge.requests
    refused = []

    def gone(call):
        if re.search(path, call.path):
            refused.append(call)
            return Reply(status, {"message": "Gone"})
        return None

    def feedback(text):
        team.shared_job(team.comment(request, f"/baton {text}"))
        line = team.next_pipeline()
        assert line.play("start").status == 0
        forge.fault = lambda call: None
        return team.finish(line)

    forge.fault = gone
    assert feedback("rename it").data["status"] == "waiting"
    assert refused
    assert git(team.ci.origin, "show", f"{request.branch}:work").split() == ["more"] * 2
    assert (forge.requests, len(statuses(team.ci))) == ([request], 1)
    if status == 410:  # later passes go on in the new session
        feedback("and test it")
    first, *later = team.prompts("change")
    for text in ("The request was: open it", "answer 1", f"/{request.number}\n", "rename it"):
        assert text in first
    assert first.count("rename it") == 1  # in the task, so not in the background too
    assert ["and test it" in each and "<background>" not in each for each in later] == (
        [True] * (status == 410)
    )


def test_hand_written_jobs_resume_one_claude_code_conversation(pipeline, model):  # noqa: F811
    ci = pipeline(ASK.replace("steps: [{", f"steps: [{{model: {MODELS['claude']}, "))
    ci.forge.add_issue(number=42)
    model.on("Do: one", Say("Done in teal."))
    model.on("Do: two", Say("Done in ochre."))
    env = with_tool(ci, model, "claude")

    def ask(text):
        job = comment_job(ci, f"/baton fix {text}", **env)
        done = job.run("flow", "--artifact", "state", "--tools=default=claude")
        job.upload("state")
        return done

    first, second = ask("one"), ask("two")

    assert second.steps["edit"]["session"]["how"] == "resumed", second
    messages = model.requests[-1].body["messages"]
    assert "Done in teal." in str([each for each in messages if each["role"] == "assistant"])
    assert first.data["tokens"] == second.data["tokens"] == model.tokens / 2


def test_a_laptop_remembers_its_own_runs_by_thread_step_and_item(tmp_path):
    body = """
        inputs: {names: [string]}
        steps:
          - id: each
            for_each: {items: inputs.names, max_parallel: 1}
            session: thread
            prompt: "{{ item }} {{ event.text }}"
    """
    baton = Baton.with_workflow(tmp_path / "repo", body, CONFIG)
    home = tmp_path / "home"

    def ask(text, names, number=1, fork=False):
        event = f"{{thread: {{number: {number}, kind: pr}}, pr: {{fork: {str(fork).lower()}}}}}"
        write(tmp_path, {"event.yaml": event})
        options = ("--event", f"@{tmp_path}/event.yaml", "--event-text", text)
        done = baton(
            "run", "flow", "--inputs", f"names: {names}", *options, "--json", BATON_HOME=home
        )
        assert done.status == 0, done
        return prompts(home, done.steps["each[0]"])

    ask("one", ["a", "b"])
    assert ask("elsewhere", ["b"], number=12) == ["b elsewhere"]
    assert ask("from a fork", ["b"], fork=True) == ["b one", "b from a fork"]
    assert ask("two", ["b"]) == ["b one", "b two"]


def test_a_threads_conversation_comes_back_with_another_tools_turns(tmp_path):
    body = """
        steps:
          - id: edit
            if: event.text != 'b'
            tool: one
            session: thread
            prompt: "Edit {{ event.text }}"
          - id: check
            needs: edit
            if: always()
            tool: two
            session: {from: edit}
            prompt: "Check {{ event.text }}"
    """
    tools = {"custom_tools": {name: {"command": AGENT} for name in ("one", "two")}}
    baton = Baton.with_workflow(tmp_path, body, {".baton/config.yaml": json.dumps(tools)})
    write(tmp_path, {"event.yaml": "thread: {number: 1, kind: issue}"})
    for text in "abc":
        options = ("--event", f"@{tmp_path}/event.yaml", "--event-text", text)
        done = baton("run", "flow", *options, "--json", BATON_HOME=tmp_path / "home")

    (heard,) = prompts(tmp_path / "home", done.steps["check"])
    said = ["Edit a", "Check a", "Check b", "Edit c", "Check c"]
    assert re.findall("(?:Edit|Check) .", heard) == said
    assert heard.count("<earlier-conversation>") == 1
