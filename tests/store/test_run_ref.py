"""Reading, writing and deleting the run ref on origin."""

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
from tests.store.handoffs import KEY, RUN, job, read_files, refused
from tests.store.refs import REF, RunRefRig, origin_of
from tests.workspace.rig import in_loop

pytestmark = pytest.mark.slow


@pytest.fixture
def rig(tmp_path):
    return RunRefRig(tmp_path)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
@in_loop
async def test_run_ref_passes_the_history_and_bundle_to_the_next_job(rig, tmp_path, key):
    bundle = b"telltale" + random.Random(1).randbytes(1000)
    write(tmp_path, {"bundle": bundle})
    first = await rig.holder(["telltale" * 40_000], key)
    await first.write(["1", "2"], bundle=tmp_path / "bundle")
    assert await first.release()
    before = set(git(rig.bare, "ls-tree", f"{REF}:history").splitlines())

    second = await rig.claim("telltale", key=key)
    state = await second.acquire()
    assert (state.lines(1), state.writer) == (["1", "2"], job("first"))
    assert state.write_bundle(tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == bundle
    await second.write([*state.lines(), "3"], bundle=None)

    ref = await rig.ref(key=key)
    state = await ref.state(await ref.read_tip())
    assert (state.lines(1), state.manifest["earlier"]) == (["1", "2", "3"], [job("first")])
    assert not state.write_bundle(tmp_path / "back")
    assert len(before) == 2
    assert before < set(git(rig.bare, "ls-tree", f"{REF}:history").splitlines())
    assert git(rig.bare, "rev-list", "--count", REF) == "6"
    git(rig.bare, "fsck", "--strict")
    if key:
        assert "telltale" not in git(rig.bare, "log", "--patch", "--text", REF)
        with refused("run_unreadable", "encrypted"):
            await rig.lines()


@pytest.mark.parametrize("option", ["--no-local", "--depth=1", "--filter=blob:none"])
@in_loop
async def test_using_the_run_ref_changes_only_the_clones_objects(rig, tmp_path, option):
    git(rig.clone, "push", "origin", f"{rig.new_commit()}:refs/heads/main")
    await (await rig.holder()).release()
    git(rig.bare, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", option, rig.bare.as_uri(), "clone")
    git(tmp_path / "clone", "config", "--add", "remote.origin.fetch", "+refs/*:refs/mirror/*")

    def outside_objects():
        found = read_files(tmp_path / "clone")
        return {name: data for name, data in found.items() if not name.startswith(".git/objects")}

    before = outside_objects()
    claim = await rig.claim("second", tmp_path / "clone")
    await claim.write([*(await claim.acquire()).lines(), "1"], bundle=None)
    assert await rig.lines() == ["0", "1"]
    assert outside_objects() == before
    git(tmp_path / "clone", "fsck")


@pytest.mark.parametrize("obstacle", ["moved", "hook", "name"])
@in_loop
async def test_branches_and_the_run_ref_are_pushed_atomically(rig, obstacle):
    claim, one, two = await rig.holder(), rig.new_commit(), rig.new_commit()
    await claim.write(["1"], bundle=None, branches={"refs/heads/b": two})
    assert rig.refs()["refs/heads/b"] == two
    before = rig.refs()
    if obstacle == "hook":
        rig.hook("update", 'test "$1" != refs/heads/c')
    name = {"moved": "b", "hook": "c", "name": "b/c"}[obstacle]
    with pytest.raises(BranchRefused):
        await claim.write(["2"], bundle=None, branches={f"refs/heads/{name}": one})
    assert rig.refs() == before
    await claim.write(["3"], bundle=None)
    assert (await rig.lines(), rig.refs()["refs/heads/b"]) == (list("0123"), two)


@pytest.mark.parametrize("then", ["nothing", "origin is unreachable", "another job writes"])
@in_loop
async def test_successful_push_with_a_lost_reply_is_recognised(rig, then):
    claim = await rig.holder()
    away = rig.bare / "HEAD.away"
    action = {
        "nothing": "",
        "origin is unreachable": "echo broken > packed-refs",
        "another job writes": f"git update-ref {REF} $(git -c user.name=a -c user.email=a@b "
        f"commit-tree -p {REF} -m later {REF}^{{tree}})",
    }[then]
    rig.hook(
        "reference-transaction",
        f'test "$1" = committed || exit 0\nrm "$0"\n{action}\ntouch {away}\nkill -KILL $PPID',
    )
    if then == "origin is unreachable":
        with pytest.raises(RefUnavailable):
            await claim.write(["1"], bundle=None)
        (rig.bare / "packed-refs").unlink()
    else:
        await claim.write(["1"], bundle=None)
    assert away.exists()
    await claim.write(["2"], bundle=None)
    assert await rig.lines() == ["0", "1", "2"]


@in_loop
async def test_run_ref_update_distinguishes_refusal_transient_error_and_lost_race(rig):
    ref, rival = await rig.ref(), await rig.ref()
    tip = await ref.read_tip()
    rig.hook("pre-receive", "exit 1")
    with pytest.raises(RefForbidden):
        await ref.swap(tip, {}, job())
    rig.hook("pre-receive", "exit 0")
    write(rig.bare, {f"{REF}.lock": ""})
    with pytest.raises(RefUnavailable):
        await ref.swap(tip, {}, job())
    write(rig.bare, {f"{REF}.lock": None})
    await rival.swap(tip, {}, job("rival"))
    with pytest.raises(RefMoved) as caught:
        await ref.swap(tip, {}, job())
    assert caught.value.tip.holder == job("rival")


@in_loop
async def test_run_ref_is_listed_until_deleted_and_deleting_needs_the_current_tip(rig):
    claim, ref = await rig.holder(), await rig.ref()
    git(rig.bare, "update-ref", f"refs/heads/{REF}-not", "main")
    origin, seen = await origin_of(rig.clone), await ref.read_tip()
    assert await remote_runs(origin) == [RUN]
    await claim.write(["1"], bundle=None)
    with pytest.raises(RefMoved):
        await ref.delete(seen)
    await ref.delete(await ref.read_tip())
    assert (await remote_runs(origin), await ref.state(await ref.read_tip())) == ([], None)
    with refused("claim_lost", "removed"):
        await claim.write(["2"], bundle=None)


@in_loop
async def test_run_ref_rejects_ids_that_are_patterns_or_refspecs(rig):
    origin = await origin_of(rig.clone)
    for run in ["", "*", "a:refs/heads/main", "../x", "a/b", "a..b", "a.lock", "-a", "a\n"]:
        with refused("run_not_found"):
            RunRef(origin, run, rig.folder, None)


@pytest.mark.parametrize(
    "files",
    [{"run.json": '{"format": 2}'}, {"claim.json": '{"format": 2}'}, {"history": None}, {}],
    ids=["newer", "newer claim", "cut off", "another run's"],
)
@in_loop
async def test_unreadable_run_ref_is_not_claimed(rig, files):
    await rig.holder()
    git(rig.clone, "checkout", "--quiet", rig.refs()[REF])
    if "history" in files:
        shutil.rmtree(rig.clone / "history")
    edited = commit(rig.clone, {name: text for name, text in files.items() if text})
    run = RUN if files else "run-2"
    git(rig.clone, "push", "origin", f"{edited}:{REF.replace(RUN, run)}")
    before = rig.refs()
    with refused("run_unreadable"):
        await Claim(await rig.ref(run=run), job()).acquire(takeover=True)
    assert rig.refs() == before


@in_loop
async def test_writing_the_run_ref_over_http_needs_a_valid_token_with_write_access(gitea, tmp_path):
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
    assert (await reader.state(await reader.read_tip())).lines() == ["0"]
    with pytest.raises(RefForbidden):
        await Claim(reader, job("reader")).acquire(takeover=True)
    gitea.revoke(token)
    with pytest.raises(RefForbidden) as caught:
        await claim.write(["1"], bundle=None)
    assert token not in caught.value.message
