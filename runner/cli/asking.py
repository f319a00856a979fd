"""Asking the person at the terminal."""

import asyncio
import os
import sys
import termios

from runner.cli.console import Console
from runner.engine.controls import Question, Response
from runner.views.progress import Progress, label


def has_terminal() -> bool:
    # A job in the background would be stopped by its first read.
    try:
        return os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class TerminalAsker:
    def __init__(self, console: Console, progress: Progress, person: str) -> None:
        self._console, self._progress, self._person = console, progress, person

    async def __call__(self, question: Question) -> Response | None:
        """None once the person closes the input, which leaves the gates waiting."""
        options, default = question["options"], question["default"]
        shown = "/".join(f"[{option}]" if option == default else option for option in options)
        async with self._progress.terminal():
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed earlier approves nothing
            self._console.say(f"{label(question['step'], question['pass'])}: {question['message']}")
            while True:
                self._console.log.text(f"{shown}, then any note; Ctrl-D answers later: ")
                line = await _read_line()
                if not line:
                    self._console.say("")
                    return None
                word, _, note = line.strip().partition(" ")
                if choice := _meant(word, options) if word else default:
                    note = self._console.masker.text(note.strip())
                    return Response(choice, "terminal", self._person, note or None)


def _meant(word: str, options: list[str]) -> str | None:
    fitting = [option for option in options if option.casefold().startswith(word.casefold())]
    return word if word in options else fitting[0] if len(fitting) == 1 else None


async def _read_line() -> str:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(0)
    return os.read(0, 65536).decode(sys.stdin.encoding, errors="replace")
