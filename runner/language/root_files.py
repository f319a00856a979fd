"""The files outside Baton's folder that a workflow can use: MCP servers and Claude Code's agents.

A `Folder` names them by their path from the repository's root, with a leading slash.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from runner.language.diagnostics import DiagnosticCode
from runner.language.folder import FileError, decoded, read_file

MCP_SERVERS = "/.mcp.json"
AGENTS = "/.claude/agents"
MAX_DEPTH = 8  # of folders under AGENTS, which also ends a cycle of symlinks

_LEAVES = FileError(
    DiagnosticCode.SYMLINK, "is a symlink that leaves the repository; put the real one here"
)


def is_read(path: str) -> bool:
    is_agent = path.startswith(f"{AGENTS}/") and path.endswith(".md")
    return path == MCP_SERVERS or (is_agent and path.count("/") <= MAX_DEPTH)


def root_files_of(files: Mapping[str, str | bytes]) -> dict[str, str | FileError]:
    """Select and decode files, such as those of a commit, by path from the root."""
    return {f"/{path}": decoded(files[path]) for path in sorted(files) if is_read(f"/{path}")}


class RootFiles(Mapping[str, str | FileError]):
    """The files of a checkout. They are read on first use, since most runs need none."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __getitem__(self, path: str) -> str | FileError:
        return self._entries[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @cached_property
    def _entries(self) -> dict[str, str | FileError]:
        root, entries = self._root.resolve(), dict[str, str | FileError]()
        pending = [MCP_SERVERS, AGENTS]
        while pending:
            path = pending.pop()
            real = Path(os.path.realpath(root / path[1:]))
            if not real.is_relative_to(root):
                if is_read(path) or path == AGENTS:
                    entries[path] = _LEAVES
            elif is_read(path):
                if (entry := read_file(real)) is not None:
                    entries[path] = entry
            elif path.count("/") < MAX_DEPTH:
                with suppress(OSError):  # it is no folder
                    pending += [f"{path}/{each.name}" for each in real.iterdir()]
        return dict(sorted(entries.items()))
