"""A kernel's process table, with so few ids that they are reused within one look at it.

It knows who really started each process. It stands in for both the census and `os`.
"""

import signal
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from random import Random

from runner.process.scan import Seen

IDS = range(2, 26)


@dataclass
class Process:
    pid: int
    born: int
    parent: int
    group: int
    session: int
    mark: int | None = None
    starter: str = "a stranger"
    deaf: bool = False
    zombie: bool = False


class Table:
    def __init__(self, seed: int) -> None:
        self.random, self._births = Random(seed), count(1)
        self.processes = {1: Process(1, 0, 0, 1, 1)}
        self.signalled: list[Process] = []
        self.unreaped: set[int] = set()  # their parent does not wait for them yet
        self.shell = self.fork(self.processes[1], session=True)
        self.baton = self.fork(self.shell, group=True)

    def fork(self, parent, *, session=False, group=False, **changes) -> Process | None:
        taken = {
            n for each in self.processes.values() for n in (each.pid, each.group, each.session)
        }
        if not (free := [pid for pid in IDS if pid not in taken]):
            return None
        pid = self.random.choice(free)
        child = replace(parent, pid=pid, born=next(self._births), parent=parent.pid, **changes)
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
            one = random.choice([each for each in self.living() if each is not self.baton])
            event = random.choice(["fork"] * 3 + ["exit"] * 3 + ["join", "unmark", "deafen"])
            if event == "fork":
                self.fork(one, session=random.random() < 0.3, group=random.random() < 0.3)
            elif one.pid == 1 or one is self.shell:
                continue
            elif event == "exit":
                self.exit(one)
            elif event == "join" and one.session != one.pid:
                peers = [each for each in self.living() if each.session == one.session]
                one.group = random.choice(peers).group
            elif event == "unmark":
                one.mark = None
            elif event == "deafen":
                one.deaf = True

    @contextmanager
    def marking(self, mark, env):
        yield {"mark": mark}

    def take(self, mark, since):
        seen = []
        for pid in IDS:
            self.churn(self.random.randrange(2))
            if (one := self.processes.get(pid)) and not one.zombie:
                seen.append(
                    Seen(pid, one.born, one.parent, one.group, one.session, one.mark == mark)
                )
        self.churn(3)
        return seen

    def birth(self, pid):
        return self.processes[pid].born

    def lives(self, seen):
        one = self.processes.get(seen.pid)
        return bool(one and one.born == seen.born and not one.zombie)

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
            is_fatal = number == signal.SIGKILL or (number == signal.SIGTERM and not each.deaf)
            if is_fatal and each.pid != 1 and each is not self.baton:
                self.exit(each)
        self.churn(1)
