"""Isolation through the command line, with the real bubblewrap. See test_containers.py too."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.agents.machine import MODELS
from tests.rigs.baton import COMMAND, Done, wait_until
from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.model_script import Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.repos import git, write
from tests.rigs.tools import need

CONNECT = "(: < /dev/tcp/127.0.0.1/{}) 2> /dev/null && echo reached {} || echo closed {}"


@pytest.fixture
def ports(isolated):
    """Two servers on loopback, for a test that needs bubblewrap."""
    need_back_end("bubblewrap")
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        yield one.getsockname()[1], two.getsockname()[1]


def connect(port, name):
    return CONNECT.format(port, name, name)


def probe_lines(done, step):
    prefix = f"[{step}] "
    lines = (line.removeprefix(prefix) for line in done.err.splitlines() if line.startswith(prefix))
    return [line for line in lines if line.startswith(("reached", "closed", "can "))]


SECRET_FILE_PROBE = """#!/bin/bash
for name in config other; do grep -qs cluster "$FOLDER/$name" && echo can read $name; done
(echo changed >> "$FOLDER/config") 2> /dev/null
true
"""
PROBE = """#!/bin/bash
grep -qs 'canary-[a-z]' /proc/$DRIVER/environ && echo can read the environment
grep -rqs 'canary-[a-z]' "$(git rev-parse --git-common-dir)"/config* "$CHECKOUT/.git/config" &&
  echo can read git
cat "$REAL_HOME/.git-credentials" 2> /dev/null && echo can read the home
cat "$BATON_HOME"/repos/*/runs/*/run.db > /dev/null 2>&1 && echo can read the store
cat "$STATE/run.json" > /dev/null 2>&1 && echo can read the handoff
touch "$CHECKOUT/ignored/planted" 2> /dev/null && echo can write the checkout
git log -1 > /dev/null && touch ~/own "${TMPDIR:-/tmp}/own-$$" && rm "${TMPDIR:-/tmp}/own-$$"
"""


@pytest.mark.parametrize(
    ("isolation", "back_end"),
    [("sandbox", "bubblewrap"), ("sandbox", "Landlock"), ("none", "bubblewrap")],
)
def test_sandbox_hides_credentials_and_run_state_from_steps_and_setup(
    project, isolated, isolation, back_end
):
    need_back_end(back_end)
    body = f"""
        defaults: {{requires: {{isolation: {isolation}}}}}
        setup: {{command: ./probe}}
        steps:
          - {{id: look, command: ./probe; echo 1 > "$BATON_OUTPUT"}}
          - {{id: work, needs: look, workspace: new, command: ./probe; touch made}}
    """
    baton = project(body, {"probe": PROBE, ".gitignore": "ignored/\n"})
    state = baton.repo / "state"
    write(baton.repo, {"ignored/file": ""})
    write(Path.home(), {".git-credentials": ""})
    git(baton.repo, "config", "http.extraheader", "canary-header")
    paths = {"REAL_HOME": Path.home(), "CHECKOUT": baton.repo, "STATE": state}
    arguments = ("ci", "flow", "--json", "--state", state)
    # A new process, since a fork's environment in /proc would be the test's own.
    argv = ["sh", "-c", 'DRIVER=$$ exec "$@"', "sh", *COMMAND, *arguments]
    argv[:0] = CONTAINER if back_end == "Landlock" else ()
    env = os.environ | paths | {"GH_TOKEN": "canary-token"}
    ran = subprocess.run(argv, cwd=baton.repo, env=env, capture_output=True, text=True)
    done = Done(ran.returncode, ran.stdout, ran.stderr)
    assert (done.status, done.steps["look"]["outputs"]) == (0, 1), done.err
    assert (
        git(baton.repo, "diff", "--name-only", "HEAD", done.steps["work"]["changes"]["to"])
        == "made"
    )
    assert [step["unenforced"] for step in done.steps.values()] == [[], []]
    findings = [line for line in baton("logs", "last").out.splitlines() if line.startswith("can ")]
    assert len(set(findings)) == (0 if isolation == "sandbox" else 6), findings


@pytest.mark.parametrize("back_end", ["bubblewrap", "Landlock"])
def test_sandboxed_step_can_read_a_secret_file_only_if_it_requires_it(project, isolated, back_end):
    need_back_end(back_end)
    baton = project("""
        defaults: {requires: {isolation: sandbox}}
        steps:
          - {id: with, requires: {env: [KUBECONFIG]}, command: ./probe}
          - {id: without, needs: with, command: ./probe}
    """, {"probe": SECRET_FILE_PROBE})  # fmt: skip
    write(Path.home(), {".kube/config": "cluster: one\n", ".kube/other": "cluster: two\n"})
    argv = [*(CONTAINER if back_end == "Landlock" else ()), *COMMAND, "run", "flow", "--json"]
    kube = str(Path.home() / ".kube")
    env = os.environ | {"KUBECONFIG": f"{kube}/config", "FOLDER": kube}
    ran = subprocess.run(argv, cwd=baton.repo, env=env, capture_output=True, text=True)
    done = Done(ran.returncode, ran.stdout, ran.stderr)
    assert (probe_lines(done, "with"), probe_lines(done, "without")) == (["can read config"], []), (
        done.err
    )
    assert Path(kube, "config").read_text() == "cluster: one\n"


def test_failure_message_mentions_the_sandbox_only_for_a_sandboxed_step(project, isolated):
    need_back_end("bubblewrap")
    baton = project("""
        steps:
          - {id: inside, command: exit 3, requires: {isolation: sandbox}}
          - {id: outside, needs: [], command: exit 3}
    """)
    steps = baton.run().steps
    assert ["sandbox" in steps[name]["message"] for name in ("inside", "outside")] == [True, False]


def test_step_reaches_only_listed_hosts_while_setup_keeps_the_network(project, ports):
    both = f"{connect(ports[0], 'one')}; {connect(ports[1], 'two')}"
    body = f"""
        setup: {{command: "{connect(ports[0], "by setup")}"}}
        steps:
          - {{id: open, command: &both "{both}"}}
          - {{id: none, needs: [], workspace: new, command: *both, requires: {{network: false}}}}
          - id: listed
            needs: []
            command: *both
            requires: {{isolation: sandbox, network: ["localhost:{ports[0]}"]}}
    """
    baton = project(body)
    done = baton.run()
    assert probe_lines(done, "open") == ["reached one", "reached two"]
    assert probe_lines(done, "none") == ["reached by setup", "closed one", "closed two"]
    assert probe_lines(done, "listed") == ["reached one", "closed two"]

    baton.configure("allow: {network: false}")
    done = baton.run()
    assert probe_lines(done, "open") == ["closed one", "closed two"]
    assert probe_lines(done, "none") == ["closed by setup", "closed one", "closed two"]
    assert [held["missing"] for held in done.data["held"]] == [["policy.network"]]


def test_timeout_after_a_sandboxed_tool_leaves_no_process_running(project, ports):
    config = """
        tools: {default: mine}
        custom_tools: {mine: {command: 'cat > asked; echo {} > "$BATON_RESULT"'}}
    """
    body = """
        defaults: {requires: {isolation: sandbox, network: false}}
        steps:
          - {id: agent, workspace: new, prompt: Look.}
          - id: slow
            needs: agent
            workspace: read-only
            timeout: 1h
            command: setsid sleep 600 & cat asked; echo; sleep 600
    """
    baton = project(body, {".baton/config.yaml": config})
    driver = baton.fork("run", "flow", "--json")
    wait_until(lambda: "[slow] Look." in driver.printed(2) or driver.has_ended())
    assert baton.survivors()
    baton.skip_minutes(61)
    assert (driver.finish().steps["slow"]["code"], baton.survivors()) == ("timeout", [])


def with_agent(project, body, tool, model):
    baton = project(f"defaults: {{model: {MODELS[tool]}}}\n{body}")
    baton.env |= model.env | {"PATH": f"{need(tool).parent}:{os.environ['PATH']}"}
    return baton


@pytest.mark.parametrize("tool", ["claude", "codex"])
def test_real_agent_in_an_offline_sandbox_reaches_its_model(project, ports, tool):
    body = "steps: [{id: a, prompt: Look, requires: {isolation: sandbox, network: false}}]"
    with ModelServer() as model:
        model.on("Look", Say("Seen."))
        done = with_agent(project, body, tool, model).run(f"--tools=default={tool}")
    assert (done.status, done.steps["a"]["outputs"]) == (0, {"text": "Seen."}), done.err
    assert (done.data["tokens"], done.steps["a"]["unenforced"]) == (model.tokens, [])


def test_a_budget_stops_a_real_runaway_agent_in_its_sandbox(project, ports):
    body = """budget: {tokens: 300}
steps: [{id: a, workspace: new, prompt: Loop, requires: {isolation: sandbox}}]"""
    with ModelServer() as model:
        model.on("Loop", Shell("touch work"), Shell("true"), Shell("sleep 600"))
        baton = with_agent(project, body, "claude", model)
        done = baton.run()
    step = done.steps["a"]
    assert (step["code"], done.data["tokens"], model.tokens) == ("budget_exceeded", 375, 375)
    assert (len(step["changes"]["commits"]), baton.survivors()) == (1, [])


def test_worktree_isolation_takes_a_step_out_of_the_checkout(project):
    body = "steps: [{id: a, command: 'mark $(ls); touch made', requires: {isolation: worktree}}]"
    baton = project(body, {"committed": ""})
    write(baton.repo, {"loose": ""})
    assert (baton.run().steps["a"]["code"], baton.marks) == ("read_only_dirty", ["committed"])
    assert git(baton.repo, "status", "--short") == "?? loose"


def test_handoff_written_after_the_sandbox_started_is_hidden(project, ports):
    baton = project(
        """
        steps:
          - id: a
            requires: {isolation: sandbox}
            command: echo ready; until test -e go; do sleep 0.02; done; test ! -e earlier/run.json
    """,
        {".gitignore": "go\n"},
    )
    driver = baton.fork("ci", "flow", "--state", baton.stage / "state", "--from", "earlier")
    wait_until(lambda: "ready\n" in driver.printed(2) or driver.has_ended())
    write(baton.repo, {"earlier/run.json": ""})
    write(baton.repo, {"go": ""})
    done = driver.finish()
    assert done.status == 0, done.err


@pytest.mark.parametrize(("third", "code"), [("c", None), ("a", "merge_conflict")])
def test_baton_finishes_the_remaining_merges_for_a_sandboxed_prompt(project, ports, third, code):
    body = f"""
        steps:
          - {{id: one, workspace: new, command: echo 1 > a}}
          - {{id: two, needs: [], workspace: new, command: echo 2 > a}}
          - {{id: three, needs: [], workspace: new, command: echo 3 > {third}}}
          - id: join
            needs: [one, two, three]
            workspace: new
            requires: {{isolation: sandbox}}
            prompt: Settle it.
    """
    tool = "! grep 'git merge' && echo both > a && echo {} > $BATON_RESULT"
    config = f'custom_tools: {{mine: {{command: "{tool}"}}}}\ntools: {{default: mine}}'
    baton = project(body, {".baton/config.yaml": config})
    join = baton.run().steps["join"]
    assert join["code"] == code, join["message"]
    assert git(baton.repo, "show", f"{join['changes']['branch']}:a") == "both"
    assert code or git(baton.repo, "show", f"{join['changes']['to']}:c") == "3"
