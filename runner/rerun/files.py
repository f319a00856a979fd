"""Find what this machine has of an earlier run, and copy what its rerun keeps."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.engine.events import Rerun
from runner.engine.heads import watched_commits
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.waits import watched_work
from runner.errors import BatonError, Code
from runner.project.runs import OpenRun
from runner.store.home import RunFolder
from runner.store.logs import StepLog
from runner.store.run_dir.records import Recorded


class EarlierFiles:
    def __init__(self, found: OpenRun) -> None:
        self._run, self._folder = found.run, found.folder
        self._repository = found.project.repository
        self._missing: set[str] = set()

    async def fetch_commits(self) -> None:
        """Fetch the base, or raise, and as many of the steps' commits as origin still has."""
        run, repository, base = self._run, self._repository, self._run.base["commit"]
        if not base:
            return
        if not repository:
            message = f"Run {run.id} has commits. Rerun it in a clone of its repository."
            raise BatonError(Code.WORKSPACE_BASE, message)
        await repository.fetch_missing(base)
        tips = {node.changes["to"] for node in run.nodes.values() if node.changes}
        commits = {*tips, *watched_commits(run)}
        for branch_node in (
            run.branch_nodes.values() if await repository.missing_commits(tips) else ()
        ):
            if branch_node.pushed:  # singly, since one that is gone fails a whole fetch
                with suppress(BatonError):
                    await repository.fetch_missing(branch_node.pushed, base=base)
        with suppress(BatonError):
            await repository.fetch_missing(*commits - tips)
        self._missing = set(await repository.missing_commits(commits))

    def has_commits(self, node: Node) -> bool:
        commits = [work["commit"] for work in watched_work(node.watched or {})]
        return self._missing.isdisjoint([*commits, *([node.changes["to"]] if node.changes else ())])

    def log_of(self, node: Node) -> str | None:
        log = StepLog(self._folder.logs, node.path, node.number)
        return log.tail() if any(path.exists() for path in log.paths) else None

    def lost_writers(self, run: Run) -> Iterator[Node]:
        recorded = Recorded(run)
        for path, entry in recorded.entries.items():
            is_here = entry["kind"] in ("folder", "special") or self._stored(entry.get("sha256"))
            if not is_here:
                yield from recorded.writers.get(path, ())

    def lost_sessions(self, rerun: Rerun) -> list[str]:
        return [each for each in self._handles(rerun) if not self._session(each)]

    def copy_to(self, folder: RunFolder, rerun: Rerun) -> None:
        digests: set[str | None] = set()
        for result in rerun["results"].values():
            facts = result["facts"]
            digests.update(each["sha256"] for each in facts.get("artifacts", ()))
            digests.update(e.get("sha256") for r in facts.get("run_files", ()) for e in r["files"])
        files = [(self._stored(each), folder.artifacts) for each in digests]
        files += ((self._session(each), folder.sessions) for each in self._handles(rerun))
        files.append((self._folder.masks if self._folder.masks.is_file() else None, folder.path))
        try:
            for source, target in files:
                if source:
                    target.mkdir(parents=True, exist_ok=True)
                    shutil.copy(source, target)
        except OSError as error:
            message = f"The files of run {self._run.id} could not be copied: {error}."
            raise BatonError(Code.SYSTEM_ERROR, message, cause=error) from error

    def _handles(self, rerun: Rerun) -> set[str]:
        sessions = (result["facts"].get("session") for result in rerun["results"].values())
        remembered = self._run.root.memory["sessions"].values() if self._run.root.memory else ()
        return {each["handle"] for each in (*sessions, *remembered) if each and "handle" in each}

    def _session(self, handle: str) -> Path | None:
        return _file(self._folder.sessions, handle, ".json")

    def _stored(self, digest: str | None) -> Path | None:
        return _file(self._folder.artifacts, digest or "", "")


def _file(folder: Path, name: str, suffix: str) -> Path | None:
    """The name comes from a history, which is untrusted."""
    path = folder / f"{name}{suffix}"
    is_valid = re.fullmatch("[0-9a-f]{32,64}", name) and not path.is_symlink()
    return path if is_valid and path.is_file() else None
