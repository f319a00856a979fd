"""Plans and graphs show what starts a workflow, and what it reads and posts."""

import json

from tests.dryrun.test_pipeline import github

FLOW = """
    on: { pull_request: [opened, updated], comment: review, from: ["helper[bot]"] }
    steps:
      - { id: open, read: { issues: { state: open, labels: [bug] } } }
      - { id: same, needs: open, read: { thread: "{{ event.thread.number }}" } }
      - id: look
        needs: same
        prompt: "Review {{ event.thread.title }} and {{ steps.same.outputs.thread.title }}."
        output: { summary: string, findings: [{ path: string, line: number, body: string }] }
      - id: say
        needs: look
        if: event.kind != 'issue'
        post:
          review:
            body: "Result: {{ steps.look.outputs.summary }}"
            comments: "{{ steps.look.outputs.findings }}"
      - { id: again, needs: say, post: { comment: "See {{ steps.say.outputs.url }}" } }
"""


def test_plan_shows_triggers_and_keeps_the_templates_of_an_unknown_event(project):
    baton = project(FLOW)
    text = baton().out
    for line in (
        "on: a comment /baton review",
        "a pull request that is opened or updated",
        "from writers, and from helper[bot]",
        "issues.labels: bug",
        "thread: {{ event.thread.number }}",
        "maybe, if event.kind != 'issue'",
        "review.body: Result: {{ steps.look.outputs.summary }}",
        "review.comments: {{ steps.look.outputs.findings }}",
    ):
        assert line in text
    graph = baton("graph", "flow").out
    assert "reads issues" in graph and "posts review" in graph


def test_event_and_assumptions_fill_in_reads_and_posts(project, tmp_path):
    (tmp_path / "event.json").write_text('{"kind": "comment", "thread": {"number": 4}}')
    finding = {"path": "a.py", "line": 3, "body": "Off by one."}
    assumed = {
        "same": {"thread": {"title": "Crash"}},
        "look": {"summary": "One bug.", "findings": [finding]},
        "say": {"url": "there"},
    }
    options = [f"--assume={path}={json.dumps(value)}" for path, value in assumed.items()]
    steps = project(FLOW).run("--dry-run", f"--event=@{tmp_path}/event.json", *options).steps

    assert steps["same"]["read"] == {"thread": 4}
    assert steps["look"]["prompt"].endswith("and Crash.")
    assert steps["say"]["status"] == "succeeded"
    assert steps["say"]["post"] == {"review": {"body": "Result: One bug.", "comments": [finding]}}
    assert steps["again"]["post"] == {"comment": {"body": "See there"}}


def test_a_read_can_be_assumed_to_fail(project):
    plan = project(FLOW).run("--dry-run", "--assume", "open=failed").data
    assert (plan["status"], plan["failure"]["code"]) == ("failed", "read_failed")


def test_pipeline_leaves_a_post_to_the_job_that_may_push(project):
    body = "steps: [{id: a, read: {thread: 1}}, {id: b, needs: a, post: {to: 1, comment: Hi}}]"
    work = {"workflow": "flow", "push": False, "handoff": True}
    pipeline = github(work=work, publish={"needs": "work", "workflow": "flow", "only": "none"})
    steps = project(body, {"ci.yml": pipeline}).run("--dry-run", "--pipeline", "ci.yml").steps
    assert (steps["a"]["job"], steps["b"]["job"]) == ("work", "publish")


def test_a_plan_shows_a_wait_and_goes_past_it(project):
    baton = project("""
        steps:
          - { id: news, wait: { for: [feedback, conflict], up_to: 2d } }
          - { id: then, needs: news, if: "steps.news.outputs.reason == 'conflict'", command: x }
    """)
    text = baton().out
    assert "for: feedback, conflict" in text and "up_to: 2d" in text
    assert "maybe, if steps.news.outputs.reason == 'conflict'" in text
