"""Withholds from a step's environment the secrets that it does not require."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from providers.registry import PROVIDERS
from runner.engine.messages import EnvScope
from runner.errors import BatonError, Code
from runner.secrets.detection import MIN_GUESSED_LENGTH
from runner.secrets.sources import SecretSources

# Baton's credentials, and those of CI systems in general. Each provider adds its own.
_PRIVATE = ("BATON_STATE_KEY", "BATON_TOKEN", "DOCKER_AUTH_CONFIG", "SYSTEM_ACCESSTOKEN")
# Set when Baton runs from a git hook or alias. They would point a step's git at the checkout.
GIT_LOCATION = frozenset(
    """
    GIT_DIR GIT_WORK_TREE GIT_IMPLICIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE GIT_PREFIX
    GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_QUARANTINE_PATH GIT_NAMESPACE
    GIT_GRAFT_FILE GIT_SHALLOW_FILE GIT_CONFIG
    """.split()  # noqa: SIM905
)
# These describe Baton's own working directory, or a step that Baton itself is running in.
STALE = (
    *("PWD", "OLDPWD", "BATON_OUTPUT", "BATON_RESULT", "BATON_PERMISSIONS"),
    *("BATON_RUN_DIR", "TEAMAI_RUN_DIR", "BATON_WORKFLOW_DIR", "TEAMAI_WORKFLOW_DIR"),
    "TEAMAI_WORKFLOW_ATTEMPT",
)
# Git's settings are numbered pairs, and git fails if one is missing. Mask them, but pass them on.
_GIT_SETTING = r"GIT_CONFIG_(KEY_\d+|VALUE_\d+|PARAMETERS)"
_GIT_LOGINS = ("SSH_AUTH_SOCK", "GIT_ASKPASS", "SSH_ASKPASS")
_PROXY = r"(?i)(HTTPS?|ALL)_PROXY"


class StepEnvironment(NamedTuple):
    variables: dict[str, str]
    withheld: frozenset[str]  # variables that the step would get by requiring them
    missing: list[str]  # required variables that are unset or empty
    secret_files: list[Path]  # files that required variables point to, as GitLab File variables do


def step_environment(
    sources: SecretSources, scope: EnvScope | None = None, keep: Collection[str] = ()
) -> StepEnvironment:
    """Build the environment. `keep` names extra variables to pass, such as an agent's API key."""
    required = scope["provide"] if scope else []
    scoped = sources.declared.union(scope["withhold"] if scope else ())
    withheld = {name for name in sources.credentials if not re.fullmatch(_GIT_SETTING, name)}
    withheld.update((private_variables() | GIT_LOCATION).intersection(sources.environ))
    withheld.update(filter(sources.source, scoped))
    variables = {
        name: value
        for name, value in sources.environ.items()
        if name not in withheld and name not in scoped and name not in STALE
    }
    provided = {name: value for name in (*required, *keep) if (value := sources.value(name))}
    return StepEnvironment(
        variables | provided,
        frozenset(withheld.difference(provided)),
        [name for name in required if name not in provided],
        [Path(provided[name]) for name in required if _is_file_path(provided.get(name, ""))],
    )


def forge_access_variables() -> frozenset[str]:
    """Return the variables that a strict sandbox never has."""
    tokens = ((*each.token_variables, *each.other_token_variables) for each in PROVIDERS.values())
    return frozenset(("BATON_TOKEN", *_GIT_LOGINS)).union(*tokens)


def without_forge_access(
    env: StepEnvironment, sources: SecretSources, required: Collection[str]
) -> StepEnvironment:
    """For a strict sandbox: remove forges' and jobs' tokens, under any name, and git's logins."""
    names = forge_access_variables()
    values = (sources.value(name) or "" for name in names.difference(_GIT_LOGINS))
    tokens = [each for each in values if len(each) >= MIN_GUESSED_LENGTH]
    variables = {}
    for name, value in env.variables.items():
        has_token = any(token in value for token in tokens)
        if re.fullmatch(_GIT_SETTING, name) and (has_token or name in sources.credentials):
            variables[name] = "baton.withheld" if "_KEY_" in name else ""
        elif not (has_token or name in names):
            variables[name] = value
        elif name in required:
            raise BatonError(
                Code.MISSING_ENV,
                f"It requires {name}, but a strict sandbox never has a forge's or a job's token, "
                "or git's logins. Do that work in a step outside the strict sandbox.",
            )
    return env._replace(variables=variables)


def _is_file_path(value: str) -> bool:
    return value.startswith("/") and os.path.isfile(value)  # noqa: PTH113 (it never raises)


def proxy_variables(names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(_PROXY, name)]


def private_variables() -> frozenset[str]:
    """Return the variables that hold Baton's or a CI system's credentials, or control a runner."""
    return frozenset(_PRIVATE).union(*(each.private_variables for each in PROVIDERS.values()))


def withheld_named_in(text: str, withheld: Iterable[str]) -> list[str]:
    """Return the withheld variables that a command or its log mentions, to explain a failure."""
    words = re.findall(r"\b(?<!<REDACTED:)\w+", text, re.ASCII)
    return sorted(set(words).intersection(withheld))
