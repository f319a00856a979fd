"""From arguments to an exit status. No exception gets past here."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from providers.registry import PROVIDERS
from runner.cli.console import Console
from runner.cli.parser import PROTOCOL, parse
from runner.errors import BatonError, Code, Exit

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Signalled(KeyboardInterrupt):
    """asyncio lets this kind through, and then stops its tasks with their processes."""


def dispatch(argv: Sequence[str] | None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    env = dict(os.environ)  # which would decode every variable again for each step
    console = Console(env, as_json="--json" in own or not PROTOCOL.isdisjoint(own[:1]))
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 (closed, as by `>&-`)
    if argv is None:  # the process is Baton's own, and its exit need not search every object
        atexit.register(gc.freeze)
    status: int = Exit.SIGNALLED + signal.SIGINT  # unless it gets to answer
    try:
        with _raising_signals(), _collecting_seldom():
            try:
                status = _answer(arguments, console)
            finally:
                console.close(hurried=status > Exit.SIGNALLED)
    except _Signalled as signalled:
        return Exit.SIGNALLED + int(signalled.args[0])
    except KeyboardInterrupt:
        return Exit.SIGNALLED + signal.SIGINT
    return status


@contextmanager
def _raising_signals() -> Iterator[None]:
    """While no driver listens. asyncio's own way would not end a read of standard input."""

    def interrupt(number: int, _: object) -> None:
        raise _Signalled(number)

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                before[number] = signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Modules and a run's steps live to the end, and by default are searched again and again."""
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _answer(arguments: list[str], console: Console) -> int:
    try:
        try:
            return _run(arguments, console)
        except SystemExit as leaving:  # --help and --version
            return int(leaving.code or 0)
        except BrokenPipeError:
            raise
        except Exception as error:
            console.refuse(_explained(error, arguments, console))
            sys.stdout.flush()
            return Exit.REFUSED
    except OSError as error:  # standard output takes nothing
        # Python would complain once more as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return Exit.SIGNALLED + signal.SIGPIPE
        console.message(f"baton: {Code.SYSTEM_ERROR}: Cannot write its result: {error.strerror}.")
        return Exit.REFUSED


def _run(arguments: list[str], console: Console) -> int:
    options = parse(arguments, console.env)
    console.verbose = options.verbose or _forge_is_debugging(console.env)
    import asyncio

    from runner.views.log_handler import logging_to

    command = import_module(f"runner.cli.commands.{options.module}")

    def on_stray_error(_: object, context: dict[str, Any]) -> None:
        # asyncio would print a traceback, and unmasked.
        if isinstance(error := context.get("exception"), Exception):
            console.message(f"warning: {_explained(error, arguments, console).message}")

    async def main() -> int:
        asyncio.get_running_loop().set_exception_handler(on_stray_error)
        with logging_to(console):
            return int(await command.main(options, console))

    return asyncio.run(main())


def _forge_is_debugging(env: Mapping[str, str]) -> bool:
    """A Baton inside a step inherits the forge's switch, but must not trace into the step's log."""
    return "BATON_RUN" not in env and any(each.is_debugging(env) for each in PROVIDERS.values())


def _explained(error: Exception, arguments: list[str], console: Console) -> BatonError:
    """The error to report for an exception. A bug also leaves a crash log."""
    if isinstance(error, BatonError):
        return error
    if console.env.get("BATON_DEBUG"):
        import traceback

        console.message(console.mask("".join(traceback.format_exception(error)), is_debug=True))
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return BatonError(Code.SYSTEM_ERROR, f"{where}{error.strerror or error}.")
    summary = f"{type(error).__name__}: {error}"
    evidence = "the output of the same command under BATON_DEBUG=1"
    with suppress(Exception):  # nothing may hide the first error
        from runner.cli.crash_log import crash_report, write_crash_log

        summary = console.mask(summary, is_debug=True)
        report = console.mask(crash_report(error, arguments, console.env), is_debug=True)
        if console.verbose:  # in CI, the file is lost with the runner
            console.message(report)
        evidence = f"the log {write_crash_log(report, console.env)} (--verbose also prints it)"
    return BatonError(
        Code.INTERNAL_ERROR,
        f"Baton has a bug ({summary}). What steps had reported is stored. "
        f"Please report it, with {evidence}.",
    )
