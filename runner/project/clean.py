"""Remove what finished runs leave behind: local worktrees and branches, and refs on origin."""

import time
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from runner.engine import bookkeeping, history
from runner.engine.messages import Base
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.teardown import is_tearing_down
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.git.bundle_format import read_header
from runner.project.clean_records import RecordKeeper
from runner.project.clean_threads import ThreadCleaner
from runner.project.forge_client import ForgeClient
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.remote.open import record_end_locally
from runner.project.remote.restore import last_scatter, local_lines
from runner.project.remote.sources import state_key
from runner.project.runs import FINISHED, OpenRun, Purpose, driver_at_work
from runner.store import markers
from runner.store.driver_lock import driver_lock
from runner.store.handoff import Handoff
from runner.store.run_dir import lifetime
from runner.store.run_ref import RunRef, Tip, remote_runs
from runner.workspace import origin_branches
from runner.workspace.cache_store import CacheStore
from runner.workspace.clean import CleanResult, clean_pool, clean_run, forget_fetched
from runner.workspace.repository import Repository

TOO_RECENT = "it is not as old as --older-than asks"


class CleanOptions(NamedTuple):
    run: str | None = None  # None: every finished run
    force: bool = False
    remote: bool = False
    older_than: float | None = None  # seconds
    dry_run: bool = False

    def is_too_recent(self, last_change: float) -> bool:
        return self.older_than is not None and time.time() - last_change < self.older_than


def _unfinished_error(name: str, run: Run | None) -> BatonError:
    hint = f"First run `baton cancel {name}`."
    if run and is_tearing_down(run):  # a cancel would drop the teardown
        hint = f"Its `finally` is left. Wait for that, or run `baton resume {name}`."
    return BatonError(Code.INVALID_STATE, f"Run {name} is not over. {hint}")


async def clean(project: Project, options: CleanOptions) -> CleanResult:
    """Clean up after one run, or after every finished run. Histories and logs are kept."""
    total, repository, name = CleanResult([], {}), project.repository, options.run
    was_on_origin = False
    if repository and options.remote and project.has_origin:
        was_on_origin = await OriginCleaner(project, options, total).clean()
        if not options.dry_run:
            await origin_branches.remove_stale_records(repository.origin)
    runs = project.home.runs()
    names = [name] if name else [folder.id for folder, about in runs if about.status in FINISHED]
    for each in names:
        if was_on_origin and not project.home.find(each):
            continue
        async with open_run(project, each, Purpose.CHANGE_LOCAL) as found:
            if not found.run.root.settled:
                if was_on_origin and options.dry_run:
                    continue  # it finished elsewhere, and a dry run does not record that locally
                raise _unfinished_error(found.run.id, found.run)
            if not options.is_too_recent(found.run.now):
                with driver_lock(found.folder.lock, found.run.id):
                    _clean_run_dir(found, total, options)
                    if repository:
                        await _clean_one(repository, found, total, options)
            elif name:
                total.kept[f"run {found.run.id}"] = TOO_RECENT
    if repository is None:
        return total
    total.removed.extend([each async for each in _clean_shared(project, repository, options)])
    if all(about.status in FINISHED for _, about in runs) and not options.dry_run:
        await forget_fetched(repository)
    return total


async def _clean_shared(
    project: Project, repository: Repository, options: CleanOptions
) -> AsyncIterator[str]:
    """Remove what belongs to no run, and only saves time."""
    if idle := await clean_pool(repository, dry_run=options.dry_run):
        yield f"{idle} idle worktree{'s' * (idle > 1)}"
    store, age = CacheStore(project.home.path), options.older_than or 0
    if not options.run and (caches := await store.clear(age, dry_run=options.dry_run)):
        yield f"{caches} of setup's caches"


def _clean_run_dir(found: OpenRun, total: CleanResult, options: CleanOptions) -> None:
    if any(found.folder.run_dir.glob("*")):
        total.removed.append(f"the run folder of {found.run.id}")
    if not options.dry_run:
        lifetime.discard(found.folder, found.run)


async def _clean_one(
    repository: Repository, found: OpenRun, total: CleanResult, options: CleanOptions
) -> None:
    run = found.run
    removed, kept = await clean_run(
        repository, run.id, run.base, force=options.force, dry_run=options.dry_run
    )
    total.removed.extend(removed)
    total.kept.update(kept)
    if options.dry_run:
        return
    if not kept:
        found.folder.masks.unlink(missing_ok=True)
    with found.change("clean") as run:
        bookkeeping.forget_removed(run, removed)


class OriginCleaner:
    """Removes finished runs from origin: their branches, and then their run refs."""

    def __init__(self, project: Project, options: CleanOptions, total: CleanResult) -> None:
        assert project.repository
        self._project, self._repository = project, project.repository
        self._options, self._total = options, total
        self._forge = ForgeClient(project, project.secrets())
        self._threads = ThreadCleaner(project, self._forge, total)
        self._removed: list[str] = []  # the runs whose refs are gone
        self._records = RecordKeeper(project)

    async def clean(self) -> bool:
        """Clean the selected runs. Return whether origin had a branch or run ref of any."""
        name, home = self._options.run, self._project.home
        local = home.find(name, anywhere=True) if name else None
        wanted = local.id if local else name or ""
        branches = await origin_branches.branches_by_run(self._repository)
        known = {*branches, *await remote_runs(self._repository.origin)}
        runs = sorted(run for run in known if run.startswith(wanted))
        if name and len(runs) > 1:
            message = f'"{name}" fits several runs ({", ".join(runs[:5])}). Give more of the id.'
            raise BatonError(Code.RUN_NOT_FOUND, message)
        await self._threads.load()
        if runs and not self._options.dry_run:
            await self._records.load()
        for run in runs:
            with TemporaryFolder(home.root) as scratch:
                try:
                    ref = RunRef(self._repository.origin, run, scratch, state_key(self._project))
                    await self._clean_one(ref, branches.get(run, {}))
                except BatonError as error:
                    if name:
                        raise
                    if error.code is not Code.INVALID_STATE:
                        self._keep(f"run {run}", error.message)
        options = self._options
        await self._threads.clean(
            *(self._removed, options.is_too_recent),
            only=runs if name else None,
            force=options.force,
            dry_run=options.dry_run,
        )
        if not options.dry_run:
            await self._records.tidy(is_thorough=not name)
        return bool(runs)

    async def _clean_one(self, ref: RunRef, branches: Mapping[str, str]) -> None:
        options, tip = self._options, await ref.read_tip()
        label = ref.name if tip.commit else f"the branches of {ref.run}"
        folder = self._project.home.find(ref.run, anywhere=True)
        state = await ref.state(tip)
        lines = state.lines() if state else local_lines(folder) if folder else []
        run = history.load(lines) if lines else None
        # A claim on a finished run is not an error, but `_reason_to_keep` keeps the ref.
        claimed = bool(tip.holder) and run is None
        if driver_at_work(folder, claimed=claimed) or (run and not run.root.settled):
            raise _unfinished_error(ref.run, run)
        if options.older_than and options.is_too_recent(await self._changed_at(run, tip, branches)):
            if options.run:
                self._keep(label, TOO_RECENT)
            return
        has_bundle = bool(state and not options.force and await self._has_unmerged_work(state, run))
        if not options.force and (why := _reason_to_keep(ref.run, run, tip, has_bundle=has_bundle)):
            self._keep(label, why)
            return
        if run and state and folder and not options.dry_run:
            record_end_locally(folder, lines)
        all_gone = await self._clean_branches(run, branches)
        if run and not folder:  # `baton diff` creates local refs even for a run not stored here
            cleaned = await clean_run(
                self._repository, run.id, run.base, force=options.force, dry_run=options.dry_run
            )
            self._total.removed.extend(cleaned.removed)
        if tip.commit and not all_gone:
            self._keep(label, "origin still has a branch of the run")
        elif tip.commit and run and not options.force and await self._threads.is_remembered(run):
            self._keep(label, "its thread may be open, and a later run would resume its session")
        elif tip.commit:
            if not options.dry_run:
                if run and state:
                    await self._records.keep(run, tip.commit, force=options.force)
                await self._leave_marker(run, lines)
                await ref.delete(tip)
            self._removed.append(ref.run)
            self._total.removed.append(f"{label} on origin")

    async def _has_unmerged_work(self, state: Handoff, run: Run | None) -> bool:
        """Whether the run's bundle has unmerged commits. Missing commits count as unmerged."""
        with TemporaryFolder(self._project.home.root) as scratch:
            if not state.write_bundle(scratch / "bundle"):
                return False
            tips = set(read_header(scratch / "bundle").heads.values())
        if not run or await self._repository.missing_commits(tips):
            return True
        return tips != await origin_branches.merged_or_empty_tips(self._repository, run.base, tips)

    async def _changed_at(self, run: Run | None, tip: Tip, branches: Mapping[str, str]) -> float:
        if run:
            return run.now
        commits = [tip.commit] if tip.commit else [*branches.values()]
        return await origin_branches.last_commit_time(self._repository, commits)

    async def _clean_branches(self, run: Run | None, branches: Mapping[str, str]) -> bool:
        """Delete the run's removable branches, and return whether none is left.

        If the run's history is unavailable, the branches are compared with origin's HEAD.
        """
        base = run.base if run else Base(ref=None, commit=None)
        reported = [node.tip for node in run.branch_nodes.values() if node.tip] if run else []
        merged_or_empty = await origin_branches.merged_or_empty_tips(
            self._repository, base, set(branches.values()), reported
        )
        kept, in_use = {}, self._threads.branches_in_use
        for ref, tip in branches.items():
            if ref in in_use:
                kept[ref] = f"run {in_use[ref]} follows it, and is not over"
            elif tip not in merged_or_empty and (
                why := await self._reason_to_keep_unmerged(run, ref)
            ):
                kept[ref] = why
        to_delete = {ref: tip for ref, tip in branches.items() if ref not in kept}
        if not self._options.dry_run:
            kept |= await origin_branches.remove_branches(self._repository, to_delete)
        self._total.removed.extend(f"{ref} on origin" for ref in to_delete if ref not in kept)
        for ref, why in kept.items():
            self._keep(ref, why)
        return not kept

    async def _reason_to_keep_unmerged(self, run: Run | None, ref: str) -> str | None:
        """Return why the branch must stay, if so. A bulk clean must not close a pull request."""
        if not self._options.force:
            return "it is not merged"
        if self._options.run:
            return None
        branch = ref.removeprefix("refs/heads/")
        hint = f"To remove it, run `baton clean {branch.split('/')[1]} --remote --force`"
        if self._forge.token:
            pull_request = await self._forge.call(lambda api: api.find_pull_request(branch))
            return pull_request and f"{pull_request.url} is open. {hint}"
        node = run.branch_nodes.get(branch) if run else None
        url = node and node.pr_url
        return f"{url} may be open, and there is no token to ask with. {hint}" if url else None

    async def _leave_marker(self, run: Run | None, lines: list[str]) -> None:
        """Push a marker, so that a later job neither repeats a `once` step nor undoes a cancel."""
        if run is None:
            return
        cancelled = run.root.status is Status.CANCELLED and last_scatter(lines) < len(lines)
        if cancelled or any(step.once for step in all_steps(run.definitions)):
            origin, name = self._repository.origin, markers.removal_marker(cancelled=cancelled)
            existing = await markers.list_markers(origin, run.id)
            pushed = await markers.push_marker(origin, run.id, name, existing)
            if not pushed.ok:
                message = f"Origin refused the marker that must replace it: {pushed.reason}"
                raise BatonError(Code.GIT_FAILED, message)

    def _keep(self, name: str, why: str) -> None:
        self._total.kept[f"{name} on origin"] = why


def _reason_to_keep(name: str, run: Run | None, tip: Tip, *, has_bundle: bool) -> str | None:
    if tip.holder:
        return "a job still holds it"
    if has_bundle and run and run.root.kept and not run.root.unpushed:
        return f"it has kept work that is on no branch: see `baton status {name}`"
    if has_bundle:
        return f"it has commits that no branch has: `baton resume {name} --push`"
    if run and run.root.status is Status.FAILED:
        return "the run failed, and can still be retried"
    return None
