"""Looking at a tool's installation and configuration, without starting it."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from runner.agents.tool import Json
from runner.errors import BatonError, Code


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


@lru_cache(maxsize=8)  # json5 takes a second for 50 KB
def parse_commented(text: str) -> Any:
    """JSON that may have comments and trailing commas. The value is shared: do not change it."""
    try:
        return json.loads(text)
    except ValueError:
        import json5

        return json5.loads(text)


def read_config(
    path: Path, parse: Callable[[str], Any] = parse_commented, *, strict: bool = False
) -> Json:
    """A tool's settings file, or an empty table. With `strict`, a malformed one is an error.

    To pass over it then could send the work to another provider than the one that it names.
    """
    try:
        text = path.read_text("utf-8-sig", "replace")
        config = parse(text) if text.strip() else {}
    except OSError:
        return {}
    except (ValueError, RecursionError) as error:
        if not strict:
            return {}
        cause = re.sub(r"^<string>:(\d+)", r"line \1:", str(error))
        raise BatonError(Code.TOOL_FAILED, f"Cannot read {path}: {cause}. Correct it.") from error
    return config if isinstance(config, dict) else {}


def taking(config: Json, names: Iterable[str]) -> Json:
    return {name: config[name] for name in names if name in config}


def table(config: Json, *names: str) -> Json:
    """The table at a path in a file that a person wrote, or an empty one."""
    for name in names:
        found = config.get(name)
        config = found if isinstance(found, dict) else {}
    return config
