"""Codex's configuration: it runs in a home of its own, with the person's login and model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from runner.agents.installation import (
    endpoints,
    existing,
    home,
    installation,
    read_config,
    table,
    taking,
)
from runner.agents.tool import Json, ToolInfo

KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
# Settings that name no program.
PASSIVE = (
    *("model", "model_provider", "model_providers", "openai_base_url", "chatgpt_base_url"),
    *("model_reasoning_effort", "model_reasoning_summary", "model_verbosity", "service_tier"),
    *("model_context_window", "model_auto_compact_token_limit", "personality", "web_search"),
    "notice",
)
OFF = ("plugins", "apps", "hooks", "daemon_auto_start", "skill_mcp_dependency_install")


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or home(env) / ".codex")


def facts(env: Mapping[str, str]) -> ToolInfo:
    program, folder, config = installation("codex", env), home_folder(env), for_step(env)
    provider = table(config, "model_providers", str(config.get("model_provider")))
    urls = [provider.get("base_url") or config.get("openai_base_url") or "https://api.openai.com"]
    if login := logins(env):
        urls += [config.get("chatgpt_base_url", "https://chatgpt.com"), "https://auth.openai.com"]
    return ToolInfo(
        installed=bool(program),
        credentials=KEYS,
        endpoints=endpoints(*map(str, urls)),
        reads=(*program, *existing(folder / "AGENTS.md")),
        writes=login,
    )


def logins(env: Mapping[str, str]) -> tuple[Path, ...]:
    """The stored login, unless a key outranks it, as CODEX_API_KEY does in Codex itself."""
    if env.get("CODEX_API_KEY") or (env.get("OPENAI_API_KEY") and env.get("OPENAI_BASE_URL")):
        return ()
    return existing(home_folder(env) / "auth.json")


def for_step(env: Mapping[str, str], *, strict: bool = False) -> Json:
    import tomllib

    stored = read_config(home_folder(env) / "config.toml", tomllib.loads, strict=strict)
    config = taking(stored, PASSIVE)
    key = None if logins(env) else next((name for name in KEYS if env.get(name)), None)
    url = env.get("OPENAI_BASE_URL")
    if url or (key and config.get("model_provider", "openai") == "openai"):
        url = url or config.get("openai_base_url", "https://api.openai.com/v1")
        provider = {"name": "Baton", "base_url": url}
        provider |= {"env_key": key} if key else {"requires_openai_auth": True}
        config |= {"model_provider": "baton", "model_providers": {"baton": provider}}
    elif key:
        for provider in table(config, "model_providers").values():
            if isinstance(provider, dict):
                provider.pop("auth", None)  # a command that prints a token
    return {
        **config,
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": dict.fromkeys(OFF, False),
    }
