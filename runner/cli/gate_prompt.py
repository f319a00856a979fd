"""Ask the user at the terminal to answer a gate."""

import asyncio
import logging
import os
import sys
import termios
from contextlib import suppress

from runner.cli.console import Console
from runner.engine.controls import Question, Response
from runner.errors import Code
from runner.skill.invoke import Caller
from runner.views.progress import Progress, step_label
from runner.views.question import reveal_hidden
from runner.views.summary_text import wrap_text

logger = logging.getLogger(__name__)


def has_terminal() -> bool:
    # Require the foreground: a background process is suspended when it reads the terminal.
    try:
        return os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class TerminalAsker:
    def __init__(self, console: Console, progress: Progress, user: str) -> None:
        self._console, self._progress, self._user = console, progress, user

    async def __call__(self, question: Question) -> Response | None:
        """Ask the question. Return None at end of input, which leaves the gates waiting."""
        caller = Caller.of(self._console.env)
        if question["required"] and caller.sign:  # an agent's shell may have a terminal too
            logger.warning(f"{Code.AGENT_IN_PATH}: {caller.refusal_at(question['step'])}")
            return None
        async with self._progress.terminal():
            _discard_input()  # earlier keystrokes must not approve anything
            try:
                return await self._ask(question)
            except asyncio.CancelledError:
                self._console.message("\nThe question is withdrawn.")
                raise
            finally:
                _discard_input()  # a partial answer must not reach the shell
                self._console.message("")

    async def _ask(self, question: Question) -> Response | None:
        console, options, default = self._console, question["options"], question["default"]
        name = step_label(question["step"], question["pass"])
        # Mask before wrapping, which could split a secret over two lines.
        asked = reveal_hidden(console.masker.text(f"? {name} asks: {question['message'].strip()}"))
        enter = f"Enter means {default}. " if default else ""
        console.message("\n" + "\n".join(wrap_text(asked, "  ")).lstrip())
        console.message(f"  {enter}A note may follow the answer. Ctrl-D leaves it for later.")
        while True:
            console.log.text(f"  {' / '.join(options)} > ")
            line = await _read_line()
            if not line.endswith("\n"):
                console.message("")
                return None
            word, _, note = line.strip().partition(" ")
            if choice := _match_option(word.rstrip(",:"), options) if word else default:
                note = console.masker.text(note.strip())
                return Response(choice, "terminal", self._user, note or None)
            console.message(f"  Type {' or '.join(options)}.")


def _match_option(word: str, options: list[str]) -> str | None:
    """Return the one option that `word` matches: exactly, else ignoring case, else as a prefix."""
    folded = word.casefold()
    matches = (
        [option for option in options if option == word]
        or [option for option in options if option.casefold() == folded]
        or [option for option in options if option.casefold().startswith(folded)]
    )
    return matches[0] if word and len(matches) == 1 else None


def _discard_input() -> None:
    with suppress(termios.error):  # the terminal has hung up
        termios.tcflush(0, termios.TCIFLUSH)


async def _read_line() -> str:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(0)
    try:
        return os.read(0, 65536).decode(sys.stdin.encoding, errors="replace")
    except OSError:
        return ""
