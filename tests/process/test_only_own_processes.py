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
from tests.process.test_supervise import LONG, alive, cancelled, platform, script, started  # noqa: F401
from tests.rigs.docker_stop import in_container
from tests.rigs.tools import ROOT

SEEDS = range(400)
STEP = "the step"


def stop_simulated_step(seed, pid_registry, table_class=Table, is_reaped_early=False):
    """Stop a simulated step. Return the wrongly signalled processes and the step's signal count."""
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
        step = ProcessTree(pid_registry)
        with step.marking({}) as env:
            has_terminal = random.random() < 0.4
            first = table.fork(table.baton, session=not has_terminal, starter=STEP, **env)
        step.set_root(first.pid)
        table.unreaped = set() if is_reaped_early else {first.pid}
        table.fork(table.baton, session=True, starter="another step", mark=env["mark"] + 1)
        for _ in range(3):
            table.fork(first, session=random.random() < 0.2, group=random.random() < 0.5)
        table.churn(random.randrange(40))
        if random.random() < 0.4:
            step = recover_after_crash(table, step, first, pid_registry)
        with suppress(StopIteration):
            step.stop(0.2).send(None)
        step.forget()
    wrongly_signalled = [
        each for each in table.signalled if each.starter != STEP or each is table.baton
    ]
    return wrongly_signalled, sum(each.starter == STEP for each in table.signalled)


def recover_after_crash(table, step, first, pid_registry):
    """Kill Baton and return the tree that the next one finds. It may run in the step's shell."""
    os.close(step._entry_fd)
    table.unreaped = set()
    if first.zombie and table.processes.get(first.pid) is first:
        del table.processes[first.pid]
    table.exit(table.baton)
    table.churn(table.random.randrange(60))
    while not (baton := table.fork(table.random.choice(table.living()))):
        table.churn(5)
    table.baton = baton
    [recorded] = ProcessTree.recorded(pid_registry)
    return recorded


def test_stop_signals_only_the_steps_processes_in_simulated_tables(tmp_path):
    results = {seed: stop_simulated_step(seed, tmp_path) for seed in SEEDS}
    assert {
        seed: wrongly_signalled
        for seed, (wrongly_signalled, _) in results.items()
        if wrongly_signalled
    } == {}
    assert sum(bool(signals) for _, signals in results.values()) > len(SEEDS) * 0.7


class IgnoresPidReuse(Table):
    def is_alive(self, seen):
        return True


class MatchesAnyMark(Table):
    def scan(self, mark, since):
        return super().scan(mark, since) + super().scan(mark + 1, since)


@pytest.mark.parametrize(
    "flaw",
    [{"table_class": IgnoresPidReuse}, {"table_class": MatchesAnyMark}, {"is_reaped_early": True}],
)
def test_simulated_tables_detect_an_injected_flaw(tmp_path, flaw):
    assert any(stop_simulated_step(seed, tmp_path, **flaw)[0] for seed in SEEDS)


# Each prints the pid of a process that keeps running.
BACKGROUND_COMMANDS = [
    f"sleep {LONG} & echo $!",
    f"(sleep {LONG} & echo $!)",
    f"env -i sleep {LONG} & echo $!",
    f"set -m; sleep {LONG} & echo $!; set +m",
    f"set -m; (env -i sleep {LONG} & echo $!); set +m",
]


@pytest.mark.parametrize("seed", range(2))
def test_stop_signals_only_the_steps_processes_among_real_ones(
    platform,  # noqa: F811
    script,  # noqa: F811
    tmp_path,
    monkeypatch,
    seed,
):
    """Three steps share a pid registry. A signal to any other process is recorded, not sent."""
    random, allowed, wrongly_signalled = Random(seed), set(), []
    unrelated = [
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
            return send(target, number) if is_own else wrongly_signalled.append(target)

        return call

    system = vars(os) | {"kill": guarded(os.kill), "killpg": guarded(os.killpg)}
    monkeypatch.setattr(tree, "os", SimpleNamespace(**system))

    async def scenario():
        steps = []
        for _ in range(3):
            text = "\n".join(
                ["echo $$", *random.choices(BACKGROUND_COMMANDS, k=3), "exec sleep 600"]
            )
            task, output = await started(script(text), 4, pid_registry=tmp_path / "pids")
            steps.append((task, list(map(int, output.split()))))
        (tmp_path / f"pids/1-{2**60 + 1}").write_text(f"{unrelated[-1].pid} 1.5")
        [stale] = ProcessTree.recorded(tmp_path / "pids")
        await stale.stop(0)
        random.shuffle(steps)
        while steps:
            task, pids = steps.pop()
            allowed.clear()
            allowed.add(pids[0])
            await cancelled(task)
            others = [pid for _, each in steps for pid in each]
            assert (alive(pids), alive(others), wrongly_signalled) == ([], others, [])

    try:
        asyncio.run(scenario())
        assert [each.poll() for each in unrelated] == [None] * 3
    finally:
        for each in unrelated:
            each.send_signal(signal.SIGKILL)
            each.wait()


REUSE_PID_SCRIPT = """
import asyncio, os, pathlib, subprocess
from runner.process import supervise

async def main():
    supervise.FLUSH_GRACE = 600
    output = bytearray()
    text = "sleep 600 & echo $$ $!"
    command = supervise.Command(["sh", "-c", f"setsid {text}"], pathlib.Path(), os.environ)
    step = asyncio.create_task(supervise.stream(command, output.extend, print))
    while not output:
        await asyncio.sleep(0.01)
    first, daemon = map(int, output.split())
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
def test_pid_of_a_just_finished_step_is_not_reused_during_cleanup():
    argv = in_container(sys.executable, "-c", REUSE_PID_SCRIPT)
    assert subprocess.check_output(argv, cwd=ROOT, text=True) == "None\n"
