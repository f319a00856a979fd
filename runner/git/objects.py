"""Reading trees, blobs and what commits changed."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.git.client import Git, joined

GITLINK = "160000"


class Change(NamedTuple):
    commit: str
    path: str
    blob: str | None  # None for a submodule
    before: tuple[str, ...]  # the blobs at this path in the commit's parents


def checked(commit: str) -> str:
    """A commit's id may come from a handoff, so it must never be read as an option or a name."""
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise BatonError(Code.GIT_FAILED, f"{commit[:80]!r} is not the full id of a commit.")
    return commit


def exists(mode: str) -> bool:
    return mode != "000000"


async def list_tree(git: Git, commit: str, folder: str) -> dict[str, tuple[str, str]]:
    """Mode and object of all that is beneath a folder, by path within it."""
    prefix = "" if folder in ("", ".") else folder.rstrip("/") + "/"
    paths = [f":(literal){prefix}"] if prefix else []
    found = {}
    for entry in await git.items(
        "ls-tree", "-r", "-z", "--full-tree", checked(commit), "--", *paths
    ):
        facts, _, path = entry.partition("\t")
        mode, _, name = facts.split()
        found[path.removeprefix(prefix)] = (mode, name)
    return found


async def stream_objects(
    git: Git, names: Iterable[str], receive: Callable[[str, bytes, bool], object]
) -> None:
    """Give `receive` each object's name, its content piece by piece, and whether that was all."""
    pending = b""
    name, left = "", 0  # what is left includes the line end that git adds

    def on_output(chunk: bytes) -> None:
        nonlocal pending, name, left
        data, at = pending + chunk, 0
        while at < len(data):
            if not left:
                end = data.find(b"\n", at)
                if end < 0:
                    break
                name, *facts = data[at:end].decode().split()
                if len(facts) != 2:
                    raise BatonError(Code.GIT_FAILED, f"The repository lacks the object {name}.")
                left, at = int(facts[1]) + 1, end + 1
            piece = data[at : at + left]
            at, left = at + len(piece), left - len(piece)
            receive(name, piece if left else piece[:-1], not left)
        pending = data[at:]

    if listed := joined(dict.fromkeys(names), "\n"):
        await git.pipe("cat-file", "--batch", "--buffer", into=on_output, stdin=listed)


async def read_blobs(git: Git, names: Iterable[str]) -> dict[str, bytes]:
    pieces: dict[str, list[bytes]] = {}
    await stream_objects(git, names, lambda name, data, _: pieces.setdefault(name, []).append(data))
    return {name: b"".join(parts) for name, parts in pieces.items()}


async def changes_in(git: Git, commits: Sequence[str]) -> list[Change]:
    """What each commit adds or changes. For a merge, that is what none of its parents had."""
    if not commits:
        return []
    options = ("--stdin", "-r", "-z", "-c", "--raw", "--root", "--no-renames", "--no-abbrev")
    fields = iter(await git.items("diff-tree", *options, stdin=joined(commits, "\n")))
    found, commit = [], ""
    for field in fields:
        if not field.startswith(":"):
            commit = field
            continue
        facts, path = field.lstrip(":").split()[:-1], next(fields)
        half = len(facts) // 2
        *old, (mode, blob) = zip(facts[:half], facts[half:], strict=True)
        if exists(mode):
            before = tuple(name for was, name in old if exists(was) and was != GITLINK)
            found.append(Change(commit, path, None if mode == GITLINK else blob, before))
    return found
