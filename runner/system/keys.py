"""Where a key's value comes from, and which values are known secrets."""

import re
from collections.abc import Collection, Mapping
from typing import Literal

from runner.errors import BatonError
from runner.system.keychain import Keychain

SHORTEST_DECLARED = 4
SHORTEST_GUESSED = 8
SECRET_WORDS = frozenset({"TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIALS"})

Source = Literal["environment", "keyring", "env.yaml"]


def looks_secret(name: str) -> bool:
    name = name.upper()
    return name.endswith(("_KEY", "_PAT")) or not SECRET_WORDS.isdisjoint(re.split("[^A-Z]", name))


class Keys:
    """Every source is read once, here. Build it before the driver's loop: a keyring may block."""

    def __init__(
        self,
        environ: Mapping[str, str],
        declared: Collection[str] = (),
        variables: Mapping[str, str] | None = None,
        keychain: Keychain | None = None,
    ) -> None:
        """`declared` are the keys of env/secrets.yaml, and `variables` those of env/env.yaml."""
        self.environ = environ
        self.declared = frozenset(declared)
        self.warnings: list[str] = []
        self._sources: dict[Source, Mapping[str, str]] = {
            "environment": environ,
            "keyring": self._stored(keychain) if keychain else {},
            "env.yaml": variables or {},
        }
        self.warnings += [
            f"The value of {key} has fewer than {SHORTEST_DECLARED} characters, so it is not "
            "masked. Use a longer one."
            for key in sorted(self.declared)
            if any(
                0 < len(each.get(key, "")) < SHORTEST_DECLARED for each in self._sources.values()
            )
        ]

    def source(self, key: str) -> Source | None:
        """The first source that has the key. An empty value counts as none."""
        return next((name for name, values in self._sources.items() if values.get(key)), None)

    def value(self, key: str) -> str | None:
        source = self.source(key)
        return self._sources[source][key] if source else None

    def secrets(self) -> list[tuple[str, str]]:
        """The known secrets, for a Masker. A value that another source overrides is still one."""
        return sorted(
            {
                (key, value)
                for values in self._sources.values()
                for key, value in values.items()
                if (key in self.declared and len(value) >= SHORTEST_DECLARED)
                or (len(value) >= SHORTEST_GUESSED and looks_secret(key))
            }
        )

    def _stored(self, keychain: Keychain) -> dict[str, str]:
        try:
            return {key: keychain.get(key) or "" for key in keychain.names()}
        except BatonError as error:
            self.warnings.append(error.message)
            return {}
