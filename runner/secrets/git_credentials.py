"""The credentials that git has stored, which any step can print with `git config --list`."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from runner.secrets.credential_names import Name, kind_of
from runner.secrets.detection import DetectedSecret, as_password, guess, read_small, secrets_in

LABEL = "GIT_CREDENTIAL"


def stored_by_git(
    settings: Iterable[tuple[str, str]], env: Mapping[str, str], root: Path
) -> Iterator[DetectedSecret]:
    """Those in its settings, in the files of its `store` helper, and in .netrc."""
    home = Path(env.get("HOME") or "/")
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    files = {home / ".git-credentials", config / "git/credentials", home / ".netrc"}
    for key, value in settings:
        section, name = key.partition(".")[0], key.rpartition(".")[2]
        if section in ("alias", "branch", "user"):
            continue
        yield from secrets_in(key, root)  # url.https://user:password@host/.insteadOf
        yield from guess(name if kind_of(name) is Name.PASSWORD else "", value, root)
        if name == "extraheader":
            header, _, content = value.partition(":")
            if content.strip() and kind_of(header) in (Name.PASSWORD, Name.VAGUE):
                yield as_password(content.split()[-1])
        elif (section, name) == ("credential", "helper"):
            files.update(
                home / each[2:] if each[:2] == "~/" else root / each for each in _files(value)
            )
    for file in files:
        yield from secrets_in(read_small(file), root)


def _files(helper: str) -> Iterator[str]:
    with suppress(ValueError):
        words = shlex.split(helper.replace("--file=", "--file "))
        yield from (path for option, path in pairwise(words) if option == "--file")
