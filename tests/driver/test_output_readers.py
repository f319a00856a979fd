"""A stalled or closed reader of Baton's output delays no timeout and no signal."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from runner.cli.commands import logs
from runner.process import buffered_writer
from runner.process.buffered_writer import BufferedWriter
from tests.rigs.baton import COMMAND, wait_until

FLOOD = "head -c 200000000 <(yes $(printf %0999d 0))"


@pytest.fixture
def start():
    started = []

    def start(baton, *arguments, **streams):
        env = os.environ | baton.env
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        started.append(subprocess.Popen([*COMMAND, *arguments], cwd=baton.repo, env=env, **streams))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_stalled_reader_keeps_memory_bounded_and_signals_working(project, start):
    baton = project(f"steps: [{{id: a, command: {FLOOD}; hold a}}]")
    driver = start(baton, "run", "flow", stderr=subprocess.STDOUT)
    baton.reach("a")
    assert psutil.Process(driver.pid).memory_info().rss < 150 * 2**20
    driver.send_signal(signal.SIGTERM)
    assert (driver.wait(60), baton.survivors()) == (143, [])
    log = baton("logs", "last").out
    assert 2**24 < len(log) < 2**24 + 100
    assert "bytes of output were cut here" in log


def test_stalled_reader_does_not_delay_a_timeout(project, start):
    baton = project("steps: [{id: a, timeout: 1s, command: seq 100000; hold a}]")
    driver = start(baton, "run", "flow", "--json")
    assert (driver.wait(60), baton.survivors()) == (1, [])
    assert json.load(driver.stdout)["data"]["steps"][0]["code"] == "timeout"


def test_slow_reader_of_both_streams_gets_all_output_in_order(project, start):
    baton = project("steps: [{id: a, command: seq 50000}]")
    driver = start(baton, "run", "flow", "--json", stderr=subprocess.STDOUT)
    wait_until(lambda: '"succeeded"' in baton("runs", "--json").out)
    *progress, result = driver.stdout.read().decode().splitlines()
    assert progress[2:-1] == [f"[a] {number}" for number in range(1, 50001)]
    assert (driver.wait(), json.loads(result)["data"]["status"]) == (0, "succeeded")


def test_run_continues_after_stderr_is_closed(project, start):
    baton = project(
        "steps: [{id: a, command: hold a; seq 50000}, {id: b, needs: a, command: mark}]"
    )
    driver = start(baton, "run", "flow", "--json")
    baton.reach("a")
    driver.stderr.close()
    baton.release("a")
    assert json.load(driver.stdout)["data"]["status"] == "succeeded"
    assert (driver.wait(), baton("logs", "last", "a").out[-6:]) == (0, "50000\n")


@pytest.mark.parametrize("run", ["last", "r0"], ids=["result", "refusal"])
def test_a_result_that_cannot_be_written_gives_no_traceback(project, start, run):
    baton = project("steps: [{id: a, command: mark}]")
    baton("start", "flow")
    reading, writing = os.pipe()
    os.close(reading)
    closed = start(baton, "status", run, "--json", stdout=writing)
    os.close(writing)
    assert (closed.wait(), closed.stderr.read()) == (141, b"")
    if sys.platform == "linux":
        with open("/dev/full", "wb") as disk:  # noqa: PTH123
            full = start(baton, "status", run, "--json", stdout=disk)
        expected = b"baton: system_error: Cannot write its result: No space left on device.\n"
        assert (full.wait(), full.stderr.read()) == (2, expected)


def test_unhandled_callback_error_is_reported_as_a_bug_and_masked(project, monkeypatch):
    async def buggy(options, console):
        asyncio.get_running_loop().call_soon(int, console.env["GH_TOKEN"])
        return await asyncio.sleep(0, 0)

    monkeypatch.setattr(logs, "main", buggy)
    done = project("steps: []")("logs", "last", GH_TOKEN="a-long-value")
    assert ("Baton has a bug" in done.err, "<REDACTED:GH_TOKEN>" in done.err) == (True, True)


@pytest.mark.parametrize("blocking", [True, False])
def test_buffered_writer_drops_the_oldest_whole_lines_and_counts_them(monkeypatch, blocking):
    monkeypatch.setattr(buffered_writer, "CAPACITY", 2**16)
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    writer, lines = BufferedWriter(writing), [b"<%d ::%s>\n" % (n, b"x" * 999) for n in range(2000)]
    for line in lines:
        for piece in line.partition(b"::"):
            writer.write(piece)
    assert not writer.drain(at_most=0)
    read = b""
    while not read.endswith(lines[-1]):
        read += os.read(reading, 2**20)
    writer.close()
    assert all(line[:1] in (b"", b"<") or b"left out" in line for line in read.split(b"\n"))
    gaps = [line for line in read.split(b"\n") if b"left out" in line]
    dropped = sum(int(gap.split()[1]) - len(gap) - 2 for gap in gaps)
    assert gaps
    assert len(read) + dropped == sum(map(len, lines))
