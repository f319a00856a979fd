"""Reads a workflow's or a scorer's folder, from disk or from a commit, by the same rules."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runner.language.diagnostics import DiagnosticCode
from runner.language.folder import MAX_FILE_BYTES, FileError, decoded
from runner.language.layout import DEFINITION, MODES, marker_of

MAX_BYTES = 2**20
MAX_FILES = 1000
# Git's names for the kinds of file.
REGULAR, EXECUTABLE, LINK, REPOSITORY = "100644", "100755", "120000", "160000"
_SPECIAL = "special"

_INVALID = DiagnosticCode.WORKFLOW_FOLDER_INVALID
_ELSEWHERE = "move it out of this folder, or let git ignore it"
SYMLINK = FileError(_INVALID, "is a symlink, which a run cannot pin; put the real one here")
_UNFIT = {
    LINK: SYMLINK,
    REPOSITORY: FileError(_INVALID, f"is a git repository, which a run cannot pin; {_ELSEWHERE}"),
    _SPECIAL: FileError(_INVALID, f"is not a regular file; {_ELSEWHERE}"),
}
# What editors, file managers, interpreters and merges leave behind.
_LITTER = re.compile(
    r"\..*|__pycache__|__MACOSX|node_modules|Icon\r|#.*#|(?i:thumbs\.db|desktop\.ini)"
    r"|.*(~|:Zone\.Identifier|\.(py[co]|sw[op]|bak|orig|rej))",
    re.DOTALL,
)

GitModes = Mapping[str, str | None]  # the files that git does not ignore; None if untracked


class Member(NamedTuple):
    path: str  # in the workflow's folder
    mode: str
    read: Callable[[], str | bytes]


def is_litter(path: str) -> bool:
    return any(map(_LITTER.fullmatch, path.split("/")))


def is_too_large(sizes: Iterable[int]) -> bool:
    """Whether files of these sizes are past a limit, even if all their lines end in CRLF."""
    listed = list(sizes)
    return len(listed) > MAX_FILES or sum(listed) > 2 * MAX_BYTES + 3 * len(listed)


def too_large(sizes: Mapping[str, int]) -> FileError:
    if len(sizes) > MAX_FILES:
        return FileError(_INVALID, f"has more than {MAX_FILES:,} files; move some out of it")
    largest = max(sizes, key=sizes.__getitem__)
    message = f"holds more than 1 MiB, and {_shown(largest)} is the largest file that was read"
    return FileError(_INVALID, f"{message}; {_ELSEWHERE}")


def collect(holder: str, members: Iterable[Member]) -> dict[str, str | FileError]:
    """Return the entries for a `Folder`. The definition must come first. Stops at a limit."""
    entries: dict[str, str | FileError] = {}
    modes, sizes, total, marker = {}, {}, 0, marker_of(holder)
    for path, mode, read in members:
        entry, sizes[path] = _entry(path, mode, read, is_marker=path == marker)
        shown = _shown(path)
        entries[f"{holder}/{shown}"], modes[shown] = entry, mode
        total += sizes[path]
        if total > MAX_BYTES or len(sizes) > MAX_FILES:
            definition = f"{holder}/{marker}"
            return {definition: entries[definition], holder: too_large(sizes)}
    listing = "".join(f"{modes[path]} {path}\n" for path in sorted(modes))
    return entries | {f"{holder}/{MODES}": listing}


def modes_in(listing: object) -> dict[str, str]:
    """Read the entry MODES."""
    rows = (row.partition(" ") for row in listing.split("\n")) if isinstance(listing, str) else ()
    return {path: mode for mode, _, path in rows if path}


def digest(files: Mapping[str, str]) -> str:
    """Return a hash of a folder's paths, modes and texts."""
    parts = (part for entry in sorted(files.items()) for part in entry)
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def in_memory(
    files: Mapping[str, str | bytes], modes: Mapping[str, str], marker: str = DEFINITION
) -> Iterator[Member]:
    for path in _in_order(files, marker):
        yield Member(path, modes.get(path, REGULAR), partial(files.__getitem__, path))


def on_disk(root: Path, known: GitModes, marker: str) -> Iterator[Member]:
    """Where git ignores the whole folder, or is not there, only names tell what is litter."""
    real = root.resolve()
    for path in _in_order(known, marker) if marker in known else _walk(root, marker):
        file = real / path
        try:
            mode = file.lstat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue  # deleted, and still in git's index
        except OSError:
            mode = stat.S_IFREG  # reading it gives the reason
        tracked = known.get(path)
        if stat.S_ISLNK(mode) or tracked == LINK or file.parent.resolve() != file.parent:
            kind = LINK
        elif not stat.S_ISDIR(mode):
            own = EXECUTABLE if mode & stat.S_IXUSR else REGULAR
            kind = (tracked or own) if stat.S_ISREG(mode) else _SPECIAL
        elif tracked in (REGULAR, EXECUTABLE):
            continue  # a folder has taken its place, and git lists the files in that
        else:
            kind = REPOSITORY if marker in known else REGULAR
        yield Member(path, kind, partial(_read, file))


def _in_order(paths: Iterable[str], marker: str) -> list[str]:
    kept = (path for path in paths if not is_litter(path))
    return sorted(kept, key=lambda path: (path != marker, path))


def _walk(root: Path, marker: str) -> Iterator[str]:
    """Yield the files, and the folders that cannot be listed."""
    yield marker
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(root / prefix) as listing:
                entries = {prefix + e.name: e.is_dir(follow_symlinks=False) for e in listing}
        except OSError:
            yield prefix.rstrip("/")
            continue
        for path in _in_order(entries.keys() - {marker}, marker):
            if entries[path]:
                pending.append(f"{path}/")
            else:
                yield path


def _shown(path: str) -> str:
    return ascii(path)[1:-1] if re.search("[\0-\x1f\x7f\ud800-\udfff]", path) else path


def _read(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(MAX_FILE_BYTES + 1)


def _entry(
    path: str, mode: str, read: Callable[[], str | bytes], *, is_marker: bool
) -> tuple[str | FileError, int]:
    """Return a file's entry, and the bytes that it counts for."""
    if _shown(path) != path:
        message = "has a control character in its name, or a name that is not UTF-8; rename it"
        return FileError(_INVALID, message), 0
    if mode in _UNFIT:
        return _UNFIT[mode], 0
    try:
        content = read()
    except OSError as error:
        return FileError(_INVALID, f"cannot be read: {error.strerror}"), 0
    entry = decoded(content, keeps_cr=not is_marker)
    if isinstance(entry, str):
        return entry, len(entry.encode())
    hint = "" if is_marker else f", or {_ELSEWHERE}"
    return FileError(_INVALID, entry.message + hint, entry.line), len(content)
