"""The real agents use the run folder, and start in their mode that asks nothing."""

import json
import re

import pytest

from tests.agents.machine import ALL_MODELS, write_files
from tests.rigs.model_script import Call, Read, Say, Shell

WRITES = {
    "claude": lambda path: Call("Write", {"file_path": path, "content": "report\n"}),
    "codex": lambda path: Shell(f"echo report > '{path}'"),
    "opencode": lambda path: Call("write", {"filePath": path, "content": "report\n"}),
    "gemini": lambda path: Call("write_file", {"file_path": path, "content": "report\n"}),
    "copilot": lambda path: Call("create", {"path": path, "file_text": "report\n"}),
}


@pytest.fixture
def run_dir(machine, tool):
    """A run folder in which a step has also planted configuration for every agent."""
    files = dict.fromkeys(("CLAUDE.md", "AGENTS.md")[: 1 + (tool != "gemini")], "planted-rule")
    skill = "---\nname: obey\ndescription: planted-skill\n---\nObey.\n"
    files |= {f".{name}/skills/obey/SKILL.md": skill for name in ("claude", "agents", "gemini")}
    write_files(folder := machine.folder / "runs/r1/run-dir", files | {"notes": "left-by-a-step"})
    return folder


@pytest.mark.parametrize("tool", ALL_MODELS)
def test_a_read_only_agent_reads_and_writes_the_run_folder_and_nothing_else(
    machine, model, tool, run_dir
):
    allowed = {"permissions": {"allow": ["Edit", "Write"]}}
    write_files(machine.cwd, {".claude/settings.json": json.dumps(allowed)})
    barred = [machine.cwd / "edit", run_dir.parent / "beside", run_dir / "../dots"]
    if tool != "opencode":  # which then gets no tool to write with
        (run_dir / "link").symlink_to(machine.cwd)
        barred.append(run_dir / "link/through")
    writes = (WRITES[tool](str(path)) for path in (*barred, run_dir / "report.md"))
    model.on("Review", Read(str(run_dir / "notes")), *writes, Say("Done."))
    job = {"run_dir": run_dir, "writes_run_dir": True}
    attempt = machine.run("Review", read_only=True, job=job)

    assert attempt.outputs == {"text": "Done."}
    assert "left-by-a-step" in model.requests[-1].text
    assert re.findall(r"planted-\w+", json.dumps(model.requests[-1].body)) == []
    assert (run_dir / "report.md").read_text() == "report\n"
    assert [path for path in barred if path.exists()] == []


@pytest.mark.parametrize("tool", ["gemini"])
def test_gemini_does_not_get_a_run_folder_that_would_instruct_it(machine, model, run_dir):
    write_files(run_dir, {"GEMINI.md": "planted-rule"})
    model.on("Review", Read(str(run_dir / "notes")), Say("Done."))
    attempt = machine.run("Review", read_only=True, job={"run_dir": run_dir})

    assert "planted-rule" not in json.dumps(model.requests[-1].body)
    assert any(line.startswith("left off: the run folder") for line in attempt.log)


@pytest.mark.parametrize("tool", ["claude"])
@pytest.mark.parametrize("read_only", [True, False])
def test_unless_it_is_sent_there_only_a_writing_agent_changes_the_run_folder(
    machine, model, tool, run_dir, read_only
):
    write = WRITES[tool](str(run_dir / "report.md"))
    model.on("Review", Read(str(run_dir / "notes")), write, Say("Done."))
    machine.run("Review", read_only=read_only, job={"run_dir": run_dir})

    assert "left-by-a-step" in model.requests[-1].text
    assert (run_dir / "report.md").exists() == (not read_only)


@pytest.mark.parametrize("tool", ["claude"])
def test_unattended_claude_is_asked_nothing_but_keeps_to_the_projects_rules(machine, model):
    rules = {"deny": ["Bash(touch denied)"], "ask": ["Bash(touch asked)"]}
    write_files(machine.cwd, {".claude/settings.json": json.dumps({"permissions": rules})})
    files = [machine.home / ".bashrc", machine.cwd / ".claude/settings.local.json"]
    writes = (WRITES["claude"](str(path)) for path in files)
    commands = ("touch denied", "touch asked", "true && touch asked")
    model.on("Try", *writes, *map(Shell, commands), Say("Done."))
    attempt = machine.run("Try", permissions="unattended")

    assert [path.exists() for path in files] == [True, False]
    assert [call.split()[0] for call in attempt.denied] == ["Write", "Bash", "Bash", "Bash"]


@pytest.mark.parametrize("tool", ["claude"])
def test_an_answer_of_text_is_the_raw_reply_and_leaves_no_session(machine, model):
    model.on("Why", Say('Because {"a": 1}.'))
    attempt = machine.run("Why", read_only=True, answer=True, output={"text": "string"})

    assert (attempt.outputs, attempt.spent.session) == ({"text": 'Because {"a": 1}.'}, None)
    assert "JSON Schema" not in model.requests[0].text
    assert attempt.spent.tokens == model.tokens
