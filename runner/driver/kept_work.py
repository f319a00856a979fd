"""The plug-in for commits that are on none of a run's branches: tells the user where they are."""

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

_SWITCH_HINT = "To work on it, run `git switch -c NAME REF`."


@dataclass
class KeptWork(Plugin):
    """Pushes the work that was set aside, and records where each kept ref can be found."""

    store: Store
    workspace: RunWorkspace
    masker: Masker
    pushes: bool
    in_run_ref: bool  # the run ref stores the kept refs
    in_handoff: bool = False
    is_encrypted: bool = False  # whether the handoff is encrypted

    async def prepare(self) -> None:
        """Push the work of a job whose history was discarded, as branches that outlast a handoff.

        This happens before the first checkpoint, or the run ref would store the commits too.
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
                logger.info(
                    f"Work that was set aside could not be pushed as {name}. {failed[name]}"
                )
            else:
                logger.info(f"Work that was set aside is on the branch {name}.")
                await repository.git.run("update-ref", "-d", ref, refs[ref])
                if ref in (self.store.run.root.kept or {}):
                    self._store_notes({ref: f"It was pushed as the branch {name}."})

    async def record(self) -> None:
        """Record how to fetch each kept ref, for the summary and for `baton status`."""
        notes, on_a_branch = {}, []
        for ref, commit in (await self.workspace.kept_work()).items():
            if await self._is_on_a_branch(commit):  # for example, after a commit-only retry
                on_a_branch.append(ref)
            else:
                notes[ref] = await self._describe_location(ref, commit)
        self._store_notes(notes, forget=on_a_branch)

    async def _describe_location(self, ref: str, commit: str) -> str:
        run = self.store.run
        if not (self.in_run_ref or self.in_handoff) or self.workspace.may_be_the_users(commit):
            note = f"It is only in the clone that made it. {_SWITCH_HINT}"
            return (run.root.kept or {}).get(ref, note)
        if secret := await self.workspace.bundler.find_secret(ref, commit):
            return f"{secret} So it is only in the clone that made it."
        if self.in_run_ref and not await self.workspace.bundler.has_unpushed_commits(commit):
            fetch = f"`baton diff {run.id}`"
            return f"It is in the run ref: {fetch} brings it into any clone. {_SWITCH_HINT}"
        if self.in_handoff:
            fetch = "`git fetch DIR/branches.bundle REF:REF`"
            if self.is_encrypted:
                fetch = f"`baton resume {run.id} --from DIR --no-push --only nothing`"
            return f"It is in the handoff: {fetch} brings it into any clone. {_SWITCH_HINT}"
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
