"""Run the command that the arguments name, and turn errors and signals into exit statuses."""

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
from runner.cli.parser import PROTOCOL_COMMANDS, parse
from runner.errors import BatonError, Code, Exit

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # more than a short run makes


class _SignalInterrupt(KeyboardInterrupt):
    """A termination signal. asyncio propagates KeyboardInterrupt, and then cancels its tasks."""


def dispatch(argv: Sequence[str] | None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    env = dict(os.environ)  # a copy, because os.environ decodes a variable on every read
    console = Console(env, as_json="--json" in own or not PROTOCOL_COMMANDS.isdisjoint(own[:1]))
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 (closed, as by `>&-`)
    if argv is None:  # Baton owns the process, so skip garbage collection at exit
        atexit.register(gc.freeze)
        # Pydantic would search every installed package. Steps get `env`, which lacks this.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    status: int = Exit.SIGNALLED + signal.SIGINT  # stays so if the command is interrupted
    try:
        with _raise_on_signals(), _infrequent_gc(restore=argv is not None):
            try:
                status = _run_and_report(arguments, console)
            finally:
                console.close(interrupted=status > Exit.SIGNALLED)
    except _SignalInterrupt as signalled:
        return Exit.SIGNALLED + int(signalled.args[0])
    except KeyboardInterrupt:
        return Exit.SIGNALLED + signal.SIGINT
    return status


@contextmanager
def _raise_on_signals() -> Iterator[None]:
    """Raise on a signal until a driver takes over. asyncio's handlers cannot end a stdin read."""

    def interrupt(number: int, _: object) -> None:
        raise _SignalInterrupt(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                previous[number] = signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _infrequent_gc(*, restore: bool) -> Iterator[None]:
    """Collect garbage less often: most objects (modules, a run's steps) live until exit."""
    previous = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *previous[1:])
    try:
        yield
    finally:
        if restore:  # this starts a collection
            gc.set_threshold(*previous)


def _run_and_report(arguments: list[str], console: Console) -> int:
    try:
        try:
            return _run(arguments, console)
        except SystemExit as system_exit:  # --help and --version
            return int(system_exit.code or 0)
        except BrokenPipeError:
            raise
        except Exception as error:
            console.report_error(_to_baton_error(error, arguments, console))
            sys.stdout.flush()
            return Exit.REFUSED
    except OSError as error:  # stdout cannot be written
        # Otherwise Python reports the error again when it flushes at exit.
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
        # asyncio would print an unmasked traceback.
        if isinstance(error := context.get("exception"), Exception):
            console.message(f"warning: {_to_baton_error(error, arguments, console).message}")

    async def main() -> int:
        asyncio.get_running_loop().set_exception_handler(on_stray_error)
        with logging_to(console):
            return int(await command.main(options, console) or Exit.OK)

    return asyncio.run(main())


def _forge_is_debugging(env: Mapping[str, str]) -> bool:
    """Whether the forge's debug switch is on. Ignored inside a step, to keep its log clean."""
    return "BATON_RUN" not in env and any(each.is_debugging(env) for each in PROVIDERS.values())


def _to_baton_error(error: Exception, arguments: list[str], console: Console) -> BatonError:
    """Return the error to report for an exception. For a bug, also write a crash log."""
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
    with suppress(Exception):  # a failure here must not hide the original error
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
