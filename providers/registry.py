"""The registry of forges. To add one, add its package to `_PACKAGES`."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from providers.provider import GENERIC, Env, Provider

if TYPE_CHECKING:
    from providers.job import Job

# Each package defines `PROVIDER`. Detection tries them in this order.
_PACKAGES = ("providers.github", "providers.gitlab")
PROVIDERS: dict[str, Provider] = {
    provider.kind: provider for provider in (import_module(name).PROVIDER for name in _PACKAGES)
}


def detect(env: Env) -> "Job":
    """Detect the current CI job from `env`, without using the network."""
    from providers.job import Job, identity

    for provider in PROVIDERS.values():
        if job := provider.read_job(env):
            return job
    return Job(GENERIC, name="job", identity=identity("job"), event=env.get("BATON_JOB_EVENT", ""))


def is_free_text(variable: str) -> bool:
    """Return whether a forge fills this variable with user-written text, such as a branch name."""
    patterns = filter(None, (provider.free_text_variables for provider in PROVIDERS.values()))
    return any(re.fullmatch(pattern, variable) for pattern in patterns)


def join_for_all_forges(text: Callable[[Provider], str], separator: str = " or ") -> str:
    """Join every forge's non-empty `text`, for a message that is not specific to one forge."""
    return separator.join(filter(None, map(text, PROVIDERS.values())))


def forge_names() -> str:
    return join_for_all_forges(lambda provider: provider.name)


def token_names() -> str:
    return join_for_all_forges(lambda provider: next(iter(provider.token_variables), ""))
