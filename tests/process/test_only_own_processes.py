"""Stopping a step never signals a process that the step did not start."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from runner.process import scan, tree
from runner.process.tree import ProcessTree
from tests.process.process_table import Table
from tests.process.test_spawn import LONG, alive, cancelled, platform, script, started  # noqa: F401
from tests.rigs.docker_stop import in_container
from tests.rigs.tools import ROOT

SEEDS = range(400)
STEP = "the step"


def stop_on_a_table(seed, ledger, table_class=Table, is_reaped_early=False):
    """Gives those that were wrongly signalled, and how many signals the step got."""
    table, ticks = table_class(seed), count()
    random, system = table.random, SimpleNamespace(**vars(os))
    for name in ("getpid", "getpgrp", "kill", "killpg"):
        setattr(system, name, getattr(table, name))

    async def sleep(_):
        table.churn(2)

    with (
        patch.object(scan, "local_scanner", lambda: table),
        patch.multiple(
            tree,
            os=system,
            time=SimpleNamespace(monotonic=lambda: next(ticks) / 10),
            asyncio=SimpleNamespace(sleep=sleep, CancelledError=asyncio.CancelledError),
        ),
    ):
        step = ProcessTree(ledger)
        with step.marking({}) as env:
            has_terminal = random.random() < 0.4
            first = table.fork(table.baton, session=not has_terminal, starter=STEP, **env)
        step.begin(first.pid)
        table.unreaped = set() if is_reaped_early else {first.pid}
        table.fork(table.baton, session=True, starter="another step", mark=env["mark"] + 1)
        for _ in range(3):
            table.fork(first, session=random.random() < 0.2, group=random.random() < 0.5)
        table.churn(random.randrange(40))
        if random.random() < 0.4:
            step = after_a_kill(table, step, first, ledger)
        with suppress(StopIteration):
            step.stop(0.2).send(None)
        step.forget()
    wronged = [each for each in table.signalled if each.starter != STEP or each is table.baton]
    return wronged, sum(each.starter == STEP for each in table.signalled)


def after_a_kill(table, step, first, ledger):
    """The next driver finds the record. It may itself run in a shell that the step opened."""
    os.close(step._held)
    table.unreaped = set()
    if first.zombie and table.processes.get(first.pid) is first:
        del table.processes[first.pid]
    table.exit(table.baton)
    table.churn(table.random.randrange(60))
    while not (baton := table.fork(table.random.choice(table.living()))):
        table.churn(5)
    table.baton = baton
    [recorded] = ProcessTree.recorded(ledger)
    return recorded


def test_on_generated_tables(tmp_path):
    results = {seed: stop_on_a_table(seed, tmp_path) for seed in SEEDS}
    assert {seed: wronged for seed, (wronged, _) in results.items() if wronged} == {}
    assert sum(bool(signals) for _, signals in results.values()) > len(SEEDS) * 0.7


class TrustsIds(Table):
    def lives(self, seen):
        return True


class TakesAnyMark(Table):
    def take(self, mark, since):
        return super().take(mark, since) + super().take(mark + 1, since)


@pytest.mark.parametrize(
    "flaw", [{"table_class": TrustsIds}, {"table_class": TakesAnyMark}, {"is_reaped_early": True}]
)
def test_the_tables_show_a_flaw(tmp_path, flaw):
    assert any(stop_on_a_table(seed, tmp_path, **flaw)[0] for seed in SEEDS)


# Each prints the id of a process that stays.
SHAPES = [
    f"sleep {LONG} & echo $!",
    f"(sleep {LONG} & echo $!)",
    f"env -i sleep {LONG} & echo $!",
    f"set -m; sleep {LONG} & echo $!; set +m",
    f"set -m; (env -i sleep {LONG} & echo $!); set +m",
]


@pytest.mark.parametrize("seed", range(2))
def test_among_real_processes(platform, script, tmp_path, monkeypatch, seed):  # noqa: F811
    """Three steps share a ledger, beside strangers. A wrong signal is noted, and not sent."""
    random, allowed, wronged = Random(seed), set(), []
    strangers = [
        subprocess.Popen(["sleep", str(LONG)], env=env, **where)
        for where in ({}, {"process_group": 0}, {"start_new_session": True})
        for env in [os.environ | {scan.MARK_VARIABLE: str(2**60)}]
    ]

    def guarded(send):
        def call(target, number):
            try:
                is_own = os.getsid(target) in allowed
            except ProcessLookupError:
                return None
            return send(target, number) if is_own else wronged.append(target)

        return call

    system = vars(os) | {"kill": guarded(os.kill), "killpg": guarded(os.killpg)}
    monkeypatch.setattr(tree, "os", SimpleNamespace(**system))

    async def scenario():
        steps = []
        for _ in range(3):
            text = "\n".join(["echo $$", *random.choices(SHAPES, k=3), "exec sleep 600"])
            task, output = await started(script(text), 4, ledger=tmp_path / "ledger")
            steps.append((task, list(map(int, output.split()))))
        (tmp_path / f"ledger/1-{2**60 + 1}").write_text(f"{strangers[-1].pid} 1.5")
        [stale] = ProcessTree.recorded(tmp_path / "ledger")
        await stale.stop(0)
        random.shuffle(steps)
        while steps:
            task, pids = steps.pop()
            allowed.clear()
            allowed.add(pids[0])
            await cancelled(task)
            others = [pid for _, each in steps for pid in each]
            assert (alive(pids), alive(others), wronged) == ([], others, [])

    try:
        asyncio.run(scenario())
        assert [each.poll() for each in strangers] == [None] * 3
    finally:
        for each in strangers:
            each.send_signal(signal.SIGKILL)
            each.wait()


TAKES_THE_ID = """
import asyncio, os, pathlib, subprocess
from runner.process import spawn as process

async def main():
    process.FLUSH_GRACE = 600
    said = bytearray()
    text = "sleep 600 & echo $$ $!"
    command = process.Command(["sh", "-c", f"setsid {text}"], pathlib.Path(), os.environ)
    step = asyncio.create_task(process.stream(command, said.extend, print))
    while not said:
        await asyncio.sleep(0.01)
    first, daemon = map(int, said.split())
    while os.getsid(daemon) == first:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    pathlib.Path("/proc/sys/kernel/ns_last_pid").write_text(str(first - 1))
    stranger = subprocess.Popen(["sleep", "600"], start_new_session=True)
    os.kill(daemon, 9)
    await step
    print(stranger.poll())

assert os.getpid() == 1  # the next id is chosen only for a namespace of this test's own
asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a test choose the next id")
def test_a_stranger_cannot_come_by_the_id_of_a_step_that_has_just_ended():
    argv = in_container(sys.executable, "-c", TAKES_THE_ID)
    assert subprocess.check_output(argv, cwd=ROOT, text=True) == "None\n"
