"""Scans commits and files for the values of known secrets."""

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.fs.file_info import format_paths
from runner.fs.files import walk
from runner.git.objects import Change, list_changes, read_blobs, stream_objects
from runner.secrets.masker import Masker
from runner.workspace.lfs import object_path, stored_objects
from runner.workspace.repository import Repository

_CHUNK_SIZE = 1 << 20
# Text that Baton writes into every commit. It is no leak even if a password is "localhost".
_BOILERPLATE = (
    rb"(?m)^Apply step |^Baton-(Run: r[0-9a-f]{12}$|Step: |Pass: "
    rb"|Workflow: |Committer: [0-9a-f]{12}$)|^Merge baton/r[0-9a-f]{12}/"
)


class SecretLeak(NamedTuple):
    secret: str  # the secret's name
    where: str  # a description, with secrets masked


async def find_leak_in_commits(
    repository: Repository, commits: Sequence[str], masker: Masker
) -> SecretLeak | None:
    """Find a secret that the commits add, in a file, a file name or a commit message."""
    changes = await list_changes(repository.git, commits)

    def leak(secret: str, what: str, change: Change) -> SecretLeak:
        return SecretLeak(secret, f"{what} {format_paths([masker.text(change.path)])}")

    for change in changes:
        if not change.before and (secret := masker.find(os.fsencode(change.path))):
            return leak(secret, "the name of the file", change)
    hits = await _scan(repository, [*commits, *(c.blob for c in changes if c.blob)], masker)
    for commit in commits:
        if commit in hits and (secret := await _in_message(repository, commit, masker)):
            return SecretLeak(secret, f"the message of commit {commit[:12]}")
    for change in changes:
        if change.blob in hits and (secret := await _in_change(repository, change, hits, masker)):
            return leak(secret, "the file", change)
    for oid, change in (await stored_objects(repository, changes)).items():
        if secret := await _in_file(object_path(repository, oid), masker):
            return leak(secret, "the LFS file", change)
    return None


async def find_leak_in_files(root: Path, since: int, masker: Masker) -> SecretLeak | None:
    """Find a secret in anything under `root` that changed since a `file_system_time`."""

    def changed_entries() -> list[os.DirEntry[str]]:
        return [e for e in walk(root) if e.stat(follow_symlinks=False).st_ctime_ns >= since]

    for entry in await asyncio.to_thread(changed_entries):
        secret = masker.find(os.fsencode(entry.name))
        if entry.is_symlink():
            secret = secret or masker.find(bytes(Path(entry).readlink()))
        elif entry.is_file() and os.access(entry, os.R_OK):
            secret = secret or await _in_file(Path(entry), masker)
        if secret:
            return SecretLeak(secret, format_paths([masker.text(os.path.relpath(entry, root))]))
    return None


async def find_leak_in_edits(
    repository: Repository, head: str, paths: Sequence[str], masker: Masker
) -> SecretLeak | None:
    """Find a secret that the checkout's files add to `head`, before git has stored any of them."""
    for path in paths:
        file, secret = repository.root / path, None
        if file.is_symlink():
            secret = masker.find(bytes(file.readlink()))
        elif file.is_file() and await _in_file(file, masker):
            committed = await repository.git.attempt("cat-file", "--filters", f"{head}:{path}")
            before, now = committed.stdout, file.read_bytes()
            old = set(before.splitlines())
            secret = masker.find(b"\n".join(line for line in now.splitlines() if line not in old))
            secret = secret or (None if masker.find(before) else masker.find(now))
        if not secret and os.path.lexists(file):
            secret = masker.find(os.fsencode(path))
        if secret:
            return SecretLeak(secret, f"the file {format_paths([masker.text(path)])}")
    return None


async def _in_file(path: Path, masker: Masker) -> str | None:
    search = masker.stream()
    with path.open("rb") as file:
        while not search.found and (chunk := file.read(_CHUNK_SIZE)):
            search.feed(chunk)
            await asyncio.sleep(0)
    search.finish()
    return min(search.found, default=None)


async def _scan(repository: Repository, names: list[str], masker: Masker) -> dict[str, set[str]]:
    """Return the names of the secrets found in each git object that has any."""
    hits = {}
    search = masker.stream()

    def receive(name: str, chunk: bytes, last: bool) -> None:
        nonlocal search
        search.feed(chunk)
        if last:
            search.finish()
            if search.found:
                hits[name] = search.found
            search = masker.stream()

    await stream_objects(repository.git, names, receive)
    return hits


async def _in_message(repository: Repository, commit: str, masker: Masker) -> str | None:
    """Scan a commit's message and authors. Skip ids, which a short numeric secret could match."""
    options = ("--no-walk", "--format=%an %ae %cn %ce%n%B")
    text = (await repository.git.run("rev-list", *options, commit)).partition(b"\n")[2]
    text = text.replace(f"Baton {repository.pinned.default_email}".encode(), b"\n")
    return masker.find(re.sub(_BOILERPLATE, b"\n", text))


async def _in_change(
    repository: Repository, change: Change, hits: dict[str, set[str]], masker: Masker
) -> str | None:
    """Find a secret that a change adds. One that the file already had counts only on a new line."""
    blob = change.blob or ""
    known = set().union(*(await _scan(repository, list(change.before), masker)).values())
    if new := hits[blob] - known:
        return min(new)
    contents = await read_blobs(repository.git, [blob, *change.before])
    old = {line for name in change.before for line in contents[name].split(b"\n")}
    return masker.find(b"\n".join(line for line in contents[blob].split(b"\n") if line not in old))
