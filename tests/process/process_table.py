"""A simulated process table, with so few pids that they are reused during a single scan.

It records who really started each process, and replaces both the process scanner and `os`.
"""

import signal
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from random import Random

from runner.process.scan import ProcessInfo

IDS = range(2, 26)


@dataclass
class Process:
    pid: int
    start_time: int
    parent: int
    group: int
    session: int
    mark: int | None = None
    starter: str = "unrelated"
    ignores_sigterm: bool = False
    zombie: bool = False


class Table:
    def __init__(self, seed: int) -> None:
        self.random, self._births = Random(seed), count(1)
        self.processes = {1: Process(1, 0, 0, 1, 1)}
        self.signalled: list[Process] = []
        self.unreaped: set[int] = set()  # pids that stay zombies after they exit
        self.shell = self.fork(self.processes[1], session=True)
        self.baton = self.fork(self.shell, group=True)

    def fork(self, parent, *, session=False, group=False, **changes) -> Process | None:
        taken = {
            n for each in self.processes.values() for n in (each.pid, each.group, each.session)
        }
        if not (free := [pid for pid in IDS if pid not in taken]):
            return None
        pid = self.random.choice(free)
        child = replace(
            parent, pid=pid, start_time=next(self._births), parent=parent.pid, **changes
        )
        child.group = pid if session or group else child.group
        child.session = pid if session else child.session
        self.processes[pid] = child
        return child

    def exit(self, process: Process) -> None:
        process.zombie = True
        if process.pid not in self.unreaped:
            del self.processes[process.pid]
        for each in self.processes.values():
            each.parent = 1 if each.parent == process.pid else each.parent

    def living(self) -> list[Process]:
        return [each for each in self.processes.values() if not each.zombie]

    def churn(self, events: int) -> None:
        random = self.random
        for _ in range(events):
            process = random.choice([each for each in self.living() if each is not self.baton])
            event = random.choice(
                ["fork"] * 3 + ["exit"] * 3 + ["join", "unmark", "ignore SIGTERM"]
            )
            if event == "fork":
                self.fork(process, session=random.random() < 0.3, group=random.random() < 0.3)
            elif process.pid == 1 or process is self.shell:
                continue
            elif event == "exit":
                self.exit(process)
            elif event == "join" and process.session != process.pid:
                peers = [each for each in self.living() if each.session == process.session]
                process.group = random.choice(peers).group
            elif event == "unmark":
                process.mark = None
            elif event == "ignore SIGTERM":
                process.ignores_sigterm = True

    @contextmanager
    def marking(self, mark, env):
        yield {"mark": mark}

    def scan(self, mark, since):
        found = []
        for pid in IDS:
            self.churn(self.random.randrange(2))
            if (process := self.processes.get(pid)) and not process.zombie:
                found.append(
                    ProcessInfo(
                        pid,
                        process.start_time,
                        process.parent,
                        process.group,
                        process.session,
                        process.mark == mark,
                    )
                )
        self.churn(3)
        return found

    def start_time(self, pid):
        return self.processes[pid].start_time

    def is_alive(self, info):
        process = self.processes.get(info.pid)
        return bool(process and process.start_time == info.start_time and not process.zombie)

    def getpid(self):
        return self.baton.pid

    def getpgrp(self):
        return self.baton.group

    def kill(self, pid, number):
        self._send([each for each in self.living() if each.pid == pid], number)

    def killpg(self, group, number):
        self._send([each for each in self.living() if each.group == group], number)

    def _send(self, targets, number):
        if not targets:
            raise ProcessLookupError
        self.signalled += targets if number else []
        for each in targets:
            is_fatal = number == signal.SIGKILL or (
                number == signal.SIGTERM and not each.ignores_sigterm
            )
            if is_fatal and each.pid != 1 and each is not self.baton:
                self.exit(each)
        self.churn(1)
