"""Find the files of cases in Baton's folder, and those that were put in the wrong place."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from runner.language.diagnostics import DiagnosticCode
from runner.language.folder import SYMLINK, FileError, legible, read_file
from runner.language.layout import SUFFIXES
from runner.language.workflow_folder import is_litter

FOLDER = "tests"
_MAX_DEPTH = 5
_TEXT_SUFFIXES = ("", *SUFFIXES, ".json", ".txt")


def is_case_path(path: str) -> bool:
    """`path` is in Baton's folder."""
    folder, _, name = path.partition("/")
    return folder == FOLDER and "/" not in name and name.endswith(SUFFIXES) and not is_litter(name)


def has_key(entry: str | FileError, keys: str) -> bool:
    """Whether a key matches the regex, even in text that is indented or cannot be parsed."""
    return bool(re.search(rf"""(?im)(^ {{0,8}}|[{{,] ?)["']?({keys})["']? *:""", legible(entry)))


def find_case_files(folder: Path) -> tuple[dict[str, str | FileError], dict[str, str]]:
    """Return each file's text by its path, and for each misplaced file the path that it needs."""
    files: dict[str, str | FileError] = {}
    misplaced = {}
    for path, entry in _walk(folder):
        if is_case_path(path) or (path == FOLDER and isinstance(entry, FileError)):
            files[path] = entry
        elif _has_cases(entry):
            misplaced[path] = f"{FOLDER}/{PurePosixPath(path).name.partition('.')[0]}.yaml"
    return dict(sorted(files.items())), dict(sorted(misplaced.items()))


def _has_cases(entry: str | FileError) -> bool:
    has_keys = all(has_key(entry, key) for key in ("workflow", "cases", "expect"))
    return has_keys and not has_key(entry, "schemaVersion")


def _walk(root: Path) -> Iterator[tuple[str, str | FileError]]:
    pending = [PurePosixPath()]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(root / folder) as listing:
                entries = [each for each in listing if not is_litter(each.name)]
        except OSError as error:
            if str(folder) == FOLDER:
                yield (
                    FOLDER,
                    FileError(DiagnosticCode.UNREADABLE, f"cannot be read: {error.strerror}"),
                )
            continue
        for entry in entries:
            path = folder / entry.name
            if entry.is_symlink():
                yield str(path), SYMLINK
            elif entry.is_dir() and not is_case_path(str(path)):
                if len(path.parts) < _MAX_DEPTH and str(path) not in ("assets", "prompts"):
                    pending.append(path)
            elif path.suffix.lower().strip() in _TEXT_SUFFIXES:
                yield str(path), read_file(root / path) or ""
