"""Finds the credentials that git has stored, which any step can print with `git config --list`."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from runner.secrets.credential_names import NameKind, classify_name
from runner.secrets.detection import DetectedSecret, as_password, guess, read_small_file, secrets_in

LABEL = "GIT_CREDENTIAL"


def find(
    settings: Iterable[tuple[str, str]], env: Mapping[str, str], root: Path
) -> Iterator[DetectedSecret]:
    """Yield the credentials in git's settings, its `store` helper's files, and .netrc."""
    home = Path(env.get("HOME") or "/")
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    files = {home / ".git-credentials", config / "git/credentials", home / ".netrc"}
    for key, value in settings:
        section, name = key.partition(".")[0], key.rpartition(".")[2]
        if section in ("alias", "branch", "user"):
            continue
        yield from secrets_in(key, root)  # url.https://user:password@host/.insteadOf
        yield from guess(name if classify_name(name) is NameKind.PASSWORD else "", value, root)
        if name == "extraheader":
            header, _, content = value.partition(":")
            if content.strip() and classify_name(header) in (NameKind.PASSWORD, NameKind.AMBIGUOUS):
                yield as_password(content.split()[-1])
        elif (section, name) == ("credential", "helper"):
            files.update(
                home / each[2:] if each[:2] == "~/" else root / each for each in _store_files(value)
            )
    for file in files:
        yield from secrets_in(read_small_file(file), root)


def _store_files(helper: str) -> Iterator[str]:
    with suppress(ValueError):
        words = shlex.split(helper.replace("--file=", "--file "))
        yield from (path for option, path in pairwise(words) if option == "--file")
