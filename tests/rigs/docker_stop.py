"""Stop a job as GitLab's Docker executor does: SIGTERM to each process, highest pid first."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.rigs.tools import need, unavailable

LIMIT = 10  # seconds, after which the runner sends no more signals
TRIES = 6  # one-second waits for each process to exit


def stop_job(pid: int, before=()) -> None:
    """Stop a job that this test started. Processes in `before` are signalled first."""
    job = psutil.Process(pid)
    assert job.ppid() == os.getpid()
    ends = time.monotonic() + LIMIT
    tree = sorted([job, *job.children(recursive=True)], key=lambda each: -each.pid)
    for process in [*before, *(each for each in tree if each not in before)]:
        with suppress(psutil.NoSuchProcess):
            if time.monotonic() < ends:
                process.terminate()
            for _ in range(TRIES):
                if job.status() != psutil.STATUS_ZOMBIE and process.is_running():
                    time.sleep(1)


def in_container(*argv: str | Path) -> list[str | Path]:
    """Wrap a command so that it runs as the first process of a new PID namespace."""
    unshare = [need("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        unavailable("a PID namespace needs root: use make test")
    return [*unshare, *argv]


def enter(container: subprocess.Popen, *argv: str, **options) -> subprocess.Popen:
    """Start a process in the container from outside, as `docker exec` does."""
    [first] = psutil.Process(container.pid).children()
    nsenter = [need("nsenter"), f"--target={first.pid}", "--pid", "--mount"]
    return subprocess.Popen([*nsenter, *argv], **options)
