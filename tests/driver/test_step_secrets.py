"""Which step gets which secret, where secrets are stored, and what the machine's config allows."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.rigs.baton import COMMAND, finish, wait_until
from tests.secrets.desktop import secret_service

FILES = {
    ".baton/env/secrets.yaml": "secrets: [{key: SIGN, description: Signs}, {key: SPARE}]",
    ".baton/env/env.yaml": "variables: [{key: REGION, value: north}]",
}
SIGNING = "steps: [{id: a, command: 'mark $SIGN; echo $SIGN', requires: {env: [SIGN]}}]"


def test_step_gets_only_the_secrets_that_it_requires(project):
    names = "SIGN SPARE REGION PLAIN GH_TOKEN GITHUB_OUTPUT TOOL_KEY EDITOR"
    show = f"mark $BATON_STEP $(for n in {names}; do printenv $n > /dev/null && echo $n; done)"
    body = f"""
        steps:
          - {{id: none, command: &show '{show}'}}
          - {{id: some, needs: none, command: *show, requires: {{env: [SIGN, REGION, PLAIN]}}}}
          - {{id: token, needs: some, command: *show, requires: {{env: [GH_TOKEN]}}}}
          - {{id: agent, needs: token, prompt: Look.}}
    """
    config = (
        f"custom_tools: {{mine: {{command: '{show}', env: [TOOL_KEY]}}}}\ntools: {{default: mine}}"
    )
    baton = project(body, FILES | {".baton/config.yaml": config})
    baton.run(**{name: f"value-of-{name}" for name in names.split() if name != "REGION"})
    assert baton.marks == [
        "none EDITOR",
        "some SIGN REGION PLAIN EDITOR",
        "token GH_TOKEN EDITOR",
        "agent TOOL_KEY EDITOR",
    ]


def test_missing_withheld_and_short_secrets_are_named_in_messages(project):
    body = """
        steps:
          - {id: empty, command: mark, requires: {env: [SIGN]}}
          - {id: withheld, needs: [], command: 'test -n "$GH_TOKEN"'}
          - {id: misshapen, needs: [], command: 'echo ${GH_TOKEN:-}', output: string}
    """
    done = project(body, FILES).run(SIGN="", GH_TOKEN="a-long-value", SPARE="abc")
    assert done.steps["empty"]["code"] == "missing_env"
    assert "baton env set SIGN" in done.steps["empty"]["message"]
    for name in ("withheld", "misshapen"):
        assert "GH_TOKEN, which Baton withheld" in done.steps[name]["message"]
    assert "SPARE has fewer than 4 characters" in done.err


def test_keyring_secret_reaches_its_step_masked_until_it_is_unset(project, tmp_path):
    del os.environ["PYTHON_KEYRING_BACKEND"]
    baton = project(SIGNING, FILES)
    with secret_service(tmp_path) as bus:
        baton.env |= bus

        def in_new_process(*arguments, stdin=""):  # keyring picks its backend once per process
            return finish(baton.start(*arguments), stdin)

        assert in_new_process("env", "set", "SIGN", stdin="from-the-keyring\r\n").status == 0
        listed, done = in_new_process("env", "list"), in_new_process("run", "flow")
        assert [line.split() for line in listed.out.splitlines()[1:]] == [
            ["REGION", "env.yaml"],
            ["SIGN", "yes", "keyring"],
            ["SPARE", "yes", "not", "set"],
        ]
        assert (baton.marks, "[a] <REDACTED:SIGN>" in done.err) == (["from-the-keyring"], True)
        assert "is not masked until" in in_new_process("env", "set", "OTHER", stdin="value").err
        assert in_new_process("env", "unset", "SIGN", "--json").data == {
            "key": "SIGN",
            "changed": True,
        }
        assert in_new_process("run", "flow", "--json").steps["a"]["code"] == "missing_env"


def test_without_a_keyring_env_set_fails_and_secrets_come_from_the_environment(project):
    baton = project(SIGNING, FILES)
    baton.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    refused = baton("env", "set", "SIGN", "--json", stdin="some-value")
    assert refused.error["code"] == "keyring_unavailable"
    assert baton("env", "unset", "SIGN", "--json").data["changed"] is False
    rows = baton("env", "list", "--json", SIGN="some-value").data["keys"]
    assert {"key": "SIGN", "declared": True, "source": "environment"} in rows
    done = baton.run(SIGN="some-value")
    assert (done.status, "warning" in done.err) == (0, False)


@pytest.mark.parametrize(
    ("arguments", "value"),
    [("set", "v"), ("list A", ""), ("set A", ""), ("set A", "\udcff"), ("set A=hunter22", "v")],
)
def test_invalid_env_command_is_rejected_without_showing_the_value(project, arguments, value):
    error = project(SIGNING)("env", *arguments.split(), "--json", stdin=value).error
    assert (error["code"], "hunter22" in error["message"]) == ("invalid_usage", False)


def test_env_set_at_a_terminal_hides_the_value_and_rejects_ctrl_d(project):
    baton = project(SIGNING)
    for typed, expected in ((b"hunter22\n", b"keyring_unavailable"), (b"\x04", b"is empty")):
        screen, terminal = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        argv = [*COMMAND, "env", "set", "SIGN"]
        with subprocess.Popen(argv, cwd=baton.repo, start_new_session=True, **streams) as asking:
            shown = b""
            for wanted, answer in ((b"(hidden)", typed), (expected, b"")):
                while wanted not in shown:
                    shown += os.read(screen, 4096)
                os.write(screen, answer)
        os.close(screen), os.close(terminal)
        assert (asking.returncode, b"hunter22" in shown) == (2, False)


def test_ctrl_c_interrupts_env_set_while_it_reads_the_value(project):
    asking = project(SIGNING).start("env", "set", "SIGN")
    asking.stdin.write("x" * 2**20)  # more than a pipe holds, so Baton is reading it
    asking.stdin.flush()
    wait_until(lambda: psutil.Process(asking.pid).status() == psutil.STATUS_SLEEPING)
    asking.send_signal(signal.SIGINT)
    wait_until(lambda: asking.poll() is not None)
    assert finish(asking) == (130, "", "")


def test_held_step_blocks_no_other_step_and_a_later_driver_runs_it(project):
    body = """
        steps:
          - {id: key, command: mark key, requires: {env: [SIGN]}}
          - {id: online, needs: [], command: mark online, requires: {network: true}}
          - {id: gpu, needs: [], command: mark gpu, requires: {labels: [gpu]}}
          - {id: agent, needs: [], prompt: Look.}
          - {id: free, needs: [], command: mark free}
          - {id: left, needs: [], command: mark left}
    """
    baton = project(body, FILES)
    baton.configure("allow: {network: false, env: [REGION]}")
    done = baton.run("--only=key,online,gpu,agent,free", SIGN="some-value")
    assert (done.status, baton.marks) == (3, ["free"])
    assert {held["step"]: held["missing"] for held in done.data["held"]} == {
        "key": ["policy.env"],
        "online": ["policy.network"],
        "gpu": ["label.gpu"],
        "agent": ["tool.claude"],
        "left": ["only"],
    }
    baton.configure("")
    done = baton.resume("--labels=gpu", SIGN="some-value")
    assert sorted(baton.marks) == ["free", "gpu", "key", "left", "online"]
    assert [held["step"] for held in done.data["held"]] == ["agent"]


def test_machine_config_sets_max_parallel_and_auto_approve(project):
    baton = project("""
        steps:
          - {id: a, command: hold a; mark a, approve: "Go?"}
          - {id: b, needs: [], command: mark b}
    """)
    baton.configure("max_parallel: 1\nauto_approve: true")
    driver = baton.begin("--max-parallel=8", until="a")
    assert baton("status", "last", "--json").steps["b"]["status"] == "pending"
    baton.release("a")
    assert (driver.finish().status, baton.marks) == (0, ["a", "b"])


@pytest.mark.parametrize("mistake", ["allow: {netwrok: false}", "allow: {network: no}", "alow: {}"])
def test_invalid_machine_config_stops_every_driver_and_names_the_line(project, mistake):
    baton = project("steps: [{id: a, command: mark}]")
    baton("start", "flow")
    baton.configure(f"max_parallel: 2\n{mistake}\n")
    request = '{"driver": {"kind": "script", "machine": "m", "workspace": "w"}}'
    ci = baton("ci", "flow", "--json", "--state", baton.stage / "state")
    for done in (baton.run(), baton.resume(), baton("next", "last", "--json", request), ci):
        assert done.error["code"] == "invalid_config"
        assert "config.yaml:2:" in done.error["message"]
    assert baton.marks == []


@pytest.mark.parametrize(
    "mistake",
    ["timeout: 10", "timeout: 0s", "timeout: soon", "budget: 500", "budget: {tokens: -1}"],
)
def test_invalid_timeout_or_budget_is_rejected_and_names_the_line(project, mistake):
    error = project(f"steps:\n  - id: a\n    prompt: Look.\n    {mistake}\n").run().error
    assert (error["code"], "flow.yaml:7:" in error["message"]) == ("workflow_invalid", True)


def test_allow_env_also_limits_the_secrets_of_a_custom_tool(project):
    config = "custom_tools: {mine: {command: mark ran, env: [CLOUD]}}\ntools: {default: mine}"
    baton = project("steps: [{id: a, prompt: Look., output: json}]", {".baton/config.yaml": config})
    baton.configure("allow: {env: [OTHER]}")
    assert baton.run(CLOUD="value").data["held"][0]["missing"] == ["policy.env"]
    assert baton.marks == []


@pytest.mark.parametrize("command", [["pull"], ["run", "flow"]])
def test_workflow_that_contains_a_secret_is_not_stored(project, command):
    baton = project("steps: [{id: a, command: echo pasted-by-mistake}]", FILES)
    done = baton(*command, SIGN="pasted-by-mistake")
    assert "SIGN" in done.err
    stored = [path.read_bytes() for path in baton.home.rglob("*") if path.is_file()]
    assert stored
    assert not any(b"pasted-by-mistake" in data for data in stored)
