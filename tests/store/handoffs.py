"""Helpers that create, inspect and tamper with handoffs."""

import hashlib
import json
from contextlib import contextmanager

import pytest

from runner.errors import BatonError
from runner.store.encryption import StateKey
from runner.store.handoff import read_handoff
from runner.store.handoff_writer import HandoffWriter

RUN = "run-1"
KEY = StateKey("a long passphrase")


def job(name="work", attempt=1, **more):
    """Return the `writer` record of a CI job."""
    nonce = f"{name}-{attempt}"
    fields = {"key": "", "pipeline": "7", "job": name, "attempt": attempt}
    return fields | {"nonce": nonce, "artifact": f"baton-{nonce}"} | more


def make_handoff(folder, lines, writer=None, *, key=None, run=RUN, bundle=None, files=None):
    files = files or folder.parent / "no-files"
    HandoffWriter(folder, run, writer or job(), files, key).update(lines, bundle=bundle)
    return read_handoff(folder, key)


def read_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def edit_manifest(folder, **fields):
    index = folder / "run.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | fields))


def plant(folder, section, data, name=None):
    """Replace a section and update its digest, as anyone could in an unencrypted handoff."""
    name = name or f"{section}/000000-{'0' * 12}.seg"
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(data)
    segment = {"name": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    edit_manifest(folder, **{section: [segment]})


@contextmanager
def refused(code, match=None):
    with pytest.raises(BatonError, match=match) as caught:
        yield
    assert caught.value.code == code
