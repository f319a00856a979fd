"""Starts a Baton command that outlives its caller."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

# It forks, since a shell tool that times out may kill every descendant of its command.
_BOOTSTRAP = """
import os, sys
if os.fork():
    os._exit(0)
sys.path.append(sys.argv.pop(1))
import runner
sys.exit(runner.main())
"""


def start_detached(
    arguments: Sequence[str], cwd: Path, env: Mapping[str, str], stdout: int, stderr: int
) -> None:
    """Start `baton ARGUMENTS` from this installation, in a session of its own."""
    subprocess.run(
        [sys.executable, "-P", "-c", _BOOTSTRAP, Path(__file__).parents[2], *arguments],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        check=False,  # the caller finds that no result was printed
    )
