"""The one handler for Baton's `logging` records. It masks them, so that no caller has to.

INFO is a plain line, WARNING gets the prefix `warning: `, and DEBUG is the trace of `--verbose`.
A record with `extra=annotation()` becomes an annotation in a CI job's log.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from providers.log import Level, Log

# Never the root logger, whose level would also turn on the libraries' debug logging.
_LOGGERS = (logging.getLogger("runner"), logging.getLogger("providers"))
# A program may call `runner.main` in several threads at once, and each call has its own secrets.
_current: ContextVar[_MaskingHandler] = ContextVar("handler")


class LogTarget(Protocol):
    """What the handler needs of the console."""

    verbose: bool

    @property
    def log(self) -> Log: ...

    @property
    def can_know_secrets(self) -> bool: ...

    def mask(self, text: str, *, is_debug: bool = False) -> str: ...


class _MaskingHandler(logging.Handler):
    def __init__(self, target: LogTarget) -> None:
        super().__init__(logging.DEBUG if target.verbose else logging.INFO)
        self.redirect: Callable[[str], None] | None = None
        self._target = target
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._held: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        if _current.get(self) is not self:
            return
        if threading.get_ident() != self._thread:  # the masker and the views are not thread-safe
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self.emit, record)
            return
        self._held.append(record)
        # Opening the project takes git calls, whose trace has to wait for the project's secrets.
        if record.levelno > logging.DEBUG or self._target.can_know_secrets:
            self.write_held()

    def write_held(self) -> None:
        records, self._held = self._held, []
        for record in records:
            with suppress(Exception):  # `logging` would print a traceback, unmasked
                self._write(record)

    def _write(self, record: logging.LogRecord) -> None:
        text = self._target.mask(record.getMessage(), is_debug=record.levelno <= logging.DEBUG)
        if (location := getattr(record, "annotation", None)) is not None:
            level: Level = "error" if record.levelno >= logging.ERROR else "warning"
            self._target.log.annotate(level, text, **location)
            return
        if record.levelno != logging.INFO:
            text = f"{record.levelname.lower()}: {text}"
        if self.redirect:
            self.redirect(text)
        else:
            self._target.log.text(f"{text}\n")


@contextmanager
def logging_to(target: LogTarget) -> Iterator[None]:
    """Install the handler for one command. Call it on the command's event loop."""
    handler = _MaskingHandler(target)
    token = _current.set(handler)
    for logger in _LOGGERS:
        logger.propagate = False  # never restored, since an abandoned API call may log later
        logger.addHandler(handler)
        logger.setLevel(min(each.level for each in logger.handlers) or handler.level)
    try:
        yield
    finally:
        for logger in _LOGGERS:
            logger.removeHandler(handler)
        _current.reset(token)
        handler.write_held()


@contextmanager
def redirected(write: Callable[[str], None]) -> Iterator[None]:
    """Send the masked lines to `write`, while a progress view owns standard error."""
    handler = _current.get()
    handler.redirect = write
    try:
        yield
    finally:
        handler.redirect = None


def annotation(file: str = "", line: int | None = None) -> dict[str, object]:
    """Return the `extra` that makes a warning or an error an annotation in a CI job."""
    return {"annotation": {"file": file, "line": line}}
