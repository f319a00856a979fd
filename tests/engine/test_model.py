"""The engine agrees with the plain model, whether or not the run is reloaded along the way."""

import pytest

from runner.engine import skip_rules, transitions
from tests.engine.compare import compare

pytestmark = pytest.mark.slow

CODES = (
    "command_failed",
    "cancelled",
    "timeout",
    "budget_exceeded",
    "loop_exhausted",
    "failed_end",
    "delivery_failed",
)
SKIPS = ("stop", "needs", "if", "refused", "cut")


@pytest.mark.parametrize("first_seed", [0, 1000, 2000])
def test_the_engine_agrees_with_the_model(first_seed):
    seen = compare(200, first_seed)
    assert [each for each in (*CODES, *SKIPS, "retried") if not seen[each]] == []
    assert seen["invalid"] < 30


def test_refusal_at_any_depth_blocks_later_steps_and_deliveries():
    seen = compare(200, gated=True)
    kinds = ["refused item", "refused delivery", "ran on a refusal"]
    kinds += (f"refused at depth {depth}" for depth in (1, 2, 3, 4))
    assert [each for each in kinds if not seen[each]] == []


def test_engine_agrees_with_the_model_on_rebuilding_lost_artifacts():
    seen = compare(150, builds=True)
    kinds = ("rebuild success", "rebuild failed", "rebuild released", "missing_artifact")
    assert [each for each in kinds if not seen[each]] == []


def test_engine_agrees_with_the_model_on_turns_that_end_at_a_limit():
    seen = compare(120, ends=True)
    kinds = ("success at its timeout", "success at its budget", "timeout", "budget_exceeded")
    assert [each for each in kinds if not seen[each]] == []


def test_engine_agrees_with_the_model_on_finally_shared_limits_and_inner_deliveries():
    seen = compare(200, extras=True)
    stops = ("success", "good", "failed_end", "tool_failed", "loop_exhausted", "cancelled")
    kinds = [f"finally after {each}" for each in (*stops, "timeout", "budget_exceeded")]
    kinds += ["cancelled in finally", "handed over in finally", "retried finally"]
    kinds += ["workflow succeeded at its timeout", "workflow succeeded at its budget"]
    kinds += ["retried inside an allowance", "at max_leases", "on the run's branch"]
    kinds += ["pushed to its worktree's request", "built on a request", "answer left out work"]
    assert [each for each in kinds if not seen[each]] == []


def test_model_comparison_detects_a_refusal_that_does_not_propagate(monkeypatch):
    monkeypatch.setattr(transitions, "is_refused", lambda run, node: False)
    with pytest.raises(AssertionError):
        compare(200, gated=True)


def test_model_comparison_detects_a_broken_skip_rule(monkeypatch):
    monkeypatch.setattr(skip_rules, "_counts_as_skipped", lambda need: need.status == "skipped")
    with pytest.raises(AssertionError, match="model"):
        compare(500)


@pytest.mark.parametrize("seed", [151391, 160856])
def test_engine_agrees_with_the_model_on_commits_that_a_skipped_item_passes_on(seed):
    assert compare(1, seed)["stop"]


@pytest.mark.parametrize(("seed", "gated"), [(1816, 0), (102236, 1), (103179, 1), (103376, 1)])
def test_audit_accepts_a_step_decided_before_an_earlier_gate_was_answered(seed, gated):
    assert compare(1, seed, gated)["refused"]


def test_retry_of_an_approved_workflow_that_may_fail_restarts_its_cut_off_steps():
    assert compare(1, 18576)["retried"]
