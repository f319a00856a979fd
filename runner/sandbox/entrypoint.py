"""The first program inside the sandbox: `entrypoint.py FOLDER PORTS COMMAND...`.

It listens on each of PORTS on the sandbox's loopback, hands the sockets to Baton through FOLDER,
and becomes the command. So no relay runs inside. It is a script, and imports nothing of Baton's.
"""

import os
import signal
import sys

SOCKET_NAME = "socket"

LANDLOCK_CREATE_RULESET = 444
LANDLOCK_RESTRICT_SELF = 446
LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1


def address(folder: int) -> str:
    """A name for the socket that is short enough, however long its folder's path."""
    return f"/proc/self/fd/{folder}/{SOCKET_NAME}"


def hand_over_listeners(door: str, ports: list[int]) -> None:
    import socket

    folder = os.open(door, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as baton:
        baton.connect(address(folder))
        for port in ports:
            with socket.create_server(("127.0.0.1", port)) as listener:
                socket.send_fds(baton, [b"."], [listener.fileno()])


def shut_out_abstract_sockets() -> None:
    """These have no file to hide, and come with the host's network. Needs Linux 6.12."""
    import ctypes

    libc = ctypes.CDLL(None)
    rules = (ctypes.c_uint64 * 3)(0, 0, LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
    ruleset = libc.syscall(LANDLOCK_CREATE_RULESET, rules, ctypes.c_size_t(ctypes.sizeof(rules)), 0)
    if ruleset >= 0:
        libc.syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0)


def main(door: str, ports: str, *command: str) -> None:
    if ports:
        hand_over_listeners(door, [int(port) for port in ports.split(",")])
    else:
        shut_out_abstract_sockets()
    # Undo what Python did at its start: it ignored these signals, and may have set a locale.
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
