"""Parses a run's inputs, and checks them against the types that the workflow declares."""

import json
from collections.abc import Iterator, Mapping, Sequence

from runner.errors import BatonError, Code
from runner.language.definition import Workflow, WorkflowAction
from runner.language.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    SourceLocation,
    raise_errors,
    suggest,
)
from runner.language.template_typos import unescape
from runner.language.types import JSON, Type, as_declared, describe, mismatch
from runner.language.values import (
    UNKNOWN,
    Json,
    is_number,
    parse_json,
    replace_surrogates,
    resolve,
    to_text,
)
from runner.language.yaml_reader import read_yaml


def check_inputs(declared: Mapping[str, Type], values: Mapping[str, Json]) -> str | None:
    """Return one message that lists all missing, unknown and mistyped inputs, or None."""
    problems = [
        _mismatch(type, values[name], name)
        if name in values
        else f'"{name}" is missing; it must be {describe(type)}'
        for name, type in declared.items()
    ]
    problems += [
        f'"{name}" is not an input{suggest(name, declared) or "; the workflow takes none"}'
        for name in values
        if name not in declared
    ]
    return "\n".join(filter(None, problems)) or None


def read_defaults(declared: Mapping[str, Type], file: SourceLocation) -> dict[str, Json]:
    """Return a file's `defaults.inputs`. Report those that fit no input."""
    defaults, values = file.at("defaults").at("inputs"), {}
    for name, written in defaults.value.items():
        location = defaults.at(name)
        if name not in declared:
            hint = location.suggest(name, declared, "declare it under `inputs`")
            location.error(DiagnosticCode.INVALID_VALUE, f"is not an input{hint}")
            continue
        values[name] = _unescaped(as_declared(written, declared[name]), location.run_format)
        if problem := mismatch(declared[name], values[name]):
            location.error(DiagnosticCode.TYPE_MISMATCH, problem.removeprefix("the value "))
    return values


def _unescaped(value: Json, run_format: int) -> Json:
    if isinstance(value, dict):
        return {key: _unescaped(each, run_format) for key, each in value.items()}
    if isinstance(value, list):
        return [_unescaped(each, run_format) for each in value]
    return str(unescape(value, run_format)) if isinstance(value, str) else value


def input_problem(
    flow: Workflow, values: Mapping[str, Json], *, from_event: bool = False
) -> str | None:
    """Check a workflow's inputs, defaults included. An event gives null for the others."""
    declared = {name: each._replace(nullable=from_event) for name, each in flow.inputs.items()}
    if problem := check_inputs(declared, values):
        return problem
    for name in parallel_inputs(flow):
        value = values[name]
        if value is not UNKNOWN and not (is_number(value) and value >= 1 and value % 1 == 0):
            return f'"{name}" sets a `max_parallel`, so it must be a whole number from 1 up'
    return None


def parallel_inputs(flow: Workflow) -> Iterator[str]:
    """Yield the inputs that give a `max_parallel`, also in the file's inline workflows."""
    for step in flow.steps.values():
        if step.for_each and step.for_each.max_parallel_input:
            yield step.for_each.max_parallel_input
        if isinstance(step.action, WorkflowAction) and not isinstance(step.action.workflow, str):
            yield from parallel_inputs(step.action.workflow)


def _mismatch(type: Type, value: Json, name: str) -> str | None:
    problem = mismatch(type, value, name)
    if problem and "type" in type.fields and not isinstance(value, dict):  # GitHub's input syntax
        meant = type.fields["type"].kind
        problem += f". If the workflow means no object, it should say `{name}: {meant}`"
    return problem


def read_inputs(
    declared: Mapping[str, Type], document: str | None, pairs: Sequence[str], source: str
) -> dict[str, Json]:
    """Parse a JSON or YAML document, then apply NAME=VALUE pairs. `source` is for messages."""
    values = _read(document or "", Type("map", fields=declared), source)
    if values is None:
        values = {}
    if not isinstance(values, dict):
        message = f'{source} must map names to values, as in {{"issue": 42}} or `issue: 42`.'
        raise BatonError(Code.INVALID_INPUTS, f"{message} To name a file, write --inputs @FILE.")
    for pair in pairs:
        name, equals, text = replace_surrogates(pair).partition("=")
        if not (name and equals):
            raise BatonError(Code.INVALID_INPUTS, f'--input takes NAME=VALUE, not "{pair}".')
        values[name] = _from_text(text, declared.get(name), f"--input {name}")
    return values


def _from_text(text: str, type: Type | None, source: str) -> Json:
    if type is None or type.is_text:
        return text
    if type.kind in ("number", "boolean"):
        return as_declared(resolve(text.strip()), type)
    if type == JSON and not text.lstrip().startswith(("{", "[", '"')):
        return as_declared(resolve(text), type)
    return _read(text, type, source)


def _read(text: str, type: Type, source: str) -> Json:
    # Try JSON first: YAML parsers reject some valid JSON, such as escaped surrogate pairs.
    try:
        parse_json(text)
    except ValueError:
        found: list[Diagnostic] = []
        root = read_yaml(text, source, found)
        raise_errors(Code.INVALID_INPUTS, found)
        return as_declared(root and root.value, type)
    typed = json.loads(
        text.removeprefix("\ufeff"),
        parse_int=resolve,
        parse_float=resolve,
        object_pairs_hook=lambda pairs: _without_repeats(pairs, source),
    )
    return parse_json(json.dumps(as_declared(typed, type)))  # replaces lone surrogates


def _without_repeats(pairs: list[tuple[str, Json]], source: str) -> dict[str, Json]:
    values = {}
    for key, value in pairs:
        if key in values:
            message = f"{source}: {json.dumps(key)} is repeated; remove one of the two."
            raise BatonError(Code.INVALID_INPUTS, message)
        values[key] = resolve(to_text(value)) if isinstance(value, bool) else value
    return values
