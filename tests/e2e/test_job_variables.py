"""Values that reach a job as variables: its state key, and on GitLab an earlier job's outputs."""

import json

import pytest

from tests.e2e.forges import GitLab, Stage, Stored
from tests.rigs import repos
from tests.rigs.baton import workflow

TITLE = "Fix %STORED_NAME%, $STORED_NAME and ${STORED_NAME}"
PLANT = """
    outputs: {title: steps.a.outputs.title}
    steps:
      - id: a
        output: {title: string}
        command: |
          report=$PWD/.baton-state/baton-$CI_JOB_ID.env
          printf '%s\\n' PLANTED=yes 'BATON_END=$STORED_NAME' BATON_TOKENS=%STORED_NAME% > "$report"
          cat title.json
          ENDING
"""


@pytest.mark.parametrize("killed", [False, True])
def test_step_cannot_inject_or_expand_variables_in_a_later_gitlab_job(gitlab, tmp_path, killed):
    """The step kills Baton through $PPID, since Baton is its parent."""
    seen = tmp_path / "seen"
    files = workflow(PLANT.replace("ENDING", 'kill -KILL "$PPID"' if killed else ":"))
    files |= {"title.json": json.dumps({"title": TITLE})}
    stages = [
        Stage("first", {"workflow": "flow", "push": False}),
        Stage("second", {"push": False}, before=f"env -0 > {seen}"),
    ]
    project = GitLab(gitlab, tmp_path, files, stages, repos.bare_origin(tmp_path / "origin.git"))
    pipeline = project.run(NAME="expanded")

    assert pipeline.jobs["first"].ok != killed, pipeline.log
    later = dict(each.split("=", 1) for each in seen.read_text().split("\0") if each)
    assert "PLANTED" not in later
    if killed:
        assert (pipeline.jobs["first"].outputs, "BATON_END" in later) == ({}, False)
    else:
        assert json.loads(later["BATON_OUTPUTS"]) == {"title": TITLE}
        assert (later["BATON_END"], later["BATON_TOKENS"]) == ("", "0")


def test_state_key_from_an_unset_secret_fails_the_job_but_omitting_it_does_not(forge, tmp_path):
    origin = repos.bare_origin(tmp_path / "origin.git")
    stages = [
        Stage("wired", {"workflow": "flow", "key": "a", "state-key": Stored("NOT_SET")}),
        Stage("plain", {"workflow": "flow", "key": "b", "push": False}),
    ]
    project = forge(workflow("steps: [{id: a, command: 'true'}]"), stages, origin)
    pipeline = project.run()

    assert [pipeline.jobs[name].ok for name in ("wired", "plain")] == [False, True], pipeline.log
    assert "is empty" in pipeline.jobs["wired"].log
    assert project.handoffs(pipeline, "wired") == []
    assert repos.git(origin, "for-each-ref", "refs/baton") == ""


def test_a_gitlab_variable_with_several_lines_is_one_input(gitlab, tmp_path):
    text = "It fails.\n\ntarget=production\n  x = 'y' \"z\""
    files = workflow("""
        inputs: {target: string, issue: string}
        outputs: {target: inputs.target, issue: inputs.issue}
        steps: [{id: a, command: 'true'}]
    """)
    given = {"workflow": "flow", "input": Stored("ISSUE", "target=test\nissue="), "push": False}
    origin = repos.bare_origin(tmp_path / "origin.git")
    pipeline = GitLab(gitlab, tmp_path, files, [Stage("only", given)], origin).run(ISSUE=text)

    assert pipeline.jobs["only"].ok, pipeline.log
    outputs = json.loads(pipeline.jobs["only"].outputs["BATON_OUTPUTS"])
    assert outputs == {"target": "test", "issue": text}
