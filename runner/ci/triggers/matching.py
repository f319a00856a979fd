"""Match an event against the `on` of a project's workflows. Nothing here asks the forge."""

import re
from collections.abc import Collection

from providers.triggers import ForgeEvent
from runner.language.definition import Trigger

_WILDCARDS = {"**": ".*", "*": "[^/]*"}


def matches(name: str, on: Trigger, event: ForgeEvent) -> bool:
    """Return whether an event other than a comment starts the workflow."""
    match event.kind:
        case "label":
            return _is_among(event.label, on.labels)
        case "issue":
            return on.issue
        case "pull_request":
            return event.action in on.pull_request
        case "checks_failed":
            return "*" in on.checks_failed or _is_among(event.pipeline_name, on.checks_failed)
        case "push":
            head = event.head
            return bool(head and not head.tag and matches_branch(head.ref, on.push))
        case "schedule":
            return bool(on.schedule) and " ".join(event.schedule.split()) in (name, *on.schedule)
    return event.kind == "manual"


def matches_branch(branch: str, globs: Collection[str]) -> bool:
    """`*` stays within one part of the name, `**` does not, and a later `!GLOB` excludes."""
    wanted = False
    for glob in globs:
        parts = re.split(r"(\*\*|\*)", re.sub(r"\*{3,}", "**", glob.removeprefix("!")))
        if re.fullmatch("".join(_WILDCARDS.get(p) or re.escape(p) for p in parts), branch):
            wanted = not glob.startswith("!")
    return wanted and not branch.startswith("baton/")


def is_listed(on: Trigger, actor: str) -> bool:
    """Return whether `from` lets this account start the workflow."""
    return on.anyone or _is_among(actor, on.accounts)


def _is_among(name: str, names: Collection[str]) -> bool:
    return name.casefold() in map(str.casefold, names)
