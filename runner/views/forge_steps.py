"""Describes a workflow's `on`, and its `read`, `post` and `wait` steps, for plans and diagrams."""

from collections.abc import Iterator

from runner.engine.messages import Lease
from runner.language.definition import Action, PostAction, ReadAction, Trigger, WaitAction
from runner.language.templates import Template
from runner.language.values import UNKNOWN, Json, format_duration, to_text


def trigger_lines(on: Trigger) -> list[str]:
    """Return one phrase for each event that starts the workflow, and one for who may cause it."""
    lines = [f"a comment /baton {'TEXT' if word == '*' else word}" for word in on.comments]
    lines += (f"the label {name}" for name in on.labels)
    lines += ["a new issue"] * on.issue
    lists = {
        "a pull request that is {}": on.pull_request,
        "a failure of {}": ["any pipeline" if name == "*" else name for name in on.checks_failed],
        "a push to {}": on.push,
        "the schedule {}": on.schedule,
        "from writers, and from {}": ["anyone"] if on.anyone else on.accounts,
    }
    return lines + [form.format(" or ".join(names)) for form, names in lists.items() if names]


def action_label(action: Action) -> str:
    if isinstance(action, ReadAction):
        return f"reads {'a thread' if action.what == 'thread' else action.what}"
    if isinstance(action, PostAction):
        return f"posts {', '.join(action.posts)}"
    return action.label


def planned(action: Action, lease: Lease) -> dict[str, Json]:
    """Return the action's keys with plain bodies, and templates for what is unknown."""
    if isinstance(action, ReadAction):
        return {"read": _readable({action.what: action.query.tree}, lease["read"])}
    if isinstance(action, WaitAction):
        conditions = {"for": list(action.conditions)} if action.conditions else {}
        return {"wait": {**conditions, "up_to": format_duration(action.up_to)}}
    if not isinstance(action, PostAction):
        return {}
    written = {key: each.tree for key, each in action.posts.items()}
    if action.to:
        written["to"] = action.to.tree
    return {"post": _readable(written, {key: lease["post"][key] for key in written})}


def _readable(written: Json, value: Json, key: str = "") -> Json:
    if value is UNKNOWN:
        return written.source if isinstance(written, Template) else "?"
    if isinstance(value, dict):
        inner = written if isinstance(written, dict) else {}
        return {name: _readable(inner.get(name), each, name) for name, each in value.items()}
    if not isinstance(value, list):
        return value
    if key == "body":
        return "".join(part["text"] for part in value)
    items = written if isinstance(written, list) else [None] * len(value)
    return [_readable(*pair) for pair in zip(items, value, strict=True)]


def field_lines(value: Json, path: str = "") -> Iterator[str]:
    """Yield a nested value as lines such as `review.comments[0].line: 3`."""
    if isinstance(value, dict) and value:
        for name, each in value.items():
            yield from field_lines(each, f"{path}.{name}".removeprefix("."))
    elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
        for index, each in enumerate(value):
            yield from field_lines(each, f"{path}[{index}]")
    else:
        text = ", ".join(map(to_text, value)) if isinstance(value, list) else to_text(value)
        yield f"{path}: {text.strip()}".replace("\n", "\n  ").rstrip()
