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
from tests.store.handoffs import KEY, RUN, contents, edit, job, made, refused

both = pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])


def restored(folder, key=None):
    """A handoff's lines, files and bundle."""
    handoff, target = read_handoff(folder, key), folder.parent / "restored"
    handoff.unpack(target)
    handoff.write_bundle(target / "bundle")
    found = contents(target)
    shutil.rmtree(target)
    return handoff.lines(), found


@both
def test_a_handoff_follows_any_series_of_changes(tmp_path, monkeypatch, key):
    monkeypatch.setattr(packs, "SLACK", 300)
    monkeypatch.setattr(logs, "KEEP", 100)
    monkeypatch.setattr(handoff_writer, "_SEGMENT", 500)
    chance, run, state, lines = random.Random(2), tmp_path / "run", tmp_path / "state", []
    names = ["a", "a/b", "a/c/d", ".hid/e", 'q"<:|*?>\n', "构", "\udcff"]
    for turn in range(150):
        new = [f'"{turn} \u2028é"'] * chance.randrange(3)
        if restart := turn % 40 == 0:
            writer = HandoffWriter(state, RUN, job(f"j{turn}"), run, key)
        with StepLog(run / "logs", chance.choice("xy"), 1) as log:
            log.write(chance.randbytes(chance.randrange(80)))
        path = run / "sessions" / chance.choice(names)
        blockers = [each for each in path.parents if each.is_file()]
        for each in [path, *blockers]:
            shutil.rmtree(each) if each.is_dir() else each.exists() and each.unlink()
        if chance.random() < 0.7:
            write(path.parent, {path.name: chance.randbytes(chance.choice([0, 200]))})
        if chance.random() < 0.3:
            (run / "bundle").unlink(missing_ok=True)
            if chance.random() < 0.7:
                write(run, {"bundle": chance.randbytes(10 + turn)})
        lines += new
        writer.update(
            lines if restart else new,
            bundle=run / "bundle" if (run / "bundle").exists() else None,
            changed=chance.choice([[path, *blockers, *log.paths], [run]]),
        )
        assert restored(state, key) == (lines, contents(run))
    assert [each["job"] for each in read_handoff(state, key).manifest["earlier"]] == [
        "j80", "j40", "j0",
    ]  # fmt: skip


@both
def test_large_lines_and_files_come_back(tmp_path, key):
    lines, big = ["x" * 3_000_000, "{}"], random.Random(1).randbytes(2_500_000)
    write(tmp_path / "run", {"artifacts/a": big, "bundle": big})
    made(tmp_path / "s", lines, key=key, files=tmp_path / "run", bundle=tmp_path / "run/bundle")
    assert restored(tmp_path / "s", key) == (lines, contents(tmp_path / "run"))


def test_files_are_few_and_plainly_named_and_nothing_is_stored_twice(tmp_path):
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, None)
    for number in range(200):
        with StepLog(run / "logs", "long", 1) as log:
            log.write(b"x" * 1000)
        write(run, {f"sessions/.{number}:": "y" * 1000})
        writer.update(["{}"], bundle=None, changed=[run / "sessions", *log.paths])
    stored = contents(state)
    assert sorted(name.split("/")[0] for name in stored) == [
        "history", "logs", "run.json", "sessions",
    ]  # fmt: skip
    assert sum(map(len, stored.values())) < 420_000


def test_replaced_content_does_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "SLACK", 0)
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, None)
    for number in range(50):
        write(run, {"sessions/a": "y" * (10_000 + number)})
        writer.update(bundle=None, changed=[run / "sessions/a"])
    assert sum(map(len, contents(state).values())) < 45_000


def test_a_named_file_is_stored_even_if_its_size_and_times_are_the_same(tmp_path):
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, None)
    for number in range(200):
        write(run, {"sessions/a": f"{number:03}"})
        writer.update(bundle=None, changed=[run / "sessions/a"])
    (pack,) = state.glob("sessions/*")
    assert pack.read_bytes().count(b'["a"') == 200


def test_symlinks_and_pipes_do_not_travel(tmp_path):
    write(tmp_path, {"run/sessions/kept": "1", "private/key": "2"})
    (tmp_path / "run/sessions/file").symlink_to(tmp_path / "private/key")
    (tmp_path / "run/sessions/folder").symlink_to(tmp_path / "private")
    os.mkfifo(tmp_path / "run/sessions/pipe")
    made(tmp_path / "state", ["0"], files=tmp_path / "run")
    assert restored(tmp_path / "state")[1] == {"sessions/kept": b"1"}


def test_a_later_job_keeps_the_segments_that_it_extends_and_other_files(tmp_path):
    state = tmp_path / "state"
    made(state, ["0", "1"])
    write(state, {"page.html": "<p>", "logs/mine.txt": "x"})
    before = contents(state)
    assert made(state, ["0", "1", "2"], job("next")).lines(1) == ["1", "2"]
    assert before.items() - contents(state).items() == {("run.json", before["run.json"])}
    assert made(state, ["0", "other"], job("third")).lines() == ["0", "other"]
    assert len(list(state.glob("history/*"))) == 1


def test_a_folder_with_another_run_or_a_newer_handoff_is_left_alone(tmp_path):
    made(tmp_path, ["0"])
    with refused("invalid_usage", "run-1"):
        made(tmp_path, ["0"], run="run-2")
    edit(tmp_path, format=2)
    before = contents(tmp_path)
    with refused("run_unreadable", "format 2"):
        made(tmp_path, ["0"])
    assert contents(tmp_path) == before


def test_threads_may_share_a_writer(tmp_path):
    writer = HandoffWriter(tmp_path / "s", RUN, job(), tmp_path / "run", None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: writer.update([str(number)], bundle=None), range(100)))
    assert sorted(map(int, restored(tmp_path / "s")[0])) == list(range(100))


@contextmanager
def no_file_over(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@both
@pytest.mark.parametrize("large", ["line", "sessions/a", "bundle", "index"])
def test_a_write_that_finds_no_room_leaves_a_whole_handoff_and_loses_nothing(tmp_path, key, large):
    run, state = tmp_path / "run", tmp_path / "state"
    writer = HandoffWriter(state, RUN, job(), run, key)
    write(run, {"sessions/a": "old", "bundle": "old"})
    writer.update(["0"], bundle=run / "bundle")
    before = restored(state, key)
    line, *_ = values = ["n" * (9000 if each == large else 9) for each in ("line", *before[1])]
    write(run, dict(zip(before[1], values[1:], strict=True)))
    with no_file_over(500 if large == "index" else 5000), refused("system_error", "too large"):
        writer.update([line], bundle=run / "bundle", changed=[run])
    assert restored(state, key) == before
    writer.update(["2"], bundle=run / "bundle")
    assert restored(state, key) == (["0", line, "2"], contents(run))


KILLED_WRITER = """
import os, signal, sys
from pathlib import Path
from runner.store import packs
from runner.store.handoff_writer import HandoffWriter
from runner.store.manifest import Manifest, _adapter

packs.SLACK = 0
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


def test_sigkill_before_any_file_operation_leaves_a_whole_handoff(tmp_path):
    def state_at(turn):
        data = (str(turn) * turn * 50).encode()
        return list(map(str, range(1, turn + 1))), {"bundle": data, "sessions/a": data}

    def hand_off(folder, turn):
        lines, files = state_at(turn)
        write(folder / "run", files)
        made(folder / "state", lines, files=folder / "run", bundle=folder / "run/bundle")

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
def test_logs_past_a_limit_are_given_up_to_keep_the_run(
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
