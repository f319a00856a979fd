"""Storing, truncating and reading step logs."""

import random
import re
import tracemalloc

import pytest

from runner.store import logs
from runner.store.logs import StepLog


def read_all(log):
    return b"".join(log.read())


def test_step_without_output_creates_no_log_file(tmp_path):
    with StepLog(tmp_path / "logs", "a", 1) as log:
        log.write(b"")
    assert (read_all(log), log.tail(), list(tmp_path.iterdir())) == (b"", "", [])


def test_each_step_path_and_pass_gets_a_unique_safe_log_name(tmp_path):
    steps = ["a", "A", "a/b", "a-b", "../..", '.x["<:|*?>\n"]', "构建", "测试", "x" * 999, "\ud800"]
    keys = [(step, number) for step in steps for number in (1, 2)]
    for key in keys:
        with StepLog(tmp_path, *key) as log:
            log.write(ascii(key).encode())
    assert [StepLog(tmp_path, *key).tail() for key in keys] == list(map(ascii, keys))
    assert all(re.fullmatch(r"[a-z0-9-]{1,90}\.log", path.name) for path in tmp_path.iterdir())


def test_log_keeps_its_start_and_end_after_every_write_across_attempts(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "PART_SIZE", 50)
    monkeypatch.setattr(logs, "TAIL", 20)
    rng, printed = random.Random(1), b""
    for _ in range(30):
        with StepLog(tmp_path, "a", 1) as log:
            for _ in range(3):
                data = bytes(rng.choices(b"abcdefgh", k=rng.choice([1, 5, 10, 50, 130])))
                log.write(data)
                printed += data
                note = f"\n[baton: {len(printed) - 100:,} bytes of output were cut here]\n".encode()
                cut = printed[:50] + note + printed[-50:]
                reader = StepLog(tmp_path, "a", 1)
                assert read_all(reader) == (printed if len(printed) <= 100 else cut)
                assert reader.tail() == printed[-20:].decode()
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 150


@pytest.mark.parametrize("padding", range(3))
def test_log_tail_starts_at_a_character_boundary(tmp_path, padding):
    with StepLog(tmp_path, "a", 1) as log:
        log.write("构".encode() * 9000 + b"." * padding)
    assert log.tail() == "构" * ((16384 - padding) // 3) + "." * padding


def test_log_memory_use_does_not_grow_with_output(tmp_path):
    block = b"x" * 65536
    tracemalloc.start()
    with StepLog(tmp_path, "a", 1) as log:
        for _ in range(640):
            log.write(block)
    size = sum(map(len, log.read()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 16 * 2**20 < size < 16 * 2**20 + 100
    assert peak < 2**21
