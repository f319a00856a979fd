"""A thread's record on origin: races, lost replies, its bounds and its format."""

import asyncio
import json
from dataclasses import asdict

import pytest

from providers.job import Thread
from runner.git.errors import FailureKind, OriginError
from runner.git.remote import PushResult
from runner.store.thread_record import (
    RUNS_PER_WORKFLOW,
    TAKEN_LIMIT,
    ThreadRecord,
    ThreadRun,
    fetch_records,
    read_record,
    record_ref,
    update_record,
)
from tests.rigs.repos import commit, git, shallow_clone
from tests.store.handoffs import refused
from tests.store.refs import RunRefRig, origin_of
from tests.workspace.rig import in_loop

THREAD = Thread("request", 7)
REF = record_ref(THREAD)


@pytest.fixture
def rig(tmp_path):
    return RunRefRig(tmp_path)


def take(feedback, run):
    return lambda record: record.taken.setdefault(feedback, run)


@in_loop
async def test_racing_jobs_keep_every_edit_and_agree_on_who_was_first(rig, tmp_path):
    origins = [await origin_of(shallow_clone(rig.bare, tmp_path / name)) for name in "abcd"]

    async def job(origin, name):
        await update_record(origin, THREAD, take(name, name))
        return (await update_record(origin, THREAD, take("shared", name))).taken["shared"]

    (winner,) = set(await asyncio.gather(*map(job, origins, "abcd")))
    record = await read_record(await origin_of(rig.clone), THREAD)
    assert record.taken == {"a": "a", "b": "b", "c": "c", "d": "d", "shared": winner}
    assert git(rig.bare, "rev-list", "--count", REF) == "1"
    assert list(await fetch_records(origins[0])) == [THREAD]


@in_loop
async def test_edit_survives_a_lost_reply_that_another_write_follows(rig, monkeypatch):
    origin, other = await origin_of(rig.clone), await origin_of(rig.clone)
    push = origin.push

    async def lose_reply(*args, **options):
        await push(*args, **options)
        await update_record(other, THREAD, take("2", "other"))
        return {REF: PushResult(False, FailureKind.TRANSIENT, "hung up")}

    monkeypatch.setattr(origin, "push", lose_reply)
    record = await update_record(origin, THREAD, take("1", "own"))
    assert record.taken == {"1": "own", "2": "other"}


@in_loop
async def test_record_drops_its_oldest_entries_and_an_empty_one_has_no_ref(rig):
    origin = await origin_of(rig.clone)

    def fill(record):
        for at in range(50):
            record.add_run(ThreadRun(f"r{at:012}", "review" if at else "fix", at))
        record.taken.update((str(number), "start") for number in range(TAKEN_LIMIT + 5))

    await update_record(origin, THREAD, fill)
    record = await read_record(origin, THREAD)
    assert [run.at for run in record.runs] == [0, *range(50 - RUNS_PER_WORKFLOW, 50)]
    assert (len(record.taken), next(iter(record.taken))) == (TAKEN_LIMIT, "5")

    await update_record(origin, THREAD, lambda record: vars(record).update(vars(ThreadRecord())))
    assert REF not in rig.refs()


@in_loop
async def test_refused_push_is_an_error_and_no_change_needs_no_push(rig):
    origin = await origin_of(rig.clone)
    await update_record(origin, THREAD, take("1", "own"))
    rig.hook("pre-receive", "exit 1")
    assert (await update_record(origin, THREAD, take("1", "late"))).taken == {"1": "own"}
    with pytest.raises(OriginError, match="cannot be written"):
        await update_record(origin, THREAD, take("2", "own"))


@in_loop
async def test_format_1_is_read(rig):
    run, head = "r0123456789ab", "a" * 40
    fields = {
        "runs": [{"id": run, "workflow": "fix", "at": 1.5}],
        "issue": 3,
        "taken": {"comment/9": run},
        "followers": {"fix/news": run},
        "failures": {"fix/news": {"commit": head, "run": run, "at": 2.0}},
        "seen": {"review": {"commit": head, "at": 2.5}},
    }
    tip = commit(rig.clone, {"record.json": json.dumps({"format": 1, **fields})})
    git(rig.clone, "push", "origin", f"{tip}:refs/baton/records/request-7/record")
    assert asdict(await read_record(await origin_of(rig.clone), THREAD)) == fields


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"record.json": '{"format": 2, "runs": 1}'}, "has format 2.*Upgrade Baton"),
        ({"record.json": '{"format": 1, "runs": [{"id": "-x"}]}'}, "is not valid.*git push"),
        ({"other": ""}, "has no record.json"),
    ],
)
@in_loop
async def test_unreadable_record_is_left_as_it_is(rig, files, message):
    tip = commit(rig.clone, files)
    git(rig.clone, "push", "origin", f"{tip}:{REF}")
    with refused("run_unreadable", message):
        await update_record(await origin_of(rig.clone), THREAD, take("1", "own"))
    assert rig.refs()[REF] == tip
