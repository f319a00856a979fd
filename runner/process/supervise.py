"""Runs every child process: starts it, streams its output, and stops what it leaves running."""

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

STOP_GRACE = 5.0  # seconds from SIGTERM to SIGKILL. The limits in driver/shutdown.py allow for it.
LEFTOVER_GRACE = 0.5  # the same, for processes that a finished step left running
FLUSH_GRACE = 0.2  # time for a filter such as `> >(tee log)` to write the step's last lines


class Leftovers(NamedTuple):
    """The processes that a command has left running. What they print is read and dropped."""

    tree: ProcessTree
    resources: ExitStack

    def are_running(self) -> bool:
        return self.tree.is_running()

    async def stop(self) -> None:
        with self.resources:
            await self.tree.stop(LEFTOVER_GRACE)


class Command(NamedTuple):
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    stdin: bytes | int | None = None  # input data, or a descriptor that the caller closes
    terminal: bool = False  # attach the user's terminal; the sinks then receive nothing
    keep: Callable[[Leftovers], None] | None = None  # takes over what it leaves running
    on_leftovers: Callable[[], None] | None = None  # is told if that is stopped instead


class Completed(NamedTuple):
    returncode: int  # -N after signal N
    stdout: bytes
    stderr: bytes


Sink = Callable[[bytes], None]
Runner = Callable[[Command, Sink, Sink], Awaitable[int]]


async def capture(
    command: Command, pid_registry: Path | None = None, on_output: Sink | None = None
) -> Completed:
    """Run a short helper program and return its output. Its daemons (gpg-agent) keep running.

    Retry once if a CI runner's SIGTERM kills it, since it may be saving a finished step's work.
    """

    def collect(chunks: list[bytes], chunk: bytes) -> None:
        chunks.append(chunk)
        if on_output:
            on_output(chunk)

    for _ in range(2):
        stdout: list[bytes] = []
        stderr: list[bytes] = []
        on_stdout, on_stderr = partial(collect, stdout), partial(collect, stderr)
        tree = ProcessTree(pid_registry)
        returncode = await _run(command, on_stdout, on_stderr, tree, stop_leftovers=False)
        if returncode != -signal.SIGTERM:
            break
    return Completed(returncode, b"".join(stdout), b"".join(stderr))


async def stream(
    command: Command, on_stdout: Sink, on_stderr: Sink, pid_registry: Path | None = None
) -> int:
    """Run a step, then stop what it left running. Return its exit status, or -N after signal N.

    `pid_registry` is a folder, created on demand, that lists running steps for `stop_orphans`.
    """
    return await _run(command, on_stdout, on_stderr, ProcessTree(pid_registry), stop_leftovers=True)


async def _run(
    command: Command, on_stdout: Sink, on_stderr: Sink, tree: ProcessTree, *, stop_leftovers: bool
) -> int:
    with ExitStack() as stack:
        stack.callback(tree.forget)
        pipes = stack.enter_context(Pipes())
        if command.terminal:
            streams = stack.enter_context(_terminal())
        else:
            source = command.stdin or subprocess.DEVNULL
            stdin = pipes.feed(source) if isinstance(source, bytes) else source
            streams = (stdin, pipes.collect(on_stdout), pipes.collect(on_stderr))
        process = _start(command, streams, tree)
        is_left = False
        try:
            pipes.start_reading()
            await pipes.until_exit(process.pid)
            if stop_leftovers:
                await pipes.until_closed(FLUSH_GRACE)
                is_left = tree.is_running()
            if is_left and not command.keep:
                await tree.stop(LEFTOVER_GRACE)
        except BaseException:
            await tree.stop(STOP_GRACE)
            raise
        finally:
            process.poll()
            pipes.drain()
        if is_left and command.keep:
            tree.forget_root()
            pipes.discard_output()
            command.keep(Leftovers(tree, stack.pop_all()))
        elif is_left and command.on_leftovers:
            command.on_leftovers()
        pipes.raise_sink_error()
        return process.wait()


def _start(
    command: Command, streams: tuple[int, int, int], tree: ProcessTree
) -> subprocess.Popen[bytes]:
    try:
        with tree.marking(command.env) as env:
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
        raise _spawn_error(command, error) from error
    tree.set_root(process.pid)
    return process


def _spawn_error(command: Command, error: OSError | ValueError) -> BatonError:
    if isinstance(error, OSError) and error.errno != errno.E2BIG:
        why = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        return BatonError(Code.SYSTEM_ERROR, f"Cannot start {command.argv[0]}. {why}.", cause=error)
    parts = {f"The variable {name}": value for name, value in command.env.items()}
    parts["The command"] = " ".join(command.argv)
    if isinstance(error, OSError):
        name = max(parts, key=lambda name: len(parts[name]))
        cause = f"{name} has {len(parts[name]):,} characters, which is too much"
    else:
        name = next((name for name in parts if not _is_valid_arg(parts[name])), "A variable's name")
        cause = f"{name} holds a NUL or another character that is impossible"
    return BatonError(
        Code.ENV_TOO_LARGE, f"{cause} for the system to pass to a process. Pass it in a file."
    )


def _is_valid_arg(value: str) -> bool:
    try:
        return b"\0" not in os.fsencode(value)
    except UnicodeError:
        return False


@contextmanager
def _terminal() -> Iterator[tuple[int, int, int]]:
    """Yield the terminal's descriptors, then restore its modes: a killed TUI leaves them raw."""
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield 0, 1 if os.isatty(1) else 2, 2  # a redirected stdout is reserved for --json
    finally:
        if modes:
            with suppress(termios.error):  # the terminal has hung up
                termios.tcsetattr(0, termios.TCSANOW, modes)


@lru_cache(maxsize=8)
def find(program: str, path: str) -> str | None:
    """Return a program's absolute path on `path`. Cached, since every step looks up its shell."""
    found = shutil.which(program, path=path)
    return found and str(Path(found).absolute())
