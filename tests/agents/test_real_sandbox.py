"""A tool's facts are all that a sandbox needs to know to run it."""

from runner.agents.registry import facts
from runner.process.spawn import stream
from runner.sandbox.backends import confined
from runner.sandbox.policy import Policy
from tests.agents.desk import MODELS
from tests.rigs.model_script import Read, Say
from tests.rigs.tools import need


def test_a_confined_agent_reads_its_copy_reaches_its_model_and_keeps_its_session(desk, model):
    desk.env["PATH"] += f":{need('bwrap').parent}"
    known = facts(desk.tool, desk.env, {}, MODELS[desk.tool])
    (desk.cwd / "notes").write_text("noted-91")
    model.on("Look", Read(str(desk.cwd / "notes")), Say("Seen."))

    async def run(command, on_stdout, on_stderr):
        policy = Policy(
            {"isolation": "sandbox", "network": False},
            desk.cwd,
            desk.env,
            writable=[*desk.folder.glob("scratch*"), *known.writes],
            readable=known.reads,
            endpoints=known.endpoints,
        )
        async with confined(policy) as wrap:
            return await stream(wrap(command), on_stdout, on_stderr)

    desk.runner = run
    attempt = desk.run("Look", read_only=True)

    assert attempt.outputs == {"text": "Seen."}
    assert "noted-91" in desk.stored()
    assert attempt.spent.tokens == model.tokens == 250
