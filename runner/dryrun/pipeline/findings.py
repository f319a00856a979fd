"""The codes of the pipeline linter's findings, and functions that record them."""

from enum import StrEnum, auto

from runner.language.diagnostics import Diagnostic, SourceLocation


class Finding(StrEnum):
    """The code of a diagnostic."""

    UNKNOWN_INPUT = auto()
    UNKNOWN_JOB = auto()
    INVALID_INPUT = auto()
    NOT_STARTED = auto()
    NO_RUN = auto()
    KEY_NOT_PASSED = auto()
    NO_JOB = auto()
    UNFINISHED_JOB = auto()
    ORDER_REFUSED = auto()
    UNCONFIRMED_ANSWER = auto()

    # Warnings.
    NOT_FOLLOWED = auto()
    NOT_EXPANDED = auto()
    NO_AGENT_KEY = auto()
    NO_PERMISSION = auto()
    NEVER_PUSHED = auto()
    AGENT_CAN_WRITE = auto()
    STORED_CREDENTIALS = auto()
    START_NOT_CHECKED = auto()
    NO_SANDBOX = auto()


def error(at: SourceLocation, code: Finding, message: str) -> None:
    at.found.append(Diagnostic(at.file, at.line, at.field, "error", code.value, message))


def warn(at: SourceLocation, code: Finding, message: str) -> None:
    at.found.append(Diagnostic(at.file, at.line, at.field, "warning", code.value, message))
