"""The first program inside a bubblewrap sandbox: `entrypoint.py SOCKET_DIR PORTS COMMAND...`.

It listens on PORTS on the sandbox's loopback, sends the sockets to Baton through SOCKET_DIR, and
execs the command, so no relay runs inside. It is a standalone script that imports nothing of Baton.
"""

import os
import signal
import sys

SOCKET_NAME = "socket"

LANDLOCK_CREATE_RULESET = 444
LANDLOCK_RESTRICT_SELF = 446
LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1


def address(dir_fd: int) -> str:
    """Return a socket path that fits the length limit, however long the folder's path is."""
    return f"/proc/self/fd/{dir_fd}/{SOCKET_NAME}"


def send_listeners(socket_dir: str, ports: list[int]) -> None:
    import socket

    dir_fd = os.open(socket_dir, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as baton:
        baton.connect(address(dir_fd))
        for port in ports:
            with socket.create_server(("127.0.0.1", port)) as listener:
                socket.send_fds(baton, [b"."], [listener.fileno()])


def block_abstract_sockets() -> None:
    """Block the host's abstract Unix sockets, which have no file to hide. Needs Linux 6.12."""
    import ctypes

    libc = ctypes.CDLL(None)
    rules = (ctypes.c_uint64 * 3)(0, 0, LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
    ruleset = libc.syscall(LANDLOCK_CREATE_RULESET, rules, ctypes.c_size_t(ctypes.sizeof(rules)), 0)
    if ruleset >= 0:
        libc.syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0)


def main(socket_dir: str, ports: str, *command: str) -> None:
    if ports:
        send_listeners(socket_dir, [int(port) for port in ports.split(",")])
    else:
        block_abstract_sockets()
    # Undo Python's start-up changes: it ignores these signals, and may set a locale variable.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
        env = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0")[:-1])
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        print(f"Cannot start {command[0]} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
