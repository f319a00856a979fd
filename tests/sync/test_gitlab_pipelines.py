"""GitLab's generated pipelines, from a webhook to a result, under gitlab-ci-local."""

import pytest

from tests.rigs.baton import workflow

pytestmark = pytest.mark.parametrize("team", ["gitlab"], indirect=True)

DEPLOY = {".gitlab-ci.yml": "deploy: {script: [./deploy]}\n"}
EVENT, RUN = ["events"], ["start", "work", "publish"]


def test_a_comment_gets_its_post_and_the_projects_jobs_do_not_run(team):
    body = """
        on: { comment: "*" }
        steps:
          - { id: look, output: { name: string }, command: cat name.json }
          - id: say
            needs: look
            post: { comment: "/baton {{ event.text }} to {{ steps.look.outputs.name }}" }
    """
    team.create(workflow(body) | DEPLOY)
    team.commit({"name.json": '{"name": "main"}'})  # The events' branch lacks it.
    issue = team.forge.add_issue()
    played = team.comment(issue, "/baton hello")
    assert played.ok, played.log
    assert played.jobs == EVENT + RUN
    assert sum("hello to main" in text for text in team.comments_on(issue)) == 1
    assert team.own_events and len(team.forge.started_pipelines) == 1
    ignored = team.comment(issue, "/baton again", actor="reader")
    assert (ignored.ok, ignored.jobs) == (True, EVENT), ignored.log


def test_a_gate_is_answered_in_a_comment(team):
    body = """
        on: { label: ship }
        steps:
          - { id: go, approve: { message: Ship it, required: true } }
          - { id: say, needs: go, post: { comment: Shipped } }
    """
    team.create(workflow(body))
    issue = team.forge.add_issue()
    played = team.label(issue, "ship")
    assert played.ok and "Ship it" in str(team.comments_on(issue)), played.log
    assert "Shipped" not in str(team.comments_on(issue))
    played = team.comment(issue, "/baton approve")
    assert played.ok, played.log
    assert sum("Shipped" in text for text in team.comments_on(issue)) == 1


def test_a_run_started_by_hand_goes_on_after_its_post(team):
    body = """
        on: { issue: opened }
        inputs: { title: string }
        steps:
          - { id: first, command: "true" }
          - id: file
            needs: first
            post: { issue: { title: "{{ inputs.title }}", body: Filed } }
          - id: note
            needs: file
            workspace: new
            env: { NUMBER: "{{ steps.file.outputs.number }}" }
            command: echo "$NUMBER" > issue.txt
            deliver: pr
    """
    team.create(workflow(body))
    played = team.start_by_hand("flow", {"title": "It costs $5: $HOME"})
    assert played.ok, played.log
    assert played.jobs == RUN + RUN
    [issue], [request] = team.forge.issues, team.forge.requests
    assert issue.title == "It costs $5: $HOME"
    assert team.git("show", f"{request.branch}:issue.txt") == str(issue.number)
    assert len(team.own_events) == 1


def test_the_end_of_the_projects_failed_pipeline_wakes_the_run(team):
    body = """
        on: { comment: watch }
        steps:
          - { id: news, wait: { for: [checks_failed] } }
          - { id: say, needs: news, post: { comment: "Red: {{ steps.news.outputs.failures }}" } }
    """
    checks = "test: {script: [cat state.txt, grep -q fine state.txt]}\n"
    team.create(workflow(body) | {".gitlab-ci.yml": checks})
    request = team.add_pull_request({"state.txt": "fine\n"})
    played = team.comment(request, "/baton watch")
    assert played.ok, played.log
    played = team.run_checks(request)
    assert (played.subject.status, played.jobs) == ("success", [])
    team.commit({"state.txt": "broken\n"}, request.branch)
    played = team.run_checks(request)
    ran = {job.name: job.status for job in played.subject.jobs}
    assert (played.subject.status, ran) == ("failed", {"test": "failed", "baton-wake": "success"})
    assert played.ok and played.jobs[0] == "events", played.log
    [said] = (text for text in team.comments_on(request) if "Red:" in text)
    assert "broken" in said
