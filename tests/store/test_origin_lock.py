"""One holder at a time, and no lock outlasts its holder for long."""

import pytest

from runner.store.origin_lock import PREFIX, origin_lock
from tests.rigs.repos import bare_origin, git, seeded_repo, write
from tests.store.refs import Time, in_a_loop, origin_of


@pytest.fixture
def bare(tmp_path):
    origin = bare_origin(tmp_path / "origin.git")
    seeded_repo(tmp_path / "clone", {"a": "a"}, origin)
    return origin


def locks(bare):
    return git(bare, "for-each-ref", "--format=%(objectname) %(refname)", f"{PREFIX}*")


@pytest.mark.parametrize(("holder", "waits"), [("first", False), ("second", True)])
@in_a_loop
async def test_a_lock_that_was_left_behind_holds_up_only_others(bare, holder, waits):
    origin, time = await origin_of(bare.with_name("clone")), Time()
    async with origin_lock(origin, "name", "first"):
        commit, ref = locks(bare).split()
    git(bare, "update-ref", ref, commit)

    async def skip():
        time.seconds += 50

    time.meanwhile = skip
    async with origin_lock(origin, "name", holder, time.clock()):
        assert (commit not in locks(bare), time.seconds >= 120) == (waits, waits)
    assert locks(bare) == ""


@in_a_loop
async def test_an_origin_that_refuses_the_ref_holds_up_nobody(bare):
    write(bare, {"hooks/pre-receive": "#!/bin/sh\nexit 1\n"})
    origin, time = await origin_of(bare.with_name("clone")), Time()
    async with origin_lock(origin, "name", "first", time.clock()):
        assert (locks(bare), time.seconds) == ("", 0)
