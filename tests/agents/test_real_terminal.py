"""Interactive steps, with the real tools on a pseudo-terminal."""

import asyncio
import fcntl
import json
import os
import struct
import subprocess
import termios
from functools import partial

from runner.agents.tool_limits import NOT_LISTED
from runner.process.supervise import stream
from tests.agents.machine import quick_tools, write_files
from tests.rigs.model_script import Read, Say, Shell
from tests.rigs.model_server import KEY

# The queries that a program sends to its terminal at startup, and the replies.
ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


async def fake_user(answer, command, on_stdout, on_stderr):
    """A Runner that acts as a user: it waits for the answer to appear, then presses Ctrl-C."""
    if not command.terminal:
        return await stream(command, on_stdout, on_stderr)
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    modes = termios.tcgetattr(theirs)
    modes[3] &= ~termios.ISIG  # An extra Ctrl-C must not kill a tool that is exiting.
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    os.set_blocking(ours, False)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {**command.env, "TERM": "xterm-256color"}
    process = subprocess.Popen(["setsid", "-c", *command.argv], cwd=command.cwd, env=env, **streams)
    screen = b""
    try:
        async with asyncio.timeout(120):
            while process.poll() is None:
                await asyncio.sleep(0.3)
                shown = b"".join(iter(lambda: _read(ours), b""))
                screen += shown
                os.write(ours, b"".join(keys for cue, keys in ANSWERS.items() if cue in shown))
                if b"Trust" in screen and answer not in screen:
                    os.write(ours, b"\r")  # Repeat it, because Codex drops early key presses.
                if answer in screen.removesuffix(shown):
                    os.write(ours, b"\x03")
        return process.returncode
    finally:
        print(screen.decode(errors="replace"))
        process.kill()
        os.close(ours)
        os.close(theirs)


def _read(terminal):
    try:
        return os.read(terminal, 65536)
    except BlockingIOError:
        return b""


def use_before(machine):
    used_before = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {str(machine.folder / "repository"): {"hasTrustDialogAccepted": True}},
    }
    write_files(machine.home, {".claude.json": json.dumps(used_before)})


def test_interactive_agent_opens_with_the_prompt_and_its_session_resumes(machine, model):
    use_before(machine)
    machine.runner = partial(fake_user, b"Greetings")
    model.on("/help me", Read(str(machine.cwd / ".git")), Say("Greetings"))
    attempt = machine.run("/help me", interactive=True, model=None)

    assert (attempt.failure, attempt.outputs) == (None, {"text": "Greetings"})
    assert attempt.spent.session["how"] == "fresh"

    model.on("Once more", Read(str(machine.cwd / ".git")), Say("Farewell"))
    machine.runner = partial(fake_user, b"Farewell")
    again = machine.run("Once more", interactive=True, model=None, session=attempt.ref)
    assert (again.outputs, again.ref["how"]) == ({"text": "Farewell"}, "resumed")
    assert any("/help me" in r.text and "Once more" in r.text for r in model.requests)
    if machine.tool == "claude":
        assert attempt.spent.tokens + again.spent.tokens == model.tokens
        assert again.spent.usage["cost_usd"] > 0


@quick_tools
def test_an_agent_files_patterns_hold_in_an_interactive_step(machine, model):
    use_before(machine)
    write_files(machine.cwd, {".claude/settings.json": '{"permissions": {"allow": ["Bash"]}}'})
    machine.runner = partial(fake_user, b"Greetings")
    allowed = [Shell("pwd")] * (machine.tool == "claude")  # Codex would ask the person about it.
    model.on("Work", Shell("mkdir made"), *allowed, Say("Greetings"))
    attempt = machine.run("Work", interactive=True, model=None, allowedTools=["Read", "Bash(pwd)"])

    assert attempt.failure is None
    assert not (machine.cwd / "made").exists()
    assert max(request.text.count(NOT_LISTED[:-1]) for request in model.requests) == 1
