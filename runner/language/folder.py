"""Loads the files of a Baton folder (`.baton`), from disk or from memory."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from runner.language import layout
from runner.language.diagnostics import (
    RUN_FORMAT,
    Diagnostic,
    DiagnosticCode,
    SourceLocation,
    is_similar,
)
from runner.language.yaml_reader import read_yaml

MAX_FILE_BYTES = 2 * 2**20
_FOLDERS = ("workflows", "prompts", "agents", "env", "models", "scorers")
ALIASES = "models/aliases.yaml"
_SUFFIXES = {"workflows": (".yaml", ".yml"), "agents": (".md", ".yaml")}
_SETTINGS_FOLDERS = ("env", "config", "secrets", "assets")
_TEXT_SUFFIXES = ("", ".yaml", ".yml", ".json", ".toml", ".txt")
_MAX_DEPTH = 8


class FileError(NamedTuple):
    """Why a file could not be read. It takes the place of the file's text."""

    code: DiagnosticCode
    message: str
    line: int = 1
    start: str = ""  # what can be made out of its first lines, to tell what it was meant to be


SYMLINK = FileError(
    DiagnosticCode.SYMLINK, "is a symlink, which Baton does not follow; put the real one here"
)


class Folder(NamedTuple):
    shown_as: str
    files: Mapping[str, str | FileError]  # by relative path; an unreadable subfolder is listed too
    run_format: int = RUN_FORMAT  # selects the language rules that apply
    unread: Mapping[str, str | FileError] = {}  # other files, which may be misnamed or misplaced
    # Those of `root_files`. Their paths start with a slash, and the methods below take them too.
    outside: Mapping[str, str | FileError] = {}

    def shown(self, path: str) -> str:
        return path[1:] if path.startswith("/") else str(PurePosixPath(self.shown_as, path))

    def entry(self, path: str) -> str | FileError | None:
        return (self.outside if path.startswith("/") else self.files).get(path)

    def find(self, path: str) -> tuple[str, str | FileError | None]:
        """Return the path and its entry, or else an unreadable parent folder and its error."""
        for each in (path, *map(str, PurePosixPath(path).parents)):
            entry = self.entry(each)
            if isinstance(entry, FileError) or (each == path and entry is not None):
                return each, entry
        return path, None

    def text(self, path: str, found: list[Diagnostic]) -> str | None:
        """Return a file's text, or None if it is missing or unreadable. Reports the latter."""
        at, entry = self.find(path)
        if isinstance(entry, FileError):
            SourceLocation(found, self.shown(at), line=entry.line).error(entry.code, entry.message)
            return None
        return entry

    def parse_yaml(
        self, path: str, text: str, found: list[Diagnostic], first_line: int = 1
    ) -> SourceLocation | None:
        root = read_yaml(text, self.shown(path), found, first_line)
        return root._replace(run_format=self.run_format) if root else None

    def workflow_paths(self) -> dict[str, list[str]]:
        """Return each workflow's files, sorted by name. More than one file is an error."""
        paths: dict[str, list[str]] = {}
        for path in sorted(self.files, key=lambda path: (path.count("/"), path)):
            holder = layout.holder_of(path, self.files)
            if holder:
                defines = holder == layout.own_folder(path)
            else:
                is_holder = f"{path}/{layout.DEFINITION}" in self.files
                defines = not is_holder and any(layout.may_define(path, each) for each in (2, 3))
            if defines and (self.run_format > 1 or path.count("/") == 1):
                paths.setdefault(layout.name_of(path), []).append(path)
        return dict(sorted(paths.items()))

    def inside(self, holder: str) -> dict[str, str | FileError]:
        """Return the entries of a workflow's folder. It has one itself if it is past a limit."""
        return {p: entry for p, entry in self.files.items() if f"{p}/".startswith(f"{holder}/")}


def folder_of(
    files: Mapping[str, str | bytes], shown_as: str = ".baton", modes: Mapping[str, str] = {}
) -> Folder:
    """Build a Folder from file contents by path, such as those of a commit, with git's modes."""
    entries: dict[str, str | FileError] = {}
    members: dict[str, list[str]] = {}
    for path in files:
        if holder := layout.holder_of(path, files):
            members.setdefault(holder, []).append(path.removeprefix(f"{holder}/"))
        elif _is_scanned(PurePosixPath(path)):
            entries[path] = decoded(files[path])
    for holder, paths in members.items():
        from runner.language.workflow_folder import collect, in_memory

        own = {path: files[f"{holder}/{path}"] for path in paths}
        own_modes = {path: modes[full] for path in paths if (full := f"{holder}/{path}") in modes}
        entries |= collect(holder, in_memory(own, own_modes, layout.marker_of(holder)))
    return _build_folder(shown_as, entries.items())


def read_folder(
    path: Path, shown_as: str, known: Mapping[str, Mapping[str, str | None]] = {}
) -> Folder:
    """Read a Baton folder from disk. A missing folder counts as empty.

    `known` has, for each workflow's folder, the files that git does not ignore, with their modes.
    """
    return _build_folder(shown_as, _walk(path, known))


def workflow_folders(root: Path) -> list[str]:
    """Return the workflows' and scorers' folders in a Baton folder on disk, reading no file."""
    found, pending = [], list(layout.MARKERS)
    while pending:
        folder = pending.pop()
        with suppress(OSError):  # `read_folder` reports it
            entries = _list(root / folder)
            if _is_holder(PurePosixPath(folder), entries):
                found.append(folder)
            elif folder.count("/") < 2:
                inner = (name for name, is_link, is_dir in entries if is_dir and not is_link)
                pending += (f"{folder}/{name}" for name in inner if not name.startswith("."))
    return sorted(found)


def read_file(path: Path) -> str | FileError | None:
    """Return a file's text, the reason why it is unreadable, or None if it is missing."""
    try:
        if not path.is_file():
            message = "is not a regular file; put one here"
            return FileError(DiagnosticCode.UNREADABLE, message) if os.path.lexists(path) else None
        with path.open("rb") as file:
            return decoded(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        return _unreadable(error)


def _list(folder: Path) -> list[tuple[str, bool, bool]]:
    with os.scandir(folder) as listing:
        return [(each.name, each.is_symlink(), each.is_dir()) for each in listing]


def _is_holder(folder: PurePosixPath, entries: Iterable[tuple[str, bool, bool]]) -> bool:
    """Looks in the listing, since a file system that ignores case would find `workflow.yaml`."""
    marker = layout.MARKERS.get(folder.parts[0]) if len(folder.parts) in (2, 3) else None
    return any(name == marker and not is_dir for name, _, is_dir in entries)


def _walk(
    root: Path, known: Mapping[str, Mapping[str, str | None]]
) -> Iterator[tuple[str, str | FileError]]:
    pending = [PurePosixPath()]
    while pending:
        folder = pending.pop()
        try:
            entries = _list(root / folder)
        except FileNotFoundError:
            continue
        except OSError as error:
            yield str(folder), _unreadable(error)
            continue
        if _is_holder(folder, entries):
            from runner.language.workflow_folder import collect, on_disk

            holder = str(folder)
            members = on_disk(root / folder, known.get(holder, {}), layout.marker_of(holder))
            yield from collect(holder, members).items()
            continue
        for name, is_link, is_folder in (e for e in entries if _is_scanned(folder / e[0])):
            path = folder / name
            if is_link:
                if _is_read(path) or is_folder or path.suffix:
                    yield str(path), SYMLINK
            elif is_folder and not (_is_read(path) and _must_be_file(path)):
                if _is_scanned(path / "file"):
                    pending.append(path)
            elif not _is_read(path) and path.suffix.lower().strip() not in _TEXT_SUFFIXES:
                yield str(path), ""  # the checks need only its name
            elif (entry := read_file(root / path)) is not None:
                yield str(path), entry


def _build_folder(shown_as: str, entries: Iterable[tuple[str, str | FileError]]) -> Folder:
    unread = dict(sorted(entries))
    used = [
        path
        for path, entry in unread.items()
        if _is_read(PurePosixPath(path))
        or layout.holder_of(f"{path}/", unread)
        or layout.is_namespaced(path, legible(entry))
    ]
    return Folder(shown_as, {path: unread.pop(path) for path in used}, unread=unread)


def legible(entry: str | FileError) -> str:
    return entry if isinstance(entry, str) else entry.start


def _is_read(path: PurePosixPath) -> bool:
    """Whether Baton uses the file or folder at this path."""
    if len(path.parts) < 2:
        return path.name in ("", *_FOLDERS, "config.yaml")
    folder = path.parts[0]
    if folder == "env":
        return path.parts[1:] in (("secrets.yaml",), ("env.yaml",))
    if folder == "models":
        return str(path) == ALIASES
    if folder == "scorers":  # with or without a namespace
        is_hidden = any(part.startswith(".") for part in path.parts)
        return len(path.parts) <= 3 and path.suffix == ".md" and not is_hidden
    is_listed = len(path.parts) == 2 and path.name.endswith(_SUFFIXES.get(folder, ()))
    return folder == "prompts" or (is_listed and not path.name.startswith("."))


def _must_be_file(path: PurePosixPath) -> bool:
    return str(path) not in _FOLDERS and path.parts[0] != "prompts"


def _is_scanned(path: PurePosixPath) -> bool:
    """Whether Baton uses the path, or looks there for misnamed and misplaced files."""
    if _is_read(path):
        return True
    # Editors and macOS leave hidden files beside the real ones.
    if any(part.startswith(".") for part in path.parts):
        return False
    folder, depth = path.parts[0], len(path.parts)
    if is_similar(folder, "workflows") or is_similar(folder, "agents"):
        return depth <= _MAX_DEPTH
    if folder == "scorers":
        return depth <= 4
    # teamai has namespaces in these two. `_walk` asks about a folder, and then about its "file".
    if is_similar(folder, "models") and depth > 1:
        return depth <= 3 and (not path.suffix or is_similar(path.stem, "aliases"))
    if folder == "env" and depth == 3:
        return path.stem in ("file", "secrets", "env")
    is_near = folder != "assets" and any(is_similar(folder, each) for each in _SETTINGS_FOLDERS)
    return depth == 1 or (depth == 2 and is_near)


def _unreadable(error: OSError) -> FileError:
    return FileError(DiagnosticCode.UNREADABLE, f"cannot be read: {error.strerror}")


def decoded(content: str | bytes, *, keeps_cr: bool = False) -> str | FileError:
    """Return text with LF line ends. `keeps_cr` keeps a CR inside a line, as a script may need."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    if len(data) > MAX_FILE_BYTES:
        message = "is larger than the limit of 2 MiB a file; split it up"
        return FileError(DiagnosticCode.LIMIT, message, 1, _start_of(data))
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        message = "is not UTF-8 text; save it as UTF-8"
        return FileError(DiagnosticCode.UNREADABLE, message, line, _start_of(data))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        message = "holds NUL bytes, as UTF-16 does; save it as UTF-8"
        return FileError(DiagnosticCode.UNREADABLE, message, line, _start_of(data))
    if keeps_cr and "\n" in text:
        return re.sub(r"(?<!\r)\r++\n", "\n", text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _start_of(data: bytes) -> str:
    return data[:8192].decode("ascii", "ignore").replace("\0", "")
