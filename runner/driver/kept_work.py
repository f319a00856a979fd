"""A run's commits that are on none of its branches: finding them, and saying where they are."""

import logging

from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.engine import bookkeeping
from runner.engine.lineage import reported_branches
from runner.workspace.kept_refs import KEPT, SET_ASIDE, keep, kept_refs

logger = logging.getLogger(__name__)

_IN_THE_CLONE = "To work on it, run `git switch -c NAME REF`."


class KeptWork(Plugin):
    """Pushes the work that was set aside, and records where each kept ref can be found."""

    def __init__(
        self, run_context: RunContext, *, pushes: bool, in_run_ref: bool, in_handoff: bool = False
    ) -> None:
        """`in_run_ref` and `in_handoff` say which checkpoints carry the kept refs."""
        self._run_context, self._pushes = run_context, pushes
        self._in_run_ref, self._in_handoff = in_run_ref, in_handoff

    async def prepare(self) -> None:
        if self._pushes:  # now, before the run ref would carry it as well
            await _push_set_aside(self._run_context)

    async def record(self) -> None:
        await _record_kept(
            self._run_context, in_run_ref=self._in_run_ref, in_handoff=self._in_handoff
        )


async def kept_work(run_context: RunContext) -> dict[str, str]:
    """Ref -> commit. What a stopped step reported too late for its branch gets a ref first."""
    repository, run = run_context.project.repository, run_context.run
    if not (repository and run.base["commit"]):
        return {}
    kept = await kept_refs(repository, run.id)
    for commit in run.strays:
        if commit not in kept.values() and not await repository.lacking([commit]):
            kept[await keep(repository, run.id, f"{KEPT}stopped-{commit[:12]}", commit)] = commit
    return kept


def may_be_the_users(run_context: RunContext, commit: str) -> bool:
    """On a laptop, what no step reported may be a person's own work, which is theirs to push."""
    return run_context.settings.identity["kind"] == "local" and commit not in run_context.run.strays


async def _push_set_aside(run_context: RunContext) -> None:
    """Put the branches of a job whose history lost on origin, where they outlast any handoff."""
    refs = {r: c for r, c in (await kept_work(run_context)).items() if r.startswith(SET_ASIDE)}
    if not (refs and run_context.project.has_origin):
        return
    names = {
        ref: f"baton/{run_context.run.id}/set-aside/{commit[:12]}" for ref, commit in refs.items()
    }
    plan = await run_context.publisher.plan({names[ref]: commit for ref, commit in refs.items()})
    results = await run_context.publisher.push(plan.ready)
    failed = plan.refused | {name: each.reason for name, each in results.items() if not each.ok}
    for ref, name in names.items():
        if name in failed:
            logger.info(f"Work that was set aside could not be pushed as {name}. {failed[name]}")
        else:
            logger.info(f"Work that was set aside is on the branch {name}.")
            await run_context.repository.git.run("update-ref", "-d", ref, refs[ref])
            _record(run_context, {ref: f"It was pushed as the branch {name}."}, only_known=True)


async def _record_kept(run_context: RunContext, *, in_run_ref: bool, in_handoff: bool) -> None:
    """Store how to get at each kept ref, for the closing text and for `status`."""
    notes, on_a_branch = {}, []
    for ref, commit in (await kept_work(run_context)).items():
        if await _is_on_a_branch(run_context, commit):  # as after a retry that only committed
            on_a_branch.append(ref)
        elif not (in_run_ref or in_handoff) or may_be_the_users(run_context, commit):
            note = f"It is only in the clone that made it. {_IN_THE_CLONE}"
            notes[ref] = (run_context.run.root.kept or {}).get(ref, note)
        elif secret := await run_context.bundler.secret_in(ref, commit):
            notes[ref] = f"{secret} So it is only in the clone that made it."
        elif in_run_ref and not await run_context.bundler.is_private(commit):
            fetch = f"`baton diff {run_context.run.id}`"
            notes[ref] = f"It is in the run ref: {fetch} brings it into any clone. {_IN_THE_CLONE}"
        elif in_handoff:
            fetch = "`git fetch DIR/branches.bundle REF:REF`"
            if "BATON_STATE_KEY" in run_context.project.env:
                fetch = f"`baton resume {run_context.run.id} --from DIR --no-push --only nothing`"
            notes[ref] = f"It is in the handoff: {fetch} brings it into any clone. {_IN_THE_CLONE}"
        else:
            notes[ref] = "It has your unpushed commits, so it is only in your clone."
    _record(run_context, notes)
    if (known := run_context.run.root.kept) and known.keys() & on_a_branch:
        with run_context.store.change("keep") as run:
            bookkeeping.record_kept(run, {r: n for r, n in known.items() if r not in on_a_branch})


async def _is_on_a_branch(run_context: RunContext, commit: str) -> bool:
    tips = set(reported_branches(run_context.run).values())
    tips -= set(await run_context.repository.lacking(tips))
    return not await run_context.repository.visible_commits([commit], tips)


def _record(run_context: RunContext, notes: dict[str, str], *, only_known: bool = False) -> None:
    known = run_context.run.root.kept or {}
    mask = run_context.masker.text
    new = {mask(ref): mask(note) for ref, note in notes.items() if ref in known or not only_known}
    if known | new != known:
        with run_context.store.change("keep") as run:
            bookkeeping.record_kept(run, known | new)
