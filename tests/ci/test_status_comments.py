"""What a generated run leaves on its thread and on origin: comments, replies and branches."""

import json

import pytest

from providers.markers import read_marker
from tests.ci.forges import on_both_forges, push_by_hand, replies, statuses
from tests.ci.generated import Generated
from tests.rigs.repos import git

NEVER_PASSES = """
    on: {comment: "*"}
    steps:
      - id: change
        if: event.text != 'go on'
        workspace: new
        deliver: pr
        workflow:
          steps:
            - {id: edit, workspace: continue, command: echo new > note}
            - {id: test, needs: edit, command: 'echo "expected $((6 * 7))"; exit 1'}
            - id: repair
              needs: test
              if: steps.test.outcome == 'failed'
              env: {LOG: "{{ steps.test.log }}"}
              command: "true"
              loop: {back_to: test, max_iterations: 1}
      - id: look
        needs: []
        if: event.text == 'go on'
        env: {SEEN: "{{ event.thread.comments }}"}
        command: printf %s "$SEEN" > seen
        workspace: new
"""
ANSWERS = """
    on: {comment: "*"}
    steps:
      - {id: think, if: event.text != 'skip', command: mark think}
      - {id: say, needs: think, post: {comment: Because.}}
"""
PUSHES = """
    on: {comment: fix}
    steps:
      - {id: edit, workspace: new, command: echo new > note, deliver: {push_to_pr: true}}
"""


def test_a_failure_is_explained_to_the_maintainer_and_to_the_next_run(pipeline):
    project = Generated(pipeline(NEVER_PASSES, platform="gitlab"))
    ci, issue = project.ci, project.forge.add_issue()
    first = project.pipeline(project.comment(issue, "/baton do it"))
    assert first.play_all().status == 1
    lead = statuses(ci)[0].body.partition("<details>")[0]
    branch = f"baton/{first.run}/change/p1"
    for text in ("$((6 * 7))", "expected 42", "Nothing was delivered", branch, "`/baton retry"):
        assert text in lead
    assert lead.count("#### ❌") == 1 and "max_iterations" not in lead
    assert branch in ci.refs("refs/heads/") and not replies(ci)

    retry = project.comment(issue, "/baton retry")
    project.shared_job(retry)
    assert project.next_pipeline().play_all().status == 1
    project.shared_job(retry)
    [again] = replies(ci)
    assert "failed again" in again and "change.test" in again

    statuses(ci)[0].posted -= 60  # the server dates each edit a second after the last
    second = project.pipeline(project.comment(issue, "/baton go on"))
    assert second.play_all().status == 0
    seen = json.loads(git(ci.fetched(), "show", f"origin/baton/{second.run}/look/p1:seen"))
    [told] = [each["body"] for each in seen if each["author"] == project.forge.login]
    assert "expected 42" in told and branch in told
    assert "mermaid" not in told and "| Step" not in told and "baton:1" not in told


def test_an_answer_is_the_only_comment_that_stays(pipeline):
    project = Generated(pipeline(ANSWERS))
    ci, issue = project.ci, project.forge.add_issue()
    event = project.comment(issue, "/baton why?")
    first = project.pipeline(event)
    first.play("start")
    assert statuses(ci)
    work = first.job("work").run(*first.arguments("work"), as_json=False)
    assert "The publish job does it." in work.out and "driver" not in work.out
    assert first.publish().status == 0
    project.first_job(event)
    assert first.publish(attempt=2).status == 0
    [_, answer] = project.forge.comments
    assert read_marker("post", answer.body) and ci.marks == ["think"]
    assert not project.next_pipeline()


def test_a_run_that_does_nothing_says_so(pipeline):
    project = Generated(pipeline(ANSWERS))
    project.first_job(project.comment(project.forge.add_issue(), "/baton skip"))
    assert "Nothing was posted or delivered" in statuses(project.ci)[0].body


def test_a_run_that_was_given_a_command_keeps_the_comment_that_commands_find_it_by(pipeline):
    project = Generated(pipeline(ANSWERS))
    issue = project.forge.add_issue()
    first = project.pipeline(project.comment(issue, "/baton why?"))
    first.play("start")
    assert first.publish().status == 1
    retry = project.comment(issue, "/baton retry")
    project.shared_job(retry)
    assert project.next_pipeline().play_all().status == 0
    project.shared_job(retry)
    [status] = statuses(project.ci)
    assert "[Comment](" in status.body and not replies(project.ci)


@on_both_forges
def test_help_gets_a_reply_and_starts_no_run(pipeline, platform):
    project = Generated(pipeline(ANSWERS, platform=platform))
    issue = project.forge.add_issue()
    assert project.first_job(project.comment(issue, "/baton help")).data["status"] == "skipped"
    [reply] = replies(project.ci)
    assert "- `/baton TEXT`" in reply and "`/baton retry`" in reply and "not applied" not in reply
    assert not project.runs


def test_a_retry_says_that_no_agent_reads_its_note(pipeline):
    project = Generated(pipeline('on: {comment: "*"}\nsteps: [{id: ask, prompt: Hello}]'))
    issue = project.forge.add_issue()
    first = project.pipeline(project.comment(issue, "/baton do it"))
    first.play("start")
    first.publish()
    for text in (" update the old test", " update tests", "\nUpdate the old test."):
        assert not project.next_pipeline()
        project.shared_job(project.comment(issue, f"/baton retry{text}"))
    said = replies(project.ci)
    assert len(said) == 3 and project.next_pipeline()
    assert all("no agent reads" in each and "`/baton TEXT`" in each for each in said)


@pytest.mark.parametrize(
    ("platform", "use"),
    [("gitlab", None), ("github", "onto"), ("gitlab", "from")],
)
def test_a_delivered_step_branch_is_removed_unless_it_is_in_use(pipeline, platform, use):
    project = Generated(pipeline(PUSHES, platform=platform))
    ci, request = project.ci, project.pull_request({"a": "b"})
    first = project.pipeline(project.comment(request, "/baton fix"))
    first.play("start")
    branch = f"baton/{first.run}/edit/p1"
    if use == "onto":
        project.forge.add_request("topic", target=branch)
    elif use == "from":
        project.forge.add_request(branch)
    assert first.finish().status == 0
    assert git(ci.fetched(), "show", "origin/topic:note") == "new"
    assert (branch in ci.refs("refs/heads/")) == bool(use)
    if not use:
        assert first.publish(attempt=2).status == 0
        assert branch not in ci.refs("refs/heads/")
        assert "+new" in ci.laptop()("diff", first.run).out


def test_a_step_branch_that_someone_else_pushed_to_stays(pipeline):
    project = Generated(pipeline(PUSHES + "      - {id: ask, needs: edit, approve: Done?}"))
    ci, request = project.ci, project.pull_request({"a": "b"})
    first = project.pipeline(project.comment(request, "/baton fix"))
    first.play_all()
    branch = f"baton/{first.run}/edit/p1"
    push_by_hand(ci, branch, {"mine": "kept"})
    assert project.shared_job(project.comment(request, "/baton approve")).status == 0
    assert first.publish(attempt=2).status == 0
    assert git(ci.fetched(), "show", f"origin/{branch}:mine") == "kept"
    assert branch in ci.refs("refs/heads/")
