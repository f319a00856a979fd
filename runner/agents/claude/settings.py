"""Claude Code's credentials, model endpoint and user settings."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from runner.agents import installation
from runner.agents.claude import logins
from runner.agents.clouds.login import SETTINGS, first_set
from runner.agents.installation import existing, home, pick, read_config, table
from runner.agents.tool import Json, ToolInfo

# The settings and variables that are safe to pass on, because they cannot run a program.
SAFE_SETTINGS = (
    *("model", "modelOverrides", "effortLevel", "alwaysThinkingEnabled", "language"),
    "attribution",
)
SAFE_VARIABLES = r"(ANTHROPIC_|CLAUDE_CODE_(USE_|MAX_|SKIP_\w+_AUTH)|CLOUD_ML|VERTEX_REGION_)\w*"
LOGIN_COMMANDS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")


def credentials(env: Mapping[str, str]) -> tuple[str, ...]:
    """Return the variables to hide from its shell. Its settings may hold a key that is not used."""
    selected = _selected(env)
    return tuple(dict.fromkeys((*logins.API_KEYS, *selected.keys, *selected.login.keys)))


def needs_users_home(env: Mapping[str, str], *, in_sandbox: bool) -> bool:
    """Whether it runs with the user's own folder, which has a stored login and login commands."""
    selected = _selected(env)
    if first_set(env, *{*selected.keys, *selected.login.keys}.intersection(logins.GIVEN)):
        return False
    return not (in_sandbox and selected.login.name) or bool(pick(_settings(env), LOGIN_COMMANDS))


def info(env: Mapping[str, str], model: str | None) -> ToolInfo:
    program, folder = installation.program_paths("claude", env), home_folder(env)
    keys, urls, login = _selected(env)
    stored: tuple[Path, ...] = ()
    if needs_users_home(env, in_sandbox=True):
        urls += () if login.name else ("https://platform.claude.com",)
        stored = existing(folder, home(env) / ".claude.json")
    return ToolInfo(
        installed=bool(program),
        credentials=keys,
        endpoints=installation.endpoints(*urls),
        reads=(*program, *existing(folder / "settings.json")),
        writes=stored,
        enforces_max_turns=True,
        login=login,
    )


def step_env(env: Mapping[str, str], private_home: Path | None) -> dict[str, str]:
    """Return the step's environment. Copy safe user settings to `private_home`, if given."""
    if private_home is None:
        return {**QUIET, **env}
    # Written as user settings, so that the project's settings still override them.
    private_home.mkdir(exist_ok=True)
    (private_home / "settings.json").write_text(json.dumps(pick(_settings(env), SAFE_SETTINGS)))
    keys = _selected(env).login.keys
    safe = {
        name: value
        for name, value in _variables(_settings(env)).items()
        if name in keys or re.fullmatch(SAFE_VARIABLES, name) or re.fullmatch(SETTINGS, name)
    }
    return {**QUIET, **safe, **env, "CLAUDE_CONFIG_DIR": str(private_home)}


def _settings(env: Mapping[str, str]) -> Json:
    return read_config(home_folder(env) / "settings.json")


def _variables(settings: Json) -> dict[str, str]:
    return {name: str(value) for name, value in table(settings, "env").items()}


def _selected(env: Mapping[str, str]) -> logins.Selected:
    project = read_config(installation.project(env) / ".claude/settings.json")
    return logins.select({**_variables(_settings(env)), **env, **_variables(project)})
