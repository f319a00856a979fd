"""Replay a pull request's earlier state on a newer base, with no checkout and no merge driver."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from runner.git.client import Git, encode_items
from runner.git.objects import is_present_mode, validate_commit_id
from runner.reading import limits
from runner.reading.patches import DIFF_OPTIONS, without_attributes
from runner.workspace.repository import Repository

MERGED_FILES = 200  # files that both sides changed; of any more, the whole change counts as new


class _FileEdit(NamedTuple):
    old_mode: str
    mode: str
    old_blob: str
    blob: str
    old_path: str
    path: str

    @property
    def edits_text(self) -> bool:
        return self.old_mode.startswith("100") and self.mode.startswith("100")


async def rebased_tree(repository: Repository, commit: str, old_base: str, new_base: str) -> str:
    """Return `new_base` with the changes from `old_base` to `commit`.

    Where they conflict, `new_base` wins. So a diff from this tree shows the resolution, and never
    what the target did.
    """
    if old_base == new_base:
        return commit
    with without_attributes(repository) as git:
        targets = await _edits(git, old_base, new_base)
        by_old_path = {each.old_path: each for each in targets}
        added = {each.path for each in targets if each.path != each.old_path}
        removals, entries, merges = [], [], 0
        for own in await _edits(git, old_base, commit):
            mode, blob, path = own.mode, own.blob, own.path
            if other := by_old_path.get(own.old_path):
                merges += 1
                if not (merged := merges <= MERGED_FILES and await _merged_blob(git, own, other)):
                    continue
                blob, mode = merged, other.mode if mode == own.old_mode else mode
                path = other.path if path == own.old_path else path
            elif path in added or (path != own.old_path and path in by_old_path):
                continue
            removals.append(f"0 {'0' * len(blob)}\t{other.path if other else own.old_path}")
            entries += [f"{mode} {blob}\t{path}"] * is_present_mode(mode)
        await git.run("read-tree", new_base)
        await git.run("update-index", "-z", "--index-info", stdin=encode_items(removals + entries))
        return await git.text("write-tree", "--missing-ok")


async def _edits(git: Git, old: str, new: str) -> list[_FileEdit]:
    commits = map(validate_commit_id, (old, new))
    fields = iter(await git.items("diff-tree", *DIFF_OPTIONS, "-z", "--raw", *commits))
    return list(_parse(fields))


def _parse(fields: Iterator[str]) -> Iterator[_FileEdit]:
    for header in fields:
        old_mode, mode, old_blob, blob, status = header.lstrip(":").split()
        old_path = next(fields)
        path = next(fields) if status.startswith("R") else old_path
        yield _FileEdit(old_mode, mode, old_blob, blob, old_path, path)


async def _merged_blob(git: Git, own: _FileEdit, target: _FileEdit) -> str | None:
    if not (own.edits_text and target.edits_text):
        return None
    if own.old_blob in (own.blob, target.blob):  # one side only renamed it
        return target.blob if own.blob == own.old_blob else own.blob
    with TemporaryDirectory(prefix="baton-merge-") as folder:
        files = [Path(folder, name) for name in ("target", "base", "own")]
        for file, blob in zip(files, (target.blob, own.old_blob, own.blob), strict=True):
            with file.open("wb") as stream:
                await git.pipe("cat-file", "blob", blob, into=stream.write)
            if file.stat().st_size > limits.FILE_BYTES:
                return None
        merged = await git.attempt("merge-file", "--stdout", "--ours", *map(os.fspath, files))
    if merged.returncode:  # it is binary
        return None
    return await git.text("hash-object", "-w", "--stdin", stdin=merged.stdout)
