"""Copilot CLI's settings in a project, and which of them a step leaves off."""

from collections.abc import Iterator
from pathlib import Path

from runner.agents import mistakes
from runner.agents.copilot.settings import HOOKS_FOLDER, PROJECT_FILE, SAFE_SETTINGS
from runner.agents.installation import existing, read_config
from runner.agents.spec import Setting
from runner.agents.surveys import servers, unloaded

GUARD_FILES = {"hooks": f"{HOOKS_FOLDER}/"}
_SERVERS = ".github/mcp.json"
# It takes its own spelling, and Claude Code's.
_EVENTS = (
    *mistakes.EVENTS,
    *(name[0].lower() + name[1:] for name in mistakes.EVENTS),
    *("userPromptSubmitted", "agentStop", "errorOccurred", "ErrorOccurred"),
)
_COVERED = (*SAFE_SETTINGS, "hooks", "disableAllHooks", "deniedUrls", "companyAnnouncements")


def survey(root: Path) -> Iterator[Setting]:
    config = read_config(root / PROJECT_FILE)
    for path in (*sorted(root.glob(f"{HOOKS_FOLDER}/*.json")), root / PROJECT_FILE):
        file = str(path.relative_to(root))
        given = yield from mistakes.read(root, file)
        if given.get("hooks") and not config.get("disableAllHooks"):
            yield Setting(file, "hooks", guard="hooks")
            yield from mistakes.in_events(file, given, _EVENTS)
    yield from servers(_SERVERS, read_config(root / _SERVERS), "mcpServers")
    keys = (key for key in config if key not in _COVERED)
    yield from unloaded(PROJECT_FILE, keys, "where copilot has an option, pass that in `tool_args`")
    for path in existing(root / ".github/lsp.json", root / ".github/extensions"):
        off = "is left off; serve such tools through MCP, and list that in a prompt's `mcp`"
        yield Setting(str(path.relative_to(root)), "", off)
