"""`session: thread` in a script that uploads no artifact, and keeps a folder between builds."""

from tests.memory.conftest import prompts
from tests.memory.test_sessions import ASK


def test_an_earlier_runs_session_comes_from_its_handoff(project):
    team = project(ASK)
    forge, issue, jobs = team.forge, team.forge.add_issue(), []
    for text in "one", "two":
        comment = forge.add_comment(issue.number, "writer", f"/baton fix {text}")
        event, payload = forge.event_for("comment", comment)
        jobs.append(team.ci.job(given=jobs, pipeline=comment.id, event=event, payload=payload))
        done = jobs[-1].run("flow", "--best-effort")
    assert prompts(jobs[-1].home, done.steps["edit"]) == ["Do: one", "Do: two"]
