"""Find, claim and download a run's remote state: its handoffs, and its run ref on origin."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from runner.engine import history
from runner.engine.heads import watched_commits
from runner.engine.run import RUN_ID, Run
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.git.errors import FailureKind, failure_of
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.project.remote import reservation
from runner.project.runs import refuse_from_inside
from runner.records.adding import record_refs
from runner.store.claim import Claim
from runner.store.database import Store
from runner.store.driver_lock import driver_lock
from runner.store.encryption import StateKey
from runner.store.handoff import Handoff, find_handoffs, read_handoff
from runner.store.home import RunFolder
from runner.store.manifest import WriterInfo, describe_writer
from runner.store.run_ref import RecordRefs, RefForbidden, RefUnavailable, RunRef, Tip, remote_runs
from runner.store.select_state import StateSelection, select_state
from runner.workspace.bundle import read_bundle, read_superseded_bundle

logger = logging.getLogger(__name__)

WITHOUT_REF = (
    "so nothing stops a second job from driving this run too, and what this job does is lost if "
    "it dies before its handoff is uploaded"
)
_RELEASE_SECONDS = 5


def state_key(project: Project) -> StateKey | None:
    passphrase = project.env.get("BATON_STATE_KEY")
    return None if passphrase is None else StateKey(passphrase)


def new_writer(
    job: str, key: str = "", pipeline: str = "", attempt: int = 1, artifact: str = ""
) -> WriterInfo:
    nonce = os.urandom(12).hex()
    return WriterInfo(
        key=key, pipeline=pipeline, job=job, attempt=attempt, nonce=nonce, artifact=artifact
    )


def is_work_of(writer: WriterInfo, pipeline: str) -> bool:
    return (writer.get("role"), writer["pipeline"]) == ("work", pipeline)


def runs_with_handoffs(
    folders: Sequence[Path],
    key: StateKey | None,
    pipeline: str | None = None,
    name: str | None = None,
) -> list[str]:
    """Return the runs with a handoff in `folders`, optionally filtered by pipeline and --key."""
    handoffs = (read_handoff(folder, key) for folder in find_handoffs(folders))
    of_pipeline = (each for each in handoffs if pipeline in (None, each.writer["pipeline"]))
    return sorted({each.run for each in of_pipeline if name in (None, each.writer["key"])})


def only_run(runs: Sequence[str], hint: str) -> str | None:
    """Return the only run, or None if there is none. Several are an error."""
    if len(runs) > 1:
        message = f"Several runs fit ({', '.join(runs[:5])}). {hint}"
        raise BatonError(Code.RUN_NOT_FOUND, message)
    return runs[0] if runs else None


async def resolve_run_id(
    project: Project, name: str, folders: Sequence[Path], key: StateKey | None
) -> str | None:
    """Resolve an id or prefix among the handoffs, then on origin. `last` matches any handoff."""
    if RUN_ID.fullmatch(name):
        return name
    runs = [
        run for run in runs_with_handoffs(folders, key) if name == "last" or run.startswith(name)
    ]
    if not runs and name.startswith("r") and project.repository and project.has_origin:
        runs = [run for run in await remote_runs(project.repository.origin) if run.startswith(name)]
    return only_run(runs, "Give more of the id.")


class RunSources:
    """The handoffs, run ref and claim of one run. Create it with `open_sources`."""

    def __init__(self, project: Project, run: str, key: StateKey | None, scratch: Path) -> None:
        self.run, self.key, self.scratch = run, key, scratch
        self.handoffs: list[Handoff] = []
        self.recorded: Handoff | None = None  # the run ref's state
        self.claim: Claim | None = None  # held by this process
        self.error: BatonError | None = None  # why the run ref cannot be read
        self.declined: BatonError | None = None  # why origin rejects pushes to it for now
        self.lacks_files = False  # an earlier job's artifact could not be downloaded
        self._project = project
        self._ref: RunRef | None = None
        self._tip: Tip | None = None  # as last read
        if project.repository and project.has_origin:
            self._ref = RunRef(project.repository.origin, run, scratch, key)

    @property
    def is_claimed(self) -> bool:
        """Whether anyone held the claim when the run ref was last read."""
        return bool(self._tip and self._tip.holder)

    @property
    def added_records(self) -> int:
        return self._ref.added_records if self._ref else 0

    def record_refs(self, run: Run) -> RecordRefs | None:
        """Return what adds the run's record to the write that releases the claim."""
        repository = self._project.repository
        return record_refs(repository.git, run, self.key) if repository else None

    def read_handoffs(self, folders: Iterable[Path]) -> None:
        self.handoffs += (read_handoff(each, self.key) for each in find_handoffs(folders, self.run))

    async def ref_exists(self) -> bool:
        """Whether the run ref has state. If origin cannot be read, set `error` and return False."""
        if self._ref and not (self._tip or self.error):
            try:
                self._tip = await self._ref.read_tip()
            except (RefForbidden, RefUnavailable) as error:
                self.error = error
        return bool(self._tip and self._tip.entries)

    async def read_ref(self) -> None:
        if await self.ref_exists() and self._ref and self._tip:
            self.recorded = await self._ref.state(self._tip)

    async def claim_ref(
        self,
        writer: WriterInfo,
        *,
        takeover: bool = False,
        even_if_reserved: bool = False,
        forge: ForgeClient | None = None,
    ) -> str | None:
        """Claim the run and read its state. Return the reason if it cannot be claimed.

        Raise `RunReserved` if another pipeline's work jobs have the run.
        """
        if self._ref is None or isinstance(self.error, RefForbidden):
            return self.error.message if self.error else None
        claim, self._tip, self.error = Claim(self._ref, writer), None, None
        try:
            nonces = [handoff.writer["nonce"] for handoff in self.handoffs]
            self.recorded = await claim.acquire(nonces, takeover=takeover)
        except (RefForbidden, RefUnavailable) as error:
            await self.read_ref()
            if self.recorded and failure_of(error) is FailureKind.DECLINED:
                self.declined = error
            return error.message
        self.claim = claim
        last = self.recorded and self.recorded.writer
        if last and "queued" in last:
            writer["queued"] = last["queued"]
        if last and "reserved" in last and not (takeover or even_if_reserved):
            is_own = "role" in writer and writer["pipeline"] == last["reserved"]["pipeline"]
            if not is_own and await self.is_reserved(forge):
                raise reservation.RunReserved(self.run, last["reserved"])
        return None

    async def is_reserved(self, forge: ForgeClient | None = None) -> bool:
        """Whether the run ref's state has a reservation that is still in force."""
        if not (found := self.recorded and self.recorded.writer.get("reserved")):
            return False
        forge = forge or ForgeClient(self._project, self._project.secrets())
        return await reservation.is_in_force(found, forge)

    @contextmanager
    def trial(self) -> Iterator[Run]:
        """Yield a throwaway copy of the run, to validate a cancel before taking a job's claim."""
        assert self.recorded
        with Store(history.load(self.recorded.lines()), time.time).change("trial") as run:
            yield run

    def choose(self) -> StateSelection:
        return select_state(self.handoffs, self.recorded)

    async def fetch_artifact(self, forge: ForgeClient) -> None:
        """Download the artifact with the logs, sessions and built files that the run ref lacks."""
        whole = (handoff for handoff in self.handoffs if "shard" not in handoff.writer)
        if self.recorded is None or any(handoff.extends(self.recorded) for handoff in whole):
            return
        given = [handoff.writer for handoff in self.handoffs]
        for writer in (self.recorded.writer, *self.recorded.manifest["earlier"]):
            if writer in given:
                return
            if writer["artifact"] and writer["pipeline"]:
                try:
                    if await self._download(forge, writer):
                        return
                except BatonError as error:
                    logger.warning(f"earlier jobs' sessions and logs are left out. {error}")
                    self.lacks_files = True
                    return

    async def fetch_work(self, forge: ForgeClient, own_pipeline: str | None) -> None:
        """Download the work of the ended pipeline that has the reservation, if it is unrecorded."""
        recorded = self.recorded
        if not (recorded and "reserved" in recorded.writer):
            return
        pipeline, earlier = recorded.writer["reserved"]["pipeline"], recorded.manifest["earlier"]
        if pipeline == own_pipeline or any(is_work_of(each, pipeline) for each in earlier):
            return
        for artifact in await forge.call(lambda api: api.artifacts(pipeline, "")):
            target = Path(mkdtemp(dir=self.scratch))
            await forge.call(lambda api: api.download(artifact, target))  # noqa: B023  awaited here
            for folder in find_handoffs([target], self.run):
                try:
                    handoff = read_handoff(folder, self.key)
                except BatonError as error:
                    logger.warning(f"a handoff of pipeline {pipeline} is left out. {error.message}")
                    continue
                if is_work_of(handoff.writer, pipeline) and handoff.extends(recorded):
                    self.handoffs.append(handoff)

    async def import_state(
        self, choice: StateSelection, run: Run, folder: RunFolder, merged: Sequence[Handoff] = ()
    ) -> None:
        """Import the commits into the repository, and unpack the files into the run's folder.

        `merged` are the shards that this driver has just merged.
        """
        # The job that merged the other shards may have left only the run ref, and no handoff.
        others = choice.shards if choice.winner is self.recorded and not merged else ()
        for handoff in filter(None, (*others, choice.files, *merged)):
            await asyncio.to_thread(handoff.unpack, folder.path)
        if choice.files and choice.files is not choice.winner and choice.files not in choice.losers:
            with suppress(BatonError):  # commits withheld from the run ref: workspace/unpushed.py
                await self._read_bundle(choice.files, run)
        for handoff in filter(None, (choice.winner, *merged)):
            await self._read_bundle(handoff, run)
        for handoff in choice.losers:
            logger.info(f"The run went on without what {describe_writer(handoff.writer)} did last.")
        # A shard may have arrived too late, or have worked on an item that was cancelled meanwhile.
        if rest := [*choice.losers, *choice.shards]:
            reported = {node.changes["to"] for node in run.nodes.values() if node.changes}
            for handoff in rest:
                await self._read_superseded_bundle(handoff, run, reported)

    async def _read_bundle(self, handoff: Handoff, run: Run) -> None:
        file, repository, base = self.scratch / "in.bundle", self._project.repository, run.base
        if await asyncio.to_thread(handoff.write_bundle, file) and repository and base["commit"]:
            await read_bundle(repository, file, run.id, base["commit"], watched_commits(run))

    async def _read_superseded_bundle(self, handoff: Handoff, run: Run, reported: set[str]) -> None:
        file, repository, base = self.scratch / "in.bundle", self._project.repository, run.base
        if await asyncio.to_thread(handoff.write_bundle, file) and repository and base["commit"]:
            try:
                await read_superseded_bundle(repository, file, run.id, base["commit"], reported)
            except BatonError as error:
                writer_name = describe_writer(handoff.writer)
                logger.warning(f"what {writer_name} left is only in its own handoff. {error}")

    async def _download(self, forge: ForgeClient, writer: WriterInfo) -> bool:
        listed = await forge.call(lambda api: api.artifacts(writer["pipeline"], writer["artifact"]))
        for artifact in listed:
            target = Path(mkdtemp(dir=self.scratch))
            await forge.call(lambda api: api.download(artifact, target))  # noqa: B023  awaited here
            found = (read_handoff(each, self.key) for each in find_handoffs([target], self.run))
            if own := [handoff for handoff in found if handoff.writer == writer]:
                self.handoffs += own
                return True
        return False


@asynccontextmanager
async def open_sources(
    project: Project, run: str, key: StateKey | None
) -> AsyncIterator[RunSources]:
    """Yield the run's sources. An error or signal releases the claim, so no later job waits."""
    with TemporaryFolder(project.home.root) as scratch:
        sources = RunSources(project, run, key, scratch)
        try:
            yield sources
        except BaseException:
            if sources.claim:
                with suppress(TimeoutError):
                    await asyncio.wait_for(sources.claim.release(), _RELEASE_SECONDS)
            raise


@asynccontextmanager
async def locked_sources(
    project: Project, folder: RunFolder, key: StateKey | None
) -> AsyncIterator[RunSources]:
    """Like `open_sources`, but also hold the driver lock, for a CI job or `baton resume`."""
    refuse_from_inside(project, folder.id)
    with driver_lock(folder.lock, folder.id):
        async with open_sources(project, folder.id, key) as sources:
            yield sources
