"""Stream the difference between two commits from git, one file at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from runner.git.client import Git, config_env
from runner.git.objects import validate_commit_id
from runner.reading import limits
from runner.workspace.repository import Repository

DIFF_OPTIONS = ("-r", "-M", "-l1000", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_SETTINGS = [
    ("core.attributesfile", os.devnull),
    ("core.bigfilethreshold", str(limits.FILE_BYTES)),
    ("core.quotepath", "false"),
    ("core.sparsecheckout", "false"),
    ("diff.suppressblankempty", "false"),
]
_HEADER = b"\ndiff --git "  # no other line starts so: content has a prefix, and names are quoted

_Take = Callable[[int, bytes], None]


class ChangedFile(NamedTuple):
    status: str  # git's letter
    path: str
    old_path: str


async def changed_files(repository: Repository, old: str, new: str) -> list[ChangedFile]:
    with without_attributes(repository) as git:
        commits = map(validate_commit_id, (old, new))
        fields = iter(await git.items("diff-tree", *DIFF_OPTIONS, "-z", "--name-status", *commits))
    files = []
    for status in fields:
        old_path = next(fields)
        files.append(
            ChangedFile(status[0], next(fields) if status[0] == "R" else old_path, old_path)
        )
    return files


async def each_patch(
    repository: Repository, old: str, new: str, files: list[ChangedFile], limit: int, take: _Take
) -> None:
    """Give `take` each patch of at most `limit` bytes, with its index in `files`."""
    splitter = _Splitter(files, limit, take)
    with without_attributes(repository) as git:
        commits = map(validate_commit_id, (old, new))
        await git.pipe("diff-tree", *DIFF_OPTIONS, "-p", "-U3", *commits, into=splitter.feed)
    splitter.finish()


@contextmanager
def without_attributes(repository: Repository) -> Iterator[Git]:
    """Yield a git with no checkout or index, whose .gitattributes could mark code as binary."""
    with TemporaryDirectory(prefix="baton-diff-") as empty:
        env = {"GIT_WORK_TREE": empty, "GIT_INDEX_FILE": f"{empty}/index"}
        yield repository.git.using(env | config_env(repository.git.env, _SETTINGS), Path(empty))


class _Splitter:
    """Splits git's output into patches, and holds at most `limit` bytes of one."""

    def __init__(self, files: list[ChangedFile], limit: int, take: _Take) -> None:
        # A file that changes its type, as to a link, has two parts: a deletion and an addition.
        self._parts = (n for n, file in enumerate(files) for _ in range(1 + (file.status == "T")))
        self._limit, self._take = limit, take
        self._unread = b"\n"
        self._index = -1
        self._patch = bytearray()

    def feed(self, chunk: bytes) -> None:
        data, at = self._unread + chunk, 0
        while (start := data.find(_HEADER, at)) >= 0:
            self._add(data[at : start + 1])
            if (index := next(self._parts)) != self._index:
                self._end_patch()
                self._index = index
            at = start + 1
        held = max(at, len(data) - len(_HEADER))
        self._add(data[at:held])
        self._unread = data[held:]

    def finish(self) -> None:
        self._add(self._unread)
        self._end_patch()

    def _add(self, data: bytes) -> None:
        if len(self._patch) <= self._limit:
            self._patch += data

    def _end_patch(self) -> None:
        if self._index >= 0 and len(self._patch) <= self._limit:
            self._take(self._index, bytes(self._patch))
        self._patch.clear()
