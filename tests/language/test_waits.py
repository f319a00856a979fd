"""The keys `wait`, `fallback` and `session: thread`."""

import pytest

from runner.language.definition import Fallback, WaitAction
from tests.language.samples import compiled, errors, workflow

DAY = 86_400


@pytest.mark.parametrize(
    ("written", "action"),
    [
        ("{for: feedback}", WaitAction(("feedback",), 30 * DAY)),
        ("{for: [conflict, feedback], up_to: 2d}", WaitAction(("conflict", "feedback"), 2 * DAY)),
        ("{up_to: 90s}", WaitAction((), 90)),
    ],
)
def test_wait_takes_one_condition_a_list_or_none(written, action):
    assert compiled(workflow([f"id: a, wait: {written}"])).steps["a"].action == action


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("wait: {for: check_failed}", 'did you mean "checks_failed"'),
        ("wait: {for: merged}", "always ends a wait"),
        ("wait: {up_to: 14}", "is not a duration"),
        ("wait: {up_to: 400d}", "limit of 365d"),
        ("wait: 10m", "write `wait: {up_to: 10m}`"),
        ("wait: {for: 10m}", "write `wait: {up_to: 10m}`"),
        ("wait: feedback", "write `wait: {for: feedback}`"),
        ("wait: soon", "for, up_to"),
        ("wait: {up_to: 1w}", "7d"),
        ("prompt: x, fallback: codex", "[{tool: NAME}"),
        ("prompt: x, fallback: [codex]", "[{tool: NAME}"),
        ("wait: {for: feedback}, timeout: 1d", "up_to"),
        ("wait: {for: feedback}, workspace: new", "runs in no workspace"),
        ("command: x, fallback: [{model: m}]", "goes only on a prompt"),
        ("prompt: x, fallback: [{}]", "a `tool`, a `model` or both"),
        ("prompt: x, fallback: [{tool: codx}]", 'did you mean "codex"'),
    ],
)
def test_a_mistake_is_named(step, words):
    [error] = errors(workflow([f"id: a, {step}"]))
    assert words in str(error)


def test_a_waits_outputs_are_checked():
    steps = ["id: a, wait: {for: feedback}", "id: b, needs: a, command: x, if: {}"]
    for condition in ("steps.a.outputs.reason == 'feedbak'", "steps.a.outputs.thread"):
        assert errors(workflow([steps[0], steps[1].format(f'"{condition}"')]))


def test_fallback_and_thread_sessions_compile():
    step = "id: a, prompt: x, session: thread, fallback: [{model: small}, {tool: codex}]"
    flow = compiled(workflow([step], "defaults: {fallback: []}"))
    assert flow.steps["a"].action.fallback == (Fallback(None, "small"), Fallback("codex", None))
    assert flow.steps["a"].action.thread_session and flow.fallback == ()
