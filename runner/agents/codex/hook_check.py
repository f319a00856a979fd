"""Ask Codex whether it accepts a hooks file. A run would warn of it, and go on with no hook."""

from runner.agents.builtin import BuiltInTool, parse_record
from runner.agents.codex.settings import FEATURES_OFF
from runner.agents.installation import table
from runner.agents.streams import Lines, open_stdin_pipe
from runner.process.supervise import Command

_HOME = "hook-check"  # A home with no login, so that it has no reason to call out.
_LIST = "list"


async def warnings_about(tool: BuiltInTool, text: str, hidden: list[str]) -> list[str]:
    import tomli_w

    home = tool.write(f"{_HOME}/hooks.json", text).parent
    features = dict.fromkeys(FEATURES_OFF, False) | {"hooks": True}
    config = {"features": features, "analytics": {"enabled": False}}
    tool.write(f"{_HOME}/config.toml", tomli_w.dumps(config))
    env = {name: value for name, value in tool.job.env.items() if name not in hidden}
    env["CODEX_HOME"] = str(home)
    warnings: list[str] = []
    async with open_stdin_pipe() as stdin:

        def on_line(line: str) -> None:
            if (answer := parse_record(line)).get("id") == _LIST:
                stdin.close()  # Any earlier, and it would exit without answering.
                for folder in table(answer, "result").get("data", ()):
                    warnings.extend(folder.get("warnings", ()))

        client = {"clientInfo": {"name": "baton", "version": "1"}}
        stdin.send({"id": "start", "method": "initialize", "params": client})
        stdin.send({"method": "initialized"})
        stdin.send({"id": _LIST, "method": "hooks/list", "params": {"cwds": [str(home)]}})
        command = Command([tool.path(), "app-server"], home, env, stdin.descriptor)
        with Lines(on_line) as out:
            await tool.job.run(command, out, lambda _: None)
    return warnings
