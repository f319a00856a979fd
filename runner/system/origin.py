"""The remote `origin`, as it was configured before any step ran."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.system.git import joined, words
from runner.system.git_pin import Pinned, without_credentials
from runner.system.process import Completed

_PASSING_FAULT = (
    r"(?i)(error:|HTTP) (408|429|5\d\d)\b|could not resolve|(failed|couldn't|unable) to connect"
    r"|connection (reset|refused|closed|timed out)|timed out|early EOF|empty reply|broken pipe"
    r"|unexpected disconnect|hung up unexpectedly|temporar|\.lock': File exists"
    r"|shallow file has changed"
)
_LASTING_FAULT = r"(?i)(error:|HTTP) (40[0-4]|413|422)\b|authentication failed|permission|declined"


class UnreachableError(BatonError):
    """A passing fault has outlasted every try."""


class Pushed(NamedTuple):
    """What became of one ref."""

    ok: bool
    stale: bool = False  # its lease, or a fast-forward, did not hold: someone else moved it
    reason: str = ""  # git's and the remote's own words


class Origin:
    def __init__(
        self, pinned: Pinned, *, time_limit: float = 600, pauses: Sequence[float] = (1, 4)
    ) -> None:
        """`time_limit` bounds each try, and `pauses` are the waits before the further ones."""
        self.git = pinned.git
        self.url = without_credentials(pinned.setting("remote.origin.url") or "")
        self.exists = bool(self.url)
        self._shallow = pinned.common_dir / "shallow"
        self._time_limit = time_limit
        self._pauses = pauses
        self._fetching = asyncio.Lock()

    @property
    def shallow(self) -> bool:
        return self._shallow.exists()

    def boundary(self) -> set[str]:
        """The commits whose parents a shallow clone lacks."""
        return set(self._shallow.read_text().split()) if self.shallow else set()

    async def ls_remote(self, *patterns: str) -> dict[str, str]:
        """Full ref name -> commit. Raises `git_failed` if origin cannot be read."""
        only_heads = patterns and all(name.startswith("refs/heads/") for name in patterns)
        options = ["--heads"] if only_heads else []
        listing = await self.run("ls-remote", *options, "origin", *patterns)
        rows = (line.split("\t") for line in os.fsdecode(listing).split("\n") if line)
        return {ref: commit for commit, ref in rows}

    async def fetch(self, *refspecs: str, depth: int = 0, deepen: int = 0) -> None:
        """Fetch commits or refs. Only a ref that a refspec names after its colon is written.

        `depth` and `deepen` count only in a clone that is already shallow.
        """
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        # As one pack, or a fetch that is cut short leaves a commit that lacks its files.
        options.append("--keep")
        async with self._fetching:
            if (depth or deepen) and self.shallow:
                options.append(f"--depth={depth}" if depth else f"--deepen={deepen}")
            # When history becomes whole, git removes the stand-in's link, not the file behind it.
            link = Path(self.git.env["GIT_COMMON_DIR"], "shallow")
            linked = (depth or deepen) and link.exists()
            try:
                await self.run(
                    "fetch",
                    *options,
                    "--refmap=",
                    "--stdin",
                    "origin",
                    stdin=joined(refspecs, "\n"),
                )
            finally:
                if linked and link.parent.exists() and not link.is_symlink():
                    self._shallow.unlink(missing_ok=True)
                    link.symlink_to(self._shallow)

    async def push(
        self,
        updates: Mapping[str, str | None],
        *,
        leases: Mapping[str, str | None] | None = None,
        atomic: bool = False,
    ) -> dict[str, Pushed]:
        """Set each full ref name to a commit, or delete it for None. A refusal is a result.

        Only a ref in `leases` can move other than forward, and only from the commit given there,
        where None means that it must not exist.
        """
        if not updates:
            return {}
        options = ["--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
        options += ["--atomic"] if atomic else []
        options += [f"--force-with-lease={ref}:{old or ''}" for ref, old in (leases or {}).items()]
        refspecs = [f"{commit or ''}:{ref}" for ref, commit in updates.items()]
        done = await self.attempt("push", *options, "origin", *refspecs)
        lines = without_credentials(done.stderr.decode(errors="replace")).splitlines()
        said = "\n".join(line.rstrip() for line in lines if not line.startswith("hint:"))
        results: dict[str, Pushed] = {}
        for line in os.fsdecode(done.stdout).split("\n"):
            if line.count("\t") >= 2:
                flag, refspec, summary = line.split("\t", 2)
                ref = refspec.partition(":")[2]
                if flag == "!":
                    stale = re.search("stale info|fetch first|non-fast-forward", summary)
                    raced = re.search(f"'{re.escape(ref)}': (is at|reference already exists)", said)
                    results[ref] = Pushed(False, bool(stale or raced), f"{summary}\n{said}".strip())
                else:
                    results.setdefault(ref, Pushed(True))
        return {ref: results.get(ref, Pushed(False, reason=said)) for ref in updates}

    async def run(self, *args: str, stdin: bytes = b"") -> bytes:
        """As `attempt`, but a failure is `git_failed`."""
        done = await self.attempt(*args, stdin=stdin)
        if done.returncode:
            said = without_credentials(words(done))
            kind = UnreachableError if _is_passing(said) else BatonError
            raise kind(Code.GIT_FAILED, f"git {args[0]} failed for {self.url}: {said}")
        return done.stdout

    async def attempt(self, *args: str, stdin: bytes = b"") -> Completed:
        """A git call that talks to origin: limited in time, and repeated on a passing fault."""
        if not self.exists:
            raise BatonError(Code.GIT_FAILED, "This repository has no remote named origin.")
        pauses = list(self._pauses)
        while True:
            try:
                async with asyncio.timeout(self._time_limit):
                    done = await self.git.attempt(*args, stdin=stdin)
            except TimeoutError:
                done = Completed(1, b"", f"timed out after {self._time_limit:g} seconds".encode())
            if not (done.returncode and pauses and _is_passing(words(done))):
                return done
            await asyncio.sleep(pauses.pop(0))


def _is_passing(said: str) -> bool:
    return bool(re.search(_PASSING_FAULT, said)) and not re.search(_LASTING_FAULT, said)
