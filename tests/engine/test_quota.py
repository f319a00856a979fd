"""A prompt that meets a usage limit: fallbacks, parking, and the 24 hours."""

import pytest

from runner.engine import quota
from tests.engine.harness import Harness, changes, make_driver, raises_code

HOUR = 3600
BOTH = make_driver(can={"tools": ["claude", "codex"]})
SESSION = {"tool": "claude", "id": "s1", "how": "fresh"}
WITH_FALLBACKS = """
defaults: {model: big, fallback: [{model: small}, {tool: opencode}, {tool: codex}]}
steps: [{id: a, prompt: Work}]
"""


def limit(h, step="a", seconds=None, driver=BOTH, **fields):
    failure = {"code": "quota", "message": "No more", "retry_after": seconds}
    return h.report(step, "failed", driver, failure=failure, **fields)


def choice(h, driver=BOTH):
    lease = h.take(driver)
    return lease["tool"], lease["model"]


def pause(h, step="a"):
    assert h.state(step) == "waiting"
    return h[step].parked["until"] - h.now


def test_step_parks_until_the_given_time_and_goes_on_in_its_pass():
    h = Harness("[{id: a, prompt: Work, workspace: new, deliver: pr, once: true}]")
    first = h.take(BOTH)
    receipt = limit(h, seconds=HOUR, session=SESSION, changes=changes(first, "half"))
    assert (pause(h), receipt["cleanup"]) == (HOUR, False)
    assert h.summary()["parked"][0]["note"] == "No more."

    h.wait(HOUR - 1)
    assert h.next(BOTH)["wait"]["reason"] == "Steps: 1 parked"
    h.wait(1)
    second = h.take(BOTH)
    assert (second["pass"], second["continues"], second["session"]["id"]) == (1, "session", "s1")
    assert second["workspace"]["start"] == "half"

    h.report("a", driver=BOTH, changes=changes(second, "whole"))
    assert h["a"].changes["commits"] == ["half", "whole"]
    assert h.take(BOTH)["deliver"]["commit"] == "whole"


def test_fallbacks_are_tried_in_order_and_then_the_first_choice_again():
    h = Harness(WITH_FALLBACKS)
    tried = []
    for seconds in (3 * HOUR, 2 * HOUR, None):
        tried.append(choice(h))
        limit(h, seconds=seconds)

    assert tried == [("claude", "big"), ("claude", "small"), ("codex", None)]
    assert "wait" in h.next(BOTH)
    assert pause(h) == 2 * HOUR
    h.wait(2 * HOUR)
    assert choice(h) == ("claude", "big")
    assert "continues" not in h.leases["a"]


def test_restarted_driver_gets_the_same_fallback():
    h = Harness(WITH_FALLBACKS)
    h.take(BOTH)
    limit(h)
    lease = h.take(BOTH)
    assert h.next(BOTH, running=[])["lease"] == lease


def test_steps_own_empty_fallback_overrides_the_default():
    h = Harness(WITH_FALLBACKS.replace("prompt: Work", "prompt: Work, fallback: []"))
    h.take(BOTH)
    limit(h, seconds=HOUR)
    assert pause(h) == HOUR


def test_driver_without_any_of_the_tools_leaves_the_fallbacks_to_another():
    h = Harness(WITH_FALLBACKS.replace("prompt: Work", "prompt: Work, agent: claude"))
    assert h.held(make_driver("m2", can={"tools": ["codex"]})) == {"a": ["tool.claude"]}
    h.take(BOTH)
    limit(h, seconds=HOUR)
    assert h.held(make_driver("m2", can={"tools": []})) == {"a": ["tool.claude"]}
    assert choice(h) == ("claude", "small")


def test_pauses_grow_until_the_step_fails_after_24_hours_and_a_retry_starts_afresh():
    h, pauses = Harness("[{id: a, prompt: Work}]"), []
    while h.take(BOTH) and limit(h) and not h["a"].settled:
        pauses.append(pause(h))
        h.wait(pauses[-1])

    assert pauses[:6] == [60, 300, 900, 1800, HOUR, HOUR]
    assert (sum(pauses), h.state("a")) == (24 * HOUR, "failed:quota")
    assert "after 24 hours. No more. Raise the limit" in h["a"].failure["message"]

    h.retry()
    h.take(BOTH)
    limit(h)
    assert pause(h) == 60


@pytest.mark.parametrize("seconds", [25 * HOUR, 1e308, 10**400])
def test_reset_beyond_the_24_hours_fails_at_once(seconds):
    h = Harness("[{id: a, prompt: Work}]")
    h.take(BOTH)
    limit(h, seconds=seconds)
    assert h.state("a") == "failed:quota"
    assert "lasts until 19" in h["a"].failure["message"]


def test_distant_reset_does_not_end_the_wait_for_a_fallback():
    h = Harness("[{id: a, prompt: Work, fallback: [{tool: codex}]}]")
    for seconds in (100 * HOUR, None):
        h.take(BOTH)
        limit(h, seconds=seconds)
    assert pause(h) == 60


def test_tool_that_always_asks_for_a_short_pause_cannot_keep_a_job():
    h, rounds = Harness("[{id: a, prompt: Work}]"), 0
    while h.take(BOTH) and limit(h, seconds=1) and quota.is_due_soon(h.run):
        h.wait(pause(h))
        rounds += 1
    assert (rounds, pause(h)) == (11, 300)


def test_parked_time_uses_no_timeout_while_another_step_runs():
    h = Harness("[{id: a, prompt: Work, timeout: 100s}, {id: b, needs: [], command: x}]")
    h.take_all(BOTH)
    h.wait(40)
    limit(h, seconds=HOUR)
    h.wait(HOUR)
    h.take(BOTH)
    h.wait(59)
    assert h.state("a") == "leased"
    h.wait(1)
    assert h.state("a") == "failed:timeout"


def test_tokens_of_every_attempt_count_against_the_budget():
    h = Harness("[{id: a, prompt: Work, budget: {tokens: 100}}]")
    h.take(BOTH)
    limit(h, seconds=0, tokens=60)
    assert h.take(BOTH)["tokensLeft"] == 40
    limit(h, seconds=HOUR, tokens=60)
    assert (h.state("a"), h.run.parked) == ("failed:budget_exceeded", {})


def test_other_prompts_do_not_start_on_a_limit_that_is_known():
    h = Harness("""
    - {id: a, prompt: Work}
    - {id: b, needs: [], prompt: Work}
    - {id: c, needs: [], prompt: Work, fallback: [{tool: codex}]}
    - {id: d, needs: [], prompt: Work, model: other}
    """)
    h.take(BOTH)
    limit(h, seconds=HOUR)

    assert h.take_all(BOTH) == ["c", "d"]
    assert (h.leases["c"]["tool"], pause(h, "b"), h["b"].attempts) == ("codex", HOUR, ())
    assert h.retry() == ["a", "b"]  # someone has raised the limit
    assert (h.take_all(BOTH), h["a"].number) == (["a", "b"], 1)


def test_rebuild_that_meets_a_limit_parks_the_step_that_needs_the_files():
    h = Harness("""
    - {id: a, prompt: Build, artifacts: [out], fallback: [{tool: codex}]}
    - {id: b, needs: a, command: x}
    """)
    built = [{"path": "out", "mode": 0o644, "size": 1, "sha256": "0" * 64}]
    h.take(BOTH)
    h.report("a", driver=BOTH, artifacts=built)
    h.report(h.take(BOTH), "released", BOTH, lost=["a"])
    for tool in ("claude", "codex"):
        assert choice(h) == (tool, None)
        limit(h, "b", HOUR, session=SESSION)

    h.wait(pause(h, "b"))
    lease = h.take(BOTH)
    assert (lease["rebuildFor"], lease.keys() & {"continues", "session"}) == ("b", set())
    h.report("b", driver=BOTH, artifacts=built)
    assert h.play(driver=BOTH) == ["b"]


def test_command_that_reports_quota_just_fails():
    h = Harness("[{id: a, command: x}]")
    h.take(BOTH)
    limit(h, seconds=5)
    assert h["a"].failure == {"code": "quota", "message": "No more"}


def test_run_stored_by_1_0_treats_quota_as_any_other_code():
    lines = Harness("[{id: a, prompt: Work}]").lines
    h = Harness.of([lines[0].replace('"format":2', '"format":1'), *lines[1:]])
    h.take(BOTH)
    limit(h, seconds=5)
    assert (h.state("a"), h[""].settled) == ("failed:quota", True)


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), True, "5"])
def test_bad_retry_after_is_rejected(seconds):
    h = Harness("[{id: a, prompt: Work}]")
    h.take(BOTH)
    with raises_code("invalid_report", "`retry_after` must be a number of seconds"):
        limit(h, seconds=seconds)
    assert h.state("a") == "leased"
