"""Run the base's OpenCode plugins as hooks: outside OpenCode's process, which holds the key."""

import json
import os
import re
from pathlib import Path
from typing import Any

from runner.agents.builtin import BuiltInTool, parse_record
from runner.agents.hooks.step import TURN_OFF
from runner.agents.installation import read_config
from runner.agents.opencode.settings import personal_plugins, plugin_source, project_files
from runner.agents.tool import Json
from runner.errors import BatonError, Code
from runner.process.supervise import Command

# The others add tools, answer for a person, or see a provider's settings.
PASSED_ON = (
    *("tool.execute.before", "tool.execute.after", "event", "chat.message", "shell.env"),
    *("experimental.chat.system.transform", "experimental.session.compacting"),
)


def read_plugins(root: Path) -> list[tuple[str, Any]]:
    """Return the path and the options of each plugin that is in the project itself."""
    patterns = (
        f".opencode/{name}/*.{end}" for name in ("plugin", "plugins") for end in ("js", "ts")
    )
    found: Json = {
        str(path.relative_to(root)): None for each in patterns for path in sorted(root.glob(each))
    }
    for file in project_files(root):
        listed = read_config(file).get("plugin")
        for entry in listed if isinstance(listed, list) else ():
            name, options = [*entry, None, None][:2] if isinstance(entry, list) else (entry, None)
            if local := re.match(r"(?:file:(?://)?)?(\.\.?/.*)", str(name)):
                found[os.path.relpath(file.parent / local[1], root)] = options
    return [(path, options) for path, options in found.items() if not path.startswith("..")]


class ProjectPlugins:
    def __init__(self, tool: BuiltInTool) -> None:
        self._tool, self._job = tool, tool.job
        self._settings: Json = {"names": []}

    async def load(self, hidden: list[str], changed: list[str]) -> None:
        job, hooks = self._job, self._tool.hooks
        for personal in personal_plugins(job.env):
            hooks.name_personal(personal, ".opencode/plugins")
        if not (plugins := await hooks.load(read_plugins)):
            return
        host = hooks.folder / "plugin_host.js"
        host.write_text(_source(host.name))
        # OpenCode's program is also Bun. It must load no settings from the worktree.
        argv = [self._tool.path(), "--no-install", "--no-env-file", f"--config={os.devnull}"]
        argv = ["env", "BUN_BE_BUN=1", *argv, str(host), json.dumps(plugins)]
        paths = [path for path, _ in plugins]
        for key in ("guard", "other"):
            self._settings[key] = hooks.wrap(
                argv, "plugin", guards=key == "guard", name=", ".join(paths), scripts=paths
            )
        await hooks.prepare(hidden, changed)
        out, err = bytearray(), bytearray()
        listing = Command(self._settings["other"], job.cwd, job.env, b"{}")
        if await job.run(listing, out.extend, err.extend):
            cause = " ".join(err.decode(errors="replace").split()).rstrip(".")[-300:]
            raise BatonError(Code.TOOL_FAILED, f"opencode: {cause}. Correct it, or {TURN_OFF}.")
        names = set(parse_record(bytes(out).strip().rpartition(b"\n")[2]).get("names", ()))
        self._settings["names"] = [name for name in PASSED_ON if name in names]
        if off := sorted(names.difference(PASSED_ON)):
            hooks.say(f"these parts of the plugins are off in every step: {', '.join(off)}")

    @property
    def is_needed(self) -> bool:
        """Whether there are hooks to pass on, or plugins that OpenCode must not import."""
        return bool(self._settings["names"] or plugin_source(self._job.cwd))

    def write_proxy(self) -> str:
        """Write the plugin that OpenCode loads, and return its URL."""
        root, own = (re.escape(str(path.resolve())) for path in (self._job.cwd, self._job.scratch))
        settings = self._settings | {"emptied": f"^(?!{own}/){root}/"}
        text = f"const settings = {json.dumps(settings)}\n{_source('plugin_proxy.js')}"
        return self._tool.write("plugin_proxy.js", text).as_uri()


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
