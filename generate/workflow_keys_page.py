"""The reference page of a workflow file's keys, from its JSON Schema."""

import re
from collections.abc import Iterator
from typing import Any

from generate.page_text import PageText
from generate.text import listed, page, table
from runner.language.shapes import workflow_schema

Schema = dict[str, Any]

_STEP = {"$ref": "#/$defs/Step"}
_TYPE_NAMES = {"object": "map", "array": "list"}
_HEADINGS = ("Key", "Type", "Required", "Default", "Meaning")


def render(_: str) -> str:
    text, blocks = PageText("workflow_keys.yaml"), []
    schema: Schema = workflow_schema()
    sections = {"file": schema, "step": schema["$defs"]["Step"]}
    headings = text.entries("headings", sections)
    for section, shape in sections.items():
        keys = dict(_keys(shape, schema["$defs"]))
        rows = [
            (f"`{path}`", *keys[path], entry.get("default", ""), entry["meaning"])
            for path, entry in text.entries(section, keys, "meaning").items()
        ]
        blocks += [headings[section], table(_HEADINGS, rows)]
    return page(f"the JSON Schema and {text.path}", text.parts["introduction"], *blocks)


def _keys(shape: Schema, shapes: Schema, prefix: str = "") -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield each key's dotted path, type and required flag, without descending into steps."""
    for name, value in shape["properties"].items():
        yield prefix + name, (_type(value), "yes" if name in shape.get("required", ()) else "")
        for form in value.get("anyOf", [value]):
            if "$ref" in form:
                yield from _keys(shapes[form["$ref"].split("/")[-1]], shapes, f"{prefix}{name}.")
    for pattern, value in shape.get("patternProperties", {}).items():
        yield f"{prefix}{pattern.removeprefix('^')}…", (_type(value), "")


def _type(value: Schema) -> str:
    return listed(_forms(value), "or")


def _forms(value: Schema) -> list[str]:
    """Describe each form that the value may take."""
    if "anyOf" in value:
        return [name for form in value["anyOf"] for name in _forms(form)]
    if "$ref" in value:
        return ["step" if value == _STEP else "map"]
    if "enum" in value:
        return [f"`{word}`" for word in value["enum"]]
    kind = value.get("type", "any")
    if kind == ["string", "number", "boolean"]:  # all read as text, as the introduction says
        return ["string"]
    if isinstance(kind, list):
        return [_TYPE_NAMES.get(each) or each for each in kind]
    if kind == "array":
        return [f"{'non-empty ' if value.get('minItems') else ''}list of {_type(value['items'])}s"]
    if kind == "object":
        return [_map(value)]
    if "pattern" in value:
        return [_pattern_name(value["pattern"])]
    return [f"{kind}, at least {value['minimum']}" if "minimum" in value else kind]


def _map(value: Schema) -> str:
    for pattern, each in value.get("patternProperties", {}).items():
        return f"map from {_pattern_name(pattern)} to {_type(each)}"
    each = value.get("additionalProperties")
    return f"map from name to {_type(each)}" if isinstance(each, dict) else "map"


def _pattern_name(pattern: str) -> str:
    """Name a pattern by an example that it accepts, since the duration's is too long to print."""
    for name, example in (("duration", "1h30m"), ("variable name", "NPM_TOKEN")):
        if re.search(pattern, example) and not re.search(pattern, "any text"):
            return name
    return f"`{pattern}` string"
