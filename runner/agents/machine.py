"""Looking at a tool's installation and configuration, without starting it."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from runner.agents.records import parse_record
from runner.agents.tool import Json


def home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or "/nonexistent")


def locate(program: str, env: Mapping[str, str]) -> str | None:
    # A relative entry would find a program that an earlier step left in the worktree.
    folders = [folder for folder in env.get("PATH", "").split(":") if folder.startswith("/")]
    return shutil.which(program, path=":".join(folders))


def installation(program: str, env: Mapping[str, str]) -> tuple[Path, ...]:
    """All that a sandbox must show for the program to start: an npm one needs node and its kin."""
    found = locate(program, env)
    if not found:
        return ()
    real = Path(found).resolve()
    modules = [parent for parent in real.parents if parent.name == "node_modules"]
    paths = [Path(found).parent, modules[-1] if modules else real.parent]
    if modules and (node := locate("node", env)):
        paths += [Path(node).parent, Path(node).resolve().parent]
    return tuple(dict.fromkeys(paths))


def existing(*paths: Path) -> tuple[Path, ...]:
    return tuple(path for path in paths if path.exists())


def endpoints(*urls: str) -> tuple[tuple[str, int], ...]:
    """The hosts and ports of these URLs. One that is malformed is left for the tool to refuse."""
    found = []
    for url in urls:
        try:
            parts = urlsplit(url)
            port = parts.port or (80 if parts.scheme == "http" else 443)
        except ValueError:
            continue
        if parts.hostname:
            found.append((parts.hostname, port))
    return tuple(dict.fromkeys(found))


def read_config(path: Path) -> Json:
    """A tool's JSON file, which may have comments and trailing commas. Empty if unreadable."""
    try:
        text = path.read_text("utf-8-sig", "replace")
    except OSError:
        return {}
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[\]}])"):
        text = re.sub(rf'("(?:[^"\\]|\\.)*")|{extra}', r"\1", text, flags=re.DOTALL)
    return parse_record(text)


def taking(config: Json, names: Iterable[str]) -> Json:
    return {name: config[name] for name in names if name in config}


def table(config: Json, *names: str) -> Json:
    """The table at a path in a file that a person wrote, or an empty one."""
    for name in names:
        found = config.get(name)
        config = found if isinstance(found, dict) else {}
    return config
