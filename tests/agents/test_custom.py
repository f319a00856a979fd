"""Custom tools: the input that they get, and how their results are handled."""

import json

import pytest

from runner.language.definition import CustomTool
from tests.agents.machine import SECRET, AgentMachine


@pytest.fixture
def run(tmp_path):
    machine = AgentMachine(tmp_path, "mine")
    machine.env["PASSWORD"] = SECRET

    def run(command, **options):
        machine.custom_tools["mine"] = CustomTool(command, (), tokens=True)
        return machine.run("The prompt", **options)

    run.machine = machine
    return run


def result(**fields):
    return f"echo '{json.dumps(fields)}' > \"$BATON_RESULT\""


def test_custom_tool_gets_the_prompt_and_its_variables(run):
    show = 'cat > prompt; cp "$BATON_SCHEMA" schema; env > env; echo working; '
    attempt = run(
        show + result(outputs={"n": 1}, tokens=7, session="s-1"),
        output={"n": "number"},
        instructions="Be kind.",
        model="big",
        maxTurns=3,
        read_only=True,
    )
    cwd = run.machine.cwd
    assert (attempt.outputs, attempt.spent.tokens, attempt.ref["id"]) == ({"n": 1}, 7, "s-1")
    assert (cwd / "prompt").read_text().startswith("Be kind.\n\nThe prompt")
    assert json.loads((cwd / "schema").read_text())["required"] == ["n"]
    expected = {"BATON_MODEL=big", "BATON_MAX_TURNS=3", "BATON_READ_ONLY=1", "BATON_SESSION="}
    assert expected <= set((cwd / "env").read_text().splitlines())
    assert attempt.log == ["working"]


def test_custom_tool_that_reports_no_tokens_is_unmeasured(run):
    attempt = run(result())
    assert (attempt.outputs, attempt.spent.tokens) == ({"text": ""}, None)


def test_custom_tool_that_leaves_no_result_has_an_unknown_cost(run):
    assert run("exit 1").spent.usage == {"unpriced": ["unknown"]}


def test_custom_tool_is_asked_again_in_the_same_session_after_invalid_output(run):
    wrong = result(outputs={"n": "1"}, tokens=5, session="s-1")
    right = result(outputs={"n": 1}, tokens=6)
    command = f'if [ "$BATON_SESSION" = s-1 ]; then cat > again; {right}; else {wrong}; fi'
    attempt = run(command, output={"n": "number"})
    assert (attempt.outputs, attempt.counts) == ({"n": 1}, [5, 11])
    assert '"n" must be a number' in (run.machine.cwd / "again").read_text()


def test_custom_tool_fails_after_two_invalid_outputs(run):
    attempt = run(result(outputs={"n": "1"}, tokens=5, session="s-1"), output={"n": "number"})
    assert (attempt.failure["code"], attempt.spent.tokens) == ("invalid_output", 10)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("true", "tool_failed", "wrote no file at $BATON_RESULT"),
        ("exit 3", "tool_failed", "exited with status 3 and wrote no file"),
        (result(outputs={}) + "; exit 3", "tool_failed", "exited with status 3"),
        ('echo { > "$BATON_RESULT"', "tool_failed", "not JSON"),
        (r"printf '\377' > $BATON_RESULT", "tool_failed", "not JSON"),
        ('echo [] > "$BATON_RESULT"', "tool_failed", "not a JSON object"),
        ('truncate -s 20M "$BATON_RESULT"', "tool_failed", "more than 16 MiB"),
        (result(tokens=-1), "tool_failed", "`tokens`"),
        (result(tokens=True), "tool_failed", "`tokens`"),
        (result(failure="no"), "tool_failed", "`failure`"),
        (result(failure={"code": "max_turns", "message": "Out."}), "max_turns", "Out."),
        (result(failure={"code": "cancelled", "message": "No"}), "tool_failed", "cancelled: No"),
        (result(failure={"code": "rate_limited", "message": "Later."}), "rate_limited", "Later."),
        (result(failure={"code": "no word", "message": "No"}), "tool_failed", "no word: No"),
    ],
)
def test_bad_custom_tool_result_fails_with_its_cause(run, command, code, message):
    failure = run(command).failure
    assert failure["code"] == code
    assert message in failure["message"]


def test_custom_session_folder_is_restored_masked_and_without_outside_symlinks(run):
    (run.machine.home / "login").write_text("a login")
    keep = 'cd "$BATON_SESSION_DIR"; mkdir d; echo "$PASSWORD" | tee d/memory; ln -s ~/login .; '
    first = run(keep + result(session="s-1"))
    second = run('cp -r "$BATON_SESSION_DIR" "$BATON_SESSION"; ' + result(), session=first.ref)

    assert first.log == ["<REDACTED:PASSWORD>"]
    assert second.spent.session == {**first.spent.session, "how": "resumed"}
    assert [path.name for path in (run.machine.cwd / "s-1").iterdir()] == ["d"]
    assert (run.machine.cwd / "s-1/d/memory").read_text() == "<REDACTED:PASSWORD>\n"


def test_stopped_custom_tool_still_reports_tokens_and_session(run):
    report = result(tokens=9, session="s-9")
    command = f"report() {{ {report}; exit; }}; trap report TERM; touch ready; sleep 60 & wait"
    attempt = run(command, stop_when=lambda _: (run.machine.cwd / "ready").exists())
    assert attempt.task.cancelled()
    assert (attempt.spent.tokens, attempt.ref["id"]) == (9, "s-9")


def test_a_limit_in_capitals_and_a_count_with_a_point_are_understood(run):
    attempt = run(result(failure={"code": "QUOTA", "message": "Used up."}, tokens=1840.0))
    assert (attempt.failure["code"], attempt.spent.tokens) == ("quota", 1840)
