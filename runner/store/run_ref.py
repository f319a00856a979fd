"""The run ref: a run's state stored on origin as a chain of commits at refs/baton/runs/RUN."""

import asyncio
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from typing_extensions import TypedDict

from providers.registry import join_for_all_forges
from runner.errors import BatonError, Code
from runner.git.errors import FailureKind, OriginError
from runner.git.remote import Origin, PushResult
from runner.store import ref_tree
from runner.store.encryption import DOCUMENT_LIMIT, StateKey, encode_document
from runner.store.handoff import Handoff, read_handoff
from runner.store.manifest import WriterInfo, load_document, unreadable_error
from runner.store.ref_tree import Entries, TreeWriter

logger = logging.getLogger(__name__)

PREFIX = "refs/baton/runs/"
# Moving the run ref would fail the lease of a push in progress, so these refs renew the claim then.
HEARTBEAT_PREFIX = "refs/baton/heartbeats/"
ADDED_RECORDS = "refs/baton/stats/v1/added/"  # see runner/records
CLAIM_FILE = "claim.json"
Branches = Mapping[str, str] | None  # full ref name -> commit
# Given the run ref's new commit, returns the refs that hold the run's record as of that commit.
RecordRefs = Callable[[str], Awaitable[Mapping[str, str]]]


class RefForbidden(OriginError):
    """Origin denies this job access to the run ref. Retrying will not help."""


class RefUnavailable(BatonError):
    """A transient error. A write may or may not have been applied."""


class RefMoved(BatonError):
    """Someone else wrote first, and nothing was pushed."""

    def __init__(self, ref: str, tip: "Tip") -> None:
        super().__init__(Code.RUN_CLAIMED, f"Another job has just written to {ref}. Try again.")
        self.tip = tip


class BranchRefused(BatonError):
    """Origin rejected a push that included branches, so nothing was pushed. Retry without them."""

    def __init__(self, results: dict[str, PushResult]) -> None:
        reasons = "\n".join(f"{name}: {result.reason}" for name, result in results.items())
        super().__init__(Code.GIT_FAILED, f"Origin refused the push.\n{reasons}")
        self.results = results


class Tip(NamedTuple):
    """A snapshot of the run ref."""

    commit: str | None  # None if it does not exist
    entries: Entries  # the handoff's files, without the claim
    holder: WriterInfo | None


class _ClaimDocument(TypedDict):
    run: str
    holder: WriterInfo


class RunRef:
    """Reads and writes one run's ref. The caller removes `scratch` after using what was read."""

    def __init__(self, origin: Origin, run: str, scratch: Path, key: StateKey | None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*(\.(?!lock$)[\w-]+)*", run, re.ASCII):
            raise BatonError(Code.RUN_NOT_FOUND, f"{run[:200]!r} is not a run's id.")
        self.run, self.name = run, PREFIX + run
        self.heartbeat: str | None = None  # its commit, as last seen
        self.added_records = 0  # how many of origin's records had a ref each, as last seen
        self._heartbeat_ref = HEARTBEAT_PREFIX + run
        self._origin, self._git, self._key = origin, origin.git, key
        self._scratch = scratch.absolute()
        self._source = f"{self.name} on origin"
        self._last_tip = Tip(None, {}, None)

    async def read_tip(self) -> Tip:
        """Fetch the ref and return its current commit, files and claim holder."""
        try:
            # Origin lists all its refs whatever the patterns are, so the last one costs nothing.
            refs = await self._origin.ls_remote(self.name, self._heartbeat_ref, f"{ADDED_RECORDS}*")
            self.added_records = sum(name.startswith(ADDED_RECORDS) for name in refs)
            commit, self.heartbeat = refs.get(self.name), refs.get(self._heartbeat_ref)
            if commit and commit != self._last_tip.commit:
                await self._fetch()
        except BatonError as error:
            raise self._read_error(error) from error
        return await self.tip_at(commit) if commit else Tip(None, {}, None)

    async def tip_at(self, commit: str) -> Tip:
        """Return the ref as it is at a commit that the clone has."""
        if commit != self._last_tip.commit:
            try:
                entries = await ref_tree.list_entries(self._git, commit)
            except BatonError as error:
                raise self._read_error(error) from error
            holder = await self._read_holder(entries.pop(CLAIM_FILE, None))
            self._last_tip = Tip(commit, entries, holder)
        return self._last_tip

    async def state(self, tip: Tip) -> Handoff | None:
        """Return the verified handoff at `tip`, or None if it has none."""
        if not tip.entries:
            return None
        folder = await self._extract(tip)
        state = await asyncio.to_thread(read_handoff, folder, self._key, source=self._source)
        if state.run != self.run:
            raise unreadable_error(self._source, f"it holds another run, {state.run!r}")
        return state

    async def tree_writer(self, tip: Tip, writer: WriterInfo) -> TreeWriter:
        """Return a writer that reuses the files at `tip`, so that they are not pushed again."""
        return TreeWriter(self._git, await self._extract(tip), self.run, writer, self._key)

    async def swap(
        self,
        old: Tip,
        entries: Entries,
        holder: WriterInfo | None,
        branches: Branches = None,
        pointers: Collection[str] = (),
        record: RecordRefs | None = None,
    ) -> Tip:
        """Push a new commit, atomically with `branches`, if the ref is still at `old`.

        The refs in `pointers` are set to the new commit too. `record` goes in the same push, unless
        origin takes the push only without it.
        """
        commit = await self._write_commit(old, entries, holder)
        updates = {**(branches or {}), **dict.fromkeys([*pointers, self.name], commit)}
        leases = {self.name: old.commit}
        push = partial(self._origin.push, leases=leases, atomic=True, forced=pointers)
        extra = await record(commit) if record else {}
        results = await push({**updates, **extra})
        refused = next((results[name] for name in extra if not results[name].ok), None)
        if refused and not any(results[name].stale for name in updates):
            results = await push(updates)
            if results[self.name].ok:
                logger.warning(f"the run's record is left for later. {refused.reason}")
        new = Tip(commit, entries, holder)
        if all(result.ok for result in results.values()):
            self._last_tip = new
            return new
        # The reply may have been lost, so check where the ref really is.
        current = await self.read_tip()
        if current.commit != old.commit:
            if current.commit and await self._is_descendant(current.commit, commit):
                return new
            raise RefMoved(self.name, current)
        of_branches = {name: results[name] for name in branches or ()}
        if any(each.stale or each.refused for each in of_branches.values()):
            raise BranchRefused(of_branches)
        refusals = (results[name] for name in (self.name, *pointers) if results[name].refused)
        raise _ref_error(f"{self._source} cannot be written", next(refusals, results[self.name]))

    async def send_heartbeat(self) -> bool:
        """Move the heartbeat ref to show that the holder is alive. Read the tip first."""
        name, old = self._heartbeat_ref, self.heartbeat
        self.heartbeat = await self._write_commit(Tip(None, {}, None), {}, None)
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
        results = await self._origin.push({self.name: None}, leases={self.name: tip.commit})
        result = results[self.name]
        if result.ok or not (current := await self.read_tip()).commit:
            return
        if current.commit != tip.commit:
            raise RefMoved(self.name, current)
        raise _ref_error(f"{self._source} cannot be removed", result)

    def _read_error(self, error: BatonError) -> BatonError:
        return _ref_error(f"{self._source} cannot be read", PushResult.from_error(error), error)

    async def _fetch(self) -> None:
        # --depth would make the clone shallow. --no-filter gets the blobs in a partial clone.
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-filter", "--refmap="]
        options += ["--no-recurse-submodules"]
        options += [f"--negotiation-tip={self._last_tip.commit}"] if self._last_tip.commit else []
        await self._origin.run("fetch", *options, "origin", self.name)

    async def _read_holder(self, entry: str | None) -> WriterInfo | None:
        if not entry:
            return None
        object_id = entry.split()[2]
        try:
            if int(await self._git.text("cat-file", "-s", object_id)) > DOCUMENT_LIMIT:
                raise ValueError("its claim is too large")
            data = await self._git.run("cat-file", "-p", object_id)
            return load_document(_ClaimDocument, data, self._key)["holder"]
        except ValueError as error:
            raise unreadable_error(self._source, error) from error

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

    async def _write_commit(self, old: Tip, entries: Entries, holder: WriterInfo | None) -> str:
        if holder:
            claim = encode_document(self.run, {"holder": holder}, self._key)
            entries = {**entries, CLAIM_FILE: await ref_tree.write_blob(self._git, claim)}
        # A unique message, so that finding this commit on origin proves that this push succeeded.
        message = f"Baton checkpoint {secrets.token_hex(8)}"
        parent = ["-p", old.commit] if old.commit else []
        tree = await ref_tree.write_tree(self._git, entries)
        options = ("--no-gpg-sign", *parent, "-m", message, tree)
        return await self._git.text("commit-tree", *options, env=ref_tree.IDENTITY)

    async def _is_descendant(self, commit: str, ancestor: str) -> bool:
        done = await self._git.attempt("merge-base", "--is-ancestor", ancestor, commit)
        return done.returncode == 0


async def remote_runs(origin: Origin) -> list[str]:
    """Return the ids of the runs that have a ref on origin."""
    names = await origin.ls_remote(f"{PREFIX}*")
    return sorted(name.removeprefix(PREFIX) for name in names if name.startswith(PREFIX))


def _ref_error(what: str, result: PushResult, cause: BatonError | None = None) -> BatonError:
    """Return `RefForbidden` if origin refused the call, and otherwise `RefUnavailable`."""
    failure, reason = result.failure, result.reason
    if not (failure and failure.is_refusal):
        return RefUnavailable(Code.GIT_FAILED, f"{what} just now: {reason}", cause=cause)
    if failure is FailureKind.REFUSED:
        how = join_for_all_forges(lambda provider: provider.push_permission_hint, "; ")
        reason += f"\nGive the job a token that may push ({how})."
    return RefForbidden(failure, f"{what} from here: {reason}", result.reason)
