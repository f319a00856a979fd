"""OpenCode's configuration: it loads no file by itself, and is given the parts that run nothing."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from runner.agents.machine import (
    endpoints,
    existing,
    home,
    installation,
    read_config,
    table,
    taking,
)
from runner.agents.records import parse_record
from runner.agents.tool import Facts, Json

PROVIDERS = {
    "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com"),
    "openai": ("OPENAI_API_KEY", "https://api.openai.com"),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY", "https://generativelanguage.googleapis.com"),
    "openrouter": ("OPENROUTER_API_KEY", "https://openrouter.ai"),
    "opencode": ("OPENCODE_API_KEY", "https://opencode.ai"),
}
KEYS = tuple(key for key, _ in PROVIDERS.values())
PASSIVE = ("model", "small_model", "provider", "enabled_providers", "disabled_providers")
SKILLS = (".opencode/skills", ".opencode/skill", ".claude/skills", ".agents/skills")
OFF = ("AUTOUPDATE", "LSP_DOWNLOAD", "PROJECT_CONFIG", "EXTERNAL_SKILLS")


def facts(env: Mapping[str, str], model: str | None) -> Facts:
    program, config = installation("opencode", env), _providers(env, _own(env))
    login = Path(env.get("XDG_DATA_HOME") or home(env) / ".local/share") / "opencode/auth.json"
    if model:
        names = [model.partition("/")[0]]
    else:
        keyed = [name for name, (key, _) in PROVIDERS.items() if env.get(key)]
        names = [*keyed, *read_config(login), *table(config, "provider")] or ["opencode"]
    urls = [
        table(config, "provider", name, "options").get("baseURL") or PROVIDERS.get(name, ("",))[-1]
        for name in names
    ]
    return Facts(
        installed=bool(program),
        credentials=tuple(PROVIDERS[name][0] for name in names if name in PROVIDERS)
        if model
        else KEYS,
        endpoints=endpoints(*map(str, urls)),
        reads=(*program, *existing(_config_folder(env) / "AGENTS.md")),
        writes=existing(login),
        counts_tokens=True,
        enforces_max_turns=False,
    )


def for_step(env: Mapping[str, str], cwd: Path) -> Json:
    own, project = _own(env), _stored(cwd)
    rules = existing(cwd / "AGENTS.md", cwd / "CLAUDE.md")[:1]
    listed = project.get("instructions")
    patterns = listed if isinstance(listed, list) else []
    files = [*existing(_config_folder(env) / "AGENTS.md"), *rules]
    for pattern in patterns:
        if isinstance(pattern, str) and pattern.strip("./") and not pattern.startswith("/"):
            files += sorted(cwd.glob(pattern))
    return {
        **_providers(env, _merged(own, project)),
        "instructions": list(map(str, files)),
        "skills": {"paths": list(map(str, existing(*(cwd / name for name in SKILLS))))},
        "share": "disabled",
        "snapshot": False,
        # Both would start programs that they find in the worktree.
        "formatter": False,
        "lsp": False,
    }


def variables(folder: Path, config: Json) -> dict[str, str]:
    return {
        **{f"OPENCODE_DISABLE_{name}": "1" for name in OFF},
        "OPENCODE_DB": str(folder / "sessions.db"),
        "OPENCODE_CONFIG": "",
        "OPENCODE_CONFIG_DIR": "",
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "XDG_CONFIG_HOME": str(folder / "config"),
        "OPENCODE_TEST_HOME": str(folder),  # the one way to keep it out of ~/.opencode
        "npm_config_offline": "true",  # or it installs its plugin library into each new folder
    }


def shell_script(shell: str, env: Mapping[str, str], changed: list[str], hidden: list[str]) -> str:
    """A shell for the agent that has the step's own environment back, less the tool's keys."""
    lines = ["#!/bin/sh", " ".join(["unset", *changed, *hidden])]
    lines += [f"export {name}={shlex.quote(env[name])}" for name in changed if name in env]
    return "\n".join([*lines, f'exec {shlex.quote(shell)} "$@"\n'])


def _config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or home(env) / ".config") / "opencode"


def _own(env: Mapping[str, str]) -> Json:
    named = read_config(Path(env["OPENCODE_CONFIG"])) if env.get("OPENCODE_CONFIG") else {}
    return _merged(_stored(_config_folder(env)), named)


def _stored(folder: Path) -> Json:
    return _merged(read_config(folder / "opencode.json"), read_config(folder / "opencode.jsonc"))


def _providers(env: Mapping[str, str], stored: Json) -> Json:
    """The model settings, with the gateways that the environment names."""
    urls = {"openai": env.get("OPENAI_BASE_URL")}
    if url := env.get("ANTHROPIC_BASE_URL"):
        urls["anthropic"] = url.rstrip("/").removesuffix("/v1") + "/v1"
    gateways = {
        name: {"options": {"baseURL": url}}
        for name, url in urls.items()
        if url and (env.get(PROVIDERS[name][0]) or name in table(stored, "provider"))
    }
    given = parse_record(env.get("OPENCODE_CONFIG_CONTENT", ""))
    return _merged(_merged(taking(stored, PASSIVE), {"provider": gateways}), given)


def _merged(under: Json, over: Json) -> Json:
    return under | {
        name: _merged(table(under, name), value) if isinstance(value, dict) else value
        for name, value in over.items()
    }
