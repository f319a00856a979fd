"""Fetch from and push to `origin`, with timeouts and retries, using the pinned configuration."""

import asyncio
import os
import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Self

from runner.errors import BatonError
from runner.git.client import encode_items, error_output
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
from runner.process.supervise import Completed

# Progress output of git and git-lfs. It only resets the timeout, and is removed from messages.
_PROGRESS = (
    rb"(?m)(^|(?<=\r))(remote: )?(\w+( \w+)* (objects|deltas|connectivity): +\d"
    rb"|Delta compression using|Total \d+ \(delta).*?(\r|\n|\Z)"
)


class PushResult(NamedTuple):
    """The result of pushing one ref."""

    ok: bool
    failure: FailureKind | None = None
    reason: str = ""  # the output of git and the remote

    @property
    def stale(self) -> bool:
        return self.failure is FailureKind.STALE

    @property
    def refused(self) -> bool:
        return bool(self.failure and self.failure.is_refusal)

    @classmethod
    def from_error(cls, error: BatonError) -> Self:
        return cls(False, failure_of(error), error.message)


class FetchedRef(NamedTuple):
    commit: str
    at: int  # when it was committed, in Unix time


class Origin:
    def __init__(
        self, pinned: PinnedConfig, *, time_limit: float = 600, pauses: Sequence[float] = (1, 4)
    ) -> None:
        """A call times out after `time_limit` idle seconds. `pauses` are the retry delays."""
        self.git = pinned.git
        self.url = without_credentials(pinned.setting("remote.origin.url") or "")
        self.exists = bool(self.url)
        self.refuses_credentials = False  # reset by a successful push
        self._shallow_file = pinned.common_dir / "shallow"
        self._time_limit = time_limit
        self._pauses = pauses
        self._fetch_lock = asyncio.Lock()

    @property
    def shallow(self) -> bool:
        return self._shallow_file.exists()

    def boundary(self) -> set[str]:
        """Return the commits whose parents are missing from a shallow clone."""
        return set(self._shallow_file.read_text().split()) if self.shallow else set()

    async def ls_remote(self, *patterns: str) -> dict[str, str]:
        """Return the commit of each matching ref, by full name. Raises `OriginError`."""
        only_heads = patterns and all(name.startswith("refs/heads/") for name in patterns)
        options = ["--heads"] if only_heads else []
        return _parse_refs(await self.run("ls-remote", *options, "origin", *patterns))

    async def fetch_matching(self, *patterns: str) -> dict[str, FetchedRef]:
        """Fetch and return the refs that match, by full name. A pattern has at most one `*`.

        `ls_remote` makes origin list all its refs. This asks only for the patterns' prefixes.
        """
        if not patterns:
            return {}
        local = f"refs/baton/listed/{os.urandom(8).hex()}/"
        # Only a glob may match nothing. --depth would make the clone shallow.
        globs = dict.fromkeys(each if "*" in each else f"{each}*" for each in patterns)
        refspecs = encode_items((f"+{each}:{local}{each}" for each in globs), "\n")
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-filter", "--refmap="]
        options += ["--no-recurse-submodules", "--stdin"]
        await self.run("fetch", *options, "origin", stdin=refspecs)
        fields = "--format=%(refname) %(objectname) %(committerdate:unix)"
        listing = await self.git.text("for-each-ref", fields, local)
        rows = [line.split(" ") for line in listing.split("\n") if line]
        if rows:
            deletions = encode_items((f"delete {row[0]}" for row in rows), "\n")
            await self.git.attempt("update-ref", "--stdin", stdin=deletions)
        found = {row[0].removeprefix(local): FetchedRef(row[1], int(row[2] or 0)) for row in rows}
        exact, wild = set(patterns), [each for each in patterns if "*" in each]
        return {
            name: ref
            for name, ref in found.items()
            if name in exact or any(fnmatchcase(name, each) for each in wild)
        }

    async def default_branch(self) -> str | None:
        return (await self.head())[0]

    async def head(self) -> tuple[str | None, str | None]:
        """Return the default branch's name and its tip, as far as origin has them."""
        listing = await self.run("ls-remote", "--symref", "origin", "HEAD")
        text = listing.decode(errors="replace")
        name = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", text)
        commit = re.search(r"(?m)^([0-9a-f]+)\tHEAD$", text)
        return name[1] if name else None, commit[1] if commit else None

    async def fetch(self, *refspecs: str, depth: int = 0, deepen: int = 0) -> None:
        """Fetch commits or refs. A local ref is written only if a refspec names it as its target.

        `depth` and `deepen` apply only to a clone that is already shallow.
        """
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        # Keep one pack. Unpacked, an interrupted fetch could leave a commit without its files.
        options += ["--keep", "--refmap=", "--stdin"]
        async with self._fetch_lock:
            if (depth or deepen) and self.shallow:
                options.append(f"--depth={depth}" if depth else f"--deepen={deepen}")
            # Once the history is complete, git removes the pinned symlink but not the real file.
            link = Path(self.git.env["GIT_COMMON_DIR"], "shallow")
            linked = (depth or deepen) and link.exists()
            try:
                await self.run("fetch", *options, "origin", stdin=encode_items(refspecs, "\n"))
            finally:
                if linked and link.parent.exists() and not link.is_symlink():
                    self._shallow_file.unlink(missing_ok=True)
                    link.symlink_to(self._shallow_file)

    async def push(
        self,
        updates: Mapping[str, str | None],
        *,
        leases: Mapping[str, str | None] | None = None,
        atomic: bool = False,
        forced: Collection[str] = (),
    ) -> dict[str, PushResult]:
        """Set each full ref name to a commit, or delete it for None. Rejections do not raise.

        Refs in `leases` are force-pushed only if they are still at the commit given there. A lease
        of None means that the ref must not exist. Refs in `forced` are replaced wherever they are.
        """
        results: dict[str, PushResult] = {}
        pending, pauses, uncertain = dict(updates), list(self._pauses), set[str]()
        while pending:
            results |= await self._push_once(pending, leases or {}, atomic, forced)
            retryable = [ref for ref in pending if results[ref].failure is FailureKind.TRANSIENT]
            uncertain.update(pending if atomic and retryable else retryable)
            rejected = atomic and any(each.stale or each.refused for each in results.values())
            if rejected or not (retryable and pauses):
                break
            pending = pending if atomic else {ref: updates[ref] for ref in retryable}
            await asyncio.sleep(pauses.pop(0))
        landed = await self._confirm_updates(
            {ref: updates[ref] for ref in uncertain if not results[ref].ok}
        )
        return results | dict.fromkeys(landed, PushResult(True))

    async def _push_once(
        self,
        updates: Mapping[str, str | None],
        leases: Mapping[str, str | None],
        atomic: bool,
        forced: Collection[str],
    ) -> dict[str, PushResult]:
        options = ["--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
        options += ["--progress", "--atomic"] if atomic else ["--progress"]
        options += [f"--force-with-lease={ref}:{old or ''}" for ref, old in leases.items()]
        refspecs = [f"{'+' * (ref in forced)}{new or ''}:{ref}" for ref, new in updates.items()]
        done = await self._call("push", *options, "origin", *refspecs)
        lines = without_credentials(done.stderr.decode(errors="replace")).splitlines()
        stderr = "\n".join(line.rstrip() for line in lines if not line.startswith("hint:"))
        results: dict[str, PushResult] = {}
        for line in os.fsdecode(done.stdout).split("\n"):
            if line.count("\t") >= 2:
                flag, refspec, summary = line.split("\t", 2)
                ref = refspec.partition(":")[2]
                if flag == "!":
                    failure = classify_rejection(ref, summary, stderr)
                    results[ref] = _failed_push(failure, f"{summary}\n{stderr}".strip())
                else:
                    results.setdefault(ref, PushResult(True))
        return {ref: results.get(ref) or _failed_push(classify(stderr), stderr) for ref in updates}

    async def _confirm_updates(self, updates: Mapping[str, str | None]) -> list[str]:
        """Return the refs that origin did update, although it reported an error."""
        if not updates:
            return []
        done = await self._call("ls-remote", "origin", *updates)
        tips = _parse_refs(done.stdout)
        return [ref for ref in updates if not done.returncode and tips.get(ref) == updates[ref]]

    async def run(self, *args: str, stdin: bytes = b"") -> bytes:
        """Like `attempt`, but return stdout and raise `OriginError` on failure."""
        done = await self.attempt(*args, stdin=stdin)
        if done.returncode:
            stderr = without_credentials(error_output(done))
            raise origin_error(f"git {args[0]} failed for {self.url}", stderr)
        return done.stdout

    async def attempt(self, *args: str, stdin: bytes = b"") -> Completed:
        """Run a git command that contacts origin, with a timeout. Retries transient errors."""
        for pause in self._pauses:
            done = await self._call(*args, stdin=stdin)
            if not done.returncode or classify(error_output(done)) is not FailureKind.TRANSIENT:
                return done
            await asyncio.sleep(pause)
        return await self._call(*args, stdin=stdin)

    async def _call(self, *args: str, stdin: bytes = b"") -> Completed:
        if not self.exists:
            raise OriginError(FailureKind.REFUSED, "This repository has no remote named origin.")
        clock, limit = asyncio.get_running_loop().time, self._time_limit

        def on_progress(_: bytes) -> None:
            if not idle_timeout.expired():
                idle_timeout.reschedule(clock() + limit)

        try:
            async with asyncio.timeout(limit) as idle_timeout:
                done = await self.git.attempt(
                    *args, stdin=stdin, env={"GIT_LFS_FORCE_PROGRESS": "1"}, on_output=on_progress
                )
        except TimeoutError:
            return Completed(1, b"", f"timed out after {limit:g} seconds of silence".encode())
        done = done._replace(stderr=re.sub(_PROGRESS, b"", done.stderr))
        if done.returncode:
            self.refuses_credentials |= classify(error_output(done)) is FailureKind.CREDENTIALS
        elif args[0] == "push":
            self.refuses_credentials = False
        return done


def _failed_push(failure: FailureKind, stderr: str) -> PushResult:
    return PushResult(False, failure, with_hint(failure, stderr))


def _parse_refs(listing: bytes) -> dict[str, str]:
    rows = (line.split("\t") for line in os.fsdecode(listing).split("\n") if line)
    return {ref: commit for commit, ref in rows}
