"""A run's commits that are on none of its branches: finding them, and saying where they are."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from runner.driver.plugin import Plugin
from runner.engine import bookkeeping
from runner.engine.lineage import reported_branches
from runner.project.run_workspace import RunWorkspace
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.workspace.kept_refs import SET_ASIDE

logger = logging.getLogger(__name__)

_IN_THE_CLONE = "To work on it, run `git switch -c NAME REF`."


@dataclass
class KeptWork(Plugin):
    """Pushes the work that was set aside, and records where each kept ref can be found."""

    store: Store
    workspace: RunWorkspace
    masker: Masker
    pushes: bool
    in_run_ref: bool  # this checkpoint carries the kept refs
    in_handoff: bool = False
    is_encrypted: bool = False  # the handoff

    async def prepare(self) -> None:
        """Push the branches of a job whose history lost, before the run ref would carry them too.

        On origin they outlast any handoff.
        """
        kept = await self.workspace.kept_work() if self.pushes else {}
        refs = {ref: commit for ref, commit in kept.items() if ref.startswith(SET_ASIDE)}
        if not (refs and self.workspace.has_origin):
            return
        publisher, repository = self.workspace.publisher, self.workspace.repository
        names = {ref: f"baton/{self.store.run.id}/set-aside/{refs[ref][:12]}" for ref in refs}
        plan = await publisher.plan({names[ref]: commit for ref, commit in refs.items()})
        results = await publisher.push(plan.ready)
        failed = plan.refused | {name: each.reason for name, each in results.items() if not each.ok}
        for ref, name in names.items():
            if name in failed:
                why = failed[name]
                logger.info(f"Work that was set aside could not be pushed as {name}. {why}")
            else:
                logger.info(f"Work that was set aside is on the branch {name}.")
                await repository.git.run("update-ref", "-d", ref, refs[ref])
                if ref in (self.store.run.root.kept or {}):
                    self._store_notes({ref: f"It was pushed as the branch {name}."})

    async def record(self) -> None:
        """Store how to get at each kept ref, for the closing text and for `status`."""
        notes, on_a_branch = {}, []
        for ref, commit in (await self.workspace.kept_work()).items():
            if await self._is_on_a_branch(commit):  # as after a retry that only committed
                on_a_branch.append(ref)
            else:
                notes[ref] = await self._whereabouts(ref, commit)
        self._store_notes(notes, forget=on_a_branch)

    async def _whereabouts(self, ref: str, commit: str) -> str:
        run = self.store.run
        if not (self.in_run_ref or self.in_handoff) or self.workspace.may_be_the_users(commit):
            note = f"It is only in the clone that made it. {_IN_THE_CLONE}"
            return (run.root.kept or {}).get(ref, note)
        if secret := await self.workspace.bundler.find_secret(ref, commit):
            return f"{secret} So it is only in the clone that made it."
        if self.in_run_ref and not await self.workspace.bundler.has_unpushed_commits(commit):
            fetch = f"`baton diff {run.id}`"
            return f"It is in the run ref: {fetch} brings it into any clone. {_IN_THE_CLONE}"
        if self.in_handoff:
            fetch = "`git fetch DIR/branches.bundle REF:REF`"
            if self.is_encrypted:
                fetch = f"`baton resume {run.id} --from DIR --no-push --only nothing`"
            return f"It is in the handoff: {fetch} brings it into any clone. {_IN_THE_CLONE}"
        return "It has your unpushed commits, so it is only in your clone."

    async def _is_on_a_branch(self, commit: str) -> bool:
        repository, tips = self.workspace.repository, reported_branches(self.store.run).values()
        present = set(tips).difference(await repository.missing_commits(set(tips)))
        return not await repository.visible_commits([commit], present)

    def _store_notes(self, notes: dict[str, str], forget: Collection[str] = ()) -> None:
        known, mask = self.store.run.root.kept or {}, self.masker.text
        new = known | {mask(ref): mask(note) for ref, note in notes.items()}
        new = {ref: note for ref, note in new.items() if ref not in forget}
        if new != known:
            with self.store.change("keep") as run:
                bookkeeping.record_kept(run, new)
