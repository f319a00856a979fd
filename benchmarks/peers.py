"""The same chain of steps for other task runners, where they are on PATH."""

import json
import shutil
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from benchmarks.lab import Cost, Lab
from benchmarks.projects import tally


class Peer(NamedTuple):
    command: str
    file: str
    chain: Callable[[int], str]

    def run(self, lab: Lab, length: int) -> Cost:
        folder = lab.folder()
        (folder / self.file).write_text(self.chain(length))
        cost = lab.run(folder, *self.command.split())
        lab.expect_tally(range(length))
        return cost


def _links(length: int) -> list[tuple[int, list[str]]]:
    """Return each step's number, with the step that it needs."""
    return [(0, []), *((n, [f"s{before}"]) for before, n in pairwise(range(length)))]


def _taskfile(length: int) -> str:
    # Without `bash -c`, go-task would interpret the command itself and start no process.
    tasks = {
        f"s{n}": {"deps": needs, "cmds": [f"bash -e -c '{tally(n)}'"]}
        for n, needs in _links(length)
    }
    return json.dumps({"version": "3", "tasks": tasks | {"default": {"deps": [f"s{length - 1}"]}}})


def _dodo(length: int) -> str:
    return "".join(
        f"def task_s{n}():\n"
        f"    return dict(task_dep={needs}, actions=[['bash', '-e', '-c', '{tally(n)}']])\n"
        for n, needs in _links(length)
    )


def _snakefile(length: int) -> str:
    return f"rule all:\n    input: 's{length - 1}'\n" + "".join(
        f"rule s{n}:\n    input: {needs}\n    output: 's{n}'\n    shell: '{tally(n)}; : > s{n}'\n"
        for n, needs in _links(length)
    )


PEERS = {
    "Snakemake": Peer("snakemake -c2 --scheduler greedy --quiet all", "Snakefile", _snakefile),
    "doit": Peer("doit -n 2 -P thread -r zero", "dodo.py", _dodo),
    "go-task": Peer("task -s -C 2", "Taskfile.yml", _taskfile),
}


def installed(lab: Lab) -> dict[str, Peer]:
    return {
        name: peer
        for name, peer in PEERS.items()
        if shutil.which(peer.command.split()[0], path=lab.env["PATH"])
    }
