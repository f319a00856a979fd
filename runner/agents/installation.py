"""Find an agent's installed files and read its configuration, without starting it."""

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


class SettingsError(BatonError):
    """A mistake in one of a tool's own files. A relative path is from the project's root."""

    def __init__(self, path: str | Path, problem: str) -> None:
        super().__init__(Code.TOOL_FAILED, f"Cannot read {path}: {problem}. Correct it.")
        self.path, self.problem = Path(path), problem


def home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or "/nonexistent")


def project(env: Mapping[str, str]) -> Path:
    """Return the folder that the tool starts in, whose settings may select its login."""
    return Path(env.get("PWD") or "/nonexistent")


def find_program(program: str, env: Mapping[str, str]) -> str | None:
    # Skip relative entries, which could find a program that an earlier step left in the worktree.
    folders = [folder for folder in env.get("PATH", "").split(":") if folder.startswith("/")]
    return shutil.which(program, path=":".join(folders))


def program_paths(program: str, env: Mapping[str, str]) -> tuple[Path, ...]:
    """Return the folders that a sandbox must expose to run the program, with Node.js for npm's."""
    found = find_program(program, env)
    if not found:
        return ()
    real = Path(found).resolve()
    modules = [parent for parent in real.parents if parent.name == "node_modules"]
    paths = [Path(found).parent, modules[-1] if modules else real.parent]
    if modules and (node := find_program("node", env)):
        paths += [Path(node).parent, Path(node).resolve().parent]
    return tuple(dict.fromkeys(paths))


def existing(*paths: Path) -> tuple[Path, ...]:
    return tuple(path for path in paths if path.exists())


def endpoints(*urls: str) -> tuple[tuple[str, int], ...]:
    """Return the host and port of each URL. Skip malformed ones, which the tool will report."""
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
def parse_jsonc(text: str) -> Any:
    """Parse JSON with comments and trailing commas. The result is cached: do not modify it."""
    try:
        return json.loads(text)
    except ValueError:
        import json5

        return json5.loads(text)


def read_config(
    path: Path, parse: Callable[[str], Any] = parse_jsonc, *, strict: bool = False
) -> Json:
    """Read a tool's settings file. Return an empty dict if it is unreadable or malformed.

    With `strict`, a malformed file is an error: ignoring it could select the wrong model provider.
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
        raise SettingsError(path, cause.replace('"\n"', "end of line")) from error
    return config if isinstance(config, dict) else {}


def pick(config: Json, names: Iterable[str]) -> Json:
    return {name: config[name] for name in names if name in config}


def table(config: Json, *names: str) -> Json:
    """Return the nested dict at the path `names`, or an empty one if there is no dict there."""
    for name in names:
        found = config.get(name)
        config = found if isinstance(found, dict) else {}
    return config
