"""Incremental handoff updates, including failed and interrupted ones."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from runner.store import handoff_writer, logs, packs
from runner.store.handoff import read_handoff
from runner.store.handoff_writer import HandoffWriter
from runner.store.logs import StepLog
from tests.rigs.repos import write
from tests.store.handoffs import KEY, RUN, edit_manifest, job, make_handoff, read_files, refused

pytestmark = pytest.mark.slow

plain_and_encrypted = pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])


def restored(folder, key=None):
    """Return a handoff's history lines, and its files and bundle by path."""
    handoff, target = read_handoff(folder, key), folder.parent / "restored"
    handoff.unpack(target)
    handoff.write_bundle(target / "bundle")
    found = read_files(target)
    shutil.rmtree(target)
    return handoff.lines(), found


@plain_and_encrypted
def test_handoff_matches_the_run_after_each_of_many_random_changes(tmp_path, monkeypatch, key):
    monkeypatch.setattr(packs, "REPACK_THRESHOLD", 300)
    monkeypatch.setattr(logs, "PART_SIZE", 100)
    monkeypatch.setattr(handoff_writer, "_MAX_SEGMENT_SIZE", 500)
    rng, run, state, lines = random.Random(2), tmp_path / "run", tmp_path / "state", []
    names = ["a", "a/b", "a/c/d", ".hid/e", 'q"<:|*?>\n', "构", "\udcff"]
    for turn in range(150):
        new = [f'"{turn} \u2028é"'] * rng.randrange(3)
        if restart := turn % 40 == 0:
            writer = HandoffWriter(state, RUN, job(f"j{turn}"), run, key)
        with StepLog(run / "logs", rng.choice("xy"), 1) as log:
            log.write(rng.randbytes(rng.randrange(80)))
        path = run / "sessions" / rng.choice(names)
        blockers = [each for each in path.parents if each.is_file()]
        for each in [path, *blockers]:
            shutil.rmtree(each) if each.is_dir() else each.exists() and each.unlink()
        if rng.random() < 0.7:
            write(path.parent, {path.name: rng.randbytes(rng.choice([0, 200]))})
        if rng.random() < 0.3:
            (run / "bundle").unlink(missing_ok=True)
            if rng.random() < 0.7:
                write(run, {"bundle": rng.randbytes(10 + turn)})
        lines += new
        writer.update(
            lines if restart else new,
            bundle=run / "bundle" if (run / "bundle").exists() else None,
            changed=rng.choice([[path, *blockers, *log.paths], [run]]),
        )
        assert restored(state, key) == (lines, read_files(run))
    assert [each["job"] for each in read_handoff(state, key).manifest["earlier"]] == [
        "j80", "j40", "j0",
    ]  # fmt: skip


@plain_and_encrypted
def test_large_lines_and_files_survive_a_round_trip(tmp_path, key):
    lines, big = ["x" * 3_000_000, "{}"], random.Random(1).randbytes(2_500_000)
    write(tmp_path / "run", {"artifacts/a": big, "bundle": big})
    make_handoff(
        tmp_path / "s", lines, key=key, files=tmp_path / "run", bundle=tmp_path / "run/bundle"
    )
    assert restored(tmp_path / "s", key) == (lines, read_files(tmp_path / "run"))


def test_many_updates_produce_few_files_and_store_nothing_twice(tmp_path):
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, None)
    for number in range(200):
        with StepLog(run / "logs", "long", 1) as log:
            log.write(b"x" * 1000)
        write(run, {f"sessions/.{number}:": "y" * 1000})
        writer.update(["{}"], bundle=None, changed=[run / "sessions", *log.paths])
    stored = read_files(state)
    assert sorted(name.split("/")[0] for name in stored) == [
        "history", "logs", "run.json", "sessions",
    ]  # fmt: skip
    assert sum(map(len, stored.values())) < 420_000


def test_repacking_limits_the_space_used_by_replaced_content(tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "REPACK_THRESHOLD", 0)
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, None)
    for number in range(50):
        write(run, {"sessions/a": "y" * (10_000 + number)})
        writer.update(bundle=None, changed=[run / "sessions/a"])
    assert sum(map(len, read_files(state).values())) < 45_000


def test_file_listed_as_changed_is_stored_even_with_the_same_size_and_times(tmp_path):
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, None)
    for number in range(200):
        write(run, {"sessions/a": f"{number:03}"})
        writer.update(bundle=None, changed=[run / "sessions/a"])
    (pack,) = state.glob("sessions/*")
    assert pack.read_bytes().count(b'["a"') == 200


def test_handoff_omits_symlinks_and_pipes(tmp_path):
    write(tmp_path, {"run/sessions/kept": "1", "private/key": "2"})
    (tmp_path / "run/sessions/file").symlink_to(tmp_path / "private/key")
    (tmp_path / "run/sessions/folder").symlink_to(tmp_path / "private")
    os.mkfifo(tmp_path / "run/sessions/pipe")
    make_handoff(tmp_path / "state", ["0"], files=tmp_path / "run")
    assert restored(tmp_path / "state")[1] == {"sessions/kept": b"1"}


def test_later_job_keeps_unrelated_files_and_only_the_segments_that_it_extends(tmp_path):
    state = tmp_path / "state"
    make_handoff(state, ["0", "1"])
    write(state, {"page.html": "<p>", "logs/mine.txt": "x"})
    before = read_files(state)
    assert make_handoff(state, ["0", "1", "2"], job("next")).lines(1) == ["1", "2"]
    assert before.items() - read_files(state).items() == {("run.json", before["run.json"])}
    assert make_handoff(state, ["0", "other"], job("third")).lines() == ["0", "other"]
    assert len(list(state.glob("history/*"))) == 1


def test_writer_does_not_overwrite_another_run_or_a_newer_format(tmp_path):
    make_handoff(tmp_path, ["0"])
    with refused("invalid_usage", "run-1"):
        make_handoff(tmp_path, ["0"], run="run-2")
    edit_manifest(tmp_path, format=2)
    before = read_files(tmp_path)
    with refused("run_unreadable", "format 2"):
        make_handoff(tmp_path, ["0"])
    assert read_files(tmp_path) == before


def test_handoff_writer_is_thread_safe(tmp_path):
    writer = HandoffWriter(tmp_path / "s", RUN, job(), tmp_path / "run", None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: writer.update([str(number)], bundle=None), range(100)))
    assert sorted(map(int, restored(tmp_path / "s")[0])) == list(range(100))


@contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@plain_and_encrypted
@pytest.mark.parametrize("large", ["line", "sessions/a", "bundle", "index"])
def test_full_disk_leaves_a_valid_handoff_and_the_next_update_catches_up(tmp_path, key, large):
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, key)
    write(run, {"sessions/a": "old", "bundle": "old"})
    writer.update(["0"], bundle=run / "bundle")
    before = restored(state, key)
    line, *_ = values = ["n" * (9000 if each == large else 9) for each in ("line", *before[1])]
    write(run, dict(zip(before[1], values[1:], strict=True)))
    with file_size_limit(500 if large == "index" else 5000), refused("system_error", "too large"):
        writer.update([line], bundle=run / "bundle", changed=[run])
    assert restored(state, key) == before
    writer.update(["2"], bundle=run / "bundle")
    assert restored(state, key) == (["0", line, "2"], read_files(run))


KILLED_WRITER = """
import os, signal, sys
from pathlib import Path
from runner.store import packs
from runner.store.handoff_writer import HandoffWriter
from runner.store.manifest import Manifest, _adapter

packs.REPACK_THRESHOLD = 0
_adapter(Manifest)
who = dict(key="", pipeline="", job="", attempt=1, nonce="", artifact="")

def drive(folder, countdown):
    def audit(event, arguments):
        nonlocal countdown
        if event in ("open", "os.rename", "os.remove", "os.mkdir"):
            countdown -= 1
            if countdown == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    run = folder / "run"
    writer = HandoffWriter(folder / "state", "run-1", who, run, None)
    for turn in range(2, 6):
        for name in ("bundle", "sessions/a"):
            (run / name).write_text(str(turn) * turn * 50)
        lines = [str(turn)] if turn > 2 else ["1", "2"]
        writer.update(lines, bundle=run / "bundle", changed=[run])

for line in sys.stdin:
    countdown, folder = line.strip().split(" ", 1)
    if not os.fork():
        drive(Path(folder), int(countdown))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_sigkill_before_any_file_operation_leaves_a_valid_handoff(tmp_path):
    def state_at(turn):
        data = (str(turn) * turn * 50).encode()
        return list(map(str, range(1, turn + 1))), {"bundle": data, "sessions/a": data}

    def hand_off(folder, turn):
        lines, files = state_at(turn)
        write(folder / "run", files)
        make_handoff(folder / "state", lines, files=folder / "run", bundle=folder / "run/bundle")

    seen = set()
    with subprocess.Popen(
        [sys.executable, "-c", KILLED_WRITER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[2],
    ) as forker:
        for point in count(1):
            folder = tmp_path / str(point)
            hand_off(folder, 1)
            print(point, folder, file=forker.stdin, flush=True)
            status = int(forker.stdout.readline())
            lines, files = restored(folder / "state")
            assert (lines, files) == state_at(len(lines))
            seen.add(len(lines))
            hand_off(folder, 7)
            assert restored(folder / "state") == state_at(7)
            assert not list(folder.glob("state/*.next"))
            if status != -signal.SIGKILL:
                break
    assert (status, seen) == (0, {1, 2, 3, 4, 5})


@pytest.mark.parametrize(
    ("module", "limit", "value"), [(handoff_writer, "SIZE_LIMIT", 300), (packs, "FILE_LIMIT", 1)]
)
def test_logs_over_a_limit_are_dropped_to_keep_the_handoff_readable(
    tmp_path, monkeypatch, module, limit, value
):
    monkeypatch.setattr(module, limit, value)
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, None)
    for line in "012":
        write(run, {"artifacts/a": "a", f"logs/{line}": "x" * 200})
        writer.update([line], bundle=None, changed=[run / "logs"])
    assert restored(state) == (list("012"), {"artifacts/a": b"a"})
    assert (writer.left_out, list(state.glob("logs/*"))) == (["logs"], [])
