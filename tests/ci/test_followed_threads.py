"""What people see on a pull request that a run follows, and what its rounds leave behind."""

from tests.ci.forges import on_both_forges, replies, statuses
from tests.ci.living import FOLLOW, following, started
from tests.ci.test_waking import QUOTA

ROUNDS = """
    on: {comment: "*"}
    loop: {max_iterations: 9, while: "steps.news.outputs.reason == 'feedback'"}
    steps:
      - id: change
        workspace: new
        deliver: {push_to_pr: true}
        workflow:
          steps:
            - {id: edit, workspace: continue, command: 'echo 1 >> a'}
            - {id: test, needs: edit, command: 'test ! -e BROKEN'}
            - id: repair
              needs: test
              workspace: continue
              if: steps.test.code == 'command_failed'
              command: 'echo 1 >> b; test ! -e MENDABLE || rm BROKEN'
              loop: {back_to: test, max_iterations: 1}
      - id: say
        needs: change
        if: steps.change.outcome == 'success' && steps.news.outputs
        post: {to: "{{ steps.news.outputs.number }}", comment: "Done {{ steps.change.changes.to }}"}
      - {id: news, needs: [change, say], wait: {for: feedback}}
"""


def short_status(project, request):
    place = (request.kind, request.number)
    bodies = (each.body for each in project.forge.comments if (each.kind, each.number) == place)
    [text] = (body for body in bodies if " part=" in body.partition("\n")[0])
    return text


def play_round(project, request, text):
    project.shared_job(project.comment(request, text))
    return project.next_pipeline().play_all().data["status"]


@on_both_forges
def test_the_pull_request_says_what_the_run_waits_for_and_how_that_ended(pipeline, platform):
    project, run, request = following(pipeline, platform=platform)
    text = short_status(project, request)
    assert f"Run {run} of flow waits for failed checks, feedback or a merge" in text
    assert "status comment is on #101" in text and "`/baton cancel`" in text

    project.forge.close(request)
    project.wake(project.forge.event_for("pull_request", request, action="closed"))
    project.next_pipeline().play("start")

    assert "waits here no more: it was closed" in short_status(project, request)
    [status] = statuses(project.ci)
    assert f"{request.number}: it was closed" in status.body.partition("<details")[0]


def test_the_pull_request_says_that_the_run_was_cancelled(pipeline):
    project, _, request = following(pipeline)
    project.shared_job(project.comment(request, "/baton cancel"))
    assert "was cancelled" in short_status(project, request)


def test_the_pull_request_says_that_the_agent_is_at_its_usage_limit(pipeline):
    body = FOLLOW.replace("command: mark $WHY; echo 1 >> a", "prompt: Work")
    body = body.replace("""env: {WHY: "{{ steps.news.outputs.reason }}"}""", "")
    project, first = started(pipeline, body, files=QUOTA)
    first.play_all()
    [request] = project.forge.requests
    assert play_round(project, request, "/baton more") == "waiting"
    assert "usage limit" in short_status(project, request)


def test_a_failed_round_is_explained_there_and_its_retry_leaves_nothing_behind(pipeline, tmp_path):
    broken, mendable = tmp_path / "broken", tmp_path / "mendable"
    body = ROUNDS.replace("BROKEN", str(broken)).replace("MENDABLE", str(mendable))
    project, run, request = following(pipeline, body)
    assert play_round(project, request, "/baton more") == "waiting"
    broken.touch()
    assert play_round(project, request, "/baton even more") == "failed"

    [notice] = replies(project.ci)
    assert "change.test failed" in notice and "test ! -e" in notice
    assert f"`/baton retry {run}`" in notice and "`/baton` and what you want done" in notice
    assert "has failed" in short_status(project, request)
    assert len(project.ci.refs("refs/heads/baton/")) == 2

    mendable.touch()
    assert play_round(project, request, "/baton retry") == "waiting"

    assert len(project.ci.refs("refs/heads/baton/")) == 1
    [status] = statuses(project.ci)
    lead, _, table = status.body.partition("<details")
    assert "❌" not in table and table.count("⏭️") == 1
    assert lead.count("[Comment]") == 1
