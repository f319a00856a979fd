"""Standard output and error. Text is masked here, and can command no terminal or CI runner."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.errors import BatonError

if TYPE_CHECKING:
    from providers.log import Log
    from runner.process.buffered_writer import BufferedWriter
    from runner.project.project import Project
    from runner.secrets.masker import Masker

STALL_SECONDS = 3.0  # a reader that takes nothing for this long is not waited for
HURRIED_SECONDS = 1.0
# The login in a URL, and the value of a header that authenticates.
_CREDENTIAL = r"(?i)(?<=://)[^/\s]+(?=@)|((?:authorization|-token): ?)(?:[a-z]{5,6} )?\S+"


class Console:
    def __init__(self, env: Mapping[str, str], *, as_json: bool) -> None:
        self.env = env
        self.as_json = as_json
        self.verbose = False
        self.project: Project | None = None  # once it is open
        self.knows_secrets = False  # whether `masker` has the project's
        self._result_waits = False

    @cached_property
    def masker(self) -> Masker:
        """Knows the environment's secrets, until `learn_secrets` replaces it."""
        from runner.secrets.masker import Masker
        from runner.secrets.sources import SecretSources

        return Masker(SecretSources(self.env).secrets())

    @cached_property
    def log(self) -> Log:
        """Standard error, for text that is already masked. A CI job sets its platform's own."""
        from providers.provider import GENERIC

        return GENERIC.open_log(self.write_error)

    @property
    def can_know_secrets(self) -> bool:
        return self.project is not None

    def mask(self, text: str, *, is_debug: bool = False) -> str:
        """Mask a log message, also of project secrets that the command has not read yet.

        Debug text quotes raw arguments, so it also loses whatever has the form of a credential.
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
            # From a copy, because reading a project's files fixes which folder it uses.
            secrets = copy(self.project).secrets()
        except (BatonError, OSError):  # the command reports that, if it needs them
            return self.masker
        return Masker(secrets.secrets(), secrets.log_secrets())

    def message(self, text: str) -> None:
        """A line on standard error that bypasses `logging`: a question, or the final error."""
        self.log.text(self.masker.text(text) + "\n")

    def show(self, text: str) -> None:
        """A command's result as text. It was built from masked parts, to spare ids and paths."""
        from providers.sanitize import sanitize_text

        self.write(sanitize_text(text).encode(errors="replace") + b"\n")

    def patch(self, patch: bytes) -> None:
        """A masked diff: byte for byte into a pipe, so that it applies."""
        if sys.stdout.isatty():
            self.show(patch.decode(errors="replace").removesuffix("\n"))
        else:
            self.write(patch)

    def data(self, data: Any) -> None:
        """A command's result as JSON, already masked."""
        self._envelope({"data": data})

    def refuse(self, error: BatonError) -> None:
        if self.as_json:
            self._envelope(
                {"error": {"code": error.code, "message": self.masker.text(error.message)}}
            )
        else:
            self.message(f"baton: {error.code}: {error.message}")

    def write(self, data: bytes) -> None:
        """To standard output. Where standard error has the same reader, it keeps its turn."""
        errors = vars(self).get("_errors")
        if errors and not errors.drain(at_most=0.05) and _have_one_reader():
            if errors.has_room(len(data)):
                errors.write(data)
                self._result_waits = True
                return
            errors.drain()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def write_error(self, text: str) -> None:
        """Never waits. A reader that stalls or leaves holds up no run: the logs are stored."""
        data = text.encode(errors="replace")
        if self._errors:
            self._errors.write(data)
        elif sys.stderr:
            with suppress(OSError):
                sys.stderr.buffer.write(data)
                sys.stderr.buffer.flush()

    def close(self, *, hurried: bool) -> None:
        """Let standard error catch up. Only a result is worth waiting on a pager for."""
        if errors := vars(self).pop("_errors", None):
            try:
                if hurried:
                    errors.drain(at_most=HURRIED_SECONDS)
                else:
                    errors.drain(stall=float("inf") if self._result_waits else STALL_SECONDS)
            finally:
                errors.close()

    @cached_property
    def _errors(self) -> BufferedWriter | None:
        """None where no reader can stall it."""
        try:
            fd = sys.stderr.fileno()
        except (AttributeError, OSError):  # closed, or replaced by a caller of `runner.main`
            return None
        from runner.process.buffered_writer import BufferedWriter

        return None if stat.S_ISREG(os.fstat(fd).st_mode) else BufferedWriter(fd)

    def _envelope(self, envelope: dict[str, Any]) -> None:
        import json

        # GitHub's runner obeys `##[` anywhere in a line.
        text = json.dumps(envelope, ensure_ascii=False).replace("##[", "#\\u0023[")
        self.write(text.encode(errors="replace") + b"\n")


def _have_one_reader() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        return False
