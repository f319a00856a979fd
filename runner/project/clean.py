"""Removing the worktrees and branches of runs that are over."""

from runner.project.clean_options import TOO_RECENT, CleanOptions, not_over
from runner.project.project import Project
from runner.project.runs import OpenRun, open_run
from runner.store.driver_lock import driver_lock
from runner.workspace.clean import Cleaned, clean_pool, clean_run, forget_fetched
from runner.workspace.repository import Repository

_OVER = ("succeeded", "failed", "cancelled")


async def clean(project: Project, options: CleanOptions) -> Cleaned:
    """One run's, or those of every finished run. The runs' records and logs stay."""
    total, repository, name = Cleaned([], {}), project.repository, options.run
    if repository is None:
        return total
    was_on_origin = False
    if options.remote and project.has_origin:
        from runner.ci.clean_origin import OriginCleaner
        from runner.workspace.push_records import remove_spent_records

        was_on_origin = await OriginCleaner(project, options, total).clean()
        if not options.dry_run:
            await remove_spent_records(repository.origin)
    runs = project.home.runs()
    names = [name] if name else [folder.id for folder, about in runs if about.status in _OVER]
    for each in names:
        if was_on_origin and not project.home.find(each):
            continue
        async with open_run(project, each, to_change=True) as found:
            if not found.run.root.settled:
                if was_on_origin and options.dry_run:
                    continue  # it ended elsewhere, which a dry run does not note here
                raise not_over(found.run.id)
            if not options.is_too_recent(found.run.now):
                with driver_lock(found.folder.lock, found.run.id):
                    await _clean_one(repository, found, total, options)
            elif name:
                total.kept[f"run {found.run.id}"] = TOO_RECENT
    if idle := await clean_pool(repository, dry_run=options.dry_run):
        total.removed.append(f"{idle} idle worktree{'s' * (idle > 1)}")
    if all(about.status in _OVER for _, about in runs) and not options.dry_run:
        await forget_fetched(repository)
    return total


async def _clean_one(
    repository: Repository, found: OpenRun, total: Cleaned, options: CleanOptions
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
        for node in run.nodes.values():
            if node.worktree and node.worktree in removed:
                run.update(node, worktree=None)
        # Or `status` would go on offering to push, and to show, what is no longer here.
        root = run.root
        if root.unpushed and any(f"refs/heads/{branch}" in removed for branch in root.unpushed):
            left = {b: why for b, why in root.unpushed.items() if f"refs/heads/{b}" not in removed}
            run.update(root, unpushed=left)
        if root.kept and root.kept.keys() & removed:
            run.update(root, kept={r: note for r, note in root.kept.items() if r not in removed})
