"""The remote `origin`, as it was configured before any step ran."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError
from runner.git.client import joined, words
from runner.git.config import PinnedConfig, without_credentials
from runner.git.errors import (
    FailureKind,
    OriginError,
    classify,
    classify_rejection,
    failure_of,
    origin_error,
    with_hint,
)
from runner.process.spawn import Completed

# Git's and git-lfs's progress meters, which are asked for only as a sign of life.
_PROGRESS = (
    rb"(?m)(^|(?<=\r))(remote: )?(\w+( \w+)* (objects|deltas|connectivity): +\d"
    rb"|Delta compression using|Total \d+ \(delta).*?(\r|\n|\Z)"
)


class Pushed(NamedTuple):
    """What became of one ref."""

    ok: bool
    failure: FailureKind | None = None
    reason: str = ""  # git's and the remote's own words

    @property
    def stale(self) -> bool:
        return self.failure is FailureKind.STALE

    @property
    def refused(self) -> bool:
        return bool(self.failure and self.failure.is_refusal)

    @classmethod
    def failed_by(cls, error: BatonError) -> "Pushed":
        return cls(False, failure_of(error), error.message)


class Origin:
    def __init__(
        self, pinned: PinnedConfig, *, time_limit: float = 600, pauses: Sequence[float] = (1, 4)
    ) -> None:
        """A try ends after `time_limit` seconds without progress. `pauses` come between tries."""
        self.git = pinned.git
        self.url = without_credentials(pinned.setting("remote.origin.url") or "")
        self.exists = bool(self.url)
        self.refuses_credentials = False  # since the last push that it took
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
        return _refs_in(listing)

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
        results: dict[str, Pushed] = {}
        todo, pauses, in_doubt = dict(updates), list(self._pauses), set[str]()
        while todo:
            results |= await self._push_once(todo, leases or {}, atomic)
            again = [ref for ref in todo if results[ref].failure is FailureKind.TRANSIENT]
            in_doubt.update(todo if atomic and again else again)
            doomed = atomic and any(each.stale or each.refused for each in results.values())
            if doomed or not (again and pauses):
                break
            todo = todo if atomic else {ref: updates[ref] for ref in again}
            await asyncio.sleep(pauses.pop(0))
        landed = await self._landed({ref: updates[ref] for ref in in_doubt if not results[ref].ok})
        return results | dict.fromkeys(landed, Pushed(True))

    async def _push_once(
        self, updates: Mapping[str, str | None], leases: Mapping[str, str | None], atomic: bool
    ) -> dict[str, Pushed]:
        options = ["--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
        options += ["--progress", "--atomic"] if atomic else ["--progress"]
        options += [f"--force-with-lease={ref}:{old or ''}" for ref, old in leases.items()]
        refspecs = [f"{commit or ''}:{ref}" for ref, commit in updates.items()]
        done = await self._call("push", *options, "origin", *refspecs)
        lines = without_credentials(done.stderr.decode(errors="replace")).splitlines()
        said = "\n".join(line.rstrip() for line in lines if not line.startswith("hint:"))
        results: dict[str, Pushed] = {}
        for line in os.fsdecode(done.stdout).split("\n"):
            if line.count("\t") >= 2:
                flag, refspec, summary = line.split("\t", 2)
                ref = refspec.partition(":")[2]
                if flag == "!":
                    failure = classify_rejection(ref, summary, said)
                    results[ref] = _failed(failure, f"{summary}\n{said}".strip())
                else:
                    results.setdefault(ref, Pushed(True))
        return {ref: results.get(ref) or _failed(classify(said), said) for ref in updates}

    async def _landed(self, updates: Mapping[str, str | None]) -> list[str]:
        """The refs that origin has as asked, although it reported an error."""
        if not updates:
            return []
        done = await self._call("ls-remote", "origin", *updates)
        tips = _refs_in(done.stdout)
        return [ref for ref in updates if not done.returncode and tips.get(ref) == updates[ref]]

    async def run(self, *args: str, stdin: bytes = b"") -> bytes:
        """As `attempt`, but a failure is an `OriginError`."""
        done = await self.attempt(*args, stdin=stdin)
        if done.returncode:
            said = without_credentials(words(done))
            raise origin_error(f"git {args[0]} failed for {self.url}", said)
        return done.stdout

    async def attempt(self, *args: str, stdin: bytes = b"") -> Completed:
        """A git call that talks to origin: limited in time, and repeated on a transient error."""
        pauses = list(self._pauses)
        while True:
            done = await self._call(*args, stdin=stdin)
            if not (done.returncode and pauses and classify(words(done)) is FailureKind.TRANSIENT):
                return done
            await asyncio.sleep(pauses.pop(0))

    async def _call(self, *args: str, stdin: bytes = b"") -> Completed:
        if not self.exists:
            raise OriginError(FailureKind.REFUSED, "This repository has no remote named origin.")
        clock, limit = asyncio.get_running_loop().time, self._time_limit

        def on_progress(_: bytes) -> None:
            if not silence.expired():
                silence.reschedule(clock() + limit)

        try:
            async with asyncio.timeout(limit) as silence:
                done = await self.git.attempt(
                    *args, stdin=stdin, env={"GIT_LFS_FORCE_PROGRESS": "1"}, on_output=on_progress
                )
        except TimeoutError:
            return Completed(1, b"", f"timed out after {limit:g} seconds of silence".encode())
        done = done._replace(stderr=re.sub(_PROGRESS, b"", done.stderr))
        if done.returncode:
            self.refuses_credentials |= classify(words(done)) is FailureKind.CREDENTIALS
        elif args[0] == "push":
            self.refuses_credentials = False
        return done


def _failed(failure: FailureKind, said: str) -> Pushed:
    return Pushed(False, failure, with_hint(failure, said))


def _refs_in(listing: bytes) -> dict[str, str]:
    rows = (line.split("\t") for line in os.fsdecode(listing).split("\n") if line)
    return {ref: commit for commit, ref in rows}
