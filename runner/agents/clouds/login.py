"""The description of a cloud login, and which variables a step must not get from another."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

# Variables that lead to a login without looking like a secret, so that nothing else withholds them.
_POINTERS = r"""(?x)
    \w+_IDENTITY_TOKEN_FILE | AWS_CONTAINER_(CREDENTIALS|AUTHORIZATION)_\w+
  | AWS_(SHARED_CREDENTIALS|CONFIG)_FILE
  | GOOGLE_(APPLICATION_CREDENTIALS|GHA_CREDS_PATH) | CLOUDSDK_AUTH_\w+_FILE(_OVERRIDE)?
  | AZURE_(FEDERATED_TOKEN_FILE|CLIENT_CERTIFICATE_PATH) | (IDENTITY|MSI)_(ENDPOINT|HEADER)
"""
# Settings that a tool needs even if another step requires them. They are no secret from its shell.
SETTINGS = r"""(?x)
    AWS_(PROFILE|(DEFAULT_)?REGION|ENDPOINT_URL\w*) | AZURE_(AUTHORITY_HOST|\w*RESOURCE_NAME)
  | GOOGLE_(CLOUD|VERTEX)_(PROJECT|LOCATION) | GCLOUD_PROJECT | GOOGLE_GENAI_USE_VERTEXAI
"""


class Login(NamedTuple):
    """How a tool logs in to the cloud that is selected. The default stands for no cloud."""

    name: str = ""
    keys: tuple[str, ...] = ()  # The variables that reach the tool, and not its shell.
    source: str = ""  # The variable or file that it will probably log in with, if there is one.
    # Values for some of `keys`. They name the user's own files, since a sandbox has another home,
    # where an earlier step may have left settings that run a program.
    variables: Mapping[str, str] = {}
    files: Mapping[Path, str] = {}  # Files and folders, each with the variable that leads to it.
    caches: tuple[Path, ...] = ()  # Those of `files` that are folders in which it renews tokens.
    urls: tuple[str, ...] = ()  # Where it gets tokens.
    # Variables with a URL that it fetches without a proxy. Under a network limit, each names a
    # stand-in on loopback instead, and those that are empty here are unset.
    direct: Mapping[str, str] = {}

    @property
    def summary(self) -> str:
        return f"{self.name} with {self.source or 'no credentials, unless this machine has a role'}"

    def joined(self, other: "Login") -> "Login":
        return Login(
            " or ".join(dict.fromkeys(filter(None, (self.name, other.name)))),
            tuple(dict.fromkeys(self.keys + other.keys)),
            self.source or other.source,
            {**self.variables, **other.variables},
            {**self.files, **other.files},
            self.caches + other.caches,
            self.urls + other.urls,
            {**self.direct, **other.direct},
        )


def unselected(names: Iterable[str], selected: Collection[str]) -> list[str]:
    """Return the variables that lead to another login than the tool's."""
    return [name for name in names if name not in selected and re.fullmatch(_POINTERS, name)]


def path_of(env: Mapping[str, str], text: str) -> Path:
    """Return a path as the bare tool would find it, which runs where Baton was started."""
    if text.startswith("~/"):
        text = f"{env.get('HOME') or '/nonexistent'}{text[1:]}"
    return Path(os.path.abspath(text))  # noqa: PTH100 (it keeps symlinks, and drops "..")


def named_files(env: Mapping[str, str], *names: str) -> dict[str, Path]:
    return {name: path_of(env, env[name]) for name in names if env.get(name)}


def first_set(env: Mapping[str, str], *names: str) -> str:
    return next((name for name in names if env.get(name)), "")


def value_of(env: Mapping[str, str], *names: str, default: str = "") -> str:
    return env.get(first_set(env, *names), default)


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")
