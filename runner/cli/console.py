"""Standard output and error. Text is masked here, and can command no terminal or CI runner."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.errors import BatonError

if TYPE_CHECKING:
    from providers.log import Log
    from runner.system.masker import Masker


class Console:
    def __init__(self, env: Mapping[str, str], *, as_json: bool) -> None:
        self.env = env
        self.as_json = as_json

    @cached_property
    def masker(self) -> Masker:
        """Knows the environment's secrets, until a project's keys replace it."""
        from runner.system.keys import Keys
        from runner.system.masker import Masker

        return Masker(Keys(self.env).secrets())

    @cached_property
    def log(self) -> Log:
        """Standard error, for text that is already masked. A CI job sets its platform's own."""
        from providers.log import open_log
        from providers.platforms import GENERIC

        return open_log(GENERIC, self.write_error)

    def say(self, text: str) -> None:
        """A line for the person, on standard error."""
        self.log.text(self.masker.text(text) + "\n")

    def show(self, text: str) -> None:
        """A command's result as text. It was built from masked parts, to spare ids and paths."""
        from providers.guard import plain

        self.write(plain(text).encode(errors="replace") + b"\n")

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
            self.say(f"baton: {error.code}: {error.message}")

    def write(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def write_error(self, text: str) -> None:
        # A reader that went away is no reason to drop a run: its logs are stored.
        with suppress(OSError):
            sys.stderr.buffer.write(text.encode(errors="replace"))
            sys.stderr.buffer.flush()

    def _envelope(self, envelope: dict[str, Any]) -> None:
        import json

        # GitHub's runner obeys `##[` anywhere in a line.
        text = json.dumps(envelope, ensure_ascii=False).replace("##[", "#\\u0023[")
        self.write(text.encode(errors="replace") + b"\n")
