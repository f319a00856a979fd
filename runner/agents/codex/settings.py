"""Codex's configuration. It runs in a private home, with the user's login and model settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.agents import installation
from runner.agents.clouds import aws
from runner.agents.clouds.login import Login, first_set
from runner.agents.installation import existing, home, pick, read_config, table
from runner.agents.tool import Json, ToolInfo

API_KEYS: tuple[str, ...] = ("CODEX_API_KEY", "OPENAI_API_KEY")
HOOKS, CONFIG = ".codex/hooks.json", ".codex/config.toml"
# The settings that are safe to pass on, because they cannot run a program.
SAFE_SETTINGS = (
    *("model", "model_provider", "model_providers", "openai_base_url", "chatgpt_base_url"),
    *("model_reasoning_effort", "model_reasoning_summary", "model_verbosity", "service_tier"),
    *("model_context_window", "model_auto_compact_token_limit", "personality", "web_search"),
    "notice",
)
PROFILE_OPTION = "--config=default_permissions=baton"
FEATURES_OFF = ("plugins", "apps", "hooks", "daemon_auto_start", "skill_mcp_dependency_install")


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or home(env) / ".codex")


def info(env: Mapping[str, str], model: str | None) -> ToolInfo:
    program, config = installation.program_paths("codex", env), for_step(env)
    provider, cloud = _provider(config), Login()
    url, keys = config.get("openai_base_url") or "https://api.openai.com", API_KEYS
    if account := _aws_account(env, config):
        url, keys = f"https://bedrock-mantle.{account.region}.api.aws", ()
        if config["model_provider"].endswith("-runtime"):
            url = f"https://bedrock-runtime.{account.region}.amazonaws.com"
        cloud = account.login()._replace(name="Bedrock")
    elif own := _own_keys(_stored(env), env):
        keys = own
        if (key := str(provider.get("env_key"))) in own and env.get(key):
            cloud = Login(str(provider.get("name") or config["model_provider"]), own, key)
    urls = [provider.get("base_url") or url]
    if (login := logins(env)) and not account:
        urls += [config.get("chatgpt_base_url", "https://chatgpt.com"), "https://auth.openai.com"]
    return ToolInfo(
        installed=bool(program),
        credentials=keys,
        endpoints=installation.endpoints(*map(str, urls)),
        reads=(*program, *existing(home_folder(env) / "AGENTS.md")),
        writes=login,
        login=cloud,
    )


def logins(env: Mapping[str, str]) -> tuple[Path, ...]:
    """Return the login file, unless an API key takes precedence, as CODEX_API_KEY does in Codex."""
    if env.get("CODEX_API_KEY") or (env.get("OPENAI_API_KEY") and env.get("OPENAI_BASE_URL")):
        return ()
    stored = _stored(env)
    if _provider(stored).get("env_key") and not env.get("OPENAI_BASE_URL"):
        return ()
    if _aws_account(env, stored) and first_set(env, *aws.SOURCES):
        return ()
    return existing(home_folder(env) / "auth.json")


def for_step(env: Mapping[str, str], *, strict: bool = False) -> Json:
    config = pick(_stored(env, strict=strict), SAFE_SETTINGS)
    key = None if logins(env) else next((name for name in API_KEYS if env.get(name)), None)
    url = env.get("OPENAI_BASE_URL")
    if url or (key and config.get("model_provider", "openai") == "openai"):
        url = url or config.get("openai_base_url", "https://api.openai.com/v1")
        provider = {"name": "Baton", "base_url": url}
        provider |= {"env_key": key} if key else {"requires_openai_auth": True}
        config |= {"model_provider": "baton", "model_providers": {"baton": provider}}
    elif key:
        for provider in table(config, "model_providers").values():
            if isinstance(provider, dict):
                provider.pop("auth", None)  # This is a command that prints a token.
    return {
        **config,
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": dict.fromkeys(FEATURES_OFF, False),
    }


def read_only_without(private: Sequence[Path], writable: Path | None = None) -> Json:
    """Return settings for its read-only sandbox that hide a login's files, or open one folder."""
    paths = {str(writable.resolve()): "write"} if writable else {}
    paths |= {str(path.resolve()): "deny" for path in existing(*private)}
    profile = {"filesystem": {":root": "read", **paths}}
    return {"default_permissions": "baton", "permissions": {"baton": profile}} if paths else {}


def _stored(env: Mapping[str, str], *, strict: bool = False) -> Json:
    import tomllib

    return read_config(home_folder(env) / "config.toml", tomllib.loads, strict=strict)


def _provider(config: Json) -> Json:
    return table(config, "model_providers", str(config.get("model_provider")))


def _own_keys(config: Json, env: Mapping[str, str]) -> tuple[str, ...]:
    """Return the variables that the user's provider names, such as Azure's, if it has a key."""
    provider = _provider(config)
    names = [provider.get("env_key"), *table(provider, "env_http_headers").values()]
    own = tuple(name for name in names if name and isinstance(name, str))
    if env.get("OPENAI_BASE_URL") or not own:  # That variable takes the provider's place.
        return ()
    return own if provider.get("env_key") else (*API_KEYS, *own)


def _aws_account(env: Mapping[str, str], config: Json) -> aws.Aws | None:
    if config.get("model_provider") not in ("amazon-bedrock", "amazon-bedrock-runtime"):
        return None
    given = table(_provider(config), "aws")
    return aws.Aws(env, given.get("profile"), given.get("region"))
