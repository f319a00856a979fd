"""A run's state on origin, at refs/baton/runs/RUN, as a chain of commits."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from typing_extensions import TypedDict

from providers.registry import of_all_forges
from runner.errors import BatonError, Code
from runner.git.errors import FailureKind, OriginError
from runner.git.remote import Origin, Pushed
from runner.store import ref_tree
from runner.store.encryption import DOCUMENT_LIMIT, StateKey, wrap
from runner.store.handoff import Handoff, read_handoff
from runner.store.manifest import Writer, load, unreadable
from runner.store.ref_tree import Entries, TreeWriter

PREFIX = "refs/baton/runs/"
# A push in progress holds a lease on the run ref, so meanwhile the claim is renewed on this one.
HEARTBEATS = "refs/baton/heartbeats/"
_CLAIM = "claim.json"


class RefForbidden(OriginError):
    """Origin will not let this job use the ref. Trying again will not help."""


class RefUnavailable(BatonError):
    """A transient error. A write may or may not have landed."""


class RefMoved(BatonError):
    """Someone else wrote first, and nothing was pushed."""

    def __init__(self, ref: str, tip: "Tip") -> None:
        super().__init__(Code.RUN_CLAIMED, f"Another job has just written to {ref}. Try again.")
        self.tip = tip


class BranchRefused(BatonError):
    """Origin refused a push with branches in it, so nothing was pushed. Write without them."""

    def __init__(self, results: dict[str, Pushed]) -> None:
        said = "\n".join(f"{name}: {result.reason}" for name, result in results.items())
        super().__init__(Code.GIT_FAILED, f"Origin refused the push.\n{said}")
        self.results = results


class Tip(NamedTuple):
    """The ref at one moment."""

    commit: str | None  # None if it does not exist
    entries: Entries  # the handoff's files, without the claim
    holder: Writer | None


class _Claimed(TypedDict):
    run: str
    holder: Writer


class RunRef:
    """`scratch` is a folder that the caller removes once done with all that was read."""

    def __init__(self, origin: Origin, run: str, scratch: Path, key: StateKey | None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*(\.(?!lock$)[\w-]+)*", run, re.ASCII):
            raise BatonError(Code.RUN_NOT_FOUND, f"{run[:200]!r} is not a run's id.")
        self.run, self.name = run, PREFIX + run
        self.heartbeat: str | None = None  # its commit, as last seen
        self._heartbeat_ref = HEARTBEATS + run
        self._origin, self._git, self._key = origin, origin.git, key
        self._scratch = scratch.absolute()
        self._source = f"{self.name} on origin"
        self._seen = Tip(None, {}, None)

    async def look(self) -> Tip:
        """Where the ref is, and who holds it."""
        try:
            refs = await self._origin.ls_remote(self.name, self._heartbeat_ref)
            commit, self.heartbeat = refs.get(self.name), refs.get(self._heartbeat_ref)
            if commit and commit != self._seen.commit:
                await self._fetch()
                entries = await ref_tree.listed(self._git, commit)
        except BatonError as error:
            what = f"{self._source} cannot be read"
            raise _ref_error(what, Pushed.failed_by(error), error) from error
        if not commit:
            return Tip(None, {}, None)
        if commit != self._seen.commit:
            holder = await self._holder(entries.pop(_CLAIM, None))
            self._seen = Tip(commit, entries, holder)
        return self._seen

    async def state(self, tip: Tip) -> Handoff | None:
        if not tip.entries:
            return None
        folder = await self._extract(tip)
        state = await asyncio.to_thread(read_handoff, folder, self._key, source=self._source)
        if state.run != self.run:
            raise unreadable(self._source, f"it holds another run, {state.run!r}")
        return state

    async def tree_writer(self, tip: Tip, writer: Writer) -> TreeWriter:
        """A writer that goes on from the files at `tip`, so that they are not sent again."""
        return TreeWriter(self._git, await self._extract(tip), self.run, writer, self._key)

    async def swap(
        self,
        old: Tip,
        entries: Entries,
        holder: Writer | None,
        branches: Mapping[str, str] | None = None,
    ) -> Tip:
        """Add a commit to `old` if the ref is still there, in one atomic push with `branches`."""
        commit = await self._commit(old, entries, holder)
        results = await self._origin.push(
            {**(branches or {}), self.name: commit},
            leases={self.name: old.commit},
            atomic=True,
        )
        new = Tip(commit, entries, holder)
        if all(result.ok for result in results.values()):
            self._seen = new
            return new
        # What became of the ref says more than the reply, which may have been lost.
        now = await self.look()
        if now.commit != old.commit:
            if now.commit and await self._descends(now.commit, commit):
                return new
            raise RefMoved(self.name, now)
        own = results.pop(self.name)
        if any(each.stale or each.refused for each in results.values()):
            raise BranchRefused(results)
        raise _ref_error(f"{self._source} cannot be written", own)

    async def beat(self) -> bool:
        """Move the heartbeat, which tells waiting jobs that the holder is alive. `look` first."""
        name, old = self._heartbeat_ref, self.heartbeat
        self.heartbeat = await self._commit(Tip(None, {}, None), {}, None)
        return (await self._origin.push({name: self.heartbeat}, leases={name: old}))[name].ok

    async def remove_heartbeat(self) -> None:
        if self.heartbeat:
            self.heartbeat = None
            await self._origin.push({self._heartbeat_ref: None})

    async def delete(self, tip: Tip) -> None:
        """Remove the ref, if it is still at `tip`."""
        await self.remove_heartbeat()
        if not tip.commit:
            return
        (own,) = (
            await self._origin.push({self.name: None}, leases={self.name: tip.commit})
        ).values()
        if own.ok or not (now := await self.look()).commit:
            return
        if now.commit != tip.commit:
            raise RefMoved(self.name, now)
        raise _ref_error(f"{self._source} cannot be removed", own)

    async def _fetch(self) -> None:
        # No depth, which would mark the clone shallow; and no filter, for a partial one.
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-filter", "--refmap="]
        options += ["--no-recurse-submodules"]
        options += [f"--negotiation-tip={self._seen.commit}"] if self._seen.commit else []
        await self._origin.run("fetch", *options, "origin", self.name)

    async def _holder(self, entry: str | None) -> Writer | None:
        if not entry:
            return None
        content = entry.split()[2]
        try:
            if int(await self._git.text("cat-file", "-s", content)) > DOCUMENT_LIMIT:
                raise ValueError("its claim is too large")
            data = await self._git.run("cat-file", "-p", content)
            return load(_Claimed, data, self._key)["holder"]
        except ValueError as error:
            raise unreadable(self._source, error) from error

    async def _extract(self, tip: Tip) -> Path:
        try:
            self._scratch.mkdir(parents=True, exist_ok=True)
            folder = Path(mkdtemp(prefix="ref-", dir=self._scratch))
            if tip.commit:
                await ref_tree.extract(self._git, tip.commit, folder, self._source)
        except OSError as error:
            message = f"{self._source} could not be copied to {self._scratch}: {error}."
            raise BatonError(Code.SYSTEM_ERROR, message, cause=error) from error
        return folder

    async def _commit(self, old: Tip, entries: Entries, holder: Writer | None) -> str:
        if holder:
            claim = wrap(self.run, {"holder": holder}, self._key)
            entries = {**entries, _CLAIM: await ref_tree.blob(self._git, claim)}
        # Unique, so that a writer who finds its commit on origin knows that it put it there.
        message = f"Baton checkpoint {secrets.token_hex(8)}"
        parent = ["-p", old.commit] if old.commit else []
        tree = await ref_tree.tree(self._git, entries)
        return await self._git.text(
            "commit-tree", "--no-gpg-sign", *parent, "-m", message, tree, env=ref_tree.IDENTITY
        )

    async def _descends(self, commit: str, ancestor: str) -> bool:
        done = await self._git.attempt("merge-base", "--is-ancestor", ancestor, commit)
        return done.returncode == 0


async def remote_runs(origin: Origin) -> list[str]:
    """The ids of the runs that have a ref on origin."""
    names = await origin.ls_remote(f"{PREFIX}*")
    return sorted(name.removeprefix(PREFIX) for name in names if name.startswith(PREFIX))


def _ref_error(what: str, result: Pushed, cause: BatonError | None = None) -> BatonError:
    """`RefForbidden` if origin refused, and otherwise `RefUnavailable`."""
    failure, reason = result.failure, result.reason
    if not (failure and failure.is_refusal):
        return RefUnavailable(Code.GIT_FAILED, f"{what} just now: {reason}", cause=cause)
    if failure is FailureKind.REFUSED:
        how = of_all_forges(lambda provider: provider.push_permission_hint, "; ")
        reason += f"\nGive the job a token that may push ({how})."
    return RefForbidden(failure, f"{what} from here: {reason}", result.reason)
