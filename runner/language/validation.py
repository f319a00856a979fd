"""Validates a YAML map against its shape, and turns Pydantic's errors into diagnostics."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails
from typing_extensions import TypedDict, is_typeddict

from runner.language import globs
from runner.language.diagnostics import DiagnosticCode, SourceLocation, listed
from runner.language.unsupported import report_unsupported

_EXPECTED = {
    "string_type": "must be text; put quotes around a value that starts with [ or {",
    "list_type": "must be a list, as in [a, b]",
    "dict_type": "must be a map of names to values",
    "too_short": "is empty; add at least one",
}
_NO_LITERAL_LIST = (
    "must be an expression, as in inputs.targets, or {items, max_parallel}; "
    "for a fixed list, let an earlier command print it as JSON"
)
# Keys of other workflow languages, and Baton's equivalents.
_FOREIGN_KEYS = {
    "run": "command",
    "script": "command",
    "name": "id",
    "depends_on": "needs",
    "when": "if",
    "uses": "workflow",
    "jobs": "steps",
    "matrix": "for_each",
    "issue_comment": "comment",
    "pull_request_target": "pull_request",
    "merge_request": "pull_request",
    "workflow_run": "checks_failed",
    "cron": "schedule",
}
MACHINE_KEYS = ("max_parallel", "auto_approve", "best_effort", "tools", "sandbox", "allow")
_FAILURE_HINT = (
    "; with `allow_failure` the steps that need this one run, "
    "and with `continue_on_failure` they are skipped"
)


def validate_map(shape: Any, location: SourceLocation) -> dict[str, Any]:
    """Return the map's valid keys with converted values. Report and omit the others."""
    if not isinstance(location.value, dict):
        keys = listed(shape.__annotations__)
        location.error(DiagnosticCode.INVALID_VALUE, f"must be a map, with keys among {keys}")
        return {}
    rules = shape.__pydantic_config__.get("json_schema_extra", {})
    for key in rules.get("required", ()):
        if key not in location.value:
            location.at(key).error(DiagnosticCode.MISSING_KEY, "is required; add it")
    given, known = location.value, shape.__annotations__
    has_extensions = "patternProperties" in rules
    unknown = [k for k in given if k not in known and not (has_extensions and k.startswith("x-"))]
    valid: dict[str, Any] = {}
    for key in (*(key for key in known if key in given), *unknown):
        adapter = _adapter(shape, key if key in known else None)
        try:
            valid |= adapter.validate_python({key: given[key]})
        except ValidationError as failure:
            for error in failure.errors(include_url=False, include_input=False):
                _report(error, shape, location)
    return valid


def check_globs(given: Sequence[str], holder: SourceLocation, key: str) -> None:
    for index, message in globs.glob_errors(given, key):
        holder.at(key).at(index).error(DiagnosticCode.INVALID_VALUE, message, since=2)


@cache
def _adapter(shape: Any, key: str | None) -> TypeAdapter[dict[str, Any]]:
    """Return a validator for one key. Building them takes time, and a file uses few of the keys."""
    kept = {key: shape.__annotations__[key]} if key else {}
    part = TypedDict(shape.__name__, kept, total=False)  # type: ignore[misc]
    configured: Any = with_config(shape.__pydantic_config__)(part)
    return TypeAdapter(configured)


def _report(error: ErrorDetails, shape: Any, location: SourceLocation) -> None:
    path, kind = error["loc"], error["type"]
    if path[0] == "scorers" and location.run_format == 1:
        return  # 1.0 took any value, and scored nothing
    for part in path:
        if part != "[key]" and not isinstance(location.value, str):  # a shorthand has no parts
            location = location.at(part)
    if report_unsupported(location):
        return
    if kind == "extra_forbidden":
        hint = _unknown_key_hint(str(path[-1]), _keys_at(shape, path[:-1]), location)
        location.error(DiagnosticCode.UNKNOWN_KEY, f"is not a known key{hint}")
        return
    code = DiagnosticCode.INVALID_VALUE
    if kind == "missing":
        code, message = DiagnosticCode.MISSING_KEY, "is required; add it"
    elif kind == "value_error":
        message = str(error["ctx"]["error"])
    elif kind == "dict_type" and path == ("for_each",):
        message = _NO_LITERAL_LIST
    elif kind == "dict_type" and (keys := _keys_at(shape, path)):
        message = f"must be a map, with keys among {listed(keys)}"
    else:
        message = _EXPECTED.get(kind, error["msg"])
    if isinstance(location.value, str) and "{{" in location.value:
        message += "; this key takes no template"
    location.error(DiagnosticCode.INVALID_LOOP if path[0] == "loop" else code, message)


def _unknown_key_hint(key: str, known: list[str], location: SourceLocation) -> str:
    if re.fullmatch(r"[0-9.]+", key) and {"usd", "cache_reads"} & set(known):
        return "; a comma ends a value here, so write amounts as in 0.50 or 1000"
    if "score" in known and re.search(r"[ .]", key):
        return "; a comma ends a value here, so put quotes around the description"
    if "allow_failure" in known and re.search("(?i)error|fail", key):
        return _FAILURE_HINT
    if "requires" in known and key in ("isolation", "network", "labels"):
        return f" here; write `requires: {{{key}: ...}}`"
    if "checks_failed" in known and key == "workflow_dispatch":
        return "; remove it, since any workflow with `on` can be started by hand"
    if "protected" in known and key in MACHINE_KEYS:
        return " here; it goes in the machine's config, $BATON_HOME/config.yaml"
    return location.suggest(_FOREIGN_KEYS[key] if _FOREIGN_KEYS.get(key) in known else key, known)


def _keys_at(shape: Any, path: Sequence[str | int]) -> list[str]:
    """Return the keys that are allowed at a path in a shape, or [] if it is not a map."""
    for part in path:
        shape = _map_in(shape.__annotations__.get(part, shape))
        if shape is None:
            return []
    return list(shape.__annotations__)


def _map_in(annotation: Any) -> Any:
    if is_typeddict(annotation):
        return annotation
    return next(filter(None, map(_map_in, get_args(annotation))), None)
