"""The seccomp rules that complement Landlock. The first rule that matches a system call applies."""

import fcntl
import os
import platform
import signal
import socket
import termios
from collections.abc import Iterator
from errno import EACCES, ENOSYS, EPERM

from runner.process.scan import RLIMIT_LOCKS
from runner.sandbox.launcher import Rule

# The Landlock ABI versions that first restrict each of these.
TRUNCATION_ABI = 3
SIGNALS_ABI = 6
SOCKET_FILES_ABI = 9

_INT = 0xFFFFFFFF  # the kernel ignores the upper half of such an argument
_POINTER = 0xFFFFFFFFFFFFFFFF
_SOCKET_TYPE = 0xF
# Keyrings and IPC that all of a user's processes share, with no path for Landlock to check.
_SHARED_IPC_CALLS = """
    add_key keyctl request_key shmget shmat shmctl semget semop semtimedop semctl
    msgget msgsnd msgrcv msgctl mq_open mq_unlink
""".split()  # noqa: SIM905
_SIGNAL_ARGUMENT = {
    **dict.fromkeys(("kill", "tkill", "rt_sigqueueinfo", "pidfd_send_signal"), 1),
    **dict.fromkeys(("tgkill", "rt_tgsigqueueinfo"), 2),
}


def rules(abi: int, *, sandboxed: bool, offline: bool) -> list[Rule]:
    found: list[Rule] = [("io_uring_setup", ENOSYS, [])]  # io_uring bypasses seccomp
    if sandboxed:
        found += [*_common_rules(), *_old_abi_rules(abi)]
    if offline:
        for call in ("socket", "socketpair"):
            local = (socket.AF_UNIX, socket.AF_NETLINK)
            found += [(call, None, [(0, _INT, family)]) for family in local]
            found.append((call, EACCES, []))
    return found


def _common_rules() -> Iterator[Rule]:
    yield from ((call, ENOSYS, []) for call in _SHARED_IPC_CALLS)
    for request in (termios.TIOCSTI, termios.TIOCLINUX):  # keystroke injection
        yield "ioctl", EPERM, [(1, _INT, request)]
    # A process cannot remove the mark that Baton finds it by, or change another's limits.
    yield "setrlimit", 0, [(0, _INT, RLIMIT_LOCKS)]
    yield "prlimit64", None, [(2, _POINTER, 0)]
    yield "prlimit64", 0, [(1, _INT, RLIMIT_LOCKS)]
    yield "prlimit64", None, [(0, _INT, 0)]
    yield "prlimit64", EPERM, []


def _old_abi_rules(abi: int) -> Iterator[Rule]:
    if abi < SOCKET_FILES_ABI:
        # seccomp cannot read an address, so refuse every Unix socket that could connect to one.
        unix = (0, _INT, socket.AF_UNIX)
        yield "socket", EACCES, [unix]
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            yield "socketpair", None, [unix, (1, _SOCKET_TYPE, kind)]
        yield "socketpair", EACCES, []
    if abi < SIGNALS_ABI:
        # Node opens its debugger on SIGUSR1, which would run code outside the sandbox.
        for call, index in _SIGNAL_ARGUMENT.items():
            yield call, EPERM, [(index, _INT, signal.SIGUSR1)]
        yield "fcntl", EPERM, [(1, _INT, fcntl.F_SETSIG), (2, _INT, signal.SIGUSR1)]
    if abi < TRUNCATION_ABI:
        yield "truncate", EACCES, []
        yield "openat2", ENOSYS, []
        opens = {"openat": 2} | ({"open": 1} if platform.machine() == "x86_64" else {})
        for call, index in opens.items():
            for mode in (os.O_RDONLY, os.O_ACCMODE):  # neither needs write permission
                yield call, EACCES, [(index, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)]
