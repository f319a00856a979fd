"""Runs git. Every call to it goes through here."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from pathlib import Path

from runner.git.crash_cleanup import ledger_of
from runner.git.errors import GitError
from runner.process.spawn import Command, Completed, Sink, capture, find, stream

Settings = list[tuple[str, str]]

# Every other GIT_ variable could point a call at another repository, or change what it prints.
_INHERITED = (
    *("GIT_ALLOW_PROTOCOL", "GIT_ASKPASS", "GIT_AUTHOR_", "GIT_CEILING_DIRECTORIES"),
    *("GIT_COMMITTER_", "GIT_CONFIG_", "GIT_DISCOVERY_", "GIT_EXEC_PATH", "GIT_HTTP_"),
    *("GIT_LFS_", "GIT_PROXY_", "GIT_SSH", "GIT_SSL_"),
)
_FIXED = {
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


def with_settings(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """The variables that add git settings to those that `env` already gives."""
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return added


def user_environment(env: Mapping[str, str]) -> dict[str, str]:
    """What git may see of the environment that Baton was started in."""
    kept = {k: v for k, v in env.items() if not k.startswith("GIT_") or k.startswith(_INHERITED)}
    return kept | _FIXED


def joined(items: Iterable[str], end: str = "\0") -> bytes:
    """A list for standard input."""
    return os.fsencode("".join(item + end for item in items))


def words(done: Completed) -> str:
    """What git said when it failed."""
    return (done.stderr or done.stdout).decode(errors="replace").strip()


class Git:
    """Calls git in one folder. It never prompts, and runs no hook or file monitor.

    Once steps run, use the one that `config.pin` gives: it also ignores any configuration
    that is written later.
    """

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.folder = folder
        self.ledger: Path | None = None  # see crash_cleanup.py
        self.env = user_environment(env)
        self.env |= with_settings(self.env, _OVERRIDES)

    def using(self, env: Mapping[str, str], folder: Path | None = None) -> "Git":
        """The same, with more variables or in another folder."""
        other = copy(self)
        other.folder, other.env = folder or self.folder, {**self.env, **env}
        return other

    async def attempt(
        self,
        *args: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        on_output: Sink | None = None,
    ) -> Completed:
        """Call git, whatever its exit status."""
        ledger = ledger_of(self.ledger, args[0]) if self.ledger else None
        return await capture(self._command(args, stdin, env), ledger, on_output)

    async def run(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> bytes:
        """Call git and give its output. A failure is `git_failed`, in git's words."""
        done = await self.attempt(*args, stdin=stdin, env=env)
        if done.returncode:
            raise self.failure(args[0], done)
        return done.stdout

    async def text(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> str:
        """As `run`, decoded and without the last line end."""
        return os.fsdecode(await self.run(*args, stdin=stdin, env=env)).removesuffix("\n")

    async def items(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> list[str]:
        """As `run`, for a call that was given `-z`."""
        return os.fsdecode(await self.run(*args, stdin=stdin, env=env)).split("\0")[:-1]

    async def pipe(self, *args: str, into: Callable[[bytes], object], stdin: bytes = b"") -> None:
        """As `run`, for output that may be too large to hold."""
        errors = bytearray()

        def on_output(chunk: bytes) -> None:
            into(chunk)

        status = await stream(self._command(args, stdin, None), on_output, errors.extend)
        if status:
            raise self.failure(args[0], Completed(status, b"", bytes(errors)))

    def failure(self, verb: str, done: Completed) -> GitError:
        """The classified error for a call that failed."""
        return GitError(f"git {verb} failed in {self.folder}: {words(done)}", words(done))

    def _command(
        self, args: tuple[str, ...], stdin: bytes, env: Mapping[str, str] | None
    ) -> Command:
        given = {**self.env, **(env or {})}
        program = find("git", given.get("PATH", os.defpath)) or "git"
        return Command([program, *args], self.folder, given, stdin)
