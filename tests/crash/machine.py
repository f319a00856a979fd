"""What a trial needs of Linux: disks of its own that can fill up, and every process in sight."""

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
ROOMY = b"size=64m,nr_inodes=64k"

_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments) -> None:
    if getattr(_LIBC, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def set_apart() -> None:
    """From here on this process's mounts are its own, and orphans become its children."""
    _call("unshare", CLONE_NEWNS)
    _call("mount", b"none", b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None)
    _call("prctl", PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def mount(folder: Path) -> None:
    """Give a folder a disk of its own, with what it held."""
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
    _call("mount", b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(0), ROOMY)


def unmount(disk: Path) -> None:
    _call("umount2", bytes(disk), MNT_DETACH)


def fill(disk: Path, spare: int, *, files_too: bool) -> None:
    """Shrink a disk to what it holds, and `spare` pages. With `files_too`, nothing can be made."""
    while True:
        now = os.statvfs(disk)
        options = f"nr_blocks={max(now.f_blocks - now.f_bfree + spare, 1)}"
        options += f",nr_inodes={now.f_files - now.f_ffree + spare}" * files_too
        try:
            return _remount(disk, options.encode())
        except OSError:
            if os.statvfs(disk) == now:  # else something was written meanwhile
                raise


def make_room(disk: Path) -> None:
    _remount(disk, ROOMY)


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
    """Origin is another machine: what it has begun goes on when a runner dies."""
    try:
        process = psutil.Process(pid)  # one that was stopped had not yet left the runner's group
        return "ON_ORIGIN" in process.environ() and process.status() != psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def orphans() -> list[int]:
    """Call it only while no driver runs, since it reaps every child that has ended."""
    return [pid for pid in children() if not os.waitpid(pid, os.WNOHANG)[0]]


def kill_orphans(*, on_origin_too: bool = False) -> None:
    while doomed := [pid for pid in orphans() if on_origin_too or not is_origin(pid)]:
        for pid in doomed:
            os.kill(pid, 9)
            os.waitpid(pid, 0)  # after which its children are ours


def lasting_orphans(seconds: float) -> list[str]:
    """Those that do not end by themselves in that time."""
    deadline = time.monotonic() + seconds
    while (left := orphans()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return [" ".join(psutil.Process(pid).cmdline()) for pid in left]
