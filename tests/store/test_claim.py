"""Acquiring, renewing, losing and releasing the claim on a run."""

import asyncio
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from runner.git.errors import CredentialsExpired
from runner.store.claim import ClaimTimings
from runner.store.manifest import describe_writer
from runner.store.run_ref import HEARTBEAT_PREFIX, RefForbidden, RefUnavailable
from tests.rigs.git_server import GitServer
from tests.rigs.repos import git, shallow_clone
from tests.store.handoffs import RUN, job, refused
from tests.store.refs import REF, RunRefRig
from tests.workspace.rig import in_loop

pytestmark = pytest.mark.slow

SLOW_POLL = ClaimTimings(poll=30)


@pytest.fixture
def rig(tmp_path):
    return RunRefRig(tmp_path)


@pytest.mark.parametrize(
    ("options", "waited"),
    [({"handed_by": ["first-1"]}, 0), ({"takeover": True}, 0), ({"handed_by": ["other"]}, 120)],
)
@in_loop
async def test_previous_holder_cannot_push_after_another_job_takes_the_claim(
    rig, logged, options, waited
):
    first, second = await rig.holder(), await rig.claim("second", timings=SLOW_POLL)
    state = await second.acquire(**options)
    assert (state.lines(), rig.time.seconds) == (["0"], waited)
    waiting = f"Waiting for {describe_writer(job('first'))}, which has the run."
    assert logged.messages.count(waiting) == bool(waited)
    before = rig.refs()
    with refused("claim_lost", "could not be renewed" if waited else "'second'.* took it over"):
        await first.write(["1"], bundle=None, branches={"refs/heads/b": rig.new_commit()})
    with refused("claim_lost"):
        await first.keep()
    assert not await first.release()
    assert rig.refs() == before


@in_loop
async def test_waiting_job_gets_the_state_that_the_holder_released(rig):
    first = await rig.holder()

    async def finish():
        await first.write(["1"], bundle=None)
        await first.release()

    rig.time.on_sleep = finish
    state = await (await rig.claim("second")).acquire()
    assert (state.lines(), rig.time.seconds) == (["0", "1"], 5)


@in_loop
async def test_acquire_gives_up_on_a_live_holder_after_ten_minutes(rig):
    first = await rig.holder()
    rig.time.on_sleep = lambda: first.write([], bundle=None)
    with refused("run_claimed", "'first'.*--takeover"):
        await (await rig.claim("second", timings=ClaimTimings(poll=75))).acquire()
    assert rig.time.seconds == 600


@in_loop
async def test_a_claim_is_renewed_every_30_seconds_until_it_is_released(rig):
    first = await rig.holder()

    async def release_after_150_seconds():
        if rig.time.seconds == 150:
            assert git(rig.bare, "rev-list", "--count", REF) == str(2 + 4)
            await first.release()

    rig.time.on_sleep = release_after_150_seconds
    await first.keep()
    assert (await rig.lines(), (await (await rig.ref()).read_tip()).holder) == (["0"], None)


@in_loop
async def test_claim_is_lost_permanently_after_90_seconds_without_renewal(rig):
    first = await rig.holder(timings=ClaimTimings(poll=25))
    before = rig.refs()
    rig.start_outage()
    with refused("claim_lost", "90 seconds"):
        await first.keep()
    assert rig.time.seconds == 90
    rig.end_outage()
    with refused("claim_lost"):
        await first.write(["1"], bundle=None)
    assert rig.refs() == before


@in_loop
async def test_hanging_push_is_abandoned_when_the_claim_expires(rig):
    first = await rig.holder()
    rig.hook("pre-receive", "exec sleep 600")
    rig.time.seconds = 89.8
    with pytest.raises(RefUnavailable, match="did not answer"):
        await first.write(["1"], bundle=None)


async def slow_write(rig, **options):
    """Start a write that origin blocks until the file `go` exists. Return the claim and task."""
    first = await rig.holder(timings=ClaimTimings(poll=0.05))
    wait = "touch began; until [ -e go ]; do sleep 0.05; done"
    rig.hook("pre-receive", f"if grep -q refs/heads/; then {wait}; fi")
    branches = {"refs/heads/b": rig.new_commit()}
    rig.time.seconds += 30
    write = asyncio.create_task(first.write(["1"], bundle=None, branches=branches, **options))
    while not (rig.bare / "began").exists():
        await asyncio.sleep(0.02)
    return first, write


@pytest.mark.parametrize("release", [False, True])
@in_loop
async def test_heartbeats_keep_the_claim_during_a_long_push(rig, release):
    first, write = await slow_write(rig, release=release)

    async def wait_for_heartbeat():
        while first._renewed_at < rig.time.seconds:
            assert not write.done()
            await asyncio.sleep(0.02)

    await wait_for_heartbeat()
    rig.time.on_sleep = wait_for_heartbeat
    second = await rig.claim("second", timings=ClaimTimings(poll=60, give_up=240))
    with refused("run_claimed"):
        await second.acquire()
    (rig.bare / "go").touch()
    await write
    assert "refs/heads/b" in rig.refs() and HEARTBEAT_PREFIX + RUN not in rig.refs()
    assert await rig.lines() == ["0", "1"]


@in_loop
async def test_a_takeover_is_noticed_during_a_long_push(rig):
    _, write = await slow_write(rig)
    await (await rig.claim("second")).acquire(takeover=True)
    rig.time.seconds += 30
    with refused("claim_lost", "'second'"):
        await write


@in_loop
async def test_rejected_credentials_end_the_claim_only_if_they_stay_rejected(rig):
    with GitServer(rig.bare) as server:
        git(rig.clone, "remote", "set-url", "origin", server.remote)
        first = await rig.holder()
        server.expired = lambda: True
        with pytest.raises(RefForbidden):
            await first.write(["1"], bundle=None)
        server.expired = lambda: False
        await first.write(["2"], bundle=None)
        server.expired = lambda: True
        with pytest.raises(CredentialsExpired, match="token has expired"):
            await first.keep()
    assert rig.time.seconds == 30 + 5


@in_loop
async def test_history_lines_survive_a_transient_error_and_cancelled_writes(rig):
    first = await rig.holder()
    rig.start_outage()
    with pytest.raises(RefUnavailable):
        await first.write(["1"], bundle=None)
    with pytest.raises(RefUnavailable):
        await (await rig.claim("second", timings=SLOW_POLL)).acquire(takeover=True)
    rig.time.seconds = 0
    rig.end_outage()
    writes = [asyncio.create_task(first.write([line], bundle=None)) for line in "234"]
    await asyncio.sleep(0)
    for each in writes[:2]:
        each.cancel()
    await writes[2]
    assert await rig.lines() == list("01234")


@in_loop
async def test_write_rejects_a_history_that_does_not_extend_the_run_ref(rig):
    await rig.holder(["0", "1"])
    second = await rig.claim("second")
    await second.acquire(takeover=True)
    for lines in (["0"], ["0", "x", "y"]):
        with refused("state_diverged"):
            await second.write(lines, bundle=None)
    assert await rig.lines() == ["0", "1"]


@in_loop
async def test_takeover_during_a_push_also_blocks_its_branch_updates(rig):
    """Git's own check of the lease has passed by then, so only the server can refuse."""
    first = await rig.holder()
    held = rig.refs()
    await (await rig.claim("second")).acquire(takeover=True)
    taken = rig.refs()
    git(rig.bare, "update-ref", REF, held[REF])
    rig.hook("pre-receive", f"env -u GIT_QUARANTINE_PATH git update-ref {REF} {taken[REF]}")
    with refused("claim_lost", "'second'"):
        await first.write(["1"], bundle=None, branches={"refs/heads/b": rig.new_commit()})
    assert rig.refs() == taken


@in_loop
async def test_a_takeover_that_loses_a_race_to_the_holder_tries_again_at_once(rig):
    await rig.holder()
    renewal = git(rig.bare, "commit-tree", "-p", REF, "-m", "Renew", f"{REF}^{{tree}}")
    rig.hook("pre-receive", f"env -u GIT_QUARANTINE_PATH git update-ref {REF} {renewal}")
    await (await rig.claim("second")).acquire(takeover=True)
    assert (git(rig.bare, "rev-parse", f"{REF}^"), rig.time.seconds) == (renewal, 0)


@in_loop
async def test_write_with_release_frees_the_claim_in_the_same_push(rig):
    first = await rig.holder()
    await first.write(["1"], bundle=None, release=True)
    assert git(rig.bare, "rev-list", "--count", REF) == "3"
    assert (await rig.lines(), (await (await rig.ref()).read_tip()).holder) == (["0", "1"], None)


RACER = """
import asyncio, os, sys
from pathlib import Path
from runner.store.claim import Claim, ClaimTimings
from runner.store.run_ref import RunRef
from runner.git.config import pin
from runner.git.remote import Origin

async def main(clone):
    origin = Origin(await pin(clone, os.environ, clone / "pin"), pauses=())
    who = dict(key="", pipeline="", job=clone.name, attempt=1, nonce=clone.name, artifact="")
    ref = RunRef(origin, "run-1", clone / "scratch", None)
    claim = Claim(ref, who, timings=ClaimTimings(poll=0.1))
    print(flush=True)
    sys.stdin.read()
    state = await claim.acquire()
    await claim.write([*(state.lines() if state else []), clone.name], bundle=None)
    await claim.write([clone.name], bundle=None)
    assert await claim.release()

asyncio.run(main(Path(sys.argv[1])))
"""


@in_loop
async def test_processes_that_race_for_a_run_drive_it_one_at_a_time(rig):
    racers = [
        subprocess.Popen(
            [sys.executable, "-c", RACER, shallow_clone(rig.bare, rig.folder / name)],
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
    lines = await rig.lines()
    assert lines[::2] == lines[1::2]
    assert sorted(lines[::2]) == list("abcd")


@pytest.fixture
def logged(caplog, monkeypatch):
    """The claim's records, which `runner.main` may have stopped from reaching the root logger."""
    logger = logging.getLogger("runner.store.claim")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.DEBUG, logger.name)
    return caplog


@in_loop
async def test_claim_traces_waiting_taking_renewing_losing_and_releasing(rig, logged):
    first, second = await rig.holder(), await rig.claim("second", timings=SLOW_POLL)
    logged.clear()
    await second.acquire()
    await second.write(["0", "1"], bundle=None)
    assert not await first.release()
    assert await second.release()
    events = [each.split()[1] for each in logged.messages if each.startswith("claim: ")]
    assert list(dict.fromkeys(events)) == ["waiting", "took", "renewed", "lost", "released"]
