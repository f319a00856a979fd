"""What an agent starts in place of an MCP server: it joins its standard streams to Baton's hub.

It is a standalone script that imports nothing of Baton: `bridge.py FILE`. The file holds the hub's
port and a token, which other processes could read in a command line.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

CHUNK = 1 << 16


def send(hub: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, CHUNK):
            hub.sendall(data)
        hub.shutdown(socket.SHUT_WR)


def main(path: str) -> None:
    with open(path, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
        port, token = file.read().split()
    with socket.socket() as hub:
        hub.connect(("127.0.0.1", int(port)))
        hub.sendall(token + b"\n")
        threading.Thread(target=send, args=(hub,), daemon=True).start()
        with suppress(OSError):
            while data := hub.recv(CHUNK):
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
