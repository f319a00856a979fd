"""The lock ref on origin: abandoned locks, and origins that reject the ref."""

import pytest

from runner.store.origin_lock import PREFIX, origin_lock
from tests.rigs.repos import bare_origin, git, seeded_repo, write
from tests.store.refs import FakeTime, origin_of
from tests.workspace.rig import in_loop


@pytest.fixture
def bare(tmp_path):
    origin = bare_origin(tmp_path / "origin.git")
    seeded_repo(tmp_path / "clone", {"a": "a"}, origin)
    return origin


def locks(bare):
    return git(bare, "for-each-ref", "--format=%(objectname) %(refname)", f"{PREFIX}*")


@pytest.mark.parametrize(("holder", "waits"), [("first", False), ("second", True)])
@in_loop
async def test_abandoned_lock_delays_other_holders_but_not_its_own(bare, holder, waits):
    origin, time = await origin_of(bare.with_name("clone")), FakeTime()
    async with origin_lock(origin, "name", "first"):
        commit, ref = locks(bare).split()
    git(bare, "update-ref", ref, commit)

    async def skip():
        time.seconds += 50

    time.on_sleep = skip
    async with origin_lock(origin, "name", holder, time.clock()):
        assert (commit not in locks(bare), time.seconds >= 120) == (waits, waits)
    assert locks(bare) == ""


@in_loop
async def test_lock_is_skipped_without_waiting_if_origin_rejects_the_ref(bare):
    write(bare, {"hooks/pre-receive": "#!/bin/sh\nexit 1\n"})
    origin, time = await origin_of(bare.with_name("clone")), FakeTime()
    async with origin_lock(origin, "name", "first", time.clock()):
        assert (locks(bare), time.seconds) == ("", 0)
