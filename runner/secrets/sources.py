"""Looks up secrets in the environment, the keyring and env.yaml, and lists the values to mask."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

from runner.errors import BatonError
from runner.secrets.credential_names import NameKind, classify_name
from runner.secrets.detection import (
    LOGIN_IN_CHECKOUT,
    MIN_GUESSED_LENGTH,
    MIN_MASKED_LENGTH,
    DetectedSecret,
    as_password,
    detect_secrets,
    file_secrets,
    is_path,
    is_plain_word,
    read_small_file,
    secrets_in,
)
from runner.secrets.system_keyring import SystemKeyring

Source = Literal["environment", "keyring", "env.yaml"]


class SecretSources:
    """Reads every source once. Create it before the driver's loop, since a keyring may block."""

    def __init__(
        self,
        environ: Mapping[str, str],
        declared: Collection[str] = (),
        variables: Mapping[str, str] | None = None,
        keyring: SystemKeyring | None = None,
        *,
        required: Collection[str] = (),
        git_settings: Iterable[tuple[str, str]] = (),
        root: Path | None = None,
    ) -> None:
        """`declared` are the names in env/secrets.yaml, and `variables` come from env/env.yaml.
        `required` are the names that the run's steps require, and `root` is the project folder."""
        self._required, self._git_settings = required, list(git_settings)
        self._root = root or Path.cwd()
        self.environ = environ
        self.declared = frozenset(declared)
        self.warnings: list[str] = []
        self._sources: dict[Source, Mapping[str, str]] = {
            "environment": environ,
            "keyring": self._read_keyring(keyring) if keyring else {},
            "env.yaml": variables or {},
        }
        for name in sorted(self.declared):
            values = (source.get(name, "") for source in self._sources.values())
            if any(0 < len(value) < MIN_MASKED_LENGTH for value in values):
                self.warnings.append(
                    f"The value of {name} has fewer than {MIN_MASKED_LENGTH} characters, so it is "
                    "not masked. Use a longer one."
                )

    def source(self, name: str) -> Source | None:
        """Return the first source that has a non-empty value for `name`."""
        return next((source for source, values in self._sources.items() if values.get(name)), None)

    def value(self, name: str) -> str | None:
        source = self.source(name)
        return self._sources[source][name] if source else None

    @cached_property
    def credentials(self) -> frozenset[str]:
        """The names of the environment variables that seem to hold a credential."""
        return frozenset(
            k for k, value in self.environ.items() if detect_secrets(k, value, self._root)
        )

    @property
    def stray_logins(self) -> list[Path]:
        """The login files that are in the checkout, where a sandbox would otherwise show them."""
        return [self._root / path for path in filter(None, [self.environ.get(LOGIN_IN_CHECKOUT)])]

    def secrets(self) -> list[tuple[str, str]]:
        """Return the (name, value) pairs to mask, even values that another source overrides."""
        return self._pairs(logs_only=False)

    def log_secrets(self) -> list[tuple[str, str]]:
        """Return the (name, value) pairs to mask in logs only."""
        return self._pairs(logs_only=True)

    def _pairs(self, *, logs_only: bool) -> list[tuple[str, str]]:
        return sorted(
            (name, secret.value)
            for name, secret in self._detected
            if secret.logs_only == logs_only and len(secret.value) >= MIN_MASKED_LENGTH
        )

    @cached_property
    def _detected(self) -> set[tuple[str, DetectedSecret]]:
        found = {
            (name, secret)
            for values in self._sources.values()
            for name, value in values.items()
            for secret in self._secrets_of(name, value)
        }
        stored = set(find_git_credentials(self._git_settings, self.environ, self._root))
        stored -= {secret for _, secret in found}  # prefer a variable's name as the label
        return found | {(GIT_LABEL, secret) for secret in stored}

    def _secrets_of(self, name: str, value: str) -> Iterator[DetectedSecret]:
        root, declared = self._root, name in self.declared
        yield from file_secrets(name, value, root, declared=declared)
        if declared:
            yield from (DetectedSecret(value), *secrets_in(value, root))
            return
        yield from detect_secrets(name, value, root)
        is_long = name in self._required and len(value) >= MIN_GUESSED_LENGTH
        if is_long and not (is_plain_word(value) or is_path(value, root)):
            yield DetectedSecret(value, logs_only=True)

    def _read_keyring(self, keyring: SystemKeyring) -> dict[str, str]:
        try:
            return {name: keyring.get(name) or "" for name in keyring.names()}
        except BatonError as error:
            self.warnings.append(error.message)
            return {}


GIT_LABEL = "GIT_CREDENTIAL"


def find_git_credentials(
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
        yield from detect_secrets(
            name if classify_name(name) is NameKind.PASSWORD else "", value, root
        )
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
