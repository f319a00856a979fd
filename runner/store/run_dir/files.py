"""List, store and restore the run folder's files.

Other steps may be at work in it, even hostile ones in a sandbox. So every path is opened one part
at a time from the folder's descriptor, and no symlink is followed.
"""

import hashlib
import os
import re
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Literal, NamedTuple

from runner.engine.messages import RunFile
from runner.fs.temporary import TemporaryFolder
from runner.fs.untrusted_paths import is_safe_path, open_regular
from runner.secrets.masker import Masker
from runner.store.artifacts import copy_file

FILE_LIMIT = 10_000  # files and folders
SIZE_LIMIT = 2 * 1024**3
_CLOCK_TICK = 10**8  # in nanoseconds; a write this soon after another may leave the same times
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Found(NamedTuple):
    kind: Literal["file", "folder", "large", "special"]
    size: int = 0
    stamp: object = None  # of a file; equal only if its content is


def scan(root: Path) -> dict[str, Found]:
    """List the folder. If it is over a limit, its largest top entries are only `large`."""
    found: dict[str, Found] = {}
    counts, sizes, now = Counter[str](), Counter[str](), time.time_ns()
    for folder, folders, files, descriptor in os.fwalk(root):
        prefix = f"{folder}/"[len(str(root)) + 1 :]
        names, folders[:] = [*folders, *files], []
        for name in names:
            path, top = prefix + name, (prefix + name).partition("/")[0]
            if counts[top] > FILE_LIMIT or re.search("[\ud800-\udfff]", name):
                continue
            with suppress(FileNotFoundError):
                found[path] = _describe(path, os.lstat(name, dir_fd=descriptor), now)
                counts[top] += 1
                sizes[top] += found[path].size
                if found[path].kind == "folder":
                    folders.append(name)
    large = set()
    for amounts, other, limit in ((counts, sizes, FILE_LIMIT), (sizes, counts, SIZE_LIMIT)):
        excess = amounts.total() - limit
        for top, amount in sorted(amounts.items(), key=lambda pair: (-pair[1], pair[0])):
            if excess > 0:
                excess -= amount
                large.add(top)
                del other[top]
    kept = {path: each for path, each in found.items() if path.partition("/")[0] not in large}
    return kept | dict.fromkeys(large, Found("large"))


def _describe(path: str, info: os.stat_result, now: int) -> Found:
    if not (is_safe_path(path) and info.st_mode & stat.S_IRUSR):
        return Found("special")
    if stat.S_ISDIR(info.st_mode) and info.st_mode & stat.S_IXUSR:
        return Found("folder")
    if not stat.S_ISREG(info.st_mode):
        return Found("special")
    stamp = (info.st_ino, info.st_mode, info.st_mtime_ns, info.st_ctime_ns)
    return Found("file", info.st_size, stamp if now - info.st_ctime_ns > _CLOCK_TICK else object())


def matches(root: Path, found: Found, entry: RunFile | None) -> bool:
    """Whether what was found at an entry's path is what the entry describes."""
    if not (entry and entry["kind"] == found.kind == "file"):
        return entry is not None and entry["kind"] == found.kind
    with suppress(OSError, ValueError), _open(root, entry["path"]) as file:
        mode = os.fstat(file.fileno()).st_mode & 0o777
        if (mode, found.size) == (entry.get("mode"), entry.get("size")):
            return hashlib.file_digest(file, "sha256").hexdigest() == entry.get("sha256")
    return False


def store_files(
    root: Path, found: dict[str, Found], store: Path, masker: Masker
) -> tuple[dict[str, RunFile], dict[str, set[str]]]:
    """Copy files to `store`. Return their entries, and by path the secrets of those left out."""
    entries, secrets = {}, {}
    store.mkdir(parents=True, exist_ok=True)
    # Stage outside the store, so that no handoff includes a file before it is scanned for secrets.
    with TemporaryFolder(store.parent) as staging:
        for path, each in found.items():
            scanner, entry = masker.stream(), RunFile(path=path, kind=each.kind)
            scanner.feed(path.encode() + b"\n")
            (staged := staging / "copy").unlink(missing_ok=True)
            if each.kind == "file":
                try:
                    source = _open(root, path)
                except (OSError, ValueError):
                    entry["kind"] = "special"  # another user's, or just replaced by another step
                else:
                    with source:
                        entry["mode"] = os.fstat(source.fileno()).st_mode & 0o777
                        entry["sha256"], entry["size"] = copy_file(source, staged, scanner.feed)
            scanner.finish()
            if scanner.found:
                secrets[path] = scanner.found
                continue
            entries[path] = entry
            if "sha256" in entry and not (store / entry["sha256"]).exists():
                staged.replace(store / entry["sha256"])
    return entries, secrets


def restore_entry(root: Path, entry: RunFile, store: Path) -> bool:
    """Put a recorded file or folder in place. Return False if the store lacks it."""
    if entry["kind"] == "folder":
        with _parent(root, f"{entry['path']}/.", create=True):
            return True
    digest = entry.get("sha256", "")
    if not (entry["kind"] == "file" and re.fullmatch("[0-9a-f]{64}", digest)):
        return False
    try:
        source = open_regular(store / digest)
    except (FileNotFoundError, ValueError):
        return False
    with source, TemporaryFolder(store.parent) as staging:
        if os.fstat(source.fileno()).st_size > entry.get("size", 0):
            return False
        if copy_file(source, staged := staging / "copy", lambda _: None)[0] != digest:
            (store / digest).unlink()
            return False
        staged.chmod(entry.get("mode", 0o600) & 0o777)
        with _parent(root, entry["path"], create=True) as (descriptor, name):
            _remove(descriptor, name)
            os.replace(staged, name, dst_dir_fd=descriptor)
    return True


def remove_entry(root: Path, path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), _parent(root, path) as (descriptor, name):
        _remove(descriptor, name)


def _open(root: Path, path: str) -> BufferedReader:
    with _parent(root, path) as (descriptor, name):
        return open_regular(Path(name), descriptor)


def _remove(descriptor: int, name: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=descriptor).st_mode):
            shutil.rmtree(name, dir_fd=descriptor)
        else:
            os.unlink(name, dir_fd=descriptor)


@contextmanager
def _parent(root: Path, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """Yield a descriptor of the folder that holds `path`, and its name there."""
    *parents, name = path.split("/")
    descriptor = os.open(root, _FOLDER)
    try:
        for part in parents:
            if create:
                _make_folder(descriptor, part)
            outer, descriptor = descriptor, os.open(part, _FOLDER, dir_fd=descriptor)
            os.close(outer)
        yield descriptor, name
    finally:
        os.close(descriptor)


def _make_folder(descriptor: int, name: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=descriptor).st_mode):
            return
        os.unlink(name, dir_fd=descriptor)
    os.mkdir(name, dir_fd=descriptor)
