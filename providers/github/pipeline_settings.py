"""Check `ci.github` and `ci.source`, and turn them into parts of a workflow file."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from providers.errors import ProviderError
from providers.plan import ProjectPlan

Step = dict[str, Any]

# The inputs that keep GitHub's setup actions from saving a cache.
_CACHE_OFF: dict[str, Step] = {
    "actions/setup-go": {"cache": False},
    "actions/setup-node": {"package-manager-cache": False},
}


def _is_texts(value: Any) -> bool:
    texts = value if isinstance(value, list) else [value]
    return bool(texts) and all(isinstance(each, str) and each.strip() for each in texts)


def _is_runner(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(k in ("group", "labels") and _is_texts(value[k]) for k in value)
    return _is_texts(value)


def _is_container(value: Any) -> bool:
    image = value.get("image") if isinstance(value, dict) else value
    return isinstance(image, str) and bool(image)


def _is_services(value: Any) -> bool:
    return isinstance(value, dict) and all(map(_is_container, value.values()))


def _is_steps(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(step, dict)
        and isinstance(step.get("with", {}), dict)
        and [type(step[key]) for key in ("uses", "run") if key in step] == [str]
        for step in value
    )


def _is_app(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and set(value) == {"id", "key"}
        and all(map(is_secret_name, value.values()))
    )


_SHAPES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "runs-on": (_is_runner, "a runner's label, a list of labels, or {group, labels}"),
    "container": (_is_container, "an image, or a map with `image`"),
    "services": (_is_services, "a map from each service's name to a map with `image`"),
    "steps": (_is_steps, "a list of steps, each a map with either `uses` or `run`"),
    "login": (_is_steps, "a list of steps, each a map with either `uses` or `run`"),
    "app": (_is_app, "{id: SECRET, key: SECRET}, with the names of two secrets"),
}


def is_secret_name(name: Any) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"(?ai)(?!GITHUB_)[A-Z_]\w{0,99}", name))


def check_settings(settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if key not in _SHAPES:
            near = get_close_matches(key, _SHAPES, 1)
            hint = f"Did you mean `{near[0]}`?" if near else f"The keys are {', '.join(_SHAPES)}."
            raise ProviderError(f"`ci.github.{key}` in config.yaml is not a setting", hint)
        is_valid, shape = _SHAPES[key]
        if not is_valid(value):
            raise ProviderError(f"`ci.github.{key}` in config.yaml is not valid", f"Give {shape}.")


def action_of(plan: ProjectPlan) -> str:
    """Return what `uses` calls Baton's Action."""
    pattern = r"(?:\w+://)?(?:\w+@)?([\w.-]+)(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?"
    found = re.fullmatch(pattern, plan.source.url)
    if not found or found[1].lower() not in ("github.com", plan.host):
        raise ProviderError(
            f"GitHub cannot take an Action from {plan.source.url}: `uses` names only OWNER/NAME, "
            "on github.com or on origin's own server",
            "Push Baton there, and run `baton sync --source https://github.com/OWNER/baton#REF`.",
        )
    return f"{found[2]}@{plan.source.ref}"


def without_saving_caches(step: Step) -> Step:
    """Keep a step from caching what a pull request's code may have changed."""
    action, _, version = step.get("uses", "").partition("@")
    action = action.lower()
    if action == "actions/cache/save":
        raise ProviderError(
            "`ci.github.steps` saves a cache, in a job that may run a pull request's code",
            "Save it in another workflow, and use actions/cache/restore here.",
        )
    if action == "actions/cache":
        return {**step, "uses": f"actions/cache/restore@{version}"}
    if not action.startswith("actions/setup-"):
        return step
    inputs = {key: each for key, each in step.get("with", {}).items() if key != "cache"}
    if not (action == "actions/setup-node" and re.match(r"v[1-4]\b", version)):
        inputs |= _CACHE_OFF.get(action, {})
    rest = {key: each for key, each in step.items() if key != "with"}
    return rest | ({"with": inputs} if inputs else {})
