"""The paths that a command's `writes` may name."""

import posixpath

from runner.language.diagnostics import DiagnosticCode
from runner.language.draft import StepDraft


def path_problem(path: str) -> str | None:
    """Say what is wrong with a path that has been filled in. It may be absolute."""
    parts = posixpath.normpath(path).split("/")
    if not path.strip() or "\0" in path:
        return "is empty, or is no path"
    if parts[0] == "..":
        return "leaves the checkout"
    return "is git's own" if ".git" in map(str.lower, parts) else None


def check_writes(draft: StepDraft) -> None:
    prefix = draft.location.at("writes").field + "["
    for text in (each for each in draft.texts if each.location.field.startswith(prefix)):
        template = text.template
        nodes = (node for each in template.placeholders for node in each.expression.tree.walk())
        if any(node.op == "read" and node.value[0] != "inputs" for node in nodes):
            message = "may read only inputs, so that no step chooses what may change"
            text.location.error(DiagnosticCode.INVALID_TEMPLATE, message)
        elif not (template.placeholders or template.errors):
            path = template.source
            problem = "is not relative" if path.startswith(("/", "~")) else path_problem(path)
            if not problem and ("*" in path or "\\" in path):
                problem = "has a glob or a backslash"
            if problem:
                message = f'"{path}" {problem}; name a file or folder, such as docs/api'
                text.location.error(DiagnosticCode.INVALID_VALUE, message)
