"""The engine agrees with the plain model, whether or not the run is reloaded along the way."""

import pytest

from runner.engine import skip_rules, transitions
from tests.engine.compare import compare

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


def test_with_gates_at_every_depth_nothing_that_a_refusal_stops_runs_or_is_delivered():
    seen = compare(200, gated=True)
    kinds = ["refused item", "refused delivery", "ran on a refusal"]
    kinds += (f"refused at depth {depth}" for depth in (1, 2, 3, 4))
    assert [each for each in kinds if not seen[each]] == []


def test_they_agree_on_what_is_built_again_when_files_are_lost():
    seen = compare(150, builds=True)
    kinds = ("rebuild success", "rebuild failed", "rebuild released", "missing_artifact")
    assert [each for each in kinds if not seen[each]] == []


def test_the_comparison_notices_a_refusal_that_stays_inside(monkeypatch):
    monkeypatch.setattr(transitions, "is_refused", lambda run, node: False)
    with pytest.raises(AssertionError):
        compare(200, gated=True)


def test_the_comparison_notices_a_broken_rule(monkeypatch):
    monkeypatch.setattr(skip_rules, "_counts_as_skipped", lambda need: need.status == "skipped")
    with pytest.raises(AssertionError, match="model"):
        compare(500)


@pytest.mark.parametrize("seed", [151391, 160856])
def test_they_agree_on_the_work_that_a_skipped_item_passes_on(seed):
    assert compare(1, seed)["stop"]


@pytest.mark.parametrize(("seed", "gated"), [(1816, 0), (102236, 1), (103179, 1), (103376, 1)])
def test_a_step_that_is_decided_before_a_gate_above_it_is_answered_passes_the_audit(seed, gated):
    assert compare(1, seed, gated)["refused"]


def test_a_retry_of_an_approved_workflow_that_may_fail_takes_up_the_steps_that_were_cut_off():
    assert compare(1, 18576)["retried"]
