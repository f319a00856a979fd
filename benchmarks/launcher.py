"""Start and measure commands from a helper process that stays small.

Linux counts a parent's peak memory as its child's, and the main process grows on large runs.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Sample(NamedTuple):
    wall: float
    cpu: float  # including its children
    peak: float  # MiB, of the largest single process
    status: int


def launch(argv: list[str], cwd: Path, env: dict[str, str], out: Path, err: Path) -> Sample:
    with out.open("wb") as stdout, err.open("wb") as stderr:
        began = time.perf_counter()
        process = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Sample(wall, usage.ru_utime + usage.ru_stime, peak, process.returncode)
