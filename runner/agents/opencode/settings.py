"""Build OpenCode's configuration. It loads no files itself, and only gets safe settings."""

import glob
import json
import os
import re
import shlex
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from runner.agents import installation
from runner.agents.builtin import parse_record
from runner.agents.clouds.login import Login
from runner.agents.installation import existing, home, parse_jsonc, pick, read_config, table
from runner.agents.opencode import logins, permissions
from runner.agents.tool import Json, ToolInfo

PROVIDERS = {
    "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com"),
    "openai": ("OPENAI_API_KEY", "https://api.openai.com"),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY", "https://generativelanguage.googleapis.com"),
    "openrouter": ("OPENROUTER_API_KEY", "https://openrouter.ai"),
    "opencode": ("OPENCODE_API_KEY", "https://opencode.ai"),
}
API_KEYS = tuple(key for key, _ in PROVIDERS.values())
SAFE_SETTINGS = (
    *("model", "small_model", "provider", "enabled_providers", "disabled_providers"),
    *("instructions", "skills"),
)
FILES = ("opencode.json", "opencode.jsonc")
SKILLS = (".opencode/skills", ".opencode/skill", ".claude/skills", ".agents/skills")
FEATURES_OFF = ("AUTOUPDATE", "LSP_DOWNLOAD", "PROJECT_CONFIG", "EXTERNAL_SKILLS")


def info(env: Mapping[str, str], model: str | None) -> ToolInfo:
    program, ripgrep = (installation.program_paths(name, env) for name in ("opencode", "rg"))
    config = _settings(env, [*_user_files(env), *project_files(installation.project(env))])
    login = Path(env.get("XDG_DATA_HOME") or home(env) / ".local/share") / "opencode/auth.json"
    if model:
        names = [model.partition("/")[0]]
    else:
        keyed = [name for name, (key, _) in PROVIDERS.items() if env.get(key)]
        chosen = [str(config["model"]).partition("/")[0]] if config.get("model") else []
        names = [*chosen, *keyed, *read_config(login), *table(config, "provider")] or ["opencode"]
    urls: list[str] = []
    keys, cloud = [] if model else [*API_KEYS], Login()
    for name in dict.fromkeys(names):
        options = table(config, "provider", name, "options")
        key, url = PROVIDERS.get(name, ("", ""))
        usual = [url]
        # Without a step's model, a cloud is selected only if no other model is the default.
        if name in logins.CLOUDS and (name == names[0] or not config.get("model")):
            key, usual, found = logins.select(name, options, env)
            cloud = cloud.joined(found)
        given = options.get("endpoint") or options.get("baseURL")
        urls += [given] if given else usual
        keys += [key] if key and key not in keys else []
    return ToolInfo(
        installed=bool(program),
        credentials=tuple(keys),
        endpoints=installation.endpoints(*map(str, urls)),
        reads=(*program, *ripgrep, *existing(_config_folder(env) / "AGENTS.md")),
        writes=existing(login),
        login=cloud,
    )


def for_step(env: Mapping[str, str], cwd: Path, own: Path) -> Json:
    """Build a step's configuration. `own` is the folder that replaces the user's config folder."""
    project = project_files(cwd)
    config = _settings(env, [*_user_files(env), *project], strict=True)
    config = _with_permissions(config, env, cwd, [*_user_files(env), *project])
    rules = [*existing(_config_folder(env) / "AGENTS.md")]
    rules += existing(cwd / "AGENTS.md", cwd / "CLAUDE.md")[:1]
    # With project configuration disabled, it resolves relative patterns against its config folder.
    relative_cwd = glob.escape(os.path.relpath(cwd, own))
    patterns = [
        entry if entry.startswith(("/", "http://", "https://")) else f"{relative_cwd}/{entry}"
        for entry in _paths(env, config.get("instructions"))
    ]
    skills = [*SKILLS, *_paths(env, table(config, "skills").get("paths"))]
    return {
        **config,
        "instructions": [*map(str, rules), *patterns],
        "skills": {"paths": list(map(str, existing(*(cwd / name for name in skills))))},
        "share": "disabled",
        "snapshot": False,
        # Both would start programs that they find in the worktree.
        "formatter": False,
        "lsp": False,
    }


def plugin_source(cwd: Path) -> str | None:
    """Return where the project has plugins, if it does. OpenCode imports them even with --pure."""
    names = ("plugin", "plugins")
    found = [*existing(*(cwd / ".opencode" / name for name in names))]
    found += (path for path in project_files(cwd) if any(pick(read_config(path), names).values()))
    return str(found[0].relative_to(cwd)) if found else None


def personal_plugins(env: Mapping[str, str]) -> list[Path]:
    """Return where the user has plugins of their own."""
    folders = (_config_folder(env), home(env) / ".opencode")
    found = existing(*(folder / name for folder in folders for name in ("plugin", "plugins")))
    return [*found, *(path for path in _user_files(env) if read_config(path).get("plugin"))]


def make_config_folder(folder: Path) -> Path:
    """Create the config folder. Fake an installed plugin library, as loading npm takes a second."""
    own = folder / "config/opencode"
    (own / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (own / "package-lock.json").write_text(json.dumps(lock))
    return own


def variables(folder: Path, own: Path, config: Json) -> dict[str, str]:
    # It does not unescape the path in a `{file:}`, so escape nothing but lone surrogates.
    content = json.dumps(config, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return {
        **{f"OPENCODE_DISABLE_{name}": "1" for name in FEATURES_OFF},
        "OPENCODE_DB": str(folder / "sessions.db"),
        "OPENCODE_CONFIG": "",
        "OPENCODE_CONFIG_DIR": str(own),  # If empty, it would run plugins/ in the worktree.
        "OPENCODE_CONFIG_CONTENT": content,
        "OPENCODE_PERMISSION": "",  # The rules are in the content above, in order.
        "XDG_CONFIG_HOME": str(own.parent),
        "OPENCODE_TEST_HOME": str(folder),  # The only way to keep it out of ~/.opencode.
        "npm_config_offline": "true",  # It must not install anything.
    }


def shell_script(shell: str, env: Mapping[str, str], changed: list[str], hidden: list[str]) -> str:
    """Return a shell wrapper that restores the step's environment, minus the tool's secrets."""
    lines = ["#!/bin/sh", " ".join(["unset", *changed, *hidden])]
    lines += [f"export {name}={shlex.quote(env[name])}" for name in changed if name in env]
    return "\n".join([*lines, f'exec {shlex.quote(shell)} "$@"\n'])


def _config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or home(env) / ".config") / "opencode"


def _user_files(env: Mapping[str, str]) -> list[Path]:
    named = [Path(env["OPENCODE_CONFIG"])] if env.get("OPENCODE_CONFIG") else []
    return [*(_config_folder(env) / name for name in ("config.json", *FILES)), *named]


def project_files(cwd: Path) -> list[Path]:
    return [folder / name for folder in (cwd, cwd / ".opencode") for name in FILES]


def _read(env: Mapping[str, str], path: Path, strict: bool) -> Json:
    """Read a file as OpenCode does: expand `{env:}` first, and make `{file:}` relative to it."""

    def parse(text: str) -> Any:
        text = re.sub(r"\{env:([^}]+)\}", lambda found: env.get(found[1], ""), text)
        return parse_jsonc(re.sub(r"\{file:(?!~?/)", lambda _: f"{{file:{path.parent}/", text))

    return read_config(path, parse, strict=strict)


def _paths(env: Mapping[str, str], listed: Any) -> list[str]:
    entries = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    return [str(home(env) / each[2:]) if each.startswith("~/") else each for each in entries]


def _settings(env: Mapping[str, str], files: list[Path], *, strict: bool = False) -> Json:
    """Merge the files' settings that run no program, and add gateways from the environment."""
    stored: Json = {}
    for path in files:
        stored = _merged(stored, pick(_read(env, path, strict), SAFE_SETTINGS))
    urls = {"openai": env.get("OPENAI_BASE_URL")}
    if url := env.get("ANTHROPIC_BASE_URL"):
        urls["anthropic"] = url.rstrip("/").removesuffix("/v1") + "/v1"
    gateways = {
        name: {"options": {"baseURL": url}}
        for name, url in urls.items()
        if url and (env.get(PROVIDERS[name][0]) or name in table(stored, "provider"))
    }
    given = parse_record(env.get("OPENCODE_CONFIG_CONTENT", ""))
    return _merged(_merged(stored, {"provider": gateways}), given)


def _with_permissions(config: Json, env: Mapping[str, str], cwd: Path, files: list[Path]) -> Json:
    """Return `config` with the rules from every source, merged as OpenCode would merge them."""

    def part(given: Json, source: object) -> Json:
        return permissions.normalize(given, source) | pick(given, ["default_agent"])

    def without_rules(given: Json) -> Json:
        return pick(given, given.keys() - {"permission", "tools"})

    agents = {**table(config, "mode"), **table(config, "agent")}
    rest: Json = without_rules(config) | {"mode": {}}
    rest["agent"] = {name: without_rules(table(agents, name)) for name in agents}
    content, variable = "OPENCODE_CONFIG_CONTENT", "OPENCODE_PERMISSION"
    parts = [
        *(part(_read(env, path, True), path) for path in files),
        *permissions.in_agent_files(_config_folder(env)),
        *permissions.in_agent_files(cwd / ".opencode"),
        part(parse_record(env.get(content, "")), content),
        part({"permission": parse_record(env.get(variable, ""))}, variable),
    ]
    return reduce(_merged, parts, rest)


def _merged(under: Json, over: Json) -> Json:
    merged = under | over
    for name, value in over.items():
        if isinstance(value, dict):
            merged[name] = _merged(table(under, name), value)
        elif name == "instructions" and all(isinstance(c.get(name), list) for c in (under, over)):
            merged[name] = under[name] + value
    return merged
