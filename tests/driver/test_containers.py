"""Isolation in containers, where the sandbox is Landlock or missing, and with real agents."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.agents.machine import MODELS
from tests.rigs.baton import COMMAND, Done
from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.model_script import Read, Say, Shell
from tests.rigs.model_server import KEY, ModelServer
from tests.rigs.repos import git, write
from tests.rigs.tools import need

NO_SANDBOX = (*CONTAINER, "--old-kernel")
# An unprivileged user who still owns the test's files, which `nobody` could not read.
AS_A_USER = ("unshare", "--map-user=1000", "--map-group=1000")
RESTRICTED_STEPS = """
    steps:
      - {id: free, command: 'true'}
      - {id: boxed, needs: [], command: 'true', requires: {isolation: sandbox}}
      - {id: offline, needs: [], command: 'true', requires: {network: false}}
      - {id: listed, needs: [], command: 'true', requires: {network: [a.invalid]}}
      - {id: agent, needs: [], prompt: Look., requires: {network: false}}
"""
TOOL = {
    ".baton/config.yaml": """
        tools: {default: mine}
        custom_tools: {mine: {command: 'echo {} > "$BATON_RESULT"'}}
    """
}


@pytest.fixture(autouse=True)
def _landlock(isolated):
    need_back_end("Landlock")


def run_under(prefix, baton, *arguments):
    argv = [*prefix, *COMMAND, *arguments]
    env = os.environ | baton.env
    ran = subprocess.run(argv, cwd=baton.repo, env=env, capture_output=True, text=True)
    return Done(ran.returncode, ran.stdout, ran.stderr)


def held(done):
    return {each["step"]: each["missing"] for each in done.data["held"]}


def unenforced(done):
    return {path: step["unenforced"] for path, step in done.steps.items() if step["unenforced"]}


def test_without_a_sandbox_restricted_steps_are_held_until_best_effort(project):
    baton = project(RESTRICTED_STEPS, TOOL)
    gaps = {
        "boxed": ["isolation"],
        **{name: ["network"] for name in ("offline", "listed", "agent")},
    }
    done = run_under(NO_SANDBOX, baton, "run", "flow", "--json")
    assert (done.status, held(done), done.steps["free"]["status"]) == (3, gaps, "succeeded")
    for words in ("Landlock needs Linux 5.19", "bubblewrap does not work here", "--best-effort"):
        assert all(words in each["reason"] for each in done.data["held"])
    assert held(run_under(NO_SANDBOX, baton, "run", "flow", "--dry-run", "--json")) == gaps

    strict = run_under(NO_SANDBOX, baton, "resume", "last", "--best-effort", "--strict", "--json")
    assert held(strict) == gaps
    done = run_under(NO_SANDBOX, baton, "resume", "last", "--best-effort", "--json")
    assert (done.status, unenforced(done)) == (0, gaps)
    assert "This machine has no sandbox" in done.err


def test_machine_config_can_set_best_effort_and_declare_the_machine_a_sandbox(project):
    baton = project(RESTRICTED_STEPS, TOOL)
    baton.configure("{sandbox: true, best_effort: true}")
    done = run_under(NO_SANDBOX, baton, "run", "flow", "--json")
    assert (done.status, set(unenforced(done))) == (0, {"offline", "listed", "agent"})


def test_landlock_holds_the_steps_whose_network_limits_it_cannot_enforce(project):
    baton = project(RESTRICTED_STEPS, TOOL)
    done = run_under(CONTAINER, baton, "run", "flow", "--json")
    assert (held(done), unenforced(done)) == ({"listed": ["network"], "agent": ["network"]}, {})
    assert {done.steps[name]["status"] for name in ("boxed", "offline")} == {"succeeded"}
    assert "sandbox is Landlock" in done.data["held"][0]["reason"]
    plan = run_under(CONTAINER, baton, "run", "flow", "--dry-run")
    assert (plan.status, "This machine would hold listed, agent" in plan.out) == (0, True)


@pytest.mark.parametrize(("machine", "taken"), [(NO_SANDBOX, set()), (CONTAINER, {"command"})])
def test_allow_network_false_holds_the_steps_that_cannot_be_taken_offline(project, machine, taken):
    baton = project(
        "steps: [{id: command, command: 'true'}, {id: agent, needs: [], prompt: Hi}]", TOOL
    )
    baton.configure("allow: {network: false}")
    done = run_under(machine, baton, "run", "flow", "--json")
    assert held(done) == {name: ["network"] for name in {"command", "agent"} - taken}
    assert "allow.network" in done.data["held"][0]["reason"]


@pytest.mark.parametrize(
    ("machine", "status", "detail"),
    [(NO_SANDBOX, "missing", "is held"), (CONTAINER, "ok", "Landlock works")],
)
def test_doctor_reports_which_sandbox_is_available(project, machine, status, detail):
    done = run_under(machine, project(RESTRICTED_STEPS, TOOL), "doctor", "--json")
    (check,) = (each for each in done.data["checks"] if each["name"] == "sandbox")
    assert (check["status"], detail in check["detail"]) == (status, True)
    assert "bubblewrap does not work here" in check["cure"]


def stored_logins(model):
    """Store the agents' logins in files, and return the variables that are still needed."""
    claude = {"apiKeyHelper": f"echo {KEY}"}
    opencode = {"provider": {"anthropic": {"options": {"baseURL": f"{model.url}/v1"}}}}
    files = {
        ".claude/settings.json": claude,
        ".codex/auth.json": {"OPENAI_API_KEY": KEY},
        ".config/opencode/opencode.json": opencode,
        ".local/share/opencode/auth.json": {"anthropic": {"type": "api", "key": KEY}},
    }
    write(Path.home(), {name: json.dumps(content) for name, content in files.items()})
    return {name: value for name, value in model.env.items() if value != KEY}


@pytest.mark.parametrize("user", [(), AS_A_USER], ids=["root", "user"])
@pytest.mark.parametrize("back_end", ["bubblewrap", "Landlock"])
def test_real_agents_use_what_setup_installed_and_read_nothing_private(project, back_end, user):
    need_back_end(back_end)
    body = """
defaults: {requires: {isolation: sandbox}}
setup: {command: 'mkdir -p ~/.local/bin; cp greet ~/.local/bin'}
steps:
"""
    for tool, name in MODELS.items():
        step = f"needs: [], agent: {tool}, model: {name}"
        body += f"  - {{id: {tool}, {step}, workspace: new, prompt: Write}}\n"
    body += f"  - {{id: reader, needs: [], agent: codex, model: {MODELS['codex']}, prompt: Review}}"
    baton = project(body, {"greet": "#!/bin/sh\necho hello-91\n"})
    diary = Path.home() / "diary"
    write(Path.home(), {"diary": "private-17"})
    with ModelServer() as model:
        script = f'cat {diary}; made=$(mktemp) && greet > "$made" && git status && cp "$made" out'
        model.on("Write", Shell(script), Say("Done."))
        model.on("Review", Read(str(baton.repo / "greet")), Say("Seen."))
        baton.env |= stored_logins(model) if user else model.env
        baton.env["PATH"] = f"{need('claude').parent}:{os.environ['PATH']}"
        machine = (*user, *(CONTAINER if back_end == "Landlock" else ()))
        done = run_under(machine, baton, "run", "flow", "--json")
    assert (done.status, unenforced(done)) == (0, {}), done.err
    for tool in MODELS:
        assert git(baton.repo, "show", f"{done.steps[tool]['changes']['to']}:out") == "hello-91"
    assert any("echo hello-91" in request.text for request in model.requests)
    assert not any("private-17" in request.text for request in model.requests)


def test_submodules_can_be_read_in_a_sandboxed_worktree(project):
    body = """
        defaults: {requires: {isolation: sandbox}}
        steps:
          - {id: a, workspace: new, command: 'git status && git -C inner log --format=%s > seen'}
    """
    baton, inner = project(body), project("steps: []").repo
    git(baton.repo, "-c", "protocol.file.allow=always", "submodule", "add", inner, "inner")
    git(baton.repo, "commit", "-m", "Add a submodule")
    for machine in ((), CONTAINER):
        done = run_under(machine, baton, "run", "flow", "--json")
        assert done.status == 0, done.err
        seen = git(baton.repo, "show", f"{done.steps['a']['changes']['to']}:seen")
        assert seen == git(inner, "log", "--format=%s")
