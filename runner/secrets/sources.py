"""Where a key's value comes from, and which values are known secrets."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

from runner.errors import BatonError
from runner.secrets import git_credentials
from runner.secrets.detection import (
    SHORTEST_GUESSED,
    SHORTEST_MASKED,
    DetectedSecret,
    guess,
    in_key_file,
    is_path,
    is_plain_word,
    secrets_in,
)
from runner.secrets.system_keyring import SystemKeyring

Source = Literal["environment", "keyring", "env.yaml"]


class SecretSources:
    """Every source is read once, here. Build it before the driver's loop: a keyring may block."""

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
        """`declared` are the keys of env/secrets.yaml, and `variables` those of env/env.yaml.

        `required` are those that the run's steps ask for, and `root` is the project's folder.
        """
        self._required, self._git_settings = required, list(git_settings)
        self._root = root or Path.cwd()
        self.environ = environ
        self.declared = frozenset(declared)
        self.warnings: list[str] = []
        self._sources: dict[Source, Mapping[str, str]] = {
            "environment": environ,
            "keyring": self._stored(keyring) if keyring else {},
            "env.yaml": variables or {},
        }
        self.warnings += [
            f"The value of {key} has fewer than {SHORTEST_MASKED} characters, so it is not "
            "masked. Use a longer one."
            for key in sorted(self.declared)
            if any(0 < len(each.get(key, "")) < SHORTEST_MASKED for each in self._sources.values())
        ]

    def source(self, key: str) -> Source | None:
        """The first source that has the key. An empty value counts as none."""
        return next((name for name, values in self._sources.items() if values.get(key)), None)

    def value(self, key: str) -> str | None:
        source = self.source(key)
        return self._sources[source][key] if source else None

    @cached_property
    def credentials(self) -> frozenset[str]:
        """The variables of the environment that seem to hold one."""
        return frozenset(k for k, value in self.environ.items() if guess(k, value, self._root))

    def secrets(self) -> list[tuple[str, str]]:
        """The known secrets, for a Masker. A value that another source overrides is still one."""
        return self._listed(logs_only=False)

    def log_secrets(self) -> list[tuple[str, str]]:
        """The values that are masked in logs, and nowhere else."""
        return self._listed(logs_only=True)

    def _listed(self, *, logs_only: bool) -> list[tuple[str, str]]:
        return sorted(
            (key, secret.value)
            for key, secret in self._found
            if secret.logs_only == logs_only and len(secret.value) >= SHORTEST_MASKED
        )

    @cached_property
    def _found(self) -> set[tuple[str, DetectedSecret]]:
        found = {
            (key, secret)
            for values in self._sources.values()
            for key, value in values.items()
            for secret in self._secrets_of(key, value)
        }
        stored = set(git_credentials.stored_by_git(self._git_settings, self.environ, self._root))
        stored -= {secret for _, secret in found}  # a variable's name says more
        return found | {(git_credentials.LABEL, secret) for secret in stored}

    def _secrets_of(self, key: str, value: str) -> Iterator[DetectedSecret]:
        root, declared = self._root, key in self.declared
        yield from in_key_file(key, value, root, declared=declared)
        if declared:
            yield from (DetectedSecret(value), *secrets_in(value, root))
            return
        yield from guess(key, value, root)
        is_long = key in self._required and len(value) >= SHORTEST_GUESSED
        if is_long and not (is_plain_word(value) or is_path(value, root)):
            yield DetectedSecret(value, logs_only=True)

    def _stored(self, keyring: SystemKeyring) -> dict[str, str]:
        try:
            return {key: keyring.get(key) or "" for key in keyring.names()}
        except BatonError as error:
            self.warnings.append(error.message)
            return {}
