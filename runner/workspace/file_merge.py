"""A three-way merge of one file: an edit of one version, applied to another."""

import os
import re
import stat
from pathlib import Path
from typing import Literal, NamedTuple

from runner.fs.temporary import TemporaryFolder
from runner.fs.untrusted_paths import vacate
from runner.git.client import Git

# In these, lines that two sides add at one place can both stay. In JSON or code they might clash.
_PROSE = (".md", ".mdc", ".markdown", ".rst", ".txt")
_MARKER_SIZE = 61  # longer than any in the files themselves
_CONFLICT = re.compile(
    rb"^<{%d} [^\n]*\n(.*?)^\|{%d} [^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d} [^\n]*\n"
    % ((_MARKER_SIZE,) * 4),
    re.MULTILINE | re.DOTALL,
)
_MOST_CONFLICTS = 127  # `git merge-file` exits with their number, or with more for a binary file


class FileVersion(NamedTuple):
    kind: Literal["absent", "file", "link", "other"]
    content: bytes = b""
    executable: bool = False


def read_version(top: Path, path: str) -> FileVersion:
    """What git would find at a path. No symlink is followed."""
    file = top / path
    if not has_real_parents(top, path):
        return FileVersion("absent")
    try:
        mode = file.lstat().st_mode
        if stat.S_ISLNK(mode):
            return FileVersion("link", os.fsencode(file.readlink()))
        if stat.S_ISREG(mode):
            return FileVersion("file", file.read_bytes(), bool(mode & stat.S_IXUSR))
    except (FileNotFoundError, NotADirectoryError):
        return FileVersion("absent")
    except PermissionError:
        pass
    return FileVersion("other")


def write_version(top: Path, path: str, version: FileVersion) -> None:
    """Write a version of the kind `file`."""
    file = vacate(top, path)
    file.write_bytes(version.content)
    if version.executable:
        file.chmod(file.stat().st_mode | stat.S_IXUSR)


def has_real_parents(top: Path, path: str) -> bool:
    return not any((top / parent).is_symlink() for parent in Path(path).parents)


async def merge_file(
    git: Git, path: str, *, shown: FileVersion, edited: FileVersion, own: FileVersion
) -> FileVersion | None:
    """`own` with the change from `shown` to `edited`, or None at a conflict."""
    if own in (shown, edited):
        return edited
    if {shown.kind, edited.kind, own.kind} != {"file"}:
        return None
    executable = own.executable if edited.executable == shown.executable else edited.executable
    if own.content == shown.content:
        content: bytes | None = edited.content
    elif edited.content == shown.content:
        content = own.content
    else:
        is_prose = path.lower().endswith(_PROSE)
        content = await _merge_text(git, own.content, shown.content, edited.content, is_prose)
    return None if content is None else FileVersion("file", content, executable)


async def _merge_text(
    git: Git, own: bytes, shown: bytes, edited: bytes, is_prose: bool
) -> bytes | None:
    with TemporaryFolder() as scratch:
        files = [scratch / name for name in ("own", "shown", "edited")]
        for file, content in zip(files, (own, shown, edited), strict=True):
            file.write_bytes(content)
        options = ("--stdout", "--diff3", f"--marker-size={_MARKER_SIZE}")
        done = await git.attempt("merge-file", *options, *map(str, files))
    if not 0 <= done.returncode <= _MOST_CONFLICTS:
        return None
    merged, *rest = _CONFLICT.split(done.stdout) if done.returncode else [done.stdout]
    for at in range(0, len(rest), 4):
        ours, before, theirs = (part.splitlines(keepends=True) for part in rest[at : at + 3])
        if (lines := _resolve(ours, before, theirs, is_prose)) is None:
            return None
        merged += b"".join(lines) + rest[at + 3]
    return merged if rest or not done.returncode else None


def _resolve(
    own: list[bytes], shown: list[bytes], edited: list[bytes], is_prose: bool
) -> list[bytes] | None:
    """Settle a conflict of git's, where that drops no line which either side wrote."""
    removed = set(shown) - set(own)
    if own and _find(own, edited) is not None and removed.isdisjoint(edited):
        return edited  # the edit has the branch's change too
    if is_prose and (at := _find(shown, edited)) is not None:
        return [*edited[:at], *own, *edited[at + len(shown) :]]  # the edit only adds lines
    return None


def _find(part: list[bytes], lines: list[bytes]) -> int | None:
    places = range(len(lines) - len(part) + 1)
    return next((at for at in places if lines[at : at + len(part)] == part), None)
