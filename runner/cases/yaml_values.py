"""Read the maps and typed values of a case file, and report what is wrong with them."""

from collections.abc import Collection

from runner.language.diagnostics import DiagnosticCode, SourceLocation
from runner.language.types import JSON, Type, as_declared, describe, mismatch
from runner.language.values import UNKNOWN, Json, Scalar


def is_null(value: Json) -> bool:
    return value is None or (isinstance(value, Scalar) and value.value is None)


def check_keys(location: SourceLocation, known: Collection[str]) -> None:
    for key in location.value:
        if key not in known:
            hint = location.suggest(key, known)
            location.at(key).error(DiagnosticCode.UNKNOWN_KEY, f"is not a known key{hint}")


def is_map(location: SourceLocation, example: str) -> bool:
    """Whether an optional key holds a map. Anything else but null is reported."""
    if not (is_null(location.value) or isinstance(location.value, dict)):
        location.error(DiagnosticCode.INVALID_VALUE, f"must be a map, as in {example}")
    return isinstance(location.value, dict)


def typed(location: SourceLocation, type: Type) -> Json:
    """Return a value of that type. Fields that it leaves out, and invalid parts, are UNKNOWN."""
    given = location.value
    if type.kind == "json":
        return as_declared(given, JSON)
    if type.kind == "map" and isinstance(given, dict):
        check_keys(location, type.fields)
        fields = type.fields.items()
        return {k: typed(location.at(k), each) if k in given else UNKNOWN for k, each in fields}
    if type.element and isinstance(given, list):
        return [typed(location.at(index), type.element) for index in range(len(given))]
    value = None if is_null(given) else as_declared(given, type)
    if not (problem := mismatch(type, value)):
        return value
    if type.words and isinstance(value, str):
        problem = f"must be {describe(type)}{location.suggest(value, type.words, 'correct it')}"
    location.error(DiagnosticCode.TYPE_MISMATCH, problem.removeprefix("the value "))
    return UNKNOWN
