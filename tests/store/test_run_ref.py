import random
import shutil

import pytest

from runner.store.claim import Claim
from runner.store.run_ref import (
    BranchRefused,
    RefForbidden,
    RefMoved,
    RefUnavailable,
    RunRef,
    remote_runs,
)
from tests.rigs.repos import commit, git, seeded_repo, shallow_clone, write
from tests.store.handoffs import KEY, RUN, contents, job, refused
from tests.store.refs import REF, World, in_a_loop, origin_of


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
@in_a_loop
async def test_the_next_job_gets_the_history_and_the_bundle(world, tmp_path, key):
    bundle = b"telltale" + random.Random(1).randbytes(1000)
    write(tmp_path, {"bundle": bundle})
    first = await world.holder(["telltale" * 40_000], key)
    await first.write(["1", "2"], bundle=tmp_path / "bundle")
    assert await first.release()
    before = set(git(world.bare, "ls-tree", f"{REF}:history").splitlines())

    second = await world.claim("telltale", key=key)
    state = await second.acquire()
    assert (state.lines(1), state.writer) == (["1", "2"], job("first"))
    assert state.write_bundle(tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == bundle
    await second.write([*state.lines(), "3"], bundle=None)

    ref = await world.ref(key=key)
    state = await ref.state(await ref.look())
    assert (state.lines(1), state.manifest["earlier"]) == (["1", "2", "3"], [job("first")])
    assert not state.write_bundle(tmp_path / "back")
    assert len(before) == 2
    assert before < set(git(world.bare, "ls-tree", f"{REF}:history").splitlines())
    assert git(world.bare, "rev-list", "--count", REF) == "6"
    git(world.bare, "fsck", "--strict")
    if key:
        assert "telltale" not in git(world.bare, "log", "--patch", "--text", REF)
        with refused("run_unreadable", "encrypted"):
            await world.lines()


@pytest.mark.parametrize("option", ["--no-local", "--depth=1", "--filter=blob:none"])
@in_a_loop
async def test_a_clone_gains_objects_and_nothing_else(world, tmp_path, option):
    git(world.clone, "push", "origin", f"{world.work()}:refs/heads/main")
    await (await world.holder()).release()
    git(world.bare, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", option, world.bare.as_uri(), "clone")
    git(tmp_path / "clone", "config", "--add", "remote.origin.fetch", "+refs/*:refs/mirror/*")

    def outside_objects():
        found = contents(tmp_path / "clone")
        return {name: data for name, data in found.items() if not name.startswith(".git/objects")}

    before = outside_objects()
    claim = await world.claim("second", tmp_path / "clone")
    await claim.write([*(await claim.acquire()).lines(), "1"], bundle=None)
    assert await world.lines() == ["0", "1"]
    assert outside_objects() == before
    git(tmp_path / "clone", "fsck")


@pytest.mark.parametrize("obstacle", ["moved", "hook", "name"])
@in_a_loop
async def test_branches_and_the_ref_move_together_or_not_at_all(world, obstacle):
    claim, one, two = await world.holder(), world.work(), world.work()
    await claim.write(["1"], bundle=None, branches={"refs/heads/b": two})
    assert world.refs()["refs/heads/b"] == two
    before = world.refs()
    if obstacle == "hook":
        world.hook("update", 'test "$1" != refs/heads/c')
    name = {"moved": "b", "hook": "c", "name": "b/c"}[obstacle]
    with pytest.raises(BranchRefused):
        await claim.write(["2"], bundle=None, branches={f"refs/heads/{name}": one})
    assert world.refs() == before
    await claim.write(["3"], bundle=None)
    assert (await world.lines(), world.refs()["refs/heads/b"]) == (list("0123"), two)


@pytest.mark.parametrize("then", ["nothing", "origin is unreachable", "another job writes"])
@in_a_loop
async def test_a_push_that_lands_but_loses_its_reply_is_recognised(world, then):
    claim = await world.holder()
    away = world.bare / "HEAD.away"
    action = {
        "nothing": "",
        "origin is unreachable": "echo broken > packed-refs",
        "another job writes": f"git update-ref {REF} $(git -c user.name=a -c user.email=a@b "
        f"commit-tree -p {REF} -m later {REF}^{{tree}})",
    }[then]
    world.hook(
        "reference-transaction",
        f'test "$1" = committed || exit 0\nrm "$0"\n{action}\ntouch {away}\nkill -KILL $PPID',
    )
    if then == "origin is unreachable":
        with pytest.raises(RefUnavailable):
            await claim.write(["1"], bundle=None)
        (world.bare / "packed-refs").unlink()
    else:
        await claim.write(["1"], bundle=None)
    assert away.exists()
    await claim.write(["2"], bundle=None)
    assert await world.lines() == ["0", "1", "2"]


@in_a_loop
async def test_no_permission_a_passing_fault_and_a_lost_race_are_told_apart(world):
    ref, rival = await world.ref(), await world.ref()
    tip = await ref.look()
    world.hook("pre-receive", "exit 1")
    with pytest.raises(RefForbidden):
        await ref.swap(tip, {}, job())
    world.hook("pre-receive", "exit 0")
    write(world.bare, {f"{REF}.lock": ""})
    with pytest.raises(RefUnavailable):
        await ref.swap(tip, {}, job())
    write(world.bare, {f"{REF}.lock": None})
    await rival.swap(tip, {}, job("rival"))
    with pytest.raises(RefMoved) as caught:
        await ref.swap(tip, {}, job())
    assert caught.value.tip.holder == job("rival")


@in_a_loop
async def test_runs_are_listed_and_deleted_only_as_they_were_seen(world):
    claim, ref = await world.holder(), await world.ref()
    git(world.bare, "update-ref", f"refs/heads/{REF}-not", "main")
    origin, seen = await origin_of(world.clone), await ref.look()
    assert await remote_runs(origin) == [RUN]
    await claim.write(["1"], bundle=None)
    with pytest.raises(RefMoved):
        await ref.delete(seen)
    await ref.delete(await ref.look())
    assert (await remote_runs(origin), await ref.state(await ref.look())) == ([], None)
    with refused("claim_lost", "removed"):
        await claim.write(["2"], bundle=None)


@in_a_loop
async def test_an_id_is_never_a_pattern_or_a_refspec(world):
    origin = await origin_of(world.clone)
    for run in ["", "*", "a:refs/heads/main", "../x", "a/b", "a..b", "a.lock", "-a", "a\n"]:
        with refused("run_not_found"):
            RunRef(origin, run, world.folder, None)


@pytest.mark.parametrize(
    "files",
    [{"run.json": '{"format": 2}'}, {"claim.json": '{"format": 2}'}, {"history": None}, {}],
    ids=["newer", "newer claim", "cut off", "another run's"],
)
@in_a_loop
async def test_a_ref_that_cannot_be_read_is_not_claimed(world, files):
    await world.holder()
    git(world.clone, "checkout", "--quiet", world.refs()[REF])
    if "history" in files:
        shutil.rmtree(world.clone / "history")
    edited = commit(world.clone, {name: text for name, text in files.items() if text})
    run = RUN if files else "run-2"
    git(world.clone, "push", "origin", f"{edited}:{REF.replace(RUN, run)}")
    before = world.refs()
    with refused("run_unreadable"):
        await Claim(await world.ref(run=run), job()).acquire(takeover=True)
    assert world.refs() == before


@in_a_loop
async def test_over_http_a_token_decides_who_may_write(gitea, tmp_path):
    url, token = gitea.new_repo(), gitea.new_token()
    seeded_repo(tmp_path / "seed", origin=gitea.with_token(url))

    async def ref(name, token):
        clone = shallow_clone(gitea.with_token(url), tmp_path / name)
        git(clone, "remote", "set-url", "origin", url)
        return RunRef(await origin_of(clone, token), RUN, tmp_path / "scratch", KEY)

    claim = Claim(await ref("writer", token), job())
    await claim.acquire()
    work = commit(tmp_path / "writer", {"a": "1"})
    await claim.write(["0"], bundle=None, branches={"refs/heads/baton/b": work})
    assert work in git(tmp_path / "seed", "ls-remote", "origin", "baton/b")

    reader = await ref("reader", gitea.new_token(write=False))
    assert (await reader.state(await reader.look())).lines() == ["0"]
    with pytest.raises(RefForbidden):
        await Claim(reader, job("reader")).acquire(takeover=True)
    gitea.revoke(token)
    with pytest.raises(RefForbidden) as caught:
        await claim.write(["1"], bundle=None)
    assert token not in caught.value.message
