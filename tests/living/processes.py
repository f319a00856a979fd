"""The real tier: each job is a `baton ci` process with real git, against a loopback forge.

A job stops before each call to origin, the forge or the agent, until the simulation lets it go on
or sends it SIGKILL. So jobs overlap as the seed says, on the simulation's clock.
"""

import asyncio
import gc
import json
import mmap
import os
import select
import signal
import struct
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
from requests.adapters import HTTPAdapter

import runner
from runner.driver import driver
from runner.git.remote import Origin
from runner.store import claim
from tests.living.jobs import SimulatedJob
from tests.living.scenario import SHARED
from tests.rigs import warm
from tests.rigs.forked import Process
from tests.rigs.repos import IDENTITY, bare_origin, shallow_clone, write

TIMEOUT = 300  # real seconds without a call, after which a job counts as hung
# A stopped job cannot renew its claim, so a claim here needs no renewal.
_TIMINGS = claim.ClaimTimings(renew=1e6, lost=1e7, stale=300, give_up=1500, poll=30)
_AGENT = """#!/bin/sh
cat > /dev/null
cd "$HOME/.."
printf '%s\\n' "$OLDPWD" "$BATON_PROMPT" "$BATON_RESULT" "$BATON_RUN" "$BATON_SESSION" \\
    "$BATON_SCHEMA" > prompted
echo agent > calls
read -r _ < answers
"""


class Processes:
    def __init__(self, forge, folder: Path) -> None:
        self.forge, self._folder = forge(), folder
        self.forge.origin = bare_origin(folder / "origin.git")
        self._now = mmap.mmap(-1, 8)
        write(folder, {"bin/scripted-agent": _AGENT})

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self.forge:
            yield

    def git(self, *arguments: str, stdin: bytes = b"") -> tuple[int, bytes]:
        command = ["git", *IDENTITY, "--git-dir", self.forge.origin, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
        return done.returncode, done.stdout

    async def run(self, job: SimulatedJob) -> None:
        clone = shallow_clone(self.forge.origin, job.folder / "repo", job.pipeline.branch)
        env = job.env | {"PATH": f"{self._folder}/bin:{os.environ['PATH']}"}
        env["GIT_COMMITTER_DATE"] = f"@{time.time():.0f} +0000"
        with ExitStack() as stack:
            pipes = {name: _fifo(job.folder / name, stack) for name in ("calls", "go", "answers")}
            main = runner.main

            def main_that_stops(arguments):
                _stop_before_calls(pipes["calls"], pipes["go"], self._now)
                status = main(arguments)
                gc.collect()  # a fork ends without the finalizers that Python runs at exit
                record_patterns()
                return status

            record_patterns = stack.enter_context(warm.preloading())
            self._now[:] = struct.pack("d", time.time())
            with patch.object(runner, "main", main_that_stops):
                process = Process(job.arguments, clone, env, "", bytes(8))
            try:
                await self._follow(job, process, pipes)
            finally:
                _kill_tree(process)
                job.status, job.out, job.log = process.status, *map(process.printed, (1, 2))
        with suppress(AssertionError):  # the checks report it
            process.finish()

    async def _follow(self, job: SimulatedJob, process: Process, pipes: dict[str, int]) -> None:
        while call := _next_call(process, pipes["calls"]):
            if call == "sleep":
                await asyncio.sleep(_TIMINGS.poll)
            else:
                answer = _answer(job) if call == "agent" else None
                if not await job.pause(call):
                    return
                if answer:
                    write(Path("/"), answer)
            self._now[:] = struct.pack("d", time.time())
            os.write(pipes["answers" if call == "agent" else "go"], b"\n")


def _fifo(path: Path, stack: ExitStack) -> int:
    os.mkfifo(path)
    stack.callback(os.close, handle := os.open(path, os.O_RDWR))
    return handle


def _next_call(process: Process, calls: int) -> str | None:
    """Block until the job is about to make a call. Return None once it has ended."""
    handle = os.pidfd_open(process.pid)
    try:
        ready = select.select([calls, handle], [], [], TIMEOUT)[0]
    finally:
        os.close(handle)
    assert ready, f"stuck: a job hangs\n{process.printed(2)}"
    if handle in ready:
        return None
    line = b""
    while (byte := os.read(calls, 1)) != b"\n":
        line += byte
    return line.decode()


def _answer(job: SimulatedJob) -> dict[str, str]:
    worktree, prompt, result, *values = (job.folder / "prompted").read_text().splitlines()
    env = dict(zip(("BATON_RUN", "BATON_SESSION", "BATON_SCHEMA"), values, strict=True))
    texts = Path(prompt).read_text(), Path(worktree, SHARED).read_text()
    files, reply = job.world.agent.answer(job, env, *texts)
    return {f"{worktree}/{name}": text for name, text in files.items()} | {
        result: json.dumps(reply)
    }


def _kill_tree(process: Process) -> None:
    if not process.has_ended():
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
            process.signal(signal.SIGKILL)
            for child in children:
                with suppress(psutil.Error):
                    child.kill()
        process.status = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])


def _stop_before_calls(calls: int, go: int, now: mmap.mmap) -> None:
    """Run in the job. It makes one call at a time, so each has ended when the next is announced."""
    lock, call_origin, send = threading.Lock(), Origin._call, HTTPAdapter.send

    def stop(call: str) -> None:
        os.write(calls, f"{call}\n".encode())
        os.read(go, 1)

    async def acquire() -> None:
        while not lock.acquire(blocking=False):
            await asyncio.sleep(0.002)

    async def calling_origin(origin, *arguments, **options):
        await acquire()
        try:
            stop(f"git {arguments[0]}")
            return await call_origin(origin, *arguments, **options)
        finally:
            lock.release()

    def sending(adapter, request, **options):
        with lock:
            stop(f"{request.method} {request.path_url[:80]}")
            return send(adapter, request, **options)

    async def sleep(seconds: float) -> None:
        if seconds > _TIMINGS.poll:
            return await asyncio.sleep(seconds)
        await acquire()
        stop("sleep")
        return lock.release()

    time.time = lambda: struct.unpack("d", now)[0]
    clock = claim.Clock(time.time, sleep)
    claim.Clock, claim.ClaimTimings = lambda: clock, lambda: _TIMINGS
    driver.needs_sandbox = lambda *_: False  # no step has one, so the probe is only a cost
    Origin._call, HTTPAdapter.send = calling_origin, sending
