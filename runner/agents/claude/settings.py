"""What Claude Code takes from the machine: its key or login, and the person's settings."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from runner.agents.installation import endpoints, existing, home, installation, read_config, taking
from runner.agents.tool import Json, ToolInfo

KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
CLOUD_KEYS = {
    "BEDROCK": (*AWS, "AWS_BEARER_TOKEN_BEDROCK", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    "VERTEX": ("GOOGLE_APPLICATION_CREDENTIALS",),
    "FOUNDRY": ("ANTHROPIC_FOUNDRY_API_KEY",),
}
# Settings and variables that name no program.
PASSIVE_SETTINGS = ("model", "effortLevel", "alwaysThinkingEnabled", "language", "attribution")
PASSIVE_VARIABLES = ("ANTHROPIC_", "CLAUDE_CODE_USE_", "CLAUDE_CODE_MAX_", "AWS_REGION", "CLOUD_ML")
QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")


def credentials(env: Mapping[str, str]) -> tuple[str, ...]:
    return (*KEYS, *CLOUD_KEYS.get(_cloud(_with_settings(env)), ()))


def has_key(env: Mapping[str, str]) -> bool:
    return any(env.get(name) for name in credentials(env))


def facts(env: Mapping[str, str]) -> ToolInfo:
    program, folder = installation("claude", env), home_folder(env)
    urls = [_model_url(_with_settings(env))]
    login: tuple[Path, ...] = ()
    if not has_key(env):
        urls.append("https://platform.claude.com")
        login = existing(folder, home(env) / ".claude.json")
    return ToolInfo(
        installed=bool(program),
        credentials=credentials(env),
        endpoints=endpoints(*urls),
        reads=(*program, *existing(folder / "settings.json")),
        writes=login,
        enforces_max_turns=True,
    )


def for_step(env: Mapping[str, str], own_home: Path | None) -> tuple[Json, dict[str, str]]:
    """The settings that override all others, and the environment."""
    settings: Json = {"disableAllHooks": True}
    if own_home is None:
        return settings, {**QUIET, **env}
    # As the person's settings of the new home, they still give way to the project's.
    own_home.mkdir(exist_ok=True)
    (own_home / "settings.json").write_text(json.dumps(taking(_settings(env), PASSIVE_SETTINGS)))
    return settings, {**QUIET, **_with_settings(env), "CLAUDE_CONFIG_DIR": str(own_home)}


def _settings(env: Mapping[str, str]) -> Json:
    return read_config(home_folder(env) / "settings.json")


def _with_settings(env: Mapping[str, str]) -> dict[str, str]:
    stored = _settings(env).get("env")
    variables = stored.items() if isinstance(stored, dict) else ()
    passive = {name: str(value) for name, value in variables if name.startswith(PASSIVE_VARIABLES)}
    return {**passive, **env}


def _cloud(env: Mapping[str, str]) -> str:
    """The cloud that is switched on. Teams switch one off with 0 or false."""
    flags = {name: env.get(f"CLAUDE_CODE_USE_{name}", "").strip().lower() for name in CLOUD_KEYS}
    return next((name for name, flag in flags.items() if flag in ("1", "true", "yes", "on")), "")


def _model_url(env: Mapping[str, str]) -> str:
    cloud = _cloud(env)
    if cloud == "BEDROCK":
        host = f"bedrock-runtime.{env.get('AWS_REGION', 'us-east-1')}.amazonaws.com"
        return env.get("ANTHROPIC_BEDROCK_BASE_URL") or f"https://{host}"
    if cloud == "VERTEX":
        host = f"{env.get('CLOUD_ML_REGION', 'us-east5')}-aiplatform.googleapis.com"
        return env.get("ANTHROPIC_VERTEX_BASE_URL") or f"https://{host.removeprefix('global-')}"
    if cloud == "FOUNDRY":
        host = f"{env.get('ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com"
        return env.get("ANTHROPIC_FOUNDRY_BASE_URL") or f"https://{host}"
    return env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
