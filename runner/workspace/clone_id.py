"""A clone's id, which names its runs, worktrees and keys in Baton's home, and outlasts a move.

It is first worked out from the clone's path. To keep it, Baton gives the clone a ref with a random
name, and records the id under that name. A copy of the clone has the ref too, but the original is
then still where the record says.
"""

import hashlib
import json
import os
import re
from itertools import count
from pathlib import Path
from typing import TypedDict

from runner.errors import check_format
from runner.fs.atomic import write_atomic
from runner.git.client import Git

_PREFIX = "refs/baton/clone/"
_FORMAT = 1


class _Record(TypedDict):
    format: int
    id: str
    path: str  # of the git directory that all of the clone's worktrees share


class CloneId:
    def __init__(self, git: Git, common_dir: Path, home: Path) -> None:
        self._git, self._path, self._records = git, common_dir.resolve(), home / "clones"
        self._is_kept = False
        self.value = _from_path(self._path)

    async def recall(self) -> None:
        """Take the id that the clone was given, wherever it then was."""
        if not self._records.is_dir():
            return
        listed = await self._git.text("for-each-ref", "--format=%(refname:lstrip=-1)", _PREFIX)
        records = {name: found for name in listed.split() if (found := self._read(name))}
        here = [name for name in records if records[name]["path"] == str(self._path)]
        for name in here or records:
            if here or not await self._is_still_at(Path(records[name]["path"]), name):
                self.value, self._is_kept = records[name]["id"], True
                self._write(name)
                return
        # A clone that was here before may have taken this path's id away with it.
        taken = self.ids_elsewhere()
        ids = (self.value + f"-{number}" * bool(number) for number in count())
        self.value = next(each for each in ids if each not in taken)

    async def keep(self) -> None:
        """A repository that cannot be written to goes on with its path's id."""
        if not self._is_kept:
            name = os.urandom(8).hex()
            blob = await self._git.attempt("hash-object", "-w", "--stdin")
            target = blob.stdout.decode().strip()
            if (
                target
                and not (await self._git.attempt("update-ref", _PREFIX + name, target)).returncode
            ):
                self._write(name)
                self._is_kept = True

    def ids_elsewhere(self) -> dict[str, Path]:
        """Those of other clones, with where each was last seen."""
        records = filter(None, (self._read(file.name) for file in self._records.glob("[0-9a-f]*")))
        return {
            each["id"]: Path(each["path"]) for each in records if each["path"] != str(self._path)
        }

    async def _is_still_at(self, path: Path, name: str) -> bool:
        there = {"GIT_DIR": str(path), "GIT_COMMON_DIR": str(path)}
        return not (
            await self._git.attempt("show-ref", "--verify", _PREFIX + name, env=there)
        ).returncode

    def _read(self, name: str) -> _Record | None:
        file = self._records / name
        try:
            record: _Record = json.loads(file.read_bytes())
        except (OSError, ValueError):
            return None
        check_format(file, record["format"], _FORMAT)
        return record

    def _write(self, name: str) -> None:
        self._records.mkdir(parents=True, exist_ok=True)
        record = _Record(format=_FORMAT, id=self.value, path=str(self._path))
        write_atomic(self._records / name, json.dumps(record).encode())


def _from_path(common: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "-", (common.parent if common.name == ".git" else common).name)
    return f"{name.strip('-')[:30] or 'repo'}-{hashlib.sha256(bytes(common)).hexdigest()[:12]}"
