"""Detects undeclared secrets. An uncertain guess is masked in logs only, so it breaks nothing."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from providers.registry import is_free_text
from runner.secrets.credential_names import NameKind, classify_name
from runner.secrets.credential_values import looks_random, passwords_in, tokens_in

MIN_MASKED_LENGTH = 4
MIN_GUESSED_LENGTH = 8  # a shorter value occurs in ordinary files by chance
MAX_SECRET_FILE_SIZE = 64 * 1024
LOGIN_IN_CHECKOUT = "GOOGLE_GHA_CREDS_PATH"  # Google's login action leaves its file there.

# Anyone, even an outsider, can write these, so their content must not withhold or mask anything.
_FREE_TEXT_VARIABLES = r"GIT_(AUTHOR|COMMITTER)_\w+|BASH_FUNC_.*"
_BOOLEAN = r"(?i)true|false|yes|no|on|off"
_NUMBER = r"[-+v]?\d+(\.\d+)*(ms|[smhdk])?"
_URL = r"[a-z][a-z0-9+.-]*://[^\s@]*"
_CONNECTION_STRING = rf"(?!http){_URL}|\w+:.*=.*"


class DetectedSecret(NamedTuple):
    value: str
    logs_only: bool = False  # may occur in ordinary text, so it never blocks or alters data


def is_plain_word(value: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]{1,12}", value))


def is_path(value: str, root: Path) -> bool:
    """Return whether it is an existing path. A plain word is not: a folder may match a password."""
    return not is_plain_word(value) and os.path.exists(_absolute_path(value, root))  # noqa: PTH110 (never raises)


def as_password(value: str) -> DetectedSecret:
    return DetectedSecret(value, logs_only=is_plain_word(value) or len(value) < MIN_GUESSED_LENGTH)


def detect_secrets(name: str, value: str, root: Path) -> list[DetectedSecret]:
    """Return the secrets that a variable seems to hold. Relative paths start from `root`."""
    if not value.strip() or re.fullmatch(_FREE_TEXT_VARIABLES, name) or is_free_text(name):
        return []
    if re.fullmatch(r"GPG_KEYS?=(\s*[0-9A-F]{40})+\s*", f"{name}={value}"):
        return []  # the fingerprints that official container images set
    is_prose = bool(re.search(r"(?<!\S)[a-z]+ [a-z]+ [a-z]+ ", value))
    parts = list(secrets_in(value, root, is_prose=is_prose))
    kind = classify_name(name)
    if _is_secret_by_name(kind, value, has_parts=bool(parts)) and not is_path(value, root):
        parts.append(as_password(value))
        if (login := re.fullmatch(r"[\w.@-]+:([^\s/]+)", value)) and looks_random(login[1]):
            parts.append(DetectedSecret(login[1]))
    return parts


def secrets_in(text: str, root: Path, *, is_prose: bool = False) -> Iterator[DetectedSecret]:
    """Yield the secrets recognized by format alone. A password in prose may be just an example."""
    yield from map(DetectedSecret, tokens_in(text))
    for password in passwords_in(text):
        if not (re.fullmatch(_BOOLEAN, password) or is_path(password, root)):
            yield DetectedSecret(password, logs_only=True) if is_prose else as_password(password)


def file_secrets(name: str, value: str, root: Path, *, declared: bool) -> Iterable[DetectedSecret]:
    """Return the secrets in the file that a variable points to, such as a GitLab File variable."""
    is_file_variable = value.endswith(f"/{name}")
    may_be_secret = declared or is_file_variable or classify_name(name) is not NameKind.HARMLESS
    if not (may_be_secret and is_path(value, root)):
        return []
    path = _absolute_path(value, root)
    if not (declared or name == LOGIN_IN_CHECKOUT) and path.is_relative_to(root):
        return []  # a project file, such as a test key
    text = read_small_file(path).strip()
    if declared:
        return [DetectedSecret(text), *secrets_in(text, root)]
    if is_file_variable or "\n" not in text:
        return detect_secrets(re.sub(r"(?i)_?(FILE|PATH)$", "", name), text, root)
    return secrets_in(text, root)


def login_file_secrets(path: Path) -> list[str]:
    """Return the secrets in a file of a tool's login, which is a bare token or has fields."""
    text = read_small_file(path).strip()
    is_token = re.fullmatch(r"[\w.~+/=-]+", text)
    found = [as_password(text)] if is_token else secrets_in(text, path.parent)
    return [secret.value for secret in found if not secret.logs_only]


def read_small_file(path: Path) -> str:
    """Return a file's text, or "" if it is unreadable, large, binary or a script."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_SECRET_FILE_SIZE:
            return ""
        text = path.read_text("utf-8")
    except (OSError, ValueError):
        return ""
    return "" if text.startswith("#!") else text


def _absolute_path(value: str, root: Path) -> Path:
    return Path(os.path.normpath(root / os.path.expanduser(value)))  # noqa: PTH111 (never raises)


def _is_secret_by_name(kind: NameKind, value: str, *, has_parts: bool) -> bool:
    if kind is NameKind.HARMLESS or re.fullmatch(_BOOLEAN, value):
        return False
    if re.fullmatch(_NUMBER, value) and sum(map(str.isdigit, value)) < MIN_GUESSED_LENGTH:
        return False
    if kind is NameKind.SETTING:
        return looks_random(value) and not re.match(rf"{_URL}$|[~./].*[./]\w{{1,8}}$", value)
    if kind is NameKind.PASSWORD:
        return True
    if kind is NameKind.ADDRESS and (has_parts or re.fullmatch(_CONNECTION_STRING, value)):
        return False  # only the password inside it is secret
    if kind is NameKind.AMBIGUOUS and re.fullmatch(_URL, value):
        return looks_random(value)
    return not is_plain_word(value)
