"""A test rig for jobs that share a run ref on one origin, with a fake clock."""

import os
from itertools import count

from runner.git.config import pin
from runner.git.remote import Origin
from runner.store.claim import Claim, Clock
from runner.store.run_ref import PREFIX, RunRef
from tests.rigs.repos import bare_origin, commit, git, seeded_repo, shallow_clone, write
from tests.store.handoffs import RUN, job

REF = PREFIX + RUN


async def origin_of(clone, token=None):
    pinned = await pin(clone, os.environ, clone.with_name(f"{clone.name}-pin"), token=token)
    return Origin(pinned, pauses=())


class FakeTime:
    """A clock that advances only in `sleep`, which then awaits the `on_sleep` callback."""

    def __init__(self):
        self.seconds = 0
        self.on_sleep = None

    async def sleep(self, seconds):
        self.seconds += seconds
        if self.on_sleep:
            await self.on_sleep()

    def clock(self):
        return Clock(lambda: self.seconds, self.sleep)


class RunRefRig:
    """A bare origin, a full clone of it, and factories for the jobs that use it."""

    def __init__(self, folder):
        self.folder, self.time, self._numbers = folder, FakeTime(), count()
        self.bare = bare_origin(folder / "origin.git")
        self.clone = seeded_repo(folder / "full", origin=self.bare)

    async def ref(self, clone=None, key=None, run=RUN):
        clone = clone or shallow_clone(self.bare, self.folder / f"job-{next(self._numbers)}")
        return RunRef(await origin_of(clone), run, self.folder / "scratch", key)

    async def claim(self, name, clone=None, key=None, timings=None):
        return Claim(await self.ref(clone, key), job(name), self.time.clock(), timings)

    async def holder(self, lines=("0",), key=None, timings=None):
        """Return the claim of a job named "first", which has already written `lines`."""
        claim = await self.claim("first", self.clone, key, timings)
        await claim.acquire()
        await claim.write(lines, bundle=None)
        return claim

    async def lines(self):
        ref = await self.ref()
        return (await ref.state(await ref.read_tip())).lines()

    def refs(self):
        rows = git(self.bare, "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return dict(map(str.split, rows))

    def new_commit(self):
        return commit(self.clone, {"work": str(next(self._numbers))})

    def hook(self, name, script):
        write(self.bare, {f"hooks/{name}": f"#!/bin/sh\n{script}\n"})

    def start_outage(self):
        """Make origin fail every push, as an overloaded server does."""
        self.hook("proc-receive", "exit 1")
        git(self.bare, "config", "receive.procReceiveRefs", "refs/")

    def end_outage(self):
        git(self.bare, "config", "--unset", "receive.procReceiveRefs")
