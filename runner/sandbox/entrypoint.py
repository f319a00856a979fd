"""The first program inside a bubblewrap sandbox: `entrypoint.py SOCKET_DIR PORTS COMMAND...`.

It listens on PORTS on the sandbox's loopback, sends the sockets to Baton through SOCKET_DIR, and
execs the command, so no relay runs inside. It is a standalone script that imports nothing of Baton.

Bubblewrap stays as process 1, where root can read its variables. So `entrypoint.py --carry NAMES
BWRAP...` may start it without those, and passes them to the first program through a pipe.
"""

import os
import signal
import sys

SOCKET_NAME = "socket"
CARRY, PIPE = "--carry", b"BATON_CARRIED"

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


def variables(entries: bytes) -> dict[bytes, bytes]:
    return dict(entry.split(b"=", 1) for entry in entries.split(b"\0")[:-1])


def first_environment() -> dict[bytes, bytes]:
    """Return it without the locale variable that Python may have set."""
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
        return variables(file.read())


def carry(names: str, *command: str) -> None:
    env, (read_end, write_end) = first_environment(), os.pipe()
    os.set_blocking(write_end, False)  # Fail if they do not fit, since nothing reads yet.
    for name in filter(env.__contains__, os.fsencode(names).split(b",")):
        entry = b"%s=%s\0" % (name, env.pop(name))
        if os.write(write_end, entry) < len(entry):
            sys.exit("The agent's keys are too long.")
    os.set_inheritable(read_end, True)
    start(command, env | {PIPE: b"%d" % read_end})


def main(socket_dir: str, ports: str, *command: str) -> None:
    if ports:
        send_listeners(socket_dir, [int(port) for port in ports.split(",")])
    else:
        block_abstract_sockets()
    env = first_environment()
    if PIPE in env:
        with os.fdopen(int(env.pop(PIPE)), "rb") as pipe:
            env |= variables(pipe.read())
    start(command, env)


def start(command: tuple[str, ...], env: dict[bytes, bytes]) -> None:
    # Python ignores these signals.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        print(f"Cannot start {command[0]} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    if sys.argv[1] == CARRY:
        carry(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
