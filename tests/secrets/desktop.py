"""A real Secret Service on a private bus."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import pytest

from tests.rigs.tools import need

BUS = """<busconfig><listen>unix:path={folder}/bus</listen><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""


@contextmanager
def secret_service(home):
    """Start the service, and yield the environment variables that point to it."""
    if sys.platform != "linux":
        pytest.skip("it would use the real keychain")
    bare = {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8"}
    bus_program, keyring_program = need("dbus-daemon"), need("gnome-keyring-daemon")
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        (home / "bus.conf").write_text(BUS.format(folder=folder))
        argv = [bus_program, f"--config-file={home}/bus.conf", "--print-address"]
        daemons = [subprocess.Popen(argv, env=bare, stdout=subprocess.PIPE, text=True)]
        try:
            address = daemons[0].stdout.readline().strip()
            bus = {"DBUS_SESSION_BUS_ADDRESS": address, "XDG_RUNTIME_DIR": folder}
            env = bare | bus
            argv = [keyring_program, "--foreground", "--unlock", "--components=secrets"]
            daemons.append(subprocess.Popen(argv, env=env, stdin=subprocess.PIPE))
            daemons[1].stdin.write(b"password")
            daemons[1].stdin.close()
            ask = [need("dbus-send"), "--print-reply", "--dest=org.freedesktop.secrets", "/"]
            ask.append("org.freedesktop.DBus.Peer.Ping")
            while subprocess.run(ask, env=env, capture_output=True).returncode:
                assert daemons[1].poll() is None
                time.sleep(0.02)
            yield bus
        finally:
            for daemon in reversed(daemons):
                daemon.kill()
                daemon.wait()
