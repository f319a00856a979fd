"""Read stored runs independently of the code under test. See docs/reference/handoff.md."""

import base64
import hashlib
import json
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography.fernet import Fernet

from tests.crash.origin import read

Pass = tuple[str, int]
History = list[dict]  # its lines

STATE_KEY = "the key of the crash trials"


@cache
def derive_key(passphrase: bytes, salt: bytes, length: int, n: int, r: int, p: int) -> bytes:
    return hashlib.scrypt(passphrase, salt=salt, dklen=length, n=n, r=r, p=p, maxmem=2**26)


def in_store(home: Path) -> History:
    found = []
    for database in home.rglob("run.db"):
        # Read a copy, since opening the database would recover its journal.
        with TemporaryDirectory() as folder, suppress(sqlite3.OperationalError):
            for file in database.parent.glob("run.db*"):
                shutil.copy(file, folder)
            with closing(sqlite3.connect(Path(folder, "run.db"))) as connection:
                found += (line for (line,) in connection.execute("SELECT line FROM history"))
    return list(map(json.loads, found))


def in_handoff(folder: Path) -> History:
    return list(map(json.loads, part_of_handoff(folder, "history").splitlines()))


def part_of_handoff(folder: Path, part: str) -> bytes:
    if not (folder / "run.json").exists():
        return b""
    return _part(lambda names: [(folder / name).read_bytes() for name in names], part)


def shard_of(folder: Path) -> str | None:
    """Return the shard that wrote a handoff, such as "1/2", or None."""
    file = folder / "run.json"
    shard = file.exists() and _index(file.read_bytes())[0]["writer"].get("shard")
    return f"{shard['index']}/{shard['count']}" if shard else None


def in_run_ref(origin: Path) -> History:
    def files(ref: str, names: list[str]) -> list[bytes | None]:
        return read(origin, (f"{ref}:{name}" for name in names))

    parts = (_part(partial(files, ref), "history") for ref in run_refs(origin))
    return [json.loads(line) for part in parts for line in part.splitlines()]


def _part(files: Callable[[list[str]], list[bytes | None]], part: str) -> bytes:
    (document,) = files(["run.json"])
    if document is None:  # a claim on a run that has not begun
        return b""
    index, cipher = _index(document)
    segments = index[part]
    contents = files([each["name"] for each in segments])
    data = b"".join(whole[: each["size"]] for each, whole in zip(segments, contents, strict=True))
    return b"".join(map(cipher.decrypt, data.splitlines())) if cipher else data


def _index(document: bytes) -> tuple[dict, Fernet | None]:
    index = json.loads(document)
    if "sealed" not in index:
        return index, None
    key = derive_key(STATE_KEY.encode(), f"baton-state-1:{index['run']}".encode(), 32, 2**15, 8, 3)
    cipher = Fernet(base64.urlsafe_b64encode(key))
    return json.loads(cipher.decrypt(index["sealed"])), cipher


def run_refs(origin: Path) -> list[str]:
    paths = origin.glob("refs/baton/runs/*")
    return [str(path.relative_to(origin)) for path in paths if path.suffix != ".lock"]


def is_claimed(origin: Path) -> bool:
    return any(read(origin, (f"{ref}:claim.json" for ref in run_refs(origin))))


def reported(history: History) -> set[Pass]:
    """Return the passes whose own work is finished."""
    done = ("succeeded", "delivering")
    return {key for key, facts in _patches(history) if facts.get("status") in done}


def reported_commits(history: History) -> dict[str, Pass]:
    found = {}
    for key, facts in _patches(history):
        changes, delivery = facts.get("changes") or {}, facts.get("delivery") or {}
        commits = (changes.get("from"), changes.get("to"), facts.get("tip"), delivery.get("commit"))
        found = dict.fromkeys(filter(None, commits), key) | found
    return found


def _patches(history: Iterable[dict]) -> Iterator[tuple[Pass, dict]]:
    return ((tuple(key), facts) for line in history for key, _, facts in line.get("nodes", ()))
