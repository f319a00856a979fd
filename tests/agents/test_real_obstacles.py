"""A prompt that a tool could take for a command, and tools that cannot work."""

import os
import shutil

import pytest

from runner.process.spawn import stream
from tests.agents.desk import only_claude, quick_tools, write_files
from tests.rigs.model_script import Call, Say, Shell
from tests.rigs.tools import need


def under_bubblewrap(*options):
    prefix = [str(need("bwrap")), "--dev-bind", "/", "/", *options]
    return lambda command, *sinks: stream(command._replace(argv=[*prefix, *command.argv]), *sinks)


def test_a_slash_command_and_a_mention_reach_the_model_as_text(desk, model):
    write_files(desk.cwd, {"private": "KEEP-OUT"})
    prompt = "/login shows a blank page to @private users"
    model.on(prompt, Say("Done."))

    assert desk.run(prompt).outputs == {"text": "Done."}
    assert "KEEP-OUT" not in model.requests[0].text


@quick_tools
@pytest.mark.parametrize("prompt", ["/clear", "!touch made", "- one\n- two", "# Title"])
def test_no_first_character_is_special(desk, model, prompt):
    model.on(prompt, Say("Done."))
    assert desk.run(prompt).outputs == {"text": "Done."}
    assert desk.git("status", "--porcelain") == ""


@only_claude
def test_a_claude_that_takes_the_prompt_for_a_command_fails(desk, model, tmp_path):
    """As its older versions do, which do not know the mark on the message."""
    script = f'#!/bin/sh\nsed s/client_composed/unknown/ | {need("claude")} "$@"\n'
    write_files(tmp_path, {"older/claude": script})
    (tmp_path / "older/claude").chmod(0o755)
    desk.env["PATH"] = f"{tmp_path}/older:{desk.env['PATH']}"
    attempt = desk.run("/login gives a blank page", read_only=True)

    assert model.requests == []
    assert "never reached the model" in attempt.failure["message"]


@only_claude
def test_claude_fails_where_it_has_no_shell(desk, model):
    shells = {os.path.realpath(path) for path in map(shutil.which, ("bash", "zsh")) if path}
    desk.runner = under_bubblewrap(*(w for at in shells for w in ("--ro-bind", "/dev/null", at)))
    model.on("Test", Shell("true"), Say("All is well."))
    assert "could not work: No suitable shell" in desk.run("Test").failure["message"]


@pytest.mark.parametrize("tool", ["codex"])
def test_codex_with_no_sandbox_to_be_had_fails_before_it_spends_anything(desk, model):
    desk.runner = under_bubblewrap("--unshare-user", "--disable-userns")
    attempt = desk.run("Review", read_only=True)

    assert attempt.failure["code"] == "tool_failed"
    assert "user namespaces" in attempt.failure["message"]
    assert model.requests == []


@pytest.mark.parametrize("tool", ["opencode"])
def test_a_read_only_opencode_fails_where_it_cannot_search(desk, model, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("git", "bash"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    desk.env["PATH"] = f"{need('opencode').parent}:{tmp_path}/bin"
    model.on("Review", Call("grep", {"pattern": "TODO"}), Say("Nothing found."))
    assert "ripgrep" in desk.run("Review", read_only=True).failure["message"]
