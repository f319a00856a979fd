"""The types of inputs and outputs: parsing them, and checking values against them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from runner.language.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    SourceLocation,
    join_field,
    listed,
    suggest,
)
from runner.language.unsupported import GENERATED
from runner.language.values import UNKNOWN, Json, Scalar, is_number, to_text


class Type(NamedTuple):
    kind: Literal["string", "number", "boolean", "json", "words", "map", "list"]
    words: tuple[str, ...] = ()
    fields: Mapping[str, Type] = {}
    element: Type | None = None
    from_child: bool = False  # its fields or words are declared by a sub-workflow
    nullable: bool = False  # only in Baton's own types, such as that of `event`

    @property
    def is_text(self) -> bool:
        return self.kind in ("string", "words")


STRING, NUMBER, BOOLEAN, JSON = Type("string"), Type("number"), Type("boolean"), Type("json")
_NAMED: dict[str, Type] = {each.kind: each for each in (STRING, NUMBER, BOOLEAN, JSON)}
_NOUNS = {
    "string": "text",
    "number": "a number",
    "boolean": "true or false",
    "json": "any JSON value",
    "map": "an object",
    "list": "a list",
}
_FORMS = "a type is string, number, boolean, json, a union such as `low | high`, a map, or [TYPE]"


def parse_type(written: Json) -> Type:
    """Parse a type in the form that `as_written` returns, or raise ValueError."""
    found: list[Diagnostic] = []
    parsed = read_type(written, SourceLocation(found, ""))
    if found:
        raise ValueError(": ".join(filter(None, (found[0].field, found[0].message))))
    return parsed


def read_type(written: Json, location: SourceLocation) -> Type:
    """Parse a type in a file. An invalid part is reported, and treated as `json`."""
    if isinstance(written, dict):
        fields = {key: read_type(each, location.at(key)) for key, each in written.items()}
        return Type("map", fields=fields)
    if isinstance(written, list) and len(written) == 1:
        return Type("list", element=read_type(written[0], location.at(0)))
    if not isinstance(written, str):
        message = f"is not a type; {_FORMS}"
    elif "|" in written:
        words = tuple(word.strip() for word in written.split("|"))
        if not {"string", "number", "boolean"}.isdisjoint(words):
            message = "a union joins words, not types; use `json` for a mix"
        elif len(set(words)) == len(words) and all(re.fullmatch(r"\S+", word) for word in words):
            return Type("words", words)
        else:
            message = "a union lists distinct words, as in `low | high`"
    elif written in _NAMED:
        return _NAMED[written]
    elif written == "workflow":
        location.error(DiagnosticCode.UNSUPPORTED, GENERATED)
        return JSON
    else:
        message = f'"{written}" is not a type{suggest(written, _NAMED, _FORMS)}'
    location.error(DiagnosticCode.INVALID_VALUE, message)
    return JSON


def as_written(type: Type) -> Json:
    if type.nullable:
        return "json"  # a written type never admits null
    if type.kind == "map":
        return {name: as_written(field) for name, field in type.fields.items()}
    if type.element:
        return [as_written(type.element)]
    return " | ".join(type.words) if type.kind == "words" else type.kind


def json_schema(type: Type) -> dict[str, Json]:
    if type.kind == "map":
        properties = {name: json_schema(field) for name, field in type.fields.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}
    if type.element:
        return {"type": "array", "items": json_schema(type.element)}
    if type.kind == "words":
        return {"type": "string", "enum": list(type.words)}
    return {} if type.kind == "json" else {"type": type.kind}


def describe(type: Type) -> str:
    return f"one of {listed(type.words)}" if type.kind == "words" else _NOUNS[type.kind]


def mismatch(type: Type, value: Json, field: str = "") -> str | None:
    """Return why the value is not of that type, naming the first bad field, or None."""
    if value is UNKNOWN or type.kind == "json" or (value is None and type.nullable):
        return None
    if type.kind == "map" and isinstance(value, dict):
        for name, inner in type.fields.items():
            if name not in value:
                return f'"{join_field(field, name)}" is missing; it must be {describe(inner)}'
            if problem := mismatch(inner, value[name], join_field(field, name)):
                return problem
        return None
    if type.element and isinstance(value, list):
        each = (mismatch(type.element, item, f"{field}[{at}]") for at, item in enumerate(value))
        return next(filter(None, each), None)
    kind = type_of(value).kind
    if kind == type.kind or (kind == "string" and value in type.words):
        return None
    # Never quote a truncated value: the masker would not recognize part of a secret.
    actual = "null" if value is None else "a boolean" if kind == "boolean" else _NOUNS[kind]
    if kind == "string" and type.words:
        actual = f'"{value}"' if len(value) <= 60 else "other text"
    subject = f'"{field}"' if field else "the value"
    return f"{subject} must be {describe(type)}, not {actual}"


def type_mismatch(wanted: Type, given: Type, field: str) -> str | None:
    """Return why no value of the type `given` is of the type `wanted`, or None."""
    if "json" in (wanted.kind, given.kind) or (wanted.is_text and given.is_text):
        return None
    if wanted.kind != given.kind:
        return f"{field} must be {describe(wanted)}, but is {describe(given)}"
    if wanted.element and given.element:
        return type_mismatch(wanted.element, given.element, f"{field}[0]")
    for name, inner in wanted.fields.items():
        if name in given.fields:
            if problem := type_mismatch(inner, given.fields[name], f"{field}.{name}"):
                return problem
        elif not inner.nullable:
            return f'{field} has no "{name}"; declare it as {as_written(inner)}'
    return None


def type_of(value: Json) -> Type:
    """Return the type of a value, without looking inside lists and maps."""
    if isinstance(value, list):
        return Type("list", element=JSON)
    if isinstance(value, dict):
        return Type("map")
    if isinstance(value, bool):
        return BOOLEAN
    return NUMBER if is_number(value) else STRING if isinstance(value, str) else JSON


def as_declared(value: Json, type: Type | None) -> Json:
    """Convert parsed YAML to JSON. Scalars keep their source text where the type is text.

    With no type, the value is for a prompt, and a number that would print differently stays text.
    """
    if isinstance(value, dict):
        return {
            key: as_declared(each, type and type.fields.get(key, JSON))
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [as_declared(each, type and (type.element or JSON)) for each in value]
    if not isinstance(value, Scalar):
        return value
    if type is None:
        is_text = is_number(value.value) and to_text(value.value) != value
    else:
        is_text = type.is_text
    return str(value) if is_text else value.value
