"""Linux facilities for crash trials: tmpfs disks that can fill up, and tracking of orphans."""

import ctypes
import os
import select
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

CLONE_NEWNS, PR_SET_CHILD_SUBREAPER = 0x20000, 36
MS_REMOUNT, MS_REC, MS_PRIVATE, MNT_DETACH = 0x20, 0x4000, 0x40000, 2
DEFAULT_SIZE = b"size=64m,nr_inodes=64k"

_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments) -> None:
    if getattr(_LIBC, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def set_apart() -> None:
    """Give this process a private mount namespace, and make it the parent of all its orphans."""
    _call("unshare", CLONE_NEWNS)
    _call("mount", b"none", b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None)
    _call("prctl", PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def mount(folder: Path) -> None:
    """Mount a tmpfs on the folder, keeping its contents."""
    if os.path.ismount(folder):
        return
    folder.mkdir(parents=True, exist_ok=True)
    before = folder.rename(folder.with_name(f"{folder.name}.before"))
    folder.mkdir()
    mount_empty(folder)
    shutil.copytree(before, folder, symlinks=True, dirs_exist_ok=True)
    for inner in filter(os.path.ismount, before.iterdir()):
        unmount(inner)
    shutil.rmtree(before)


def mount_empty(folder: Path) -> None:
    _call("mount", b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(0), DEFAULT_SIZE)


def unmount(disk: Path) -> None:
    _call("umount2", bytes(disk), MNT_DETACH)


def fill(disk: Path, spare: int, *, files_too: bool) -> None:
    """Shrink a disk to its contents plus `spare` pages. `files_too` also limits its inodes."""
    while True:
        now = os.statvfs(disk)
        options = f"nr_blocks={max(now.f_blocks - now.f_bfree + spare, 1)}"
        options += f",nr_inodes={now.f_files - now.f_ffree + spare}" * files_too
        try:
            return _remount(disk, options.encode())
        except OSError:
            if os.statvfs(disk) == now:  # otherwise something was written meanwhile, so try again
                raise


def make_room(disk: Path) -> None:
    _remount(disk, DEFAULT_SIZE)


def _remount(disk: Path, options: bytes) -> None:
    _call("mount", None, bytes(disk), None, ctypes.c_ulong(MS_REMOUNT), options)


def has_exited(pid: int, seconds: float) -> bool:
    handle = os.pidfd_open(pid)
    try:
        return bool(select.select([handle], [], [], seconds)[0])
    finally:
        os.close(handle)


def children(pid: int | str = "self") -> list[int]:
    found = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            found += map(int, (task / "children").read_text().split())
    return found


def is_origin(pid: int) -> bool:
    """Return whether the process is origin's, which outlives a runner as a real server would."""
    try:
        process = psutil.Process(pid)  # a stopped one had not yet left the runner's group
        return "ON_ORIGIN" in process.environ() and process.status() != psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def orphans() -> list[int]:
    """List live children and reap the others. Call it only while no driver is running."""
    return [pid for pid in children() if not os.waitpid(pid, os.WNOHANG)[0]]


def kill_orphans(*, on_origin_too: bool = False) -> None:
    while doomed := [pid for pid in orphans() if on_origin_too or not is_origin(pid)]:
        for pid in doomed:
            os.kill(pid, 9)
            os.waitpid(pid, 0)  # its children are then reparented to this process


def lasting_orphans(seconds: float) -> list[str]:
    """Wait up to `seconds` for orphans to exit, and return the command lines of the rest."""
    deadline = time.monotonic() + seconds
    while (left := orphans()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return [" ".join(psutil.Process(pid).cmdline()) for pid in left]
