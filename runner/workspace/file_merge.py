"""Three-way merge of a single file, to apply a step's edit to the branch's version."""

import os
import re
import stat
from pathlib import Path
from typing import Literal, NamedTuple

from runner.fs.temporary import TemporaryFolder
from runner.fs.untrusted_paths import clear_path
from runner.git.client import Git

# In prose, lines that both sides add at one spot can both stay. In JSON or code that is unsafe.
_PROSE_SUFFIXES = (".md", ".mdc", ".markdown", ".rst", ".txt")
_MARKER_SIZE = 61  # longer than any in the files themselves
_CONFLICT = re.compile(
    rb"^<{%d} [^\n]*\n(.*?)^\|{%d} [^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d} [^\n]*\n"
    % ((_MARKER_SIZE,) * 4),
    re.MULTILINE | re.DOTALL,
)
_MAX_CONFLICTS = 127  # `git merge-file` exits with the conflict count, or more on an error


class FileVersion(NamedTuple):
    kind: Literal["absent", "file", "link", "other"]
    content: bytes = b""
    executable: bool = False


def read_version(root: Path, path: str) -> FileVersion:
    """Read a path as git would see it, without following symlinks."""
    file = root / path
    if not has_real_parents(root, path):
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


def write_version(root: Path, path: str, version: FileVersion) -> None:
    """Write a version whose kind is `file`."""
    file = clear_path(root, path)
    file.write_bytes(version.content)
    if version.executable:
        file.chmod(file.stat().st_mode | stat.S_IXUSR)


def has_real_parents(root: Path, path: str) -> bool:
    return not any((root / parent).is_symlink() for parent in Path(path).parents)


async def merge_file(
    git: Git, path: str, *, shown: FileVersion, edited: FileVersion, own: FileVersion
) -> FileVersion | None:
    """Apply the change from `shown` to `edited` to `own`. Return None on a conflict."""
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
        is_prose = path.lower().endswith(_PROSE_SUFFIXES)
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
    if not 0 <= done.returncode <= _MAX_CONFLICTS:
        return None
    merged, *rest = _CONFLICT.split(done.stdout) if done.returncode else [done.stdout]
    for index in range(0, len(rest), 4):
        ours, before, theirs = (part.splitlines(keepends=True) for part in rest[index : index + 3])
        if (lines := _resolve(ours, before, theirs, is_prose)) is None:
            return None
        merged += b"".join(lines) + rest[index + 3]
    return merged if rest or not done.returncode else None


def _resolve(
    own: list[bytes], shown: list[bytes], edited: list[bytes], is_prose: bool
) -> list[bytes] | None:
    """Resolve a conflicting hunk, if that is possible without dropping a line of either side."""
    removed = set(shown) - set(own)
    if own and _find(own, edited) is not None and removed.isdisjoint(edited):
        return edited  # the edit already includes the branch's change
    if is_prose and (index := _find(shown, edited)) is not None:
        return [*edited[:index], *own, *edited[index + len(shown) :]]  # the edit only adds lines
    return None


def _find(part: list[bytes], lines: list[bytes]) -> int | None:
    offsets = range(len(lines) - len(part) + 1)
    return next((index for index in offsets if lines[index : index + len(part)] == part), None)
