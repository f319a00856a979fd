"""Sessions of the real tools, against a scripted model."""

import shutil

import psutil
import pytest

from runner.agents.registry import TOOLS
from runner.agents.sessions import SavedSession
from tests.agents.machine import MODELS, SECRET, AgentMachine, only_claude, quick_tools
from tests.rigs.model_script import Answer, Refuse, Say, Shell
from tests.rigs.model_server import KEY


def test_session_resumes_under_another_home_and_worktree(machine, tool, model, tmp_path):
    """Also checks token counts, new instructions, and that no secret is stored."""
    (machine.home / "password").write_text(SECRET)
    edit = "echo one > a.txt; git add .; git commit -m One; cat ~/password; env > ~/seen"
    model.on("First task", Shell(edit), Say("The first is done."))
    first = machine.run("First task", instructions="Be terse-1.")

    assert (first.failure, first.outputs) == (None, {"text": "The first is done."})
    assert machine.git("show", "HEAD:a.txt") == "one\n"
    assert machine.git("status", "--porcelain") == ""
    assert first.spent.tokens == model.tokens == 250
    assert first.spent.session["how"] == "fresh"
    assert "Be terse-1." in model.requests[0].text
    assert model.requests[0].body["model"] == MODELS[tool].removeprefix("anthropic/")
    assert any(line.startswith("calls: ") and "echo one" in line for line in first.log)
    assert "says: The first is done." in first.log
    own_key = "OPENAI_API_KEY" if tool == "codex" else "ANTHROPIC_API_KEY"
    seen = (machine.home / "seen").read_text()
    assert f"HOME={machine.home}\n" in seen
    assert own_key not in seen
    assert "<REDACTED:PASSWORD>" in machine.stored()
    assert "hunter2" not in machine.stored()
    assert KEY not in machine.stored()

    there = AgentMachine(tmp_path / "two", tool, model)
    shutil.copytree(machine.sessions, there.sessions)
    shutil.rmtree(machine.folder)
    model.requests.clear()
    model.on(
        "Second task", Shell(f"echo two > b.txt; env | grep -c ^{own_key}= > c"), Answer({"n": 2})
    )
    second = there.run(
        "Second task",
        session=first.ref,
        output={"n": "number"},
        instructions="Be terse-2.",
        envScope={"provide": [own_key], "withhold": []},
    )

    assert (second.failure, second.outputs) == (None, {"n": 2})
    assert (there.cwd / "b.txt").read_text() == "two\n"
    assert (there.cwd / "c").read_text() == "1\n", "a key that the step requires stays in its shell"
    assert second.spent.session == {**first.spent.session, "how": "resumed"}
    for earlier in ("First task", "The first is done.", "<REDACTED:PASSWORD>", "Be terse-2."):
        assert earlier in model.requests[0].text
    assert second.spent.tokens == model.tokens
    assert "First task" in there.stored()
    assert "Second task" in there.stored()
    for attempt in (first, second):
        usage = attempt.spent.usage
        assert usage["cache_reads"] == 30 * attempt.spent.tokens // 125
        assert (usage["model"], usage["tool_version"]) == (MODELS[tool], TOOLS[tool].version)
    if tool != "codex":
        rate = first.spent.usage["cost_usd"] / first.spent.tokens
        assert second.spent.usage["cost_usd"] == pytest.approx(rate * second.spent.tokens)


def test_stopped_agent_leaves_no_process_and_its_session_resumes(machine, model):
    pid = machine.cwd / "pid"
    sleep = "setsid sleep 300 & echo $! > pid.new; mv pid.new pid; sleep 300"
    model.on("Long task", Shell("echo begun-$((6*7))"), Shell(sleep))
    stopped = machine.run("Long task", stop_when=lambda _: pid.exists())

    assert stopped.task.cancelled()
    sleeper = int(pid.read_text())
    assert not psutil.pid_exists(sleeper) or psutil.Process(sleeper).status() == "zombie"
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(machine.cwd)]
    # OpenCode tells what a request cost only once its commands have ended.
    assert stopped.spent.tokens == (125 if machine.tool == "opencode" else 250)

    model.requests.clear()
    model.on("Carry on", Say("Finished."))
    after = machine.run("Carry on", session=stopped.ref)
    assert (after.outputs, after.spent.session["how"]) == ({"text": "Finished."}, "resumed")
    assert "begun-42" in model.requests[0].text
    assert after.spent.tokens == model.tokens == 125
    if machine.tool != "codex":
        rate = after.spent.usage["cost_usd"] / 125
        assert stopped.spent.usage["cost_usd"] == pytest.approx(rate * stopped.spent.tokens)


@only_claude
def test_resumed_attempt_that_fails_or_is_stopped_reports_only_its_own_cost(machine, model):
    model.on("Begin", Say("Begun."))
    model.on("Fail", Shell("true"), Refuse(400))
    model.on("Hang", Shell("touch hanging; sleep 300"))
    first = machine.run("Begin")
    failed = machine.run("Fail", session=first.ref)
    stopped = machine.run(
        "Hang", session=first.ref, stop_when=lambda _: any(machine.cwd.glob("hang*"))
    )

    assert first.spent.usage["cost_usd"] > 0
    for attempt in (failed, stopped):
        assert (attempt.spent.tokens, attempt.spent.usage) == (125, first.spent.usage)


def test_agent_is_stopped_within_one_model_request_of_its_budget(machine, model):
    model.on("Never stop", Shell("sleep 0.3"))
    attempt = machine.run("Never stop", stop_when=lambda a: (a.spent.tokens or 0) > 300)

    assert attempt.task.cancelled()
    assert attempt.counts == sorted(attempt.counts)
    assert len(model.requests) in (3, 4)
    assert 300 < attempt.spent.tokens <= model.tokens


@quick_tools
def test_forked_session_has_its_own_id_and_can_be_resumed(machine, model):
    """Each step keeps its own read-only setting, whatever the session had before."""
    for name in ("Plan-0", "Left-1", "Later-2"):
        model.on(name, Shell(f"touch {name}"), Say("Yes."))
    plan = machine.run("Plan-0", read_only=True)
    original = machine.stored()
    with machine.store.hold(plan.ref["handle"]):
        left = machine.run("Left-1", session=plan.ref)

    assert left.ref["id"] != plan.ref["id"]
    assert (machine.sessions / f"{plan.ref['handle']}.json").read_text() == original
    later = machine.run("Later-2", session=left.ref, read_only=True)
    assert later.spent.session == left.spent.session
    assert machine.git("status", "--porcelain") == "?? Left-1\n"
    assert "Plan-0" in model.requests[-1].text
    assert "Left-1" in model.requests[-1].text


@only_claude
def test_session_is_copied_through_every_agent(machine, model):
    earlier = {}
    for turn, name in enumerate(["claude", "codex", "opencode", "claude"]):
        model.requests.clear()
        model.on(f"Task-{turn}", Shell(f"echo printed-$(({turn}+100))"), Say(f"Said-{turn}"))
        attempt = machine.run(f"Task-{turn}", tool=name, **earlier)
        assert attempt.outputs == {"text": f"Said-{turn}"}
        assert attempt.spent.session["how"] == ("copied" if turn else "fresh")
        for before in range(turn):
            for text in (f"Task-{before}", f"printed-{before + 100}", f"Said-{before}"):
                assert text in model.requests[0].text
        earlier = {"session": attempt.ref}


def test_session_that_the_agent_cannot_open_is_replaced_by_a_fresh_one(machine, model):
    session_id = "ses_abc" if machine.tool == "opencode" else "0" * 32
    machine.store.save("a" * 32, SavedSession(machine.tool, session_id, [{"type": "nonsense"}], ""))
    model.on("Anyway", Say("Done anyway."))
    attempt = machine.run("Anyway", session={"step": "earlier", "handle": "a" * 32})

    assert attempt.outputs == {"text": "Done anyway."}
    assert attempt.spent.session["how"] == "fresh"
    assert any("starting fresh" in line for line in attempt.log)
