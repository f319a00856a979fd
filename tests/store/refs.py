"""Jobs that share a run ref, on a clock that tests move."""

import asyncio
import functools
import os
from itertools import count

from runner.git.config import pin
from runner.git.remote import Origin
from runner.store.claim import Claim, Clock
from runner.store.run_ref import PREFIX, RunRef
from tests.rigs.repos import bare_origin, commit, git, seeded_repo, shallow_clone, write
from tests.store.handoffs import RUN, job

REF = PREFIX + RUN


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def origin_of(clone, token=None):
    pinned = await pin(clone, os.environ, clone.with_name(f"{clone.name}-pin"), token=token)
    return Origin(pinned, pauses=())


class Time:
    """Passes only when slept on, and then runs what a test has put in `meanwhile`."""

    def __init__(self):
        self.seconds = 0
        self.meanwhile = None

    async def sleep(self, seconds):
        self.seconds += seconds
        if self.meanwhile:
            await self.meanwhile()

    def clock(self):
        return Clock(lambda: self.seconds, self.sleep)


class World:
    def __init__(self, folder):
        self.folder, self.time, self._numbers = folder, Time(), count()
        self.bare = bare_origin(folder / "origin.git")
        self.clone = seeded_repo(folder / "full", origin=self.bare)

    async def ref(self, clone=None, key=None, run=RUN):
        clone = clone or shallow_clone(self.bare, self.folder / f"job-{next(self._numbers)}")
        return RunRef(await origin_of(clone), run, self.folder / "scratch", key)

    async def claim(self, name, clone=None, key=None, periods=None):
        return Claim(await self.ref(clone, key), job(name), self.time.clock(), periods)

    async def holder(self, lines=("0",), key=None, periods=None):
        claim = await self.claim("first", self.clone, key, periods)
        await claim.acquire()
        await claim.write(lines, bundle=None)
        return claim

    async def lines(self):
        ref = await self.ref()
        return (await ref.state(await ref.look())).lines()

    def refs(self):
        rows = git(self.bare, "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return dict(map(str.split, rows))

    def work(self):
        return commit(self.clone, {"work": str(next(self._numbers))})

    def hook(self, name, script):
        write(self.bare, {f"hooks/{name}": f"#!/bin/sh\n{script}\n"})

    def go_away(self):
        """Have origin fail each push as an overloaded server does."""
        self.hook("proc-receive", "exit 1")
        git(self.bare, "config", "receive.procReceiveRefs", "refs/")

    def come_back(self):
        git(self.bare, "config", "--unset", "receive.procReceiveRefs")
