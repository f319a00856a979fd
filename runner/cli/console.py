"""Write to stdout and stderr, masking secrets and neutralising terminal and CI commands."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.errors import BatonError

if TYPE_CHECKING:
    from providers.log import Log
    from runner.process.buffered_writer import BufferedWriter
    from runner.project.project import Project
    from runner.secrets.masker import Masker

STALL_SECONDS = 3.0  # at exit, stop waiting for a reader that reads nothing for this long
INTERRUPTED_SECONDS = 1.0  # the longest wait at exit after a signal
# The credentials in a URL, and the value of an authentication header.
_CREDENTIAL = r"(?i)(?<=://)[^/\s]+(?=@)|((?:authorization|-token): ?)(?:[a-z]{5,6} )?\S+"


class Console:
    def __init__(self, env: Mapping[str, str], *, as_json: bool) -> None:
        self.env = env
        self.as_json = as_json
        self.verbose = False
        self.project: Project | None = None  # once it is open
        self.knows_secrets = False  # whether `masker` has the project's secrets
        self._result_is_queued = False

    @cached_property
    def masker(self) -> Masker:
        """A masker for the environment's secrets. `load_secrets` replaces it."""
        from runner.secrets.masker import Masker
        from runner.secrets.sources import SecretSources

        return Masker(SecretSources(self.env).secrets())

    @cached_property
    def log(self) -> Log:
        """The stderr log, for text that is already masked. A CI job sets its forge's log."""
        from providers.provider import GENERIC

        return GENERIC.open_log(self.write_error)

    @property
    def can_know_secrets(self) -> bool:
        return self.project is not None

    def mask(self, text: str, *, is_debug: bool = False) -> str:
        """Mask a log message, including project secrets that the command has not loaded yet.

        Debug text quotes raw arguments, so anything that looks like a credential is removed too.
        """
        masker = self._early_masker if self.project and not self.knows_secrets else self.masker
        if not is_debug:
            return masker.text(text)
        return re.sub(_CREDENTIAL, r"\1<REDACTED>", masker.for_logs.text(text))

    @cached_property
    def _early_masker(self) -> Masker:
        from copy import copy

        from runner.secrets.masker import Masker

        assert self.project
        try:
            # Use a copy: once a project has read its files, it can no longer change folder.
            secrets = copy(self.project).secrets()
        except (BatonError, OSError):  # the command reports this if it needs the secrets
            return self.masker
        return Masker(secrets.secrets(), secrets.log_secrets())

    def message(self, text: str) -> None:
        """Write a line to stderr, bypassing `logging`. For questions and the final error."""
        self.log.text(self.masker.text(text) + "\n")

    def show(self, text: str) -> None:
        """Print a result as text. The caller masks its parts, so ids and paths stay intact."""
        from providers.sanitize import sanitize_text

        self.write(sanitize_text(text).encode(errors="replace") + b"\n")

    def patch(self, patch: bytes) -> None:
        """Print a masked diff. A pipe gets the exact bytes, so that the patch applies."""
        if sys.stdout.isatty():
            self.show(patch.decode(errors="replace").removesuffix("\n"))
        else:
            self.write(patch)

    def data(self, data: Any) -> None:
        """Print an already masked result as JSON."""
        self._print_json({"data": data})

    def result(self, data: Any, text: str | Callable[[], str]) -> None:
        """Print `data` under --json, and otherwise `text`, which may be built lazily."""
        if self.as_json:
            self.data(data)
        else:
            self.show(text if isinstance(text, str) else text())

    def report_error(self, error: BatonError) -> None:
        if self.as_json:
            message = self.masker.text(error.message)
            self._print_json({"error": {"code": error.code, "message": message}})
        else:
            self.message(f"baton: {error.code}: {error.message}")

    def write(self, data: bytes) -> None:
        """Write to stdout, after any queued stderr output that goes to the same reader."""
        writer = vars(self).get("_stderr_writer")
        if writer and not writer.drain(at_most=0.05) and _streams_share_a_reader():
            if writer.has_room(len(data)):
                writer.write(data)
                self._result_is_queued = True
                return
            writer.drain()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def write_error(self, text: str) -> None:
        """Write to stderr without blocking, so that a stalled reader cannot hold up a run."""
        data = text.encode(errors="replace")
        if self._stderr_writer:
            self._stderr_writer.write(data)
        elif sys.stderr:
            with suppress(OSError):
                sys.stderr.buffer.write(data)
                sys.stderr.buffer.flush()

    def close(self, *, interrupted: bool) -> None:
        """Flush stderr. Wait indefinitely, as for a pager, only if the result is in the queue."""
        if writer := vars(self).pop("_stderr_writer", None):
            try:
                if interrupted:
                    writer.drain(at_most=INTERRUPTED_SECONDS)
                else:
                    writer.drain(stall=float("inf") if self._result_is_queued else STALL_SECONDS)
            finally:
                writer.close()

    @cached_property
    def _stderr_writer(self) -> BufferedWriter | None:
        """A non-blocking writer for stderr, or None if writing to it cannot block."""
        try:
            fd = sys.stderr.fileno()
        except (AttributeError, OSError):  # closed, or replaced by a caller of `runner.main`
            return None
        from runner.process.buffered_writer import BufferedWriter

        return None if stat.S_ISREG(os.fstat(fd).st_mode) else BufferedWriter(fd)

    def _print_json(self, envelope: dict[str, Any]) -> None:
        import json

        # GitHub's runner obeys `##[` anywhere in a line.
        text = json.dumps(envelope, ensure_ascii=False).replace("##[", "#\\u0023[")
        self.write(text.encode(errors="replace") + b"\n")


def _streams_share_a_reader() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        return False
