"""Eight processes that drive one run through the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.protocol.terminal import data, project

pytestmark = pytest.mark.slow

ITEMS = 64
# Each worker calls the entry point in a loop, which causes far more contention than starting
# Python for every call.
WORKER = """
import json, sys
from tests.protocol.terminal import DRIVER, data, success
run, driver, got = sys.argv[1], DRIVER | {"machine": sys.argv[2]}, []
lease = data("next", run, "--json", {"driver": driver})["lease"]
print(flush=True)
sys.stdin.read()
while lease:
    got.append(lease["step"])
    data("report", run, "--json", success(lease, driver) | {"outputs": sys.argv[2]})
    lease = data("next", run, "--json", {"driver": driver}).get("lease")
print(json.dumps(got))
"""


def test_concurrent_drivers_never_share_a_lease_or_lose_a_report(tmp_path, monkeypatch):
    flow = "{inputs: {n: json}, steps: [{id: each, for_each: inputs.n, command: x}]}"
    monkeypatch.chdir(project(tmp_path / "repo", flow))
    run = data("start", "main", "--inputs", {"n": list(range(ITEMS))})["run"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": env}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, run, str(n)], **pipes) for n in range(8)
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    took = []
    for number, worker in enumerate(workers):
        with worker:
            took += [(step, str(number)) for step in json.load(worker.stdout)]
    summary = data("status", run, "--json")
    assert (summary["status"], len(took)) == ("succeeded", ITEMS)
    assert sorted(took) == sorted((step["path"], step["outputs"]) for step in summary["steps"][1:])
