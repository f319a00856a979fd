"""The reference page of error codes, workflow diagnostics and pipeline findings."""

import inspect
import re
from enum import StrEnum

from generate.page_text import PageText
from generate.text import page, table
from runner.dryrun.pipeline.findings import Finding
from runner.errors import Code
from runner.language.diagnostics import DiagnosticCode

ENUMS: tuple[type[StrEnum], ...] = (Code, DiagnosticCode, Finding)


def render(_: str) -> str:
    text, tables = PageText("errors.yaml"), {}
    for enum in ENUMS:
        entries = text.entries(enum.__name__, [code.value for code in enum], "meaning", "fix")
        for group in groups(enum):
            rows = [(f"`{code}`", entries[code]["meaning"], entries[code]["fix"]) for code in group]
            tables[group[0]] = table(("Code", "Meaning", "Fix"), rows)
    headings = text.entries("headings", tables)
    return page(
        f"the enums of codes and {text.path}",
        text.parts["introduction"],
        *(block for first, codes in tables.items() for block in (headings[first], codes)),
    )


def groups(enum: type[StrEnum]) -> list[list[str]]:
    """Group the enum's codes, splitting wherever its source has a blank line and a comment."""
    first_names = re.findall(r"\n\n(?: +#.*\n)+ +(\w+) =", inspect.getsource(enum))
    found: list[list[str]] = []
    for code in enum:
        if not found or code.name in first_names:
            found.append([])
        found[-1].append(code.value)
    return found
