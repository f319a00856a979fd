"""Fault injection inside a driver's process.

A point is a place where a fault can strike: a git call, a step's start, an API call, a file write
or an insert into the history. A fault names one point by its kind and its number.
"""

import json
import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import requests
from requests.adapters import HTTPAdapter

from providers.api import RetryPolicy
from runner.git.remote import Origin
from tests.crash import machine

_WRITES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "os.truncate"}
_REMOTE = {"fetch": "remote", "ls-remote": "remote", "push": "push"}


class Fault(NamedTuple):
    what: str  # a key of FAULT_TYPES
    kind: str
    number: int  # among the driver's points of that kind
    seed: int  # for the random details of the fault
    label: str | None = None  # if given, only such points count, as in "fetch"


class Point(NamedTuple):
    kind: str
    label: str
    struck: bool


class Strike(NamedTuple):
    """A fault that was injected."""

    what: str
    turn: str
    kind: str
    label: str
    progress: float  # the fraction of the undisturbed run's points that came before
    then: str = "went on"  # how the pipeline recovered


_ANY_POINT = ("git", "git", "remote", "push", "forge", "step", "write", "write", "store")

# Each type of fault, with its weight in the draw and the kinds of point where it can strike.
FAULT_TYPES = {
    "kill driver": (5, _ANY_POINT),
    "kill tree": (6, ("git", *_ANY_POINT)),
    "full home": (2, ("git", "write", "store")),
    "full state": (1, ("write", "store")),
    "full clone": (1, ("git", "remote", "write")),
    "full machine": (2, ("git", "push", "write", "store")),
    "lost remote": (2, ("remote", "push")),
    "lost reply": (2, ("push",)),
    "lost forge reply": (2, ("forge",)),
}


def draw_faults(random: Random, points: dict[str, list[Point]]) -> dict[str, list[Fault]]:
    """Draw the faults for each turn, given the turn's points in an undisturbed run."""
    present = {point.kind for each in points.values() for point in each}
    kinds = {
        what: [kind for kind in at if kind in present] for what, (_, at) in FAULT_TYPES.items()
    }
    fault_types = [
        what for what in FAULT_TYPES if kinds[what] and (what != "full state" or len(points) > 1)
    ]
    weights = [FAULT_TYPES[what][0] for what in fault_types]
    plan = {turn: [] for turn in points}
    for what in random.choices(fault_types, weights, k=random.choice((1, 1, 2, 2, 3, 4))):
        kind = random.choice(kinds[what])
        counts = [sum(point.kind == kind for point in each) for each in points.values()]
        ((turn, count),) = random.choices(list(zip(plan, counts, strict=True)), counts)
        # Not `randrange`: there, a count that is off by one could change all later draws.
        number = int(random.random() * count)
        # A driver that takes over has less left to do.
        plan[turn].append(
            Fault(what, kind, number // (2 if plan[turn] else 1), random.getrandbits(32))
        )
    return plan


class FaultInjector:
    """Runs inside the driver, logs each point to `points.N`, and injects the fault at its point."""

    def __init__(self, fault: Fault | None, stage: Path, driver: int) -> None:
        self._fault, self._stage, self._driver = fault, stage, driver
        self._random = Random(fault.seed if fault else 0)
        self._passed = 0  # points so far that match the fault's kind and label
        self._lock, self._inside = threading.Lock(), threading.local()
        self._outage = 0  # calls to origin that are still to fail
        self._room_in = -1  # points until the disk has room again

    def install(self) -> None:
        self._log = os.open(self._stage / f"points.{self._driver}", os.O_WRONLY | os.O_CREAT)
        tempfile.tempdir = None
        Origin.__init__.__kwdefaults__["pauses"] = (0.01, 0.04)
        RetryPolicy.__new__.__defaults__ = tuple(RetryPolicy(pauses=(0.01,) * 4, write_gap=0))
        popen, connect, send = subprocess.Popen.__init__, sqlite3.connect, HTTPAdapter.send

        def starting(process, argv, **options):
            argv, options["env"] = self._before_process(list(argv), dict(options["env"]))
            popen(process, argv, **options)

        def connecting(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.set_trace_callback(self._on_statement)
            return connection

        def sending(adapter, request, **options):
            return self._call_forge(request.method, partial(send, adapter, request, **options))

        subprocess.Popen.__init__, sqlite3.connect, HTTPAdapter.send = starting, connecting, sending
        sys.addaudithook(self._on_event)

    def _is_due(self, kind: str, label: str) -> bool:
        with self._lock:
            fault = self._fault
            counts = bool(fault) and fault.kind == kind and fault.label in (None, label)
            due = counts and self._passed == fault.number
            self._passed += counts
            self._room_in -= 1
            os.write(self._log, json.dumps([kind, label, due]).encode() + b"\n")
            if self._room_in == 0:
                machine.make_room(Path(os.environ["DISK"]))
        return due

    def _on_statement(self, statement: str) -> None:
        if statement.startswith("INSERT INTO history") and self._is_due("store", "history"):
            self._strike()

    def _call_forge(self, verb: str, send: Callable[[], requests.Response]) -> requests.Response:
        if not self._is_due("forge", verb):
            return send()
        if self._fault.what == "lost forge reply":
            send()
            raise requests.ConnectionError("Connection reset by peer")
        if self._random.random() < 0.7:  # the call takes effect, but the driver gets no reply
            send()
        return self._die()

    def _on_event(self, event: str, arguments: tuple) -> None:
        if event == "open":
            if isinstance(arguments[0], int) or not arguments[2] & (os.O_WRONLY | os.O_RDWR):
                return
        elif event not in _WRITES:
            return
        path = os.fsdecode(arguments[0])
        if getattr(self._inside, "hook", False) or path == os.devnull or ".pyc" in path:
            return
        place = re.search(r"/machine-\d+/(state|home/baton/worktrees|home|repo)/", path)
        label = event.removeprefix("os.") + (f" in {place[1].split('/')[-1]}" if place else "")
        if "bytecode" not in path and self._is_due("write", label):
            self._inside.hook = True
            if event == "open" and "kill" in self._fault.what and self._random.random() < 0.5:
                with suppress(OSError):  # the file is created or truncated, but never written
                    os.close(os.open(path, arguments[2], 0o666))
                self._die()
            self._strike()
            self._inside.hook = False

    def _before_process(self, argv: list[str], env: dict[str, str]):
        is_git = Path(argv[0]).name == "git"
        label = argv[1] if is_git else env.get("BATON_STEP", argv[0])
        kind = _REMOTE.get(label, "git") if is_git else "step"
        if kind == "remote" and "origin" not in argv:
            kind, label = "git", "fetch from a worktree"
        if self._is_due(kind, label):
            what = self._fault.what
            if what.startswith("kill"):
                argv = self._killing_driver(argv, is_git)
            elif what.startswith("full"):
                self._strike()
            else:
                self._outage = self._random.choice((1, 2, 3, 4, 6, 12, 30))
                if what == "lost reply":
                    self._outage -= 1
                    return argv, env | {"LINE": "mute"}
        if self._outage and kind in _REMOTE.values():
            self._outage -= 1
            env["LINE"] = "down"
        return argv, env

    def _killing_driver(self, argv: list[str], is_git: bool) -> list[str]:
        """Wrap the command so that the driver is killed while it runs."""
        die = f": > {shlex.quote(str(self._stage))}/dead.{self._driver}; kill -9 {os.getpid()}"
        if self._random.random() < 0.25:
            self._strike()
            return argv
        if not is_git and self._fault.what == "kill tree" and "git commit" in argv[-1]:
            # Kill the step's own git, leaving its locks in the worktree's git directory.
            verb = self._random.choice(("add", "commit"))
            script = f'FATAL_GIT={verb} DIE={shlex.quote(die)} exec "$@"'
        elif not is_git:
            script = f'{die}; exec "$@"'
        elif self._fault.what == "kill tree":
            # Git is killed holding its locks when it writes past this size, or else just after it
            # ends.
            size = self._random.choice((0, 0, 0, 40, 100, 200))
            script = f'prlimit --core=0 --fsize={size}: "$@"; {die}'
        else:
            # Git outlives the driver, and may still be running when the next one starts.
            held = shlex.quote(f"{self._stage}/input.{self._driver}")
            pause = self._random.choice((0, 1)) * self._random.uniform(0, 1)
            script = f'cat > {held}; {die}; sleep {pause:.3f}; exec "$@" < {held}'
        return ["/bin/sh", "-c", script, "sh", *argv]

    def _strike(self) -> None:
        random = self._random
        if self._fault.what.startswith("full"):
            spare = random.choice((0, 0, 0, 1, 2, 5))
            machine.fill(Path(os.environ["DISK"]), spare, files_too=random.random() < 0.5)
            self._room_in = random.choice((-1, random.randint(1, 20)))
        elif random.random() < 0.5:
            self._die()
        else:
            threading.Timer(random.uniform(0, 0.003), self._die).start()

    def _die(self) -> None:
        self._inside.hook = True
        (self._stage / f"dead.{self._driver}").touch()
        for child in machine.children() if self._fault.what == "kill tree" else ():
            with suppress(OSError):  # freeze it until `kill_orphans` runs
                os.killpg(child, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGKILL)


def points_of(stage: Path, driver: int) -> list[Point]:
    file = stage / f"points.{driver}"
    return [Point(*json.loads(line)) for line in file.read_text().splitlines()]
