"""When a plain retry is not enough: after `finally`, and where the run has pinned the cause."""

import pytest

from runner.errors import Code
from tests.engine.harness import Harness, raises_code

FINALLY = "finally: [{id: down, command: x}]"


def failed(steps, failing=("test",), tail=FINALLY, **children):
    run = Harness(f"steps: [{steps}]\n{tail}", **children)
    run.play(failing)
    assert run[""].status == "failed"
    return run


def test_any_command_before_the_failed_step_can_be_named_and_the_earliest_is_advised():
    run = failed(
        "{id: up, command: x}, {id: seed, needs: up, command: x},"
        "{id: lint, needs: [], command: x}, {id: ask, needs: up, prompt: x},"
        "{id: test, needs: [seed, ask], command: x}"
    )
    assert run.summary()["torn_down"] == ["up"]
    for other in ("lint", "ask"):
        with raises_code(Code.INVALID_STATE, "is succeeded"):
            run.retry(other)
    run.retry("seed")
    assert run.play() == ["seed", "test", "finally.down"]
    with raises_code(Code.INVALID_STATE, "is succeeded"):
        run.retry("up")


def test_several_are_named_in_turn_even_after_a_plain_retry():
    run = failed(
        "{id: db, command: x}, {id: env, needs: [], workflow: {steps: [{id: web, command: x}]}},"
        "{id: test, needs: [db, env], command: x}"
    )
    assert run.summary()["torn_down"] == ["db", "env.web"]
    for path in (None, "db", "env.web"):
        run.retry(path)
    assert (run.play(), run.state()) == (["db", "env.web", "test", "finally.down"], "succeeded")


@pytest.mark.parametrize(("key", "tail"), [(", once: true", FINALLY), ("", "")])
def test_not_a_once_command_and_not_without_finally(key, tail):
    run = failed(f"{{id: up, command: x{key}}}, {{id: test, needs: up, command: x}}", tail=tail)
    assert run.summary()["torn_down"] == []
    with raises_code(Code.INVALID_STATE, "is succeeded"):
        run.retry("up")


def test_a_once_step_after_the_named_command_is_not_repeated():
    run = failed(
        "{id: up, command: x}, {id: mail, needs: up, command: x, once: true},"
        "{id: test, needs: mail, command: x}"
    )
    run.retry("up")
    assert "mail" not in (played := run.play()) and played.index("up") < played.index("test")


@pytest.mark.parametrize(
    ("code", "expected"), [("model_unavailable", True), ("setup_dirty", True), ("timeout", False)]
)
def test_the_code_decides_whether_a_new_run_is_needed(code, expected):
    run = Harness("steps: [{id: a, workflow: {steps: [{id: b, command: x}]}}]")
    run.report(run.take(), "failed", failure={"code": code, "message": "Start a new run."})
    assert run.summary()["needs_new_run"] is expected


def test_a_retry_may_mend_a_cause_that_follows_from_another_failure():
    run = Harness("[{id: a, command: x}, {id: b, needs: a, if: always(), command: x}]")
    run.report(run.take(), "failed")
    run.report(run.take(), "failed", failure={"code": "invalid_template", "message": ""})
    assert (run[""].status, run.summary()["needs_new_run"]) == ("failed", False)


@pytest.mark.parametrize("code", ["timeout", "read_only_dirty", "invalid_output"])
@pytest.mark.parametrize("action", ["command: x", "workflow: {steps: [{id: b, command: x}]}"])
def test_a_failed_commands_message_has_its_log_whatever_the_code(code, action):
    run = Harness(
        f"[{{id: a, {action}}},"
        " {id: fix, needs: a, if: always(), prompt: '{{ steps.a.failure.message }}'}]"
    )
    run.report(run.take(), "failed", failure={"code": code, "message": "No."}, log="line 7")
    assert run.take()["prompt"].rstrip().endswith("No.\nline 7")
