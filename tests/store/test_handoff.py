"""Finding handoffs, and rejecting those that are damaged or were tampered with."""

import json
import os
import shutil

import pytest

from runner.errors import BatonError
from runner.store import handoff as reading
from runner.store import packs
from runner.store.encryption import StateKey
from runner.store.handoff import find_handoffs, read_handoff
from tests.rigs.repos import write
from tests.store.handoffs import (
    KEY,
    RUN,
    edit_manifest,
    job,
    make_handoff,
    plant,
    read_files,
    refused,
)


def full_handoff(tmp_path, key=None):
    """Create a handoff with every section filled, and return its folder."""
    names = ["logs/telltale", "sessions/telltale", "artifacts/telltale", "bundle"]
    write(tmp_path / "run", dict.fromkeys(names, "telltale"))
    files = {"files": tmp_path / "run", "bundle": tmp_path / "run/bundle"}
    return make_handoff(
        tmp_path / "state", ['"telltale"', "1"], job("telltale"), key=key, **files
    ).folder


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
@pytest.mark.parametrize("damage", ["cut", "flip", "remove", "empty", "pipe", "symlink"])
def test_handoff_with_any_damaged_file_is_found_rejected_and_left_unchanged(tmp_path, key, damage):
    state = full_handoff(tmp_path, key)
    assert len(read_files(state)) == 6
    for name, data in read_files(state).items():
        path = state / name
        path.unlink()
        if damage == "pipe":
            os.mkfifo(path)
        elif damage == "symlink":
            write(tmp_path, {"elsewhere": data})
            path.symlink_to(tmp_path / "elsewhere")
        elif damage != "remove":
            flipped = data[:-4] + bytes([data[-4] ^ 1]) + data[-3:]
            path.write_bytes({"cut": data[:-3], "flip": flipped, "empty": b""}[damage])
        before = read_files(state)
        assert find_handoffs([tmp_path], RUN) == [state]
        with refused("run_unreadable", "format 1"):
            read_handoff(state, key)
        assert read_files(state) == before
        path.unlink(missing_ok=True)
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format": 2}, "has format 2"),
        ({"format": None}, "has format None"),
        ({"run": 1}, "names no run"),
        ({"sequence": 1}, "not the one"),
        ({"sequence": 3}, "not the one"),
        ({"sequence": "2"}, "valid sequence"),
        ({"sequence": 10**30}, "limit"),
        ({"digest": "0"}, "not the one"),
        ({"writer": {}}, "valid writer"),
        ({"writer": job(shard={"index": 3, "count": 2, "since": 1})}, "impossible"),
        ({"writer": job(shard={"index": 1, "count": 2, "since": 9})}, "impossible"),
        ({"logs": [{"name": "../run/bundle", "size": 8, "sha256": ""}]}, "not a file of"),
        ({"logs": [{"name": "branches.bundle", "size": 8, "sha256": ""}]}, "twice"),
        ({"logs": [{"name": "x", "size": 2**40, "sha256": ""}]}, "limit"),
    ],
)
def test_edited_manifest_is_rejected_with_the_reason(tmp_path, fields, cause):
    edit_manifest(state := full_handoff(tmp_path), **fields)
    with refused("run_unreadable", cause):
        read_handoff(state, None)


@pytest.mark.parametrize(
    "pack",
    [
        *(
            json.dumps([path, 0, 1]).encode() + b"\nx"
            for path in ["../x", "/x", "a/../../x", "", "a//b", ".git/config", "a\0", 5]
        ),
        b'["a", 1000000000000, 1]\nx',
        b'["a", 0, 1000000000000]\nx',
        b'["a", 0, 2]\nx',
        b'["a", 0, -1]\n',
        b'["a", -1, 0]\n',
        b'["a", 0, 0]\n["a/b", 0, 0]\n',
        b'["a", 0, 0]',
        pytest.param(b"[" * 30_000 + b"\n", id="deep"),
        pytest.param(b"x" * 100_000, id="endless"),
        pytest.param(b'["' + b"a/" * 1000 + b'a", 0, 0]\n', id="deep path"),
    ],
)
def test_malformed_pack_is_rejected_when_the_handoff_is_read(tmp_path, pack):
    plant(state := full_handoff(tmp_path), "sessions", pack)
    with refused("run_unreadable"):
        read_handoff(state, None)


def test_unpacking_follows_no_symlink_in_its_target(tmp_path):
    plant(state := full_handoff(tmp_path), "sessions", b'["link/x", 0, 1]\nx')
    write(tmp_path, {"out/kept": "", "target/sessions/mine": ""})
    (tmp_path / "target/sessions/link").symlink_to(tmp_path / "out")
    with refused("run_unreadable", "link/x"):
        read_handoff(state, None).unpack(tmp_path / "target")
    assert list(read_files(tmp_path / "out")) == ["kept"]


def test_handoff_modified_after_verification_is_rejected_on_use(tmp_path):
    handoff = read_handoff(state := full_handoff(tmp_path), None)
    for path in state.glob("*/*.seg"):
        path.write_bytes(path.read_bytes().replace(b"tell", b"fake"))
    for use in (handoff.lines, lambda: handoff.unpack(tmp_path / "target")):
        with refused("run_unreadable", "digest"):
            use()
    assert not read_files(tmp_path / "target")


def test_handoff_over_the_total_size_limit_is_rejected(tmp_path):
    state = full_handoff(tmp_path)
    with refused("run_unreadable", "limit of 20 bytes"):
        read_handoff(state, None, limit=20)


@pytest.mark.parametrize(
    ("module", "name"), [(reading, "LINE_LIMIT"), (reading, "HISTORY_LIMIT"), (packs, "FILE_LIMIT")]
)
def test_handoff_over_a_line_history_or_file_limit_is_rejected(tmp_path, monkeypatch, module, name):
    state = full_handoff(tmp_path)
    monkeypatch.setattr(module, name, 0)
    with refused("run_unreadable", "limit of 0"):
        read_handoff(state, None)


def test_encrypted_handoff_reveals_only_the_format_and_run_id(tmp_path):
    stored = read_files(full_handoff(tmp_path, KEY))
    assert b"telltale" not in repr(stored).encode()
    assert json.loads(stored["run.json"]).keys() == {"format", "run", "sealed"}


def test_state_key_ignores_a_trailing_newline(tmp_path):
    assert read_handoff(full_handoff(tmp_path, KEY), StateKey("a long passphrase\n")).sequence == 2


def test_state_key_derives_each_runs_cipher_only_once():
    assert KEY.cipher(RUN) is KEY.cipher(RUN)


@pytest.mark.parametrize(
    ("written", "read", "cause"),
    [
        (KEY, StateKey("another"), "not the key"),
        (KEY, None, "Set BATON_STATE_KEY"),
        (None, KEY, "not encrypted"),
    ],
)
def test_wrong_missing_or_unexpected_state_key_is_rejected(tmp_path, written, read, cause):
    state = full_handoff(tmp_path, written)
    with refused("run_unreadable", cause):
        read_handoff(state, read)


def test_encrypted_manifest_ignores_added_plaintext_fields(tmp_path):
    edit_manifest(state := full_handoff(tmp_path, KEY), sequence=1, logs=[])
    assert read_handoff(state, KEY).sequence == 2


def test_encrypted_handoff_cannot_be_relabelled_as_another_run(tmp_path):
    edit_manifest(state := full_handoff(tmp_path, KEY), run="run-2")
    with refused("run_unreadable", "edited"):
        read_handoff(state, KEY)


def test_encrypted_segments_cannot_be_swapped(tmp_path):
    state = full_handoff(tmp_path, KEY)
    shutil.copy(*state.glob("history/*"), *state.glob("logs/*"))
    with pytest.raises(BatonError):
        read_handoff(state, KEY)


def test_find_handoffs_searches_recursively_deduplicates_and_filters_by_run(tmp_path):
    for name in ["a", "a/deep/er", "b", ".git/c"]:
        make_handoff(tmp_path / name, ["0"], run="run-2" if name == "b" else RUN)
    write(tmp_path, {"tool/run.json": '{"run": 5}', "tool/history/x": "", "a/page.html": ""})
    (tmp_path / "loop").symlink_to(tmp_path)
    roots = [tmp_path, tmp_path / "loop/a", tmp_path / "absent"]
    assert find_handoffs(roots, RUN) == [tmp_path / "a", tmp_path / "a/deep/er"]
    assert len(find_handoffs(roots)) == 3
