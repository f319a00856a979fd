"""A run's commits that are on none of its branches: finding them, and saying where they are."""

from runner.driver.bench import Bench
from runner.engine.work import reported_branches
from runner.workspace.kept import KEPT, SET_ASIDE, keep, kept_refs

_IN_THE_CLONE = "To work on it, run `git switch -c NAME REF`."


async def kept_work(bench: Bench) -> dict[str, str]:
    """Ref -> commit. What a stopped step reported too late for its branch gets a ref first."""
    repository, run = bench.project.repository, bench.run
    if not (repository and run.base["commit"]):
        return {}
    kept = await kept_refs(repository, run.id)
    for commit in run.strays:
        if commit not in kept.values() and not await repository.lacking([commit]):
            kept[await keep(repository, run.id, f"{KEPT}stopped-{commit[:12]}", commit)] = commit
    return kept


def may_be_the_users(bench: Bench, commit: str) -> bool:
    """On a laptop, what no step reported may be a person's own work, which is theirs to push."""
    return bench.settings.identity["kind"] == "local" and commit not in bench.run.strays


async def push_set_aside(bench: Bench) -> None:
    """Put the branches of a job whose history lost on origin, where they outlast any handoff."""
    refs = {r: c for r, c in (await kept_work(bench)).items() if r.startswith(SET_ASIDE)}
    if not (refs and bench.project.has_origin):
        return
    names = {ref: f"baton/{bench.run.id}/set-aside/{commit[:12]}" for ref, commit in refs.items()}
    plan = await bench.publisher.plan({names[ref]: commit for ref, commit in refs.items()})
    results = await bench.publisher.push(plan.ready)
    failed = plan.refused | {name: each.reason for name, each in results.items() if not each.ok}
    for ref, name in names.items():
        if name in failed:
            bench.note(f"Work that was set aside could not be pushed as {name}. {failed[name]}")
        else:
            bench.note(f"Work that was set aside is on the branch {name}.")
            await bench.repository.git.run("update-ref", "-d", ref, refs[ref])
            _record(bench, {ref: f"It was pushed as the branch {name}."}, only_known=True)


async def record_kept(bench: Bench, *, in_run_ref: bool, in_handoff: bool) -> None:
    """Store how to get at each kept ref, for the closing text and for `status`."""
    notes, on_a_branch = {}, []
    for ref, commit in (await kept_work(bench)).items():
        if await _is_on_a_branch(bench, commit):  # as after a retry that only committed
            on_a_branch.append(ref)
        elif not (in_run_ref or in_handoff) or may_be_the_users(bench, commit):
            note = f"It is only in the clone that made it. {_IN_THE_CLONE}"
            notes[ref] = (bench.run.root.kept or {}).get(ref, note)
        elif secret := await bench.bundler.secret_in(ref, commit):
            notes[ref] = f"{secret} So it is only in the clone that made it."
        elif in_run_ref and not await bench.bundler.is_private(commit):
            fetch = f"`baton diff {bench.run.id}`"
            notes[ref] = f"It is in the run ref: {fetch} brings it into any clone. {_IN_THE_CLONE}"
        elif in_handoff:
            fetch = "`git fetch DIR/branches.bundle REF:REF`"
            if "BATON_STATE_KEY" in bench.project.env:
                fetch = f"`baton resume {bench.run.id} --from DIR --no-push --only nothing`"
            notes[ref] = f"It is in the handoff: {fetch} brings it into any clone. {_IN_THE_CLONE}"
        else:
            notes[ref] = "It has your unpushed commits, so it is only in your clone."
    _record(bench, notes)
    if (known := bench.run.root.kept) and known.keys() & on_a_branch:
        with bench.store.change("keep") as run:
            run.update(
                run.root, kept={r: note for r, note in known.items() if r not in on_a_branch}
            )


async def _is_on_a_branch(bench: Bench, commit: str) -> bool:
    tips = set(reported_branches(bench.run).values())
    tips -= set(await bench.repository.lacking(tips))
    return not await bench.repository.visible_commits([commit], tips)


def _record(bench: Bench, notes: dict[str, str], *, only_known: bool = False) -> None:
    known = bench.run.root.kept or {}
    mask = bench.masker.text
    new = {mask(ref): mask(note) for ref, note in notes.items() if ref in known or not only_known}
    if known | new != known:
        with bench.store.change("keep") as run:
            run.update(run.root, kept=known | new)
