"""The commands that are suggested after a run."""

import pytest

from runner.views.next_steps import next_commands


@pytest.mark.parametrize("has_origin", [True, False])
def test_adding_origin_is_suggested_only_if_the_repository_has_none(has_origin):
    run = {"run": "r1", "status": "succeeded", "end": None, "gates": [], "steps": []}
    run |= {"stopped_in_finally": [], "changes": None, "dirty": False}
    run["unpushed"] = [{"branch": "baton/r1/a/p1", "reason": "It was not pushed."}]
    commands = [each.command for each in next_commands(run, has_origin=has_origin)]
    assert ("git remote add origin URL" in commands) is not has_origin
