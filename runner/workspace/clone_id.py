"""A stable id for a clone, under which Baton's home stores its runs, worktrees and secrets.

The id is first derived from the clone's path. So that it survives a move, Baton adds a ref with a
random name to the clone and records the id under that name. A copy of the clone has the ref too,
but is recognised as a copy because the original is still at the recorded path.
"""

import hashlib
import json
import os
import re
from itertools import count
from pathlib import Path
from typing import TypedDict

from runner.errors import check_format
from runner.fs.files import write_atomic
from runner.git.client import Git

_PREFIX = "refs/baton/clone/"
_FORMAT = 1


class _CloneRecord(TypedDict):
    format: int
    id: str
    path: str  # of the git directory that all of the clone's worktrees share


class CloneId:
    def __init__(self, git: Git, common_dir: Path, home: Path) -> None:
        self._git, self._path, self._records = git, common_dir.resolve(), home / "clones"
        self._is_saved = False
        self.value = _id_from_path(self._path)

    async def load(self) -> None:
        """Load the clone's saved id, even if the clone has moved since."""
        if not self._records.is_dir():
            return
        listed = await self._git.text("for-each-ref", "--format=%(refname:lstrip=-1)", _PREFIX)
        records = {name: found for name in listed.split() if (found := self._read(name))}
        here = [name for name in records if records[name]["path"] == str(self._path)]
        for name in here or records:
            if here or not await self._is_still_at(Path(records[name]["path"]), name):
                self.value, self._is_saved = records[name]["id"], True
                self._write(name)
                return
        # A clone that moved away from this path may still be using the path's id.
        taken = self.other_clones()
        ids = (self.value + f"-{number}" * bool(number) for number in count())
        self.value = next(each for each in ids if each not in taken)

    async def keep(self) -> None:
        """Save the id. A read-only repository keeps using the id derived from its path."""
        if self._is_saved:
            return
        name = os.urandom(8).hex()
        blob = (await self._git.attempt("hash-object", "-w", "--stdin")).stdout.decode().strip()
        if blob and not (await self._git.attempt("update-ref", _PREFIX + name, blob)).returncode:
            self._write(name)
            self._is_saved = True

    def other_clones(self) -> dict[str, Path]:
        """Return the ids of other clones, each with its last known path."""
        records = filter(None, (self._read(file.name) for file in self._records.glob("[0-9a-f]*")))
        return {r["id"]: Path(r["path"]) for r in records if r["path"] != str(self._path)}

    async def _is_still_at(self, path: Path, name: str) -> bool:
        env = {"GIT_DIR": str(path), "GIT_COMMON_DIR": str(path)}
        done = await self._git.attempt("show-ref", "--verify", _PREFIX + name, env=env)
        return not done.returncode

    def _read(self, name: str) -> _CloneRecord | None:
        file = self._records / name
        try:
            record: _CloneRecord = json.loads(file.read_bytes())
        except (OSError, ValueError):
            return None
        check_format(file, record["format"], _FORMAT)
        return record

    def _write(self, name: str) -> None:
        self._records.mkdir(parents=True, exist_ok=True)
        record = _CloneRecord(format=_FORMAT, id=self.value, path=str(self._path))
        write_atomic(self._records / name, json.dumps(record).encode())


def _id_from_path(common: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "-", (common.parent if common.name == ".git" else common).name)
    return f"{name.strip('-')[:30] or 'repo'}-{hashlib.sha256(bytes(common)).hexdigest()[:12]}"
