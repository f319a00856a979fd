"""Real agent CLIs work in the sandbox, with access only to their model or under old Landlock."""

import socket

import pytest

from runner.agents.registry import tool_info
from runner.process.supervise import stream
from runner.sandbox.backends import confined
from runner.sandbox.policy import Policy, SandboxSupport
from tests.agents.machine import MODELS, AgentMachine
from tests.rigs.container import need_back_end
from tests.rigs.model_script import Say, Shell
from tests.rigs.model_server import ModelServer


@pytest.mark.parametrize(
    ("host", "support"),
    [
        ("127.0.0.1", SandboxSupport("bubblewrap")),
        ("model.invalid", SandboxSupport("bubblewrap")),
        ("127.0.0.1", SandboxSupport("Landlock", abi=2)),
    ],
    ids=["forwarded", "proxied", "old Landlock"],
)
@pytest.mark.parametrize("tool", ["claude", "codex", "opencode"])
def test_sandboxed_agent_reaches_its_model_and_edits_its_worktree(
    isolated, tmp_path, monkeypatch, tool, host, support
):
    need_back_end(support.back_end)
    network = {"network": False} if support.back_end == "bubblewrap" else {}
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    with ModelServer() as model:
        machine = AgentMachine(tmp_path, tool, model)
        machine.env = {
            name: value.replace("127.0.0.1", host) for name, value in machine.env.items()
        }
        (machine.home / "diary").touch()
        needs = tool_info(tool, machine.env, {}, MODELS[tool])

        async def run(command, on_stdout, on_stderr):
            policy = Policy(
                {"isolation": "sandbox", **network},
                machine.cwd,
                machine.env,
                writable=[*tmp_path.glob("scratch*"), *needs.writes],
                home=tmp_path / "sandbox home",
                readable=needs.reads,
                endpoints=needs.endpoints,
            )
            async with confined(policy, support) as wrap:
                return await stream(wrap(command), on_stdout, on_stderr)

        machine.runner = run
        script = f"! cat {machine.home}/diary && git log --format=%s > seen"
        model.on("Look", Shell(script), Say("Done."))
        attempt = machine.run("Look")

    assert (attempt.failure, attempt.outputs) == (None, {"text": "Done."})
    assert (machine.cwd / "seen").read_text() == "Base\n"
