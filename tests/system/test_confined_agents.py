"""The real agent tools work in the sandbox, with no network but the way to their model."""

import socket

import pytest

from runner.agents.tools import facts
from runner.system.process import stream
from runner.system.sandbox.confine import confined
from runner.system.sandbox.policy import Policy
from tests.agents.desk import MODELS, Desk
from tests.rigs.model_script import Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.tools import need


@pytest.mark.parametrize("host", ["127.0.0.1", "model.invalid"], ids=["forwarded", "proxied"])
@pytest.mark.parametrize("tool", ["claude", "codex", "opencode"])
def test_an_agent_reaches_its_model_and_edits_its_copy(isolated, tmp_path, monkeypatch, tool, host):
    need("bwrap")
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    with ModelServer() as model:
        desk = Desk(tmp_path, tool, model)
        desk.env = {name: value.replace("127.0.0.1", host) for name, value in desk.env.items()}
        (desk.home / "diary").touch()
        needs = facts(tool, desk.env, {}, MODELS[tool])

        async def run(command, on_stdout, on_stderr):
            policy = Policy(
                {"network": False, "isolation": "sandbox"},
                desk.cwd,
                desk.env,
                writable=[*tmp_path.glob("scratch*"), *needs.writes],
                readable=needs.reads,
                endpoints=needs.endpoints,
            )
            async with confined(policy) as wrap:
                return await stream(wrap(command), on_stdout, on_stderr)

        desk.runner = run
        script = f"test ! -e {desk.home}/diary && git log --format=%s > seen"
        model.on("Look", Shell(script), Say("Done."))
        attempt = desk.run("Look")

    assert (attempt.failure, attempt.outputs) == (None, {"text": "Done."})
    assert (desk.cwd / "seen").read_text() == "Base\n"
