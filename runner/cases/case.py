"""Read one file of cases, and check it against its workflow."""

from collections.abc import Callable
from typing import Any, NamedTuple

from runner.cases.assumptions import Entries, codes_in, read_assumptions
from runner.cases.expectations import Expectation, read_expectations
from runner.cases.step_types import Types
from runner.cases.yaml_values import check_keys, is_map, is_null, typed
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.values import Json
from runner.language.yaml_reader import read_yaml
from runner.reading.event_file import event_at

_FILE_KEYS = ("workflow", "cases")
_CASE_KEYS = ("name", "inputs", "event", "assume", "expect")


class Case(NamedTuple):
    name: str
    line: int
    inputs: dict[str, Json]
    event: dict[str, Any] | None
    assume: Entries
    expect: list[Expectation]
    errors: list[Diagnostic]  # with any, it is not played


class CaseFile(NamedTuple):
    path: str  # as it is shown
    workflow: str | None
    definitions: Definitions | None
    cases: list[Case]
    errors: list[Diagnostic]  # those that are not in a case

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.errors, *(error for case in self.cases for error in case.errors)]


def read_cases(text: str, path: str, pin: Callable[[str], Definitions]) -> CaseFile:
    """`pin` returns a workflow by its name, or raises a BatonError."""
    file = CaseFile(path, None, None, [], [])
    if not (root := read_yaml(text, path, file.errors)):
        return file
    if not isinstance(root.value, dict):
        cause = "is empty" if root.value is None else "is not a map"
        fix = "remove the ``` lines" if "```" in text else "give it `workflow` and `cases`"
        root.error(DiagnosticCode.INVALID_VALUE, f"{cause}; {fix}")
        return file
    for key in root.value:
        if key not in _FILE_KEYS and not key.startswith("x-"):
            hint = "; move it into a case, under `cases`" if key in _CASE_KEYS else ""
            hint = hint or root.suggest(key, _FILE_KEYS)
            root.at(key).error(DiagnosticCode.UNKNOWN_KEY, f"is not a known key{hint}")
    name, listed = root.at("workflow"), root.at("cases")
    if not (isinstance(listed.value, list) and listed.value):
        message = "must list one case or more, each with `name` and `expect`"
        listed.error(DiagnosticCode.MISSING_KEY, message)
    if not isinstance(name.value, str) or is_null(name.value):
        name.error(DiagnosticCode.MISSING_KEY, "must name the workflow that the cases test")
        return file
    try:
        definitions = pin(str(name.value))
    except BatonError as error:
        first, *causes = error.message.split("\n")
        if causes and error.code is Code.WORKFLOW_INVALID:  # the first line is advice for `run`
            first = "is not valid, so correct it first:"
        name.error(DiagnosticCode.INVALID_VALUE, " ".join([first, *causes]))
        return file._replace(workflow=str(name.value))
    lines: dict[str, int] = {}
    for index in range(len(listed.value)) if isinstance(listed.value, list) else ():
        file.cases.append(_read_case(listed.at(index)._replace(found=[]), definitions, lines))
    return file._replace(workflow=definitions.name, definitions=definitions)


def _read_case(location: SourceLocation, definitions: Definitions, lines: dict[str, int]) -> Case:
    """`lines` has the names of the file's earlier cases."""
    case = Case(location.field, location.line, {}, None, {}, [], location.found)
    if not isinstance(location.value, dict):
        location.error(DiagnosticCode.INVALID_VALUE, "must be a map with `name` and `expect`")
        return case
    check_keys(location, _CASE_KEYS)
    name = location.at("name")
    if not isinstance(name.value, str) or is_null(name.value) or not name.value.strip():
        name.error(DiagnosticCode.MISSING_KEY, "must be text that says what the case shows")
    else:
        case = case._replace(name=" ".join(name.value.split()))
        if case.name in lines:
            message = f"is the name of the case at line {lines[case.name]}; rename one of the two"
            name.error(DiagnosticCode.DUPLICATE_ID, message)
        lines.setdefault(case.name, name.line)
    if is_map(location.at("event"), "{ kind: issue, thread: { number: 7 } }"):
        case = case._replace(event=event_at(location.at("event")))
    assume = read_assumptions(location.at("assume"), definitions)
    return case._replace(
        inputs=_inputs(location.at("inputs"), definitions, case.event),
        assume=assume,
        expect=read_expectations(location.at("expect"), Types(definitions, codes_in(assume))),
    )


def _inputs(
    location: SourceLocation, definitions: Definitions, event: dict[str, Any] | None
) -> dict[str, Json]:
    declared, values = definitions.workflows[definitions.name].inputs, {}
    may_be_null = event is not None and event["kind"] != "manual"  # an event gives no inputs
    for name in location.value if is_map(location, "{ issue: 42 }") else ():
        if name in declared:
            values[name] = typed(location.at(name), declared[name]._replace(nullable=may_be_null))
        else:
            hint = location.suggest(name, declared) or "; the workflow takes none"
            location.at(name).error(DiagnosticCode.UNKNOWN_KEY, f"is not an input{hint}")
    return values
