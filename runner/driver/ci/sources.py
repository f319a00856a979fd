"""Where a run may be found outside this machine's store: handoffs, and the run ref on origin."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from runner.driver.forge_link import ForgeLink
from runner.driver.project import Project
from runner.engine.run import Run
from runner.errors import BatonError
from runner.store.choice import Choice, choose
from runner.store.claim import Claim
from runner.store.handoff import Handoff, find_handoffs, read_handoff
from runner.store.home import RunFolder
from runner.store.manifest import Writer, describe
from runner.store.run_ref import RefForbidden, RefUnavailable, RunRef
from runner.store.seal import StateKey
from runner.workspace.bundle import read_bundle

WITHOUT_REF = (
    "so nothing stops a second job from driving this run too, and what this job does is lost if "
    "it dies before its handoff is uploaded"
)


def state_key(project: Project) -> StateKey | None:
    passphrase = project.env.get("BATON_STATE_KEY", "").strip()
    return StateKey(passphrase) if passphrase else None


def new_writer(
    job: str, key: str = "", pipeline: str = "", attempt: int = 1, artifact: str = ""
) -> Writer:
    nonce = os.urandom(12).hex()
    return Writer(
        key=key, pipeline=pipeline, job=job, attempt=attempt, nonce=nonce, artifact=artifact
    )


class Sources:
    """All that is known of one run. Get one from `sources_of`."""

    def __init__(
        self,
        project: Project,
        run: str,
        key: StateKey | None,
        scratch: Path,
        say: Callable[[str], None],
    ) -> None:
        self.run, self.key, self.scratch = run, key, scratch
        self.handoffs: list[Handoff] = []
        self.recorded: Handoff | None = None  # the run ref's state
        self.claim: Claim | None = None  # our own
        self.is_claimed = False  # by anyone, at the last look
        self._project, self._say = project, say
        self._ref: RunRef | None = None
        if project.repository and project.has_origin:
            self._ref = RunRef(project.repository.origin, run, scratch, key)

    def read_handoffs(self, folders: Iterable[Path]) -> None:
        self.handoffs += (read_handoff(each, self.key) for each in find_handoffs(folders, self.run))

    async def ref_exists(self) -> bool:
        """False also where origin cannot be read, which is said once."""
        try:
            tip = await self._ref.look() if self._ref else None
            self.is_claimed = bool(tip and tip.holder)
            return bool(tip and tip.entries)
        except (RefForbidden, RefUnavailable) as error:
            self._say(f"warning: going on without the run ref, {WITHOUT_REF}. {error.message}")
            self._ref = None
            return False

    async def read_ref(self) -> None:
        if await self.ref_exists() and self._ref:
            self.recorded = await self._ref.read()

    async def claim_ref(self, writer: Writer, *, takeover: bool = False) -> str | None:
        """Claim the run and read its state. Where it can only be read, gives the reason."""
        if self._ref is None:
            return None
        claim = Claim(self._ref, writer)
        try:
            self.recorded = await claim.acquire(
                [handoff.writer["nonce"] for handoff in self.handoffs],
                takeover=takeover,
                on_wait=lambda by: self._say(f"Waiting for {describe(by)}, which has the run."),
            )
        except (RefForbidden, RefUnavailable) as error:
            await self.read_ref()
            return error.message
        self.claim = claim
        return None

    def choose(self) -> Choice:
        return choose(self.handoffs, self.recorded)

    async def fetch_artifact(self, forge: ForgeLink) -> None:
        """The run ref has no logs, sessions or built files, but names the artifact that does."""
        if self.recorded is None:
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
                    self._say(f"warning: earlier jobs' sessions and logs are left out. {error}")
                    return

    async def bring_in(self, choice: Choice, run: Run, folder: RunFolder) -> None:
        """Take the commits into the repository, and the files into the run's folder."""
        needed = [each for each in (choice.winner, *choice.shards) if each]
        for handoff in (*filter(None, [choice.files]), *choice.shards):
            await asyncio.to_thread(handoff.unpack, folder.path)
        for handoff in needed:
            await self._read_bundle(handoff, run)
        for handoff in choice.losers:
            self._say(f"Set aside, but for its commits: {handoff.source}")
            with suppress(BatonError):
                await self._read_bundle(handoff, run)

    async def _read_bundle(self, handoff: Handoff, run: Run) -> None:
        file, repository, base = self.scratch / "in.bundle", self._project.repository, run.base
        written = await asyncio.to_thread(handoff.write_bundle, file)
        if repository and base["commit"] and written:
            await read_bundle(repository, file, run.id, base["commit"])

    async def _download(self, forge: ForgeLink, writer: Writer) -> bool:
        listed = await forge.call(lambda api: api.artifacts(writer["pipeline"], writer["artifact"]))
        for artifact in (each for each in listed if each.name == writer["artifact"]):
            target = Path(mkdtemp(dir=self.scratch))
            await forge.call(lambda api: api.download(artifact, target))  # noqa: B023  awaited here
            found = (read_handoff(each, self.key) for each in find_handoffs([target], self.run))
            if own := [handoff for handoff in found if handoff.writer == writer]:
                self.handoffs += own
                return True
        return False


@asynccontextmanager
async def sources_of(
    project: Project, run: str, say: Callable[[str], None], key: StateKey | None
) -> AsyncIterator[Sources]:
    """An error releases the claim, so that the next job need not wait for it to go stale."""
    with TemporaryDirectory(prefix="sources-", dir=project.home.root) as scratch:
        sources = Sources(project, run, key, Path(scratch), say)
        try:
            yield sources
        except Exception:
            if sources.claim:
                await sources.claim.release()
            raise
