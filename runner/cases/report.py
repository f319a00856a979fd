"""The result of `baton test` as JSON, and from that, once it is masked, as text."""

from collections import Counter
from collections.abc import Iterator
from textwrap import indent
from typing import Any

from runner.cases.compared import literal
from runner.cases.suite import SuiteResult
from runner.language.diagnostics import Diagnostic
from runner.secrets.masker import Masker

Report = dict[str, Any]

_MAX_SHOWN = 4000  # characters of a value
_MARKS = {"passed": "ok", "failed": "FAILED", "error": "ERROR"}


def report_data(suite: SuiteResult, masker: Masker) -> Report:
    """Only what comes from files is masked, so that a short secret cannot change a key."""

    def errors(found: list[Diagnostic]) -> list[dict[str, Any]]:
        ordered = sorted(dict.fromkeys(found), key=lambda each: each.line)
        return [{key: masker.json(v) for key, v in each._asdict().items()} for each in ordered]

    cases = [
        {
            "workflow": file.workflow,
            "file": file.path,
            "line": case.line,
            "name": masker.text(case.name),
            "status": result.status,
            "failures": [
                {key: masker.json(value) for key, value in each._asdict().items()}
                for each in result.failures
            ],
            "diagnostics": errors(case.errors),
            "notes": masker.json(result.notes),
            "seconds": round(result.seconds, 3),
        }
        for file, case, result in suite.played
    ]
    counts = Counter(each.result.status for each in suite.played)
    return {
        "passed": counts["passed"],
        "failed": counts["failed"],
        "errors": counts["error"] + sum(bool(file.errors) for file in suite.files),
        "cases": cases,
        "diagnostics": [each for file in suite.files for each in errors(file.errors)],
        "unreached": suite.unreached,
        "untested": suite.untested,
    }


def report_text(report: Report) -> str:
    lines, file = [], None
    for case in report["cases"]:
        if case["file"] != file:
            lines.append(f"{(file := case['file'])} ({case['workflow']})")
        lines.append(f"  {_MARKS[case['status']]:<6}  {case['name']}")
        lines += (indent(line, " " * 10) for line in details(case))
    lines += (str(Diagnostic(**each)) for each in report["diagnostics"])
    lines.append("")
    if report["unreached"]:
        lines.append("No case reaches these steps:")
        lines += (f"  {name}: {', '.join(paths)}" for name, paths in report["unreached"].items())
    if report["untested"]:
        lines.append(f"These workflows have no cases: {', '.join(report['untested'])}")
    counts = [f"{report['passed']} passed", f"{report['failed']} failed"]
    counts += [f"{report['errors']} invalid"] * bool(report["errors"])
    return "\n".join([*lines, ", ".join(counts) + "."])


def details(case: Report) -> Iterator[str]:
    """Yield why a case failed, and its notes."""
    yield from (str(Diagnostic(**each)) for each in case["diagnostics"])
    for failure in case["failures"]:
        first, *rest = failure["message"].split("\n")
        place = f"{case['file']}:{failure['line']}:"
        if failure["expect"]:
            rest = [] if failure["values"] else [first, *rest]
            first = f"expected {failure['expect']}"
        rest += (_value_text(*each) for each in failure["values"].items())
        yield "\n".join([f"{place} {first}", *(indent(line, "  ") for line in rest)])
    yield from (f"note: {note}" for note in case["notes"])


def _value_text(name: str, value: Any) -> str:
    is_block = isinstance(value, str) and "\n" in value
    text = value if is_block else literal(value)
    if len(text) > _MAX_SHOWN:
        text = f"{text[:_MAX_SHOWN]}… ({len(text) - _MAX_SHOWN:,} more characters: see --json)"
    if is_block:
        return "\n".join([f"{name} is", *(f"| {line}".rstrip() for line in text.split("\n"))])
    return f"{name} is {text}"
