"""Sessions of the real tools, against a scripted model."""

import shutil

import psutil
import pytest

from runner.agents.registry import TOOLS
from runner.agents.sessions import SavedSession
from tests.agents.desk import MODELS, SECRET, Desk, only_claude, quick_tools
from tests.rigs.model_script import Answer, Refuse, Say, Shell
from tests.rigs.model_server import KEY


def test_a_session_goes_on_under_another_home_and_path(desk, tool, model, tmp_path):
    """With true tokens both times, new instructions, and no secret or key on the way."""
    (desk.home / "password").write_text(SECRET)
    edit = "echo one > a.txt; git add .; git commit -m One; cat ~/password; env > ~/seen"
    model.on("First task", Shell(edit), Say("The first is done."))
    first = desk.run("First task", instructions="Be terse-1.")

    assert (first.failure, first.outputs) == (None, {"text": "The first is done."})
    assert desk.git("show", "HEAD:a.txt") == "one\n"
    assert desk.git("status", "--porcelain") == ""
    assert first.spent.tokens == model.tokens == 250
    assert first.spent.session["how"] == "fresh"
    assert "Be terse-1." in model.requests[0].text
    assert model.requests[0].body["model"] == MODELS[tool].removeprefix("anthropic/")
    assert any(line.startswith("calls: ") and "echo one" in line for line in first.log)
    assert "says: The first is done." in first.log
    own_key = "OPENAI_API_KEY" if tool == "codex" else "ANTHROPIC_API_KEY"
    seen = (desk.home / "seen").read_text()
    assert f"HOME={desk.home}\n" in seen
    assert own_key not in seen
    assert "<REDACTED:PASSWORD>" in desk.stored()
    assert "hunter2" not in desk.stored()
    assert KEY not in desk.stored()

    there = Desk(tmp_path / "two", tool, model)
    shutil.copytree(desk.sessions, there.sessions)
    shutil.rmtree(desk.folder)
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


def test_a_stopped_agent_leaves_no_process_and_goes_on_in_its_session(desk, model):
    pid = desk.cwd / "pid"
    sleep = "setsid sleep 300 & echo $! > pid.new; mv pid.new pid; sleep 300"
    model.on("Long task", Shell("echo begun-$((6*7))"), Shell(sleep))
    stopped = desk.run("Long task", stop_when=lambda _: pid.exists())

    assert stopped.task.cancelled()
    sleeper = int(pid.read_text())
    assert not psutil.pid_exists(sleeper) or psutil.Process(sleeper).status() == "zombie"
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(desk.cwd)]
    # OpenCode tells what a request cost only once its commands have ended.
    assert stopped.spent.tokens == (125 if desk.tool == "opencode" else 250)

    model.requests.clear()
    model.on("Carry on", Say("Finished."))
    after = desk.run("Carry on", session=stopped.ref)
    assert (after.outputs, after.spent.session["how"]) == ({"text": "Finished."}, "resumed")
    assert "begun-42" in model.requests[0].text
    assert after.spent.tokens == model.tokens == 125
    if desk.tool != "codex":
        rate = after.spent.usage["cost_usd"] / 125
        assert stopped.spent.usage["cost_usd"] == pytest.approx(rate * stopped.spent.tokens)


@only_claude
def test_a_continued_attempt_that_fails_or_is_stopped_has_its_own_cost(desk, model):
    model.on("Begin", Say("Begun."))
    model.on("Fail", Shell("true"), Refuse(400))
    model.on("Hang", Shell("touch hanging; sleep 300"))
    first = desk.run("Begin")
    failed = desk.run("Fail", session=first.ref)
    stopped = desk.run("Hang", session=first.ref, stop_when=lambda _: any(desk.cwd.glob("hang*")))

    assert first.spent.usage["cost_usd"] > 0
    for attempt in (failed, stopped):
        assert (attempt.spent.tokens, attempt.spent.usage) == (125, first.spent.usage)


def test_a_runaway_is_stopped_within_one_request_of_its_budget(desk, model):
    model.on("Never stop", Shell("sleep 0.3"))
    attempt = desk.run("Never stop", stop_when=lambda a: (a.spent.tokens or 0) > 300)

    assert attempt.task.cancelled()
    assert attempt.counts == sorted(attempt.counts)
    assert len(model.requests) in (3, 4)
    assert 300 < attempt.spent.tokens <= model.tokens


@quick_tools
def test_a_fork_has_its_own_id_and_the_tool_can_go_on_in_it(desk, model):
    """Each step has its own mode, whatever the session's was before."""
    for name in ("Plan-0", "Left-1", "Later-2"):
        model.on(name, Shell(f"touch {name}"), Say("Yes."))
    plan = desk.run("Plan-0", read_only=True)
    original = desk.stored()
    with desk.store.hold(plan.ref["handle"]):
        left = desk.run("Left-1", session=plan.ref)

    assert left.ref["id"] != plan.ref["id"]
    assert (desk.sessions / f"{plan.ref['handle']}.json").read_text() == original
    later = desk.run("Later-2", session=left.ref, read_only=True)
    assert later.spent.session == left.spent.session
    assert desk.git("status", "--porcelain") == "?? Left-1\n"
    assert "Plan-0" in model.requests[-1].text
    assert "Left-1" in model.requests[-1].text


@only_claude
def test_a_session_passes_through_every_tool(desk, model):
    earlier = {}
    for turn, name in enumerate(["claude", "codex", "opencode", "claude"]):
        model.requests.clear()
        model.on(f"Task-{turn}", Shell(f"echo printed-$(({turn}+100))"), Say(f"Said-{turn}"))
        attempt = desk.run(f"Task-{turn}", tool=name, **earlier)
        assert attempt.outputs == {"text": f"Said-{turn}"}
        assert attempt.spent.session["how"] == ("copied" if turn else "fresh")
        for before in range(turn):
            for text in (f"Task-{before}", f"printed-{before + 100}", f"Said-{before}"):
                assert text in model.requests[0].text
        earlier = {"session": attempt.ref}


def test_a_session_that_the_tool_cannot_open_gives_way_to_a_fresh_one(desk, model):
    session_id = "ses_abc" if desk.tool == "opencode" else "0" * 32
    desk.store.save("a" * 32, SavedSession(desk.tool, session_id, [{"type": "nonsense"}], ""))
    model.on("Anyway", Say("Done anyway."))
    attempt = desk.run("Anyway", session={"step": "earlier", "handle": "a" * 32})

    assert attempt.outputs == {"text": "Done anyway."}
    assert attempt.spent.session["how"] == "fresh"
    assert any("starting fresh" in line for line in attempt.log)
