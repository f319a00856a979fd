import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from runner.git.errors import CredentialsExpired
from runner.store.claim import Periods
from runner.store.run_ref import HEARTBEATS, RefForbidden, RefUnavailable
from tests.rigs.git_server import GitServer
from tests.rigs.repos import git, shallow_clone
from tests.store.handoffs import RUN, job, refused
from tests.store.refs import REF, World, in_a_loop

COARSE = Periods(poll=30)


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.mark.parametrize(
    ("options", "waited"),
    [({"handed_by": ["first-1"]}, 0), ({"takeover": True}, 0), ({"handed_by": ["other"]}, 120)],
)
@in_a_loop
async def test_a_second_job_goes_on_and_the_first_pushes_nothing_more(world, options, waited):
    first, second, told = await world.holder(), await world.claim("second", periods=COARSE), []
    state = await second.acquire(**options, on_wait=told.append)
    assert (state.lines(), world.time.seconds) == (["0"], waited)
    assert told == ([job("first")] if waited else [])
    before = world.refs()
    with refused("claim_lost", "could not be renewed" if waited else "'second'.* took it over"):
        await first.write(["1"], bundle=None, branches={"refs/heads/b": world.work()})
    with refused("claim_lost"):
        await first.keep()
    assert not await first.release()
    assert world.refs() == before


@in_a_loop
async def test_a_waiting_job_goes_on_from_what_the_holder_released(world):
    first = await world.holder()

    async def finish():
        await first.write(["1"], bundle=None)
        await first.release()

    world.time.meanwhile = finish
    state = await (await world.claim("second")).acquire()
    assert (state.lines(), world.time.seconds) == (["0", "1"], 5)


@in_a_loop
async def test_a_job_gives_up_on_a_live_holder_after_ten_minutes(world):
    first = await world.holder()
    world.time.meanwhile = lambda: first.write([], bundle=None)
    with refused("run_claimed", "'first'.*--takeover"):
        await (await world.claim("second", periods=Periods(poll=75))).acquire()
    assert world.time.seconds == 600


@in_a_loop
async def test_a_claim_is_renewed_every_30_seconds_until_it_is_released(world):
    first = await world.holder()

    async def release_in_the_end():
        if world.time.seconds == 150:
            assert git(world.bare, "rev-list", "--count", REF) == str(2 + 4)
            await first.release()

    world.time.meanwhile = release_in_the_end
    await first.keep()
    assert (await world.lines(), (await (await world.ref()).look()).holder) == (["0"], None)


@in_a_loop
async def test_a_holder_that_cannot_renew_for_90_seconds_stops_for_good(world):
    first = await world.holder(periods=Periods(poll=25))
    before = world.refs()
    world.go_away()
    with refused("claim_lost", "90 seconds"):
        await first.keep()
    assert world.time.seconds == 90
    world.come_back()
    with refused("claim_lost"):
        await first.write(["1"], bundle=None)
    assert world.refs() == before


@in_a_loop
async def test_a_push_that_hangs_is_given_up_when_the_claim_runs_out(world):
    first = await world.holder()
    world.hook("pre-receive", "exec sleep 600")
    world.time.seconds = 89.8
    with pytest.raises(RefUnavailable, match="did not answer"):
        await first.write(["1"], bundle=None)


async def slow_write(world, **options):
    """A holder, and its write, which origin holds up until the file `go` appears there."""
    first = await world.holder(periods=Periods(poll=0.05))
    wait = "touch began; until [ -e go ]; do sleep 0.05; done"
    world.hook("pre-receive", f"if grep -q refs/heads/; then {wait}; fi")
    branches = {"refs/heads/b": world.work()}
    world.time.seconds += 30
    write = asyncio.create_task(first.write(["1"], bundle=None, branches=branches, **options))
    while not (world.bare / "began").exists():
        await asyncio.sleep(0.02)
    return first, write


@pytest.mark.parametrize("release", [False, True])
@in_a_loop
async def test_a_push_of_many_minutes_lands_and_keeps_other_jobs_out(world, release):
    first, write = await slow_write(world, release=release)

    async def a_heartbeat():
        while first._renewed < world.time.seconds:
            assert not write.done()
            await asyncio.sleep(0.02)

    await a_heartbeat()
    world.time.meanwhile = a_heartbeat
    second = await world.claim("second", periods=Periods(poll=60, give_up=240))
    with refused("run_claimed"):
        await second.acquire()
    (world.bare / "go").touch()
    await write
    assert "refs/heads/b" in world.refs() and HEARTBEATS + RUN not in world.refs()
    assert await world.lines() == ["0", "1"]


@in_a_loop
async def test_a_takeover_is_noticed_during_a_long_push(world):
    _, write = await slow_write(world)
    await (await world.claim("second")).acquire(takeover=True)
    world.time.seconds += 30
    with refused("claim_lost", "'second'"):
        await write


@in_a_loop
async def test_credentials_that_stay_refused_end_the_claim_within_seconds(world):
    with GitServer(world.bare) as server:
        git(world.clone, "remote", "set-url", "origin", server.remote)
        first = await world.holder()
        server.expired = lambda: True
        with pytest.raises(RefForbidden):
            await first.write(["1"], bundle=None)
        server.expired = lambda: False
        await first.write(["2"], bundle=None)
        server.expired = lambda: True
        with pytest.raises(CredentialsExpired, match="token has expired"):
            await first.keep()
    assert world.time.seconds == 30 + 5


@in_a_loop
async def test_lines_outlast_a_passing_fault_and_a_cancelled_write(world):
    first = await world.holder()
    world.go_away()
    with pytest.raises(RefUnavailable):
        await first.write(["1"], bundle=None)
    with pytest.raises(RefUnavailable):
        await (await world.claim("second", periods=COARSE)).acquire(takeover=True)
    world.time.seconds = 0
    world.come_back()
    writes = [asyncio.create_task(first.write([line], bundle=None)) for line in "234"]
    await asyncio.sleep(0)
    for each in writes[:2]:
        each.cancel()
    await writes[2]
    assert await world.lines() == list("01234")


@in_a_loop
async def test_the_refs_history_is_never_rewritten(world):
    await world.holder(["0", "1"])
    second = await world.claim("second")
    await second.acquire(takeover=True)
    for lines in (["0"], ["0", "x", "y"]):
        with refused("state_diverged"):
            await second.write(lines, bundle=None)
    assert await world.lines() == ["0", "1"]


@in_a_loop
async def test_a_takeover_in_the_middle_of_a_push_keeps_its_branches_back_too(world):
    """Git's own check of the lease has passed by then, so only the server can refuse."""
    first = await world.holder()
    held = world.refs()
    await (await world.claim("second")).acquire(takeover=True)
    taken = world.refs()
    git(world.bare, "update-ref", REF, held[REF])
    world.hook("pre-receive", f"env -u GIT_QUARANTINE_PATH git update-ref {REF} {taken[REF]}")
    with refused("claim_lost", "'second'"):
        await first.write(["1"], bundle=None, branches={"refs/heads/b": world.work()})
    assert world.refs() == taken


@in_a_loop
async def test_a_takeover_that_loses_a_race_to_the_holder_tries_again_at_once(world):
    await world.holder()
    renewal = git(world.bare, "commit-tree", "-p", REF, "-m", "Renew", f"{REF}^{{tree}}")
    world.hook("pre-receive", f"env -u GIT_QUARANTINE_PATH git update-ref {REF} {renewal}")
    await (await world.claim("second")).acquire(takeover=True)
    assert (git(world.bare, "rev-parse", f"{REF}^"), world.time.seconds) == (renewal, 0)


@in_a_loop
async def test_a_last_write_releases_the_claim_in_the_same_push(world):
    first = await world.holder()
    await first.write(["1"], bundle=None, release=True)
    assert git(world.bare, "rev-list", "--count", REF) == "3"
    assert (await world.lines(), (await (await world.ref()).look()).holder) == (["0", "1"], None)


RACER = """
import asyncio, os, sys
from pathlib import Path
from runner.store.claim import Claim, Periods
from runner.store.run_ref import RunRef
from runner.git.config import pin
from runner.git.remote import Origin

async def main(clone):
    origin = Origin(await pin(clone, os.environ, clone / "pin"), pauses=())
    who = dict(key="", pipeline="", job=clone.name, attempt=1, nonce=clone.name, artifact="")
    claim = Claim(RunRef(origin, "run-1", clone / "scratch", None), who, periods=Periods(poll=0.1))
    print(flush=True)
    sys.stdin.read()
    state = await claim.acquire()
    await claim.write([*(state.lines() if state else []), clone.name], bundle=None)
    await claim.write([clone.name], bundle=None)
    assert await claim.release()

asyncio.run(main(Path(sys.argv[1])))
"""


@in_a_loop
async def test_processes_that_race_for_a_run_drive_it_one_at_a_time(world):
    racers = [
        subprocess.Popen(
            [sys.executable, "-c", RACER, shallow_clone(world.bare, world.folder / name)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
        )
        for name in "abcd"
    ]
    for racer in racers:
        with racer.stdout:
            racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0] * 4
    lines = await world.lines()
    assert lines[::2] == lines[1::2]
    assert sorted(lines[::2]) == list("abcd")
