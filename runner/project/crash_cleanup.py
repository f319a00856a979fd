"""Clean up the processes and worktrees that a killed driver left on this machine."""

from contextlib import suppress

from runner.errors import BatonError
from runner.git.crash_cleanup import stop_orphans
from runner.project.project import Project
from runner.store.driver_lock import driver_lock, is_held
from runner.store.home import RunFolder


async def clean_up_after_driver(project: Project, folder: RunFolder, *, left_leases: bool) -> None:
    """Stop orphaned steps and repair the worktree pool. The caller holds the driver lock."""
    await stop_orphans(folder.processes)
    if project.repository and left_leases:
        from runner.workspace.worktree_manager import repair_pool

        repair_pool(project.repository)


async def clean_up_if_no_driver(project: Project, folder: RunFolder, *, left_leases: bool) -> None:
    """Clean up unless a driver is alive, in which case it stops its own steps."""
    if folder.lock.exists() and not is_held(folder.lock):
        with suppress(BatonError), driver_lock(folder.lock, folder.id):
            await clean_up_after_driver(project, folder, left_leases=left_leases)
