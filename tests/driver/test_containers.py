"""The command line where the sandbox is Landlock or missing, and real agents on each back end."""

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
# No privilege, but the tests' own files, which `nobody` could not reach, are this user's.
AS_A_USER = ("unshare", "--map-user=1000", "--map-group=1000")
LIMITED = """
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


def within(prefix, baton, *arguments):
    argv = [*prefix, *COMMAND, *arguments]
    env = os.environ | baton.env
    ran = subprocess.run(argv, cwd=baton.repo, env=env, capture_output=True, text=True)
    return Done(ran.returncode, ran.stdout, ran.stderr)


def held(done):
    return {each["step"]: each["missing"] for each in done.data["held"]}


def unenforced(done):
    return {path: step["unenforced"] for path, step in done.steps.items() if step["unenforced"]}


def test_with_no_sandbox_a_step_is_held_and_told_why_until_best_effort_is_asked(project):
    baton = project(LIMITED, TOOL)
    gaps = {
        "boxed": ["isolation"],
        **{name: ["network"] for name in ("offline", "listed", "agent")},
    }
    done = within(NO_SANDBOX, baton, "run", "flow", "--json")
    assert (done.status, held(done), done.steps["free"]["status"]) == (3, gaps, "succeeded")
    for words in ("Landlock needs Linux 5.19", "bubblewrap does not work here", "--best-effort"):
        assert all(words in each["reason"] for each in done.data["held"])
    assert held(within(NO_SANDBOX, baton, "run", "flow", "--dry-run", "--json")) == gaps

    strict = within(NO_SANDBOX, baton, "resume", "last", "--best-effort", "--strict", "--json")
    assert held(strict) == gaps
    done = within(NO_SANDBOX, baton, "resume", "last", "--best-effort", "--json")
    assert (done.status, unenforced(done)) == (0, gaps)
    assert "This machine has no sandbox" in done.err


def test_the_machines_config_can_ask_for_best_effort_or_vouch_for_the_machine(project):
    baton = project(LIMITED, TOOL)
    baton.configure("{sandbox: true, best_effort: true}")
    done = within(NO_SANDBOX, baton, "run", "flow", "--json")
    assert (done.status, set(unenforced(done))) == (0, {"offline", "listed", "agent"})


def test_landlock_takes_only_the_steps_whose_limits_it_can_keep(project):
    baton = project(LIMITED, TOOL)
    done = within(CONTAINER, baton, "run", "flow", "--json")
    assert (held(done), unenforced(done)) == ({"listed": ["network"], "agent": ["network"]}, {})
    assert {done.steps[name]["status"] for name in ("boxed", "offline")} == {"succeeded"}
    assert "sandbox is Landlock" in done.data["held"][0]["reason"]
    plan = within(CONTAINER, baton, "run", "flow", "--dry-run")
    assert (plan.status, "This machine would hold listed, agent" in plan.out) == (0, True)


@pytest.mark.parametrize(("machine", "taken"), [(NO_SANDBOX, set()), (CONTAINER, {"command"})])
def test_the_machines_allow_holds_what_it_cannot_cut_off(project, machine, taken):
    baton = project(
        "steps: [{id: command, command: 'true'}, {id: agent, needs: [], prompt: Hi}]", TOOL
    )
    baton.configure("allow: {network: false}")
    done = within(machine, baton, "run", "flow", "--json")
    assert held(done) == {name: ["network"] for name in {"command", "agent"} - taken}
    assert "allow.network" in done.data["held"][0]["reason"]


@pytest.mark.parametrize(
    ("machine", "status", "detail"),
    [(NO_SANDBOX, "missing", "is held"), (CONTAINER, "ok", "Landlock works")],
)
def test_doctor_says_what_can_be_enforced(project, machine, status, detail):
    done = within(machine, project(LIMITED, TOOL), "doctor", "--json")
    (check,) = (each for each in done.data["checks"] if each["name"] == "sandbox")
    assert (check["status"], detail in check["detail"]) == (status, True)
    assert "bubblewrap does not work here" in check["cure"]


def stored_logins(model):
    """In place of keys in the environment. Gives the variables that are still needed."""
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
        done = within(machine, baton, "run", "flow", "--json")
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
        done = within(machine, baton, "run", "flow", "--json")
        assert done.status == 0, done.err
        seen = git(baton.repo, "show", f"{done.steps['a']['changes']['to']}:seen")
        assert seen == git(inner, "log", "--format=%s")
