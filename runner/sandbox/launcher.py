"""Applies Landlock and seccomp, then execs the command: `launcher.py PLAN FOLDER COMMAND...`.

It is a standalone script that imports nothing of Baton.
"""

import ctypes
import errno
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import TypedDict

# A system call, its errno (None to allow it), and argument conditions as (index, mask, value).
Rule = tuple[str, int | None, list[tuple[int, int, int]]]

CAPABILITIES = {
    "CAP_CHOWN": 0,
    "CAP_DAC_OVERRIDE": 1,
    "CAP_FOWNER": 3,
    "CAP_KILL": 5,
    "CAP_SETGID": 6,
    "CAP_SETUID": 7,
    "CAP_NET_BIND_SERVICE": 10,
    "CAP_SETFCAP": 31,
}
CAPABILITY_VERSION_3 = 0x20080522
X32_BIT = 0x40000000
X32_OWN_CALLS = range(512, 548)


class LaunchPlan(TypedDict):
    libraries: list[str]
    abi: int
    grants: list[tuple[str, str]] | None  # None leaves file access unrestricted
    rules: list[Rule]
    capabilities: Sequence[str]
    replaced: list[str]  # variables that are set for the launcher only
    variables: dict[str, str]


def restrict_files(abi: int, grants: list[tuple[str, str]]) -> None:
    from landlockpy import AccessFS, AccessNet, Ruleset, fs_for_abi, scope_for_abi

    handled = fs_for_abi(abi)
    # Never grant RESOLVE_UNIX: the step's own sockets need no rule, and others stay unreachable.
    never = AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.RESOLVE_UNIX
    read = AccessFS.EXECUTE | AccessFS.READ_FILE
    file_rights = read | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
    rights = {
        "list": AccessFS.READ_DIR,
        "read": read | AccessFS.READ_DIR,
        "write": handled & ~never,
    }
    terminals = [(os.ttyname(fd), "write") for fd in range(3) if os.isatty(fd)]
    with Ruleset(
        handled_fs=handled, handled_net=AccessNet.NONE, scoped=scope_for_abi(abi), best_effort=False
    ) as ruleset:
        for path, access in (*grants, *terminals):
            if os.path.exists(path):  # noqa: PTH110 (pathlib is slow to import)
                applicable = handled if os.path.isdir(path) else file_rights  # noqa: PTH112
                ruleset.allow_path(path, rights[access] & applicable)
        ruleset.restrict()


def install_seccomp_filter(rules: list[Rule]) -> None:
    from seccompy import ArgCmp, CmpOp, Filter, syscalls

    calls, x32_calls = Filter(), Filter()
    numbers = set(X32_OWN_CALLS)
    for name, error, arguments in rules:
        conditions = [ArgCmp(arg, CmpOp.MASKED_EQ, value, mask) for arg, mask, value in arguments]
        if error is None:
            calls.allow(name, args=conditions)
        else:
            calls.errno(name, error, args=conditions)
        numbers.add(syscalls.syscall_nr(name))
    calls.load()
    # seccompy checks the architecture, but x32 reports x86-64 and uses other call numbers.
    if syscalls.arch() == "x86_64":
        for number in numbers:
            x32_calls.errno(number | X32_BIT, errno.ENOSYS)
        x32_calls.load()


def drop_capabilities(kept: Sequence[str]) -> None:
    """Drop all capabilities except `kept`. With no_new_privs, even root cannot regain them."""
    libc = ctypes.CDLL(None, use_errno=True)
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, in two halves
    if libc.capget(header, sets) == 0:
        low = sets[1] & sum(1 << CAPABILITIES[name] for name in kept) if os.geteuid() == 0 else 0
        if libc.capset(header, (ctypes.c_uint32 * 6)(low, low)) == 0:
            return
    raise OSError(ctypes.get_errno(), "cannot drop capabilities")


def main(plan_file: str, folder: str, *command: str) -> None:
    with open(plan_file, "rb") as file:  # noqa: PTH123
        plan: LaunchPlan = json.load(file)
    # Read the original environment: Python may have added a locale variable to os.environ.
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")[:-1])
    env = {name: value for name, _, value in entries if name not in plan["replaced"]}
    sys.path += plan["libraries"]
    try:
        if plan["rules"]:  # Without any, it is inside bubblewrap.
            install_seccomp_filter(plan["rules"])  # Each sets no_new_privs.
        if plan["grants"] is not None:
            restrict_files(plan["abi"], plan["grants"])
        drop_capabilities(plan["capabilities"])
        os.chdir(folder)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execvpe(command[0], command, env | plan["variables"])
    except OSError as error:
        print(f"Cannot start {command[0]} in the sandbox: {error}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
