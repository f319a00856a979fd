"""Run a command as an ordinary Docker job would: `[*CONTAINER, "baton", "run", ...]`.

It has Docker's default capabilities, and can make no namespace. Its /dev/shm and /dev/pts are new.
Options come before the command: `--user NAME`, and `--old-kernel` for one without Landlock.
"""

import argparse
import ctypes
import errno
import os
import pwd
import subprocess
import sys

CONTAINER = (sys.executable, "-I", __file__)

CLONE_NEWNS = 0x20000
NAMESPACE_FLAGS = (CLONE_NEWNS, *(1 << bit for bit in range(25, 31)))
DOCKERS_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}
PR_CAPBSET_DROP = 24
OWN_DEVICES = """
    mount --make-rprivate /
    mount -t tmpfs shm /dev/shm
    mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
    mount --bind /dev/pts/ptmx /dev/ptmx
"""


def need_back_end(name):
    """Skip the test, or fail it in CI, unless this sandbox backend works here."""
    from tests.rigs.tools import need, unavailable

    if sys.platform != "linux":
        unavailable("the sandbox needs Linux")
    if name == "Landlock":
        import landlockpy

        if landlockpy.abi_version() < 2:
            unavailable("this kernel has no Landlock")
    elif subprocess.run([need("bwrap"), "--unshare-net", "--bind", "/", "/", "true"]).returncode:
        unavailable("bubblewrap does not work here")


def enter(user=None, old_kernel=False):
    """Apply the container's restrictions to this process, which must be single-threaded."""
    from seccompy import ArgCmp, CmpOp, Filter

    libc = ctypes.CDLL(None)
    if libc.unshare(CLONE_NEWNS) == 0:  # only root can
        subprocess.run(["/bin/sh", "-ec", OWN_DEVICES], env={"PATH": os.defpath}, check=True)
    calls = Filter()
    for name in ("unshare", "setns", "mount", "pidfd_getfd"):
        calls.errno(name, errno.EPERM)
    for flag in NAMESPACE_FLAGS:
        calls.errno("clone", errno.EPERM, args=[ArgCmp(0, CmpOp.MASKED_EQ, flag, flag)])
    calls.errno("clone3", errno.ENOSYS)
    if old_kernel:
        calls.errno("landlock_create_ruleset", errno.ENOSYS)
    calls.load()
    for capability in set(range(64)) - DOCKERS_CAPABILITIES:
        libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    if user:
        entry = pwd.getpwnam(user)
        os.setgroups([])
        os.setgid(entry.pw_gid)
        os.setuid(entry.pw_uid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--user")
    parser.add_argument("--old-kernel", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    os.get_exec_path()  # imports what another user might not be able to read
    enter(options.user, options.old_kernel)
    os.execvp(options.command[0], options.command)
