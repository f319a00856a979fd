"""Which paths define a workflow, and which folders belong to one workflow or one scorer."""

import re
from collections.abc import Container
from pathlib import PurePosixPath

DEFINITION, SCORER = "WORKFLOW.yaml", "SCORER.md"
MARKERS = {"workflows": DEFINITION, "scorers": SCORER}  # the file that makes a folder one's own
# Stands among a folder's files, and lists each with its mode. Real hidden files are never read.
MODES = ".modes"
SUFFIXES = (".yaml", ".yml")
VARIABLES = ("BATON_WORKFLOW_DIR", "TEAMAI_WORKFLOW_DIR")
SCORER_VARIABLES = ("BATON_SCORER_DIR", "TEAMAI_SCORER_DIR")


def marker_of(holder: str) -> str:
    return MARKERS[holder.partition("/")[0]]


def holder_of(path: str, paths: Container[str]) -> str | None:
    """Return the workflow's or scorer's folder that a path is in, given all the paths."""
    parts = path.split("/")
    if parts[0] not in MARKERS:
        return None
    for depth in range(2, min(len(parts), 4)):
        if parts[depth - 1].startswith("."):
            break
        if f"{(holder := '/'.join(parts[:depth]))}/{MARKERS[parts[0]]}" in paths:
            return holder
    return None


def own_folder(definition: str) -> str | None:
    """Return the folder of a workflow's file, or None if it is a single file."""
    holder, _, file = definition.rpartition("/")
    return holder if file == DEFINITION and holder.startswith("workflows/") else None


def name_of(definition: str) -> str:
    holder = own_folder(definition)
    return holder.rpartition("/")[2] if holder else PurePosixPath(definition).stem


def namespace_of(definition: str) -> str:
    """Return the namespace of a workflow's file, which is empty directly under `workflows/`."""
    return "/".join((own_folder(definition) or definition).split("/")[1:-1])


def may_define(path: str, depth: int) -> bool:
    """Whether a single file here could be a workflow. `depth` is 2, or 3 for a namespace."""
    parts = path.split("/")
    is_hidden = any(part.startswith(".") for part in parts)
    is_there = parts[0] == "workflows" and len(parts) == depth
    return is_there and path.endswith(SUFFIXES) and not is_hidden


def is_namespaced(path: str, text: str) -> bool:
    """Whether this is a workflow's file in a namespace, and not data or a misnamed DEFINITION."""
    if not may_define(path, 3):
        return False
    name = PurePosixPath(path).stem
    if name.lower() == "workflow":
        return _has_entry(text, "name", rf"{name}(?![\w.-])") and looks_like_workflow(text, name)
    return looks_like_workflow(text, name)


def looks_like_workflow(text: str, name: str) -> bool:
    """Tell a workflow from other YAML without parsing it, so that a broken one still counts."""
    if _has_entry(text, "schemaVersion", r"v\d+(?:alpha|beta)"):
        return True
    return _has_entry(text, "steps") and _has_entry(text, "name", rf"{re.escape(name)}(?![\w.-])")


def _has_entry(text: str, key: str, value: str = "") -> bool:
    """Whether the top-level map has the key, with a value that starts as the regex says."""
    first = re.search(r"(?m)^( *)(?!---|%)([^\s#])", text)
    if not first or key not in text:
        return False
    before = r"[{,]\s{0,80}" if first[2] == "{" else rf"^(?:{first[1]})?"
    return bool(re.search(rf"""(?m){before}["']?{key}["']? *:\s*["']?{value}""", text))
