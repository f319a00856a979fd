"""Read trees and blobs from git's object database, and list the files that commits change."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.git.client import Git, encode_items

GITLINK = "160000"
SYMLINK = "120000"


class Change(NamedTuple):
    commit: str
    path: str
    blob: str | None  # None for a submodule
    before: tuple[str, ...]  # the blobs at this path in the commit's parents


def validate_commit_id(commit: str) -> str:
    """Return `commit` if it is a full id. One from a handoff must not act as an option or ref."""
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise BatonError(Code.GIT_FAILED, f"{commit[:80]!r} is not the full id of a commit.")
    return commit


def is_present_mode(mode: str) -> bool:
    """Return whether a mode in git's raw diff output belongs to a file that is present."""
    return mode != "000000"


async def list_tree(git: Git, commit: str, folder: str) -> dict[str, tuple[str, str]]:
    """Return the mode and object id of each file under `folder`, by path relative to it."""
    prefix = "" if folder in ("", ".") else folder.rstrip("/") + "/"
    paths = [f":(literal){prefix}"] if prefix else []
    found = {}
    options = ("-r", "-z", "--full-tree")
    for entry in await git.items("ls-tree", *options, validate_commit_id(commit), "--", *paths):
        header, _, path = entry.partition("\t")
        mode, _, name = header.split()
        found[path.removeprefix(prefix)] = (mode, name)
    return found


async def stream_objects(
    git: Git, names: Iterable[str], receive: Callable[[str, bytes, bool], object]
) -> None:
    """Stream the objects' content in chunks, calling `receive(name, chunk, is_last)`."""
    pending = b""
    name, remaining = "", 0  # `remaining` includes the newline that git appends

    def on_output(chunk: bytes) -> None:
        nonlocal pending, name, remaining
        data, offset = pending + chunk, 0
        while offset < len(data):
            if not remaining:
                end = data.find(b"\n", offset)
                if end < 0:
                    break
                name, *header = data[offset:end].decode().split()
                if len(header) != 2:
                    raise BatonError(Code.GIT_FAILED, f"The repository lacks the object {name}.")
                remaining, offset = int(header[1]) + 1, end + 1
            piece = data[offset : offset + remaining]
            offset, remaining = offset + len(piece), remaining - len(piece)
            receive(name, piece if remaining else piece[:-1], not remaining)
        pending = data[offset:]

    if listed := encode_items(dict.fromkeys(names), "\n"):
        await git.pipe("cat-file", "--batch", "--buffer", into=on_output, stdin=listed)


async def read_blobs(git: Git, names: Iterable[str]) -> dict[str, bytes]:
    pieces: dict[str, list[bytes]] = {}
    await stream_objects(git, names, lambda name, data, _: pieces.setdefault(name, []).append(data))
    return {name: b"".join(parts) for name, parts in pieces.items()}


async def read_linked_files(
    git: Git, commit: str, paths: Sequence[str], max_depth: int
) -> dict[str, bytes]:
    """Read the files at or under `paths`, following the symlinks that stay in the commit."""
    blobs: dict[str, str] = {}
    while paths := [path for path in paths if path.count("/") < max_depth and "\n" not in path]:
        names = encode_items((f"{validate_commit_id(commit)}:{path}" for path in paths), "\n")
        listed = await git.text("cat-file", "--batch-check", "--follow-symlinks", stdin=names)
        # A link that cannot be followed takes two lines: why, and where it leads.
        answers = re.sub(r"(?m)^(symlink|dangling|loop|notdir) \d+\n.*", "", listed).split("\n")
        links = []
        for path, answer in zip(paths, answers, strict=False):
            if found := re.fullmatch(r"(\w+) blob \d+", answer):
                blobs[path] = found[1]
            elif found := re.fullmatch(r"(\w+) tree \d+", answer):
                for inner, (mode, name) in (await list_tree(git, found[1], "")).items():
                    if mode == SYMLINK:
                        links.append(f"{path}/{inner}")
                    elif mode != GITLINK:
                        blobs[f"{path}/{inner}"] = name
        paths = links
    contents = await read_blobs(git, blobs.values())
    return {path: contents[name] for path, name in blobs.items()}


async def list_changes(git: Git, commits: Sequence[str]) -> list[Change]:
    """Return the files that each commit adds or changes. A merge must differ from all parents."""
    if not commits:
        return []
    options = ("--stdin", "-r", "-z", "-c", "--raw", "--root", "--no-renames", "--no-abbrev")
    fields = iter(await git.items("diff-tree", *options, stdin=encode_items(commits, "\n")))
    found, commit = [], ""
    for field in fields:
        if not field.startswith(":"):
            commit = field
            continue
        header, path = field.lstrip(":").split()[:-1], next(fields)
        half = len(header) // 2
        *old, (mode, blob) = zip(header[:half], header[half:], strict=True)
        if is_present_mode(mode):
            before = tuple(
                name for old_mode, name in old if is_present_mode(old_mode) and old_mode != GITLINK
            )
            found.append(Change(commit, path, None if mode == GITLINK else blob, before))
    return found
