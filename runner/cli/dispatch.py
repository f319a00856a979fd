"""From arguments to an exit status. No exception gets past here."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from runner.cli.console import Console
from runner.cli.parser import PROTOCOL, parse
from runner.errors import BatonError, Code, Exit


def dispatch(argv: Sequence[str] | None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    console = Console(os.environ, as_json="--json" in own or not PROTOCOL.isdisjoint(own[:1]))
    try:
        return _run(arguments, console)
    except SystemExit as leaving:  # --help and --version
        return int(leaving.code or 0)
    except KeyboardInterrupt:
        return Exit.SIGNALLED + signal.SIGINT
    except BrokenPipeError:
        # Python would complain once more as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.SIGNALLED + signal.SIGPIPE
    except Exception as error:
        console.refuse(_explained(error, console))
        return Exit.REFUSED


def _run(arguments: list[str], console: Console) -> int:
    options = parse(arguments, os.environ)
    import asyncio

    command = import_module(f"runner.cli.{options.module}")
    status: int = asyncio.run(command.main(options, console))
    return status


def _explained(error: Exception, console: Console) -> BatonError:
    if isinstance(error, BatonError):
        return error
    if os.environ.get("BATON_DEBUG"):
        import traceback

        console.say("".join(traceback.format_exception(error)))
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return BatonError(Code.SYSTEM_ERROR, f"{where}{error.strerror or error}.")
    return BatonError(
        Code.INTERNAL_ERROR,
        f"Baton has a bug ({type(error).__name__}: {error}). What steps had reported is stored. "
        "Please report it, with the output of the same command under BATON_DEBUG=1.",
    )
