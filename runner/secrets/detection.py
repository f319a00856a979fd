"""Guessing which values are secret, in such a way that a wrong guess does no harm."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from providers.registry import is_free_text
from runner.secrets.credential_names import Name, kind_of
from runner.secrets.credential_values import looks_random, passwords_in, tokens_in

SHORTEST_MASKED = 4
SHORTEST_GUESSED = 8  # a shorter value turns up in ordinary files by chance
LARGEST_KEY_FILE = 64 * 1024

# People write these, outsiders among them. What they quote must not withhold or mask anything.
_WRITTEN_BY_PEOPLE = r"GIT_(AUTHOR|COMMITTER)_\w+|BASH_FUNC_.*"
_BOOLEAN = r"(?i)true|false|yes|no|on|off"
_NUMBER = r"[-+v]?\d+(\.\d+)*(ms|[smhdk])?"
_URL = r"[a-z][a-z0-9+.-]*://[^\s@]*"


class DetectedSecret(NamedTuple):
    value: str
    logs_only: bool = False  # ordinary text may spell it, so it refuses and alters nothing


def is_plain_word(value: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]{1,12}", value))


def is_path(value: str, root: Path) -> bool:
    """Whether it exists. A password is none the less one beside a folder that is named like it."""
    return not is_plain_word(value) and os.path.exists(_path(value, root))  # noqa: PTH110 (never raises)


def as_password(value: str) -> DetectedSecret:
    return DetectedSecret(value, logs_only=is_plain_word(value) or len(value) < SHORTEST_GUESSED)


def guess(name: str, value: str, root: Path) -> list[DetectedSecret]:
    """What is secret in a variable. `root` is where a relative path starts."""
    if not value.strip() or re.fullmatch(_WRITTEN_BY_PEOPLE, name) or is_free_text(name):
        return []
    if re.fullmatch(r"GPG_KEYS?=(\s*[0-9A-F]{40})+\s*", f"{name}={value}"):
        return []  # the fingerprints that official container images set
    is_prose = bool(re.search(r"(?<!\S)[a-z]+ [a-z]+ [a-z]+ ", value))
    parts = list(secrets_in(value, root, is_prose=is_prose))
    kind = kind_of(name)
    if _is_secret_by_name(kind, value, has_parts=bool(parts)) and not is_path(value, root):
        parts.append(as_password(value))
        if (login := re.fullmatch(r"[\w.@-]+:([^\s/]+)", value)) and looks_random(login[1]):
            parts.append(DetectedSecret(login[1]))
    return parts


def secrets_in(text: str, root: Path, *, is_prose: bool = False) -> Iterator[DetectedSecret]:
    """What is secret by its form alone. A password in prose may be only an example."""
    yield from map(DetectedSecret, tokens_in(text))
    for password in passwords_in(text):
        if not (re.fullmatch(_BOOLEAN, password) or is_path(password, root)):
            yield DetectedSecret(password, logs_only=True) if is_prose else as_password(password)


def in_key_file(name: str, value: str, root: Path, *, declared: bool) -> Iterable[DetectedSecret]:
    """What is secret in the file that a variable names, as GitLab's File variables do."""
    kind, is_file_variable = kind_of(name), value.endswith(f"/{name}")
    if not (declared or is_file_variable or kind is not Name.HARMLESS) or not is_path(value, root):
        return []
    path = _path(value, root)
    if not declared and path.is_relative_to(root):  # the project's own, such as a test's key
        return []
    text = read_small(path).strip()
    if declared:
        return [DetectedSecret(text), *secrets_in(text, root)]
    if is_file_variable or "\n" not in text:
        return guess(re.sub(r"(?i)_?(FILE|PATH)$", "", name), text, root)
    return secrets_in(text, root)


def read_small(path: Path) -> str:
    """The text of a file that could be a key. Anything else, a program too, gives none."""
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_KEY_FILE:
            return ""
        text = path.read_text("utf-8")
    except (OSError, ValueError):
        return ""
    return "" if text.startswith("#!") else text


def _path(value: str, root: Path) -> Path:
    return Path(os.path.normpath(root / os.path.expanduser(value)))  # noqa: PTH111 (never raises)


def _is_secret_by_name(kind: Name, value: str, *, has_parts: bool) -> bool:
    if kind is Name.HARMLESS or re.fullmatch(_BOOLEAN, value):
        return False
    if re.fullmatch(_NUMBER, value) and sum(map(str.isdigit, value)) < SHORTEST_GUESSED:
        return False
    if kind is Name.SETTING:
        return looks_random(value) and not re.match(rf"{_URL}$|[~./].*[./]\w{{1,8}}$", value)
    if kind is Name.PASSWORD:
        return True
    if kind is Name.ADDRESS and (has_parts or re.fullmatch(rf"(?!http){_URL}|\w+:.*=.*", value)):
        return False  # only the password in it, if it has one
    if kind is Name.VAGUE and re.fullmatch(_URL, value):
        return looks_random(value)
    return not is_plain_word(value)
