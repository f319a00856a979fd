"""A work job of a generated pipeline does not report other jobs' steps as a problem."""

import pytest

from runner.views.phrases import holds_in_role


@pytest.mark.parametrize(
    ("role", "missing", "reason"),
    [
        ("work", ["env.KEY", "only", "tool.claude"], "Another work job does it."),
        ("work", ["isolation"], "Its own."),
        (None, ["only"], "Its own."),
    ],
)
def test_a_hold_keeps_its_reason_unless_another_job_has_the_step(role, missing, reason):
    [held] = holds_in_role([{"step": "a", "missing": missing, "reason": "Its own."}], role)
    assert held["reason"] == reason
