"""The environment that a step gets: Baton's own, less what the step has no claim to."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from providers.registry import PROVIDERS
from runner.engine.messages import EnvScope
from runner.secrets.sources import SecretSources

# Baton's credentials, and those of CI systems in general. Each provider adds its own.
_PRIVATE = ("BATON_STATE_KEY", "BATON_TOKEN", "DOCKER_AUTH_CONFIG", "SYSTEM_ACCESSTOKEN")
# Set when Baton runs from a git hook or alias, these would turn a step's git on the checkout.
GIT_LOCATION = frozenset(
    """
    GIT_DIR GIT_WORK_TREE GIT_IMPLICIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE GIT_PREFIX
    GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_QUARANTINE_PATH GIT_NAMESPACE
    GIT_GRAFT_FILE GIT_SHALLOW_FILE GIT_CONFIG
    """.split()  # noqa: SIM905
)
# These tell of Baton's own folder, or of a step that Baton itself runs in.
STALE = ("PWD", "OLDPWD", "BATON_OUTPUT", "BATON_RESULT")
# Git's settings come as numbered pairs, and git stops if one is missing. They are only masked.
_GIT_SETTING = r"GIT_CONFIG_(KEY_\d+|VALUE_\d+|PARAMETERS)"
_PROXY = r"(?i)(HTTPS?|ALL)_PROXY"


class StepEnvironment(NamedTuple):
    variables: dict[str, str]
    withheld: frozenset[str]  # what it could have had by requiring it
    missing: list[str]  # the required keys that are unset or empty
    key_files: list[Path]  # those that its required keys name, as a GitLab File variable does


def step_environment(
    keys: SecretSources, scope: EnvScope | None = None, keep: Collection[str] = ()
) -> StepEnvironment:
    """`keep` names further variables that it gets where they are set: a tool's credentials."""
    required = scope["provide"] if scope else []
    scoped = keys.declared.union(scope["withhold"] if scope else ())
    withheld = {name for name in keys.credentials if not re.fullmatch(_GIT_SETTING, name)}
    withheld.update((private_variables() | GIT_LOCATION).intersection(keys.environ))
    withheld.update(filter(keys.source, scoped))
    variables = {
        name: value
        for name, value in keys.environ.items()
        if name not in withheld and name not in scoped and name not in STALE
    }
    given = {name: value for name in (*required, *keep) if (value := keys.value(name))}
    return StepEnvironment(
        variables | given,
        frozenset(withheld.difference(given)),
        [key for key in required if key not in given],
        [Path(given[key]) for key in required if _names_a_file(given.get(key, ""))],
    )


def _names_a_file(value: str) -> bool:
    return value.startswith("/") and os.path.isfile(value)  # noqa: PTH113 (it never raises)


def proxies(names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(_PROXY, name)]


def private_variables() -> frozenset[str]:
    """Baton's and the CI systems' credentials, and the files that command a runner."""
    return frozenset(_PRIVATE).union(*(each.private_variables for each in PROVIDERS.values()))


def withheld_named_in(text: str, withheld: Iterable[str]) -> list[str]:
    """The withheld variables that a command or its log names, to explain its failure."""
    words = re.findall(r"\b(?<!<REDACTED:)\w+", text, re.ASCII)
    return sorted(set(words).intersection(withheld))
