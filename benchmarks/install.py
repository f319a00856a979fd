"""Benchmark the install that every CI job does before Baton starts."""

import shutil
import sys
from collections.abc import Iterator

from benchmarks import projects
from benchmarks.lab import ROOT, Cost, Lab, expect
from benchmarks.table import Row, ratio

WHEELS = ROOT / ".tools/wheels"

# Each script ends with a run, so that compiling bytecode is counted whenever it happens.
_ACTION = '"$("$PYTHON" -I "$ROOT/scripts/install.py")/bin/baton" run flow'
_PIP = """
"$PYTHON" -m venv "$1"
"$1/bin/pip" install --quiet --require-hashes -r "$ROOT/requirements/runtime.txt"
"$1/bin/pip" install --quiet --no-deps "$ROOT"
"$1/bin/baton" run flow
"""


def from_warm_cache(lab: Lab) -> Iterator[Row]:
    expect(WHEELS.is_dir(), f"the folder {WHEELS}, which `make wheels` fills")
    repo, cache = projects.repository(lab, 100, projects.chain(1)), lab.folder()
    env = {"PYTHON": sys.executable, "ROOT": str(ROOT), "BATON_INSTALL_CACHE": str(cache)}
    env |= {"PIP_FIND_LINKS": str(WHEELS), "PIP_NO_INDEX": "1", "PYTHONPYCACHEPREFIX": ""}

    def install(script: str) -> Cost:
        cost = lab.run(repo, "bash", "-e", "-c", script, "install", lab.folder(), **env)
        lab.expect_tally([0])
        return cost

    def without(pattern: str) -> Cost:
        for folder in filter(lambda path: path.is_dir(), cache.glob(pattern)):
            shutil.rmtree(folder)
        return install(_ACTION)

    contenders = {
        "cold": lambda: without("*"),
        "warm": lambda: without("baton-*"),
        "kept": lambda: install(_ACTION),
        "pip": lambda: install(_PIP),
    }
    costs = {name: cost.seconds for name, cost in lab.compare(contenders, 3).items()}
    yield ratio("The install, from a warm cache / venv and pip", costs["warm"], costs["pip"], 0.4)
    yield ratio("The same, where the cache also has the environment", costs["kept"], costs["pip"])
    yield ratio("The same, with an empty cache", costs["cold"], costs["pip"])
