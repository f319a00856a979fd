"""Work out from a run's history what its run folder holds, and where it has been."""

import hashlib
import json
import re
from pathlib import Path

from runner.engine.messages import Lease, RunFile, RunFiles
from runner.engine.node import Node
from runner.engine.run import Run
from runner.fs.untrusted_paths import is_safe_path


def is_inside(entry: RunFile) -> bool:
    """Whether its path is safe. What is never restored may have a name such as `.git`."""
    folder, slash, name = entry["path"].rpartition("/")
    if entry["kind"] in ("file", "folder") or name in ("", ".", "..") or "\0" in name:
        return is_safe_path(entry["path"])
    return not slash or is_safe_path(folder)


class Recorded:
    """The run folder after every recorded change."""

    def __init__(self, run: Run) -> None:
        self.entries: dict[str, RunFile] = {}
        self.writers: dict[str, dict[Node, None]] = {}  # the steps that ran while a path changed
        self.conflicts: set[str] = set()  # files that several shards wrote, each differently
        self.sequence = 0
        self._scatter: str | None = None
        self._by_shard: dict[str, dict[str, RunFile]] = {}  # by path, and then by share
        records = [(each, node) for node in run.run_dir_users for each in node.run_files]
        for record, node in sorted(records, key=lambda pair: (pair[0]["sequence"], pair[1].order)):
            self._add(record, node)
        self._merge_shards()

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.entries, sort_keys=True).encode()).hexdigest()

    def _add(self, record: RunFiles, node: Node) -> None:
        self.sequence = record["sequence"]
        scatter, share = [*record.get("shard", ()), None, None][:2]
        if scatter != self._scatter:
            self._merge_shards()
            self._scatter = scatter
        for entry in filter(is_inside, record["files"]):
            self.writers.setdefault(entry["path"], {})[node] = None
            if share:
                self._by_shard.setdefault(entry["path"], {})[share] = entry
            else:
                self._set(entry)

    def _set(self, entry: RunFile) -> None:
        path = entry["path"]
        self.conflicts.discard(path)
        if entry["kind"] == "removed":
            self.entries.pop(path, None)
            self.writers.pop(path, None)
        else:
            self.entries[path] = entry

    def _merge_shards(self) -> None:
        """A file outlasts another shard's removal. Differing versions are kept side by side."""
        for path, by_share in self._by_shard.items():
            entries = [by_share[share] for share in sorted(by_share)]
            versions = {(e["kind"], e.get("sha256")): e for e in entries if e["kind"] != "removed"}
            if len(versions) <= 1:
                self._set(next(iter(versions.values()), entries[0]))
                continue
            self.entries[path] = RunFile(path=path, kind="special")
            self.conflicts.add(path)
            for number, entry in enumerate(versions.values(), 1):
                if entry["kind"] == "file" and is_safe_path(name := f"{path}.shard-{number}"):
                    self.entries[name] = {**entry, "path": name}
        self._by_shard = {}


def earlier_places(run: Run, here: Path) -> list[str]:
    """Return the folder's paths on other machines, longest first."""
    # A handoff is untrusted, and must not get just any text replaced.
    results = run.header["rerun"]["results"].values() if "rerun" in run.header else ()
    runs = {here.parts[-2], *(result["facts"]["reused"]["run"] for result in results)}
    end = tuple(f"/{here.parts[-3]}/{each}/{here.name}" for each in runs)
    places = {each["folder"] for node in run.run_dir_users for each in node.run_files}
    fitting = (each for each in places - {str(here)} if each.startswith("/") and each.endswith(end))
    return sorted(fitting, key=len, reverse=True)


def relocate(lease: Lease, places: list[str], here: Path) -> None:
    """Make the paths that earlier steps put in their outputs point into the folder here."""
    if not places:
        return
    # `here` is matched too, since an earlier place may be the end of it.
    pattern = "|".join(map(re.escape, sorted([*places, str(here)], key=len, reverse=True)))

    def moved(text: str) -> str:
        return re.sub(pattern, lambda _: str(here), text)

    if "prompt" in lease:
        lease["prompt"] = moved(lease["prompt"])
    if "env" in lease:
        lease["env"] = {name: moved(value) for name, value in lease["env"].items()}
