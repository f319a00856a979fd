"""A pull request's files and diff, cut to fit a prompt, and the lines that a review can mark."""

import heapq
import os
import re
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

from unidiff.patch import PatchSet

from providers.threads import PullRequestRefs
from runner.reading import limits
from runner.reading.heads import at_commit, merge_base
from runner.reading.invisible import show_invisible
from runner.reading.limits import counted, notice
from runner.reading.patches import ChangedFile, changed_files, each_patch
from runner.secrets.masker import Masker
from runner.workspace.repository import Repository

_GENERATED = re.compile(
    r"(?:^|/)(?:vendor|node_modules|third_party|dist|generated|__generated__|__snapshots__)/"
    r"|(?:^|/)(?:go\.sum|npm-shrinkwrap\.json|Package\.resolved)$|[.-]lock\.(?:json|ya?ml)$"
    r"|\.(?:lockb?|lockfile|snap|map|min\.js|min\.css|pb\.go|generated\.\w+)$|_pb2\.pyi?$"
)
_NAMED = 20  # files that the notice names


class FileHunks(NamedTuple):
    old_path: str
    hunks: list[dict[int, int | None]]  # each maps its new lines to the old ones; None if added


async def hunks(
    repository: Repository, refs: PullRequestRefs, commit: str, paths: Collection[str]
) -> dict[str, FileHunks]:
    """Return the hunks that these files had when `commit` was the head. Others are left out."""
    base = await merge_base(repository, at_commit(refs, commit))
    files, wanted = await changed_files(repository, base, commit), set(paths)
    found = {}

    def take(index: int, patch: bytes) -> None:
        if (file := files[index]).path in wanted:
            found[file.path] = FileHunks(file.old_path, _parse_hunks(patch))

    await each_patch(repository, base, commit, files, limits.FILE_BYTES, take)
    return found


def _parse_hunks(patch: bytes) -> list[dict[int, int | None]]:
    # The names are known, and unidiff misreads some odd ones. Only a line feed ends a line.
    _, start, rest = patch.rpartition(b"\ndiff --git ")[2].partition(b"\n@@ ")
    lines = (b"--- a\n+++ b" + start + rest).decode(errors="replace").removesuffix("\n").split("\n")
    return [
        {line.target_line_no: line.source_line_no for line in hunk if line.target_line_no}
        for hunk in PatchSet(f"{line}\n" for line in lines)[0]
    ]


def file_names(files: list[ChangedFile], masker: Masker, base: str, head: str) -> list[str]:
    """Return the value of `pr.files`."""
    best = heapq.nsmallest(limits.FILES, files, key=_rank)
    sizes = accumulate(len(file.path) for file in best)
    kept = {file for file, size in zip(best, sizes, strict=True) if size <= limits.FILE_NAMES}
    names = [_shown(file, masker) for file in files if file in kept]
    if more := len(files) - len(kept):
        rule = f"The limit is {limits.FILES} files and {limits.FILE_NAMES:,} characters."
        command = f"`git diff --name-only {base} {head}` lists all."
        names.append(notice(f"{counted(more, 'more file')} left out. {rule} {command}"))
    return names


async def diff_text(
    repository: Repository,
    files: list[ChangedFile],
    masker: Masker,
    base: str,
    head: str,
    hint_base: str | None = None,
) -> str:
    """Return as many whole files as fit, in git's order. Other jobs have `hint_base` or `base`."""
    kept: list[tuple[int, int, int, str]] = []  # a heap, with the first to give way on top
    room = limits.DIFF_BYTES

    def take(index: int, patch: bytes) -> None:
        nonlocal room
        text = show_invisible(masker.data(patch).decode(errors="replace"))
        if (size := len(text.encode())) <= limits.DIFF_BYTES:
            heapq.heappush(kept, (-_rank(files[index]), -size, -index, text))
            room -= size
        while room < 0:
            room -= heapq.heappop(kept)[1]

    await each_patch(repository, base, head, files, limits.DIFF_BYTES, take)
    patches = {-index: text for _, _, index, text in kept}
    text = "".join(patches[index] for index in sorted(patches))
    if missing := [file for index, file in enumerate(files) if index not in patches]:
        named = (_shown(file, masker)[-200:] for file in heapq.nsmallest(_NAMED, missing, _rank))
        text += notice(
            f"{counted(len(missing), 'file')} left out: {', '.join(named)}"
            f"{' and more' * (len(missing) > _NAMED)}. The limit is {limits.DIFF_BYTES:,} bytes. "
            f"To see one, run `git diff {hint_base or base} {head} -- PATH`."
        )
    return text


def _rank(file: ChangedFile) -> int:
    """Written code comes first, then deleted files, then lock files and generated ones."""
    return 2 if _GENERATED.search(file.path) else int(file.status == "D")


def _shown(file: ChangedFile, masker: Masker) -> str:
    name = show_invisible(masker.text(os.fsencode(file.path).decode(errors="replace")))
    return name.replace("\n", "<U+000A>")
