"""Finds files that seem meant for Baton, but have a name or path that it does not read."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from runner.language import layout
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, is_similar
from runner.language.folder import ALIASES, SYMLINK, FileError, Folder, legible

_SETTINGS = {
    "config": "config.yaml",
    "configuration": "config.yaml",
    "settings": "config.yaml",
    "secrets": "env/secrets.yaml",
    "env": "env/env.yaml",
    "variables": "env/env.yaml",
    "vars": "env/env.yaml",
    "aliases": ALIASES,
}
# Top-level keys that identify each file, whatever its name.
_KEYS = {
    "config.yaml": "tools|custom_tools|mcp|protected|unprotected",
    "env/secrets.yaml": "secrets",
    "env/env.yaml": "variables",
    ALIASES: "aliases",
}
_YAML = ("yaml", "yml")
_EXAMPLE_OR_BACKUP = (
    r"(?i)(?<![a-z])(examples?|samples?|template|dist|bak|backup|old|orig|disabled)\b|~$"
)


class MisplacedFile(NamedTuple):
    path: str
    belongs_at: str

    @property
    def is_workflow(self) -> bool:
        return self.belongs_at.startswith("workflows/")

    @property
    def workflow(self) -> str | None:
        return layout.name_of(self.belongs_at) if self.is_workflow else None

    def report(self, folder: Folder, found: list[Diagnostic]) -> None:
        taken = folder.workflow_paths().get(self.workflow or "", [self.belongs_at])[0]
        expected = folder.shown(taken)
        if folder.unread.get(self.path) is SYMLINK:
            message = SYMLINK.message
        elif taken in folder.files:
            message = f"is not read, since Baton reads {expected}; merge it into that, or remove it"
        else:
            message = f"is not read under this name or in this place; move it to {expected}"
        SourceLocation(found, folder.shown(self.path)).error(DiagnosticCode.MISPLACED_FILE, message)


def misplaced_files(folder: Folder) -> Iterator[MisplacedFile]:
    """Yield misplaced workflows, settings and assets. For agents, see `misplaced_agent`."""
    if folder.run_format == 1:
        return
    for paths in folder.workflow_paths().values():
        if expected := _as_settings(PurePosixPath(paths[0]), folder.files[paths[0]]):
            yield MisplacedFile(paths[0], expected)
    for name, entry in folder.unread.items():
        path = PurePosixPath(name)
        if expected := _as_workflow(path, entry) or _as_settings(path, entry) or _as_assets(path):
            yield MisplacedFile(name, expected)


def misplaced_agent(folder: Folder, name: str) -> MisplacedFile | None:
    """Find a file that seems meant as this agent's. Only agents that steps name are checked."""
    expected = f"agents/{name}.md"
    for each in folder.unread:
        path = PurePosixPath(each)
        stem, *suffixes = path.name.lower().split(".")
        stem = path.parent.name.lower() if stem in ("agent", "index") else stem
        is_there = len(path.parts) == 1 or is_similar(path.parts[0], "agents")
        is_text = {*suffixes} <= {"md", "markdown", "txt", "agent", *_YAML}
        if is_there and is_text and stem == name.lower() and (suffixes or path.parts[1:]):
            return MisplacedFile(each, expected)
    return None


def is_named_like(name: str, stem: str) -> bool:
    """Whether a file name is STEM.yaml, allowing for a typo or another extension."""
    own, *suffixes = name.lower().strip().removeprefix(".").split(".")
    return is_similar(own, stem) and {*suffixes} <= {*_YAML, "txt", "json", "toml"}


def has_key(entry: str | FileError | None, keys: str) -> bool:
    """Whether YAML or JSON text has a top-level key that matches the regex `keys`."""
    pattern = rf'(?m)^(?:{keys}):|^[ \t{{]{{0,4}}"(?:{keys})":'
    return isinstance(entry, str) and bool(re.search(pattern, entry))


def _as_workflow(path: PurePosixPath, entry: str | FileError) -> str | None:
    """Return the correct path if the file looks like a workflow."""
    stem, *suffixes = path.name.split(".")
    endings = {each.lower().strip() for each in suffixes}
    inside = is_similar(path.parts[0], "workflows") and len(path.parts) > 1
    if inside and entry is SYMLINK and not suffixes:
        return f"workflows/{stem}.yaml"
    if not stem or not endings <= {*_YAML, "txt", "json"}:
        return None
    if inside and len(path.parts) > 2:  # here, other YAML files are a script's data
        is_definition = stem.lower() == "workflow"
        name = path.parent.name if is_definition else stem
        is_link = entry is SYMLINK and not endings.isdisjoint(_YAML)
        if not (is_link or layout.looks_like_workflow(legible(entry), name)):
            return None
        place = "/".join(["workflows", *path.parts[1 : -2 if is_definition else -1][:1], name])
        return f"{place}/{layout.DEFINITION}" if is_definition else f"{place}.yaml"
    is_workflow = has_key(entry, "schemaVersion|steps" if inside else "steps") and (
        inside or has_key(entry, "schemaVersion")
    )
    is_unreadable = inside and isinstance(entry, FileError) and endings & {*_YAML}
    return f"workflows/{stem}.yaml" if is_workflow or is_unreadable else None


def _as_settings(path: PurePosixPath, entry: str | FileError) -> str | None:
    """Return the correct path if the file looks like config, secrets or variables."""
    parent = path.parts[0] if len(path.parts) > 1 else ""
    if re.search(_EXAMPLE_OR_BACKUP, path.name) or has_key(entry, "steps"):
        return None
    is_yaml = not {*path.name.lower().strip().split(".")[1:]}.isdisjoint(_YAML)
    by_name = [expected for stem, expected in _SETTINGS.items() if is_named_like(path.name, stem)]
    if not (is_yaml or by_name):
        return None
    by_key = [expected for expected, keys in _KEYS.items() if has_key(entry, keys)]
    if by_key and (by_name or is_similar(parent, "env")):
        return by_key[0]
    if is_similar(parent, "agents") or is_similar(parent, "workflows"):
        return None
    # A `settings.yaml` or `config.json` with none of Baton's keys may belong to a script.
    stem = path.name.split(".")[0]
    own_name = [expected for expected in by_name if is_similar(stem, PurePosixPath(expected).stem)]
    is_toml = path.suffix == ".toml" and re.search(r"(?m)^\[?(tools|protected)\b", str(entry))
    return own_name[0] if own_name and (is_yaml or is_toml) else None


def _as_assets(path: PurePosixPath) -> str | None:
    is_near = path.parts[0].lower() in ("asset", "assets") and len(path.parts) > 1
    return str(PurePosixPath("assets", *path.parts[1:])) if is_near else None
