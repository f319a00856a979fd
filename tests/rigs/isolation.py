"""A network namespace that has only loopback, for a test with its servers and its children.

A namespace belongs to a thread, and passes to the threads and processes that it starts. So ask for
the `isolated` fixture *before* any fixture that opens a socket, or make that fixture depend on it.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tests.rigs.tools import need, unavailable

CLONE_NEWNET = 0x40000000


class Network:
    """One namespace, which can be entered any number of times."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            unavailable("network namespaces need Linux")
        ip = need("ip")
        with _current() as outside:
            try:
                _join(outside)  # Check first that it is possible to return.
                _libc("unshare", CLONE_NEWNET)
            except PermissionError:
                unavailable("a network namespace needs root: use make test")
            try:
                self._handle = _current()
                subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            finally:
                _join(outside)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with _current() as outside:
            _join(self._handle)
            try:
                yield
            finally:
                _join(outside)

    def close(self) -> None:
        self._handle.close()


def _current() -> BinaryIO:
    return Path("/proc/thread-self/ns/net").open("rb")


def _join(namespace: BinaryIO) -> None:
    _libc("setns", namespace.fileno(), CLONE_NEWNET)


def _libc(function: str, *arguments: int) -> None:
    """Call libc directly, since `os.unshare` and `os.setns` need Python 3.12."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
