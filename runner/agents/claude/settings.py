"""Claude Code's credentials, model endpoint and user settings."""

import json
from collections.abc import Mapping
from pathlib import Path

from runner.agents import installation
from runner.agents.installation import existing, home, pick, read_config, table
from runner.agents.tool import Json, ToolInfo

API_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
CLOUD_KEYS = {
    "BEDROCK": (*AWS, "AWS_BEARER_TOKEN_BEDROCK", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    "VERTEX": ("GOOGLE_APPLICATION_CREDENTIALS",),
    "FOUNDRY": ("ANTHROPIC_FOUNDRY_API_KEY",),
}
# The settings and variable prefixes that are safe to pass on, because they cannot run a program.
SAFE_SETTINGS = ("model", "effortLevel", "alwaysThinkingEnabled", "language", "attribution")
SAFE_VARIABLES = ("ANTHROPIC_", "CLAUDE_CODE_USE_", "CLAUDE_CODE_MAX_", "AWS_REGION", "CLOUD_ML")
QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")


def credentials(env: Mapping[str, str]) -> tuple[str, ...]:
    return (*API_KEYS, *CLOUD_KEYS.get(_cloud(_with_settings(env)), ()))


def has_api_key(env: Mapping[str, str]) -> bool:
    return any(env.get(name) for name in credentials(env))


def info(env: Mapping[str, str], model: str | None) -> ToolInfo:
    program, folder = installation.program_paths("claude", env), home_folder(env)
    urls = [_model_url(_with_settings(env))]
    login: tuple[Path, ...] = ()
    if not has_api_key(env):
        urls.append("https://platform.claude.com")
        login = existing(folder, home(env) / ".claude.json")
    return ToolInfo(
        installed=bool(program),
        credentials=credentials(env),
        endpoints=installation.endpoints(*urls),
        reads=(*program, *existing(folder / "settings.json")),
        writes=login,
        enforces_max_turns=True,
    )


def step_env(env: Mapping[str, str], private_home: Path | None) -> dict[str, str]:
    """Return the step's environment. Copy safe user settings to `private_home`, if given."""
    if private_home is None:
        return {**QUIET, **env}
    # Written as user settings, so that the project's settings still override them.
    private_home.mkdir(exist_ok=True)
    (private_home / "settings.json").write_text(json.dumps(pick(_settings(env), SAFE_SETTINGS)))
    return {**QUIET, **_with_settings(env), "CLAUDE_CONFIG_DIR": str(private_home)}


def _settings(env: Mapping[str, str]) -> Json:
    return read_config(home_folder(env) / "settings.json")


def _with_settings(env: Mapping[str, str]) -> dict[str, str]:
    variables = table(_settings(env), "env").items()
    safe = {name: str(value) for name, value in variables if name.startswith(SAFE_VARIABLES)}
    return {**safe, **env}


def _cloud(env: Mapping[str, str]) -> str:
    """Return the enabled cloud provider, if any. A flag set to 0 or false does not count."""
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
