"""The `Git` class, through which every git subprocess is started."""

import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import TypeVar

from runner.git.crash_cleanup import registry_for_call
from runner.git.errors import GitError
from runner.process.supervise import Command, Completed, Sink, capture, find, stream

logger = logging.getLogger(__name__)

GitSettings = list[tuple[str, str]]
_Result = TypeVar("_Result", Completed, int)
_ExtraEnv = Mapping[str, str] | None

# Other GIT_ variables are dropped: they could select another repository or change git's output.
_INHERITED_PREFIXES = (
    *("GIT_ALLOW_PROTOCOL", "GIT_ASKPASS", "GIT_AUTHOR_", "GIT_CEILING_DIRECTORIES"),
    *("GIT_COMMITTER_", "GIT_CONFIG_", "GIT_DISCOVERY_", "GIT_EXEC_PATH", "GIT_HTTP_"),
    *("GIT_LFS_", "GIT_PROXY_", "GIT_SSH", "GIT_SSL_"),
)
_FIXED_ENV = {
    "GCM_INTERACTIVE": "never",
    "GIT_EDITOR": "true",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
    "SSH_ASKPASS_REQUIRE": "never",
}
_OVERRIDES = [
    ("core.hookspath", os.devnull),
    ("core.fsmonitor", "false"),
    ("core.packedrefstimeout", "10000"),  # milliseconds, for locks that all refs share
    ("reftable.locktimeout", "10000"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("submodule.recurse", "false"),
]


def config_env(env: Mapping[str, str], settings: GitSettings) -> dict[str, str]:
    """Return GIT_CONFIG_* variables that append `settings` to those already in `env`."""
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return added


def user_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return the user's environment, filtered for git and with prompts turned off."""
    kept = {
        k: v
        for k, v in env.items()
        if not k.startswith("GIT_") or k.startswith(_INHERITED_PREFIXES)
    }
    return kept | _FIXED_ENV


def encode_items(items: Iterable[str], end: str = "\0") -> bytes:
    """Encode items for git's standard input, each terminated by `end`."""
    return os.fsencode("".join(item + end for item in items))


def error_output(done: Completed) -> str:
    """Return the error text of a failed call: its stderr, or else its stdout."""
    return (done.stderr or done.stdout).decode(errors="replace").strip()


async def _traced(args: tuple[str, ...], call: Awaitable[_Result]) -> _Result:
    """Await a git call, and log it. The arguments are not quoted, which could hide a secret."""
    if not logger.isEnabledFor(logging.DEBUG):
        return await call
    began, outcome, error = time.monotonic(), "stopped", ""
    try:
        result = await call
        outcome = f"exit {result if isinstance(result, int) else result.returncode}"
        if not isinstance(result, int) and result.returncode and result.stderr:
            error = f": {error_output(result)}"
        return result
    finally:
        seconds = time.monotonic() - began
        logger.debug("git %s: %s in %.3f s%s", " ".join(args), outcome, seconds, error)


class Git:
    """Runs git in one folder, with prompts, hooks and the file monitor disabled.

    Once steps run, use the instance from `config.pin`, which also ignores later config changes.
    """

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.folder = folder
        self.pid_registry: Path | None = None  # records running calls: see crash_cleanup.py
        self.env = user_environment(env)
        self.env |= config_env(self.env, _OVERRIDES)

    def using(self, env: Mapping[str, str], folder: Path | None = None) -> "Git":
        """Return a copy with extra environment variables, and optionally another folder."""
        other = copy(self)
        other.folder, other.env = folder or self.folder, {**self.env, **env}
        return other

    async def attempt(
        self, *args: str, stdin: bytes = b"", env: _ExtraEnv = None, on_output: Sink | None = None
    ) -> Completed:
        """Run git and return the result, without raising on a non-zero exit status."""
        pid_registry = registry_for_call(self.pid_registry, args[0]) if self.pid_registry else None
        command = self._command(args, stdin, env)
        return await _traced(args, capture(command, pid_registry, on_output))

    async def run(self, *args: str, stdin: bytes = b"", env: _ExtraEnv = None) -> bytes:
        """Run git and return its stdout. Raises `GitError` on failure."""
        done = await self.attempt(*args, stdin=stdin, env=env)
        if done.returncode:
            raise self.failure(args[0], done)
        return done.stdout

    async def text(self, *args: str, stdin: bytes = b"", env: _ExtraEnv = None) -> str:
        """Like `run`, but decode the output and strip the final newline."""
        return os.fsdecode(await self.run(*args, stdin=stdin, env=env)).removesuffix("\n")

    async def items(self, *args: str, stdin: bytes = b"", env: _ExtraEnv = None) -> list[str]:
        """Like `run`, but split the NUL-terminated output of a `-z` command."""
        return os.fsdecode(await self.run(*args, stdin=stdin, env=env)).split("\0")[:-1]

    async def pipe(self, *args: str, into: Callable[[bytes], object], stdin: bytes = b"") -> None:
        """Like `run`, but stream stdout to `into` instead of holding it in memory."""
        command, stderr = self._command(args, stdin, None), bytearray()

        def on_output(chunk: bytes) -> None:
            into(chunk)

        status = await _traced(args, stream(command, on_output, stderr.extend))
        if status:
            raise self.failure(args[0], Completed(status, b"", bytes(stderr)))

    def failure(self, subcommand: str, done: Completed) -> GitError:
        """Return the classified error for a failed call."""
        return GitError(
            f"git {subcommand} failed in {self.folder}: {error_output(done)}", error_output(done)
        )

    def _command(self, args: tuple[str, ...], stdin: bytes, env: _ExtraEnv) -> Command:
        full_env = {**self.env, **(env or {})}
        program = find("git", full_env.get("PATH", os.defpath)) or "git"
        return Command([program, *args], self.folder, full_env, stdin)
