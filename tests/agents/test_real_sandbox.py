"""A sandbox needs only an agent's ToolInfo to run it."""

from runner.agents.registry import tool_info
from runner.process.supervise import stream
from runner.sandbox.backends import confined
from runner.sandbox.policy import Policy
from tests.agents.machine import MODELS
from tests.rigs.model_script import Read, Say
from tests.rigs.tools import need


def test_sandboxed_agent_reads_its_worktree_reaches_its_model_and_saves_its_session(machine, model):
    machine.env["PATH"] += f":{need('bwrap').parent}"
    info = tool_info(machine.tool, machine.env, {}, MODELS[machine.tool])
    (machine.cwd / "notes").write_text("noted-91")
    model.on("Look", Read(str(machine.cwd / "notes")), Say("Seen."))

    async def run(command, on_stdout, on_stderr):
        policy = Policy(
            {"isolation": "sandbox", "network": False},
            machine.cwd,
            machine.env,
            writable=[*machine.folder.glob("scratch*"), *info.writes],
            readable=info.reads,
            endpoints=info.endpoints,
        )
        async with confined(policy) as wrap:
            return await stream(wrap(command), on_stdout, on_stderr)

    machine.runner = run
    attempt = machine.run("Look", read_only=True)

    assert attempt.outputs == {"text": "Seen."}
    assert "noted-91" in machine.stored()
    assert attempt.spent.tokens == model.tokens == 250
