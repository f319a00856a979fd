"""What Baton says has happened, and tells its user to do next, holds when they do it."""

import re
import shlex

import pytest

from tests.rigs.repos import bare_origin


def test_the_command_given_after_a_teardown_sets_up_again(project):
    baton = project("""
        steps:
          - {id: up, command: 'mark up; touch "$SERVICE"'}
          - {id: test, needs: up, command: 'test -e "$SERVICE" -a -n "$MENDED"'}
        finally: [{id: down, command: 'rm -f "$SERVICE"'}]
    """)
    env = {"SERVICE": baton.repo.parent / "service"}
    done = baton("run", "flow", **env)
    [command] = re.findall(r"baton retry \w+ up && .*", done.out)
    said = baton("retry", "last").out
    assert "finally has run" in done.out and "finally has run" in said and command in said
    retry, resume = (shlex.split(each)[1:] for each in command.split("&&"))
    assert "finally has run" not in baton(*retry).out
    assert (baton(*resume, MENDED="yes", **env).status, baton.marks) == (0, ["up", "up"])


def test_a_pinned_cause_leads_to_a_new_run(project):
    baton = project("""
        inputs: {to: string}
        steps: [{id: a, command: 'true', writes: ['{{ inputs.to }}']}]
    """)
    done = baton("run", "flow", "--input", "to=")
    assert "invalid_template" in done.out and "baton run flow" in done.out
    assert "baton retry" not in done.out


def test_the_paths_that_writes_steps_changed_are_shown(project):
    baton = project("""
        steps:
          - {id: a, command: 'mkdir out; touch out/x', writes: [out]}
          - id: b
            needs: a
            command: touch y; git add y; git -c user.name=A -c user.email=a@b.invalid commit -qm Y
            writes: [y]
          - {id: c, needs: b, command: 'true', writes: [z]}
    """)
    out = baton("run", "flow").out
    assert "of flow succeeded" in out, out
    assert "a changed the checkout: out/x" in out and "b changed the checkout: y" in out
    said = baton("diff", "last").err
    assert "out/x" in said and "c has `writes`" in said and "No step changed" not in said
    written = baton("diff", "last", "b", "--json").data["written"]
    assert written == [{"step": "b", "pass": 1, "paths": ["y"]}]


def test_a_stray_change_is_not_simply_blamed_on_the_step(project):
    baton = project("steps: [{id: a, command: 'touch x y', writes: [x]}]")
    message = baton.run().data["failure"]["message"]
    assert "an edit of your own" in message and "add the paths to its `writes`" in message


@pytest.mark.parametrize(("has_origin", "cause"), [(True, "a local path"), (False, "no remote")])
def test_a_held_delivery_names_what_is_really_missing(project, tmp_path, has_origin, cause):
    origin = bare_origin(tmp_path / "origin.git") if has_origin else None
    baton = project("steps: [{id: a, workspace: new, command: touch a, deliver: pr}]", {}, origin)
    out = " ".join(baton("run", "flow", GH_TOKEN="not-a-real-token").out.split())
    assert cause in out and "GH_TOKEN" not in out
