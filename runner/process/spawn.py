"""The one door to processes: start one, carry its output, and leave nothing of it behind."""

import errno
import os
import shutil
import signal
import subprocess
import termios
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.process.pipes import Pipes
from runner.process.tree import ProcessTree

STOP_GRACE = 5.0  # seconds from SIGTERM to SIGKILL
LEFTOVER_GRACE = 0.5  # the same, for what a finished step left running
FLUSH_GRACE = 0.2  # for a filter such as `> >(tee log)` to pass on the step's last lines


class Command(NamedTuple):
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    stdin: bytes | int | None = None  # what it reads, or a descriptor that the caller closes
    terminal: bool = False  # it gets the person's terminal, and the sinks get nothing


class Completed(NamedTuple):
    returncode: int  # -N after signal N
    stdout: bytes
    stderr: bytes


Sink = Callable[[bytes], None]
Runner = Callable[[Command, Sink, Sink], Awaitable[int]]


async def capture(
    command: Command, ledger: Path | None = None, on_output: Sink | None = None
) -> Completed:
    """Run a short helper. A daemon that it starts on purpose, such as gpg-agent, may stay.

    One that a runner's SIGTERM ends is run once more, for it may be saving a finished step's work.
    """
    done = await _capture(command, ledger, on_output)
    if done.returncode == -signal.SIGTERM:
        return await _capture(command, ledger, on_output)
    return done


async def _capture(command: Command, ledger: Path | None, on_output: Sink | None) -> Completed:
    stdout: list[bytes] = []
    stderr: list[bytes] = []

    def keep(chunks: list[bytes], chunk: bytes) -> None:
        chunks.append(chunk)
        if on_output:
            on_output(chunk)

    family = ProcessTree(ledger)
    try:
        returncode = await _run(
            command, partial(keep, stdout), partial(keep, stderr), family, sweep=False
        )
    finally:
        family.forget()
    return Completed(returncode, b"".join(stdout), b"".join(stderr))


async def stream(
    command: Command, on_stdout: Sink, on_stderr: Sink, ledger: Path | None = None
) -> int:
    """Run a step, then stop what it left running. Gives its exit status, or -N after signal N.

    `ledger` is a folder, made on demand, that lists the running steps for `clear_leftovers`.
    """
    family = ProcessTree(ledger)
    try:
        return await _run(command, on_stdout, on_stderr, family, sweep=True)
    finally:
        family.forget()


async def _run(
    command: Command, on_stdout: Sink, on_stderr: Sink, family: ProcessTree, *, sweep: bool
) -> int:
    with ExitStack() as stack:
        pipes = stack.enter_context(Pipes())
        if command.terminal:
            streams = stack.enter_context(_terminal())
        else:
            given = command.stdin or subprocess.DEVNULL
            stdin = pipes.feed(given) if isinstance(given, bytes) else given
            streams = (stdin, pipes.collect(on_stdout), pipes.collect(on_stderr))
        process = _start(command, streams, family)
        try:
            pipes.started()
            await pipes.until_exit(process.pid)
            if sweep:
                await pipes.until_closed(FLUSH_GRACE)
                await family.stop(LEFTOVER_GRACE)
        except BaseException:
            await family.stop(STOP_GRACE)
            raise
        finally:
            process.poll()
            pipes.drain()
        pipes.check()
        return process.wait()


def _start(
    command: Command, streams: tuple[int, int, int], family: ProcessTree
) -> subprocess.Popen[bytes]:
    try:
        with family.marking(command.env) as env:
            process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=env,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                start_new_session=not command.terminal,
            )
    except (OSError, ValueError) as error:
        raise _refusal(command, error) from error
    family.begin(process.pid)
    return process


def _refusal(command: Command, error: OSError | ValueError) -> BatonError:
    if isinstance(error, OSError) and error.errno != errno.E2BIG:
        why = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        return BatonError(Code.SYSTEM_ERROR, f"Cannot start {command.argv[0]}. {why}.", cause=error)
    parts = {f"The variable {name}": value for name, value in command.env.items()}
    parts["The command"] = " ".join(command.argv)
    if isinstance(error, OSError):
        name = max(parts, key=lambda name: len(parts[name]))
        cause = f"{name} has {len(parts[name]):,} characters, which is too much"
    else:
        name = next((name for name in parts if not _passable(parts[name])), "A variable's name")
        cause = f"{name} holds a NUL or another character that is impossible"
    return BatonError(
        Code.ENV_TOO_LARGE, f"{cause} for the system to pass to a process. Pass it in a file."
    )


def _passable(value: str) -> bool:
    try:
        return b"\0" not in os.fsencode(value)
    except UnicodeError:
        return False


@contextmanager
def _terminal() -> Iterator[tuple[int, int, int]]:
    """Lend the terminal, and restore its modes, which a stopped full-screen program leaves raw."""
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield 0, 1 if os.isatty(1) else 2, 2  # a redirected standard output is kept for --json
    finally:
        if modes:
            with suppress(termios.error):  # the terminal has hung up
                termios.tcsetattr(0, termios.TCSANOW, modes)


@lru_cache(maxsize=8)
def find(program: str, path: str) -> str | None:
    """Where a program is on that PATH. It is looked for once, and not for each of many steps."""
    found = shutil.which(program, path=path)
    return found and str(Path(found).absolute())
