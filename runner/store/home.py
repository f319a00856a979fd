"""The layout of $BATON_HOME: run folders, finding a run by id, and the workflow cache."""

import errno
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.engine.run import RUN_ID
from runner.errors import BatonError, Code, check_format
from runner.fs.files import write_atomic
from runner.store.database import RunListing, read_listing

CACHE_FORMAT = 1


def home_folder(env: Mapping[str, str]) -> Path:
    if given := env.get("BATON_HOME"):
        return Path(given).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("baton").resolve()


def make_home(env: Mapping[str, str]) -> Path:
    home = home_folder(env)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # logs must be private
        if not os.access(home, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise BatonError(
            Code.SYSTEM_ERROR,
            f"Cannot write to {home}, where Baton keeps its runs: {error.strerror}. "
            "Set BATON_HOME to a folder that you can write to.",
        ) from None
    return home


class RunFolder:
    """The paths of one run's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.database = path / "run.db"
        self.lock = path / "driver.lock"
        self.logs = path / "logs"
        self.sessions = path / "sessions"
        self.artifacts = path / "artifacts"
        self.run_dir = path / "run-dir"  # $BATON_RUN_DIR
        self.run_dir_state = path / "run-dir.state"  # see store/run_dir.py
        self.processes = path / "processes"
        self.scratch = path / "scratch"
        self.masks = path / "masks"
        self.record = path / "record.jsonl"  # a cache: see records/local.py
        self.user_branches = path / "user-branches"  # their commits when the run started
        self.sends_posts = path / "sends-posts"  # exists once the run has been given --post

    def about(self) -> RunListing | None:
        try:
            return read_listing(self.database) if self.database.exists() else None
        except BatonError:
            return RunListing("?", self.database.stat().st_mtime, "unreadable")


class ProjectHome:
    """One repository's folder under $BATON_HOME."""

    def __init__(self, home: Path, repository_id: str) -> None:
        self.root = home
        self.path = home / "repos" / repository_id

    def run_folder(self, run: str) -> RunFolder:
        if not RUN_ID.fullmatch(run):
            raise BatonError(Code.RUN_NOT_FOUND, f"{run[:80]!r} is not a run's id.")
        return RunFolder(self.path / "runs" / run)

    def run_folders(self) -> list[RunFolder]:
        return [RunFolder(path.parent) for path in self.path.glob("runs/*/run.db")]

    def runs(self) -> list[tuple[RunFolder, RunListing]]:
        """Return the runs and their listings, newest first."""
        found = [(folder, about) for folder in self.run_folders() if (about := folder.about())]
        return sorted(found, key=lambda pair: pair[1].started, reverse=True)

    def find(self, name: str, *, anywhere: bool = False) -> RunFolder | None:
        """Find a run by id, unique prefix or `last`. `anywhere` also tries other repositories."""
        if name == "last":
            return next((folder for folder, _ in self.runs()), None)
        if not re.fullmatch(r"r[0-9a-f]*", name):
            return None
        paths = list(self.path.glob(f"runs/{name}*/run.db"))
        if not paths and anywhere:
            paths = list(self.root.glob(f"repos/*/runs/{name}*/run.db"))
        found = [folder for path in paths if (folder := RunFolder(path.parent)).about()]
        if len(found) > 1:
            ids = ", ".join(sorted(folder.id for folder in found)[:5])
            message = f'"{name}" fits several runs ({ids}). Give more of the id.'
            raise BatonError(Code.RUN_NOT_FOUND, message)
        return found[0] if found else None

    def read_workflow_cache(self, folder: str) -> Any:
        """Return the cached last valid version of each workflow in a Baton folder."""
        return self._read_cache().get(folder, {})

    def write_workflow_cache(self, folder: str, workflows: Any) -> None:
        folders = self._read_cache()
        if folders.get(folder, {}) != workflows:
            self.path.mkdir(parents=True, exist_ok=True)
            document = {"format": CACHE_FORMAT, "folders": {**folders, folder: workflows}}
            write_atomic(self.path / "kept.json", json.dumps(document).encode())

    def _read_cache(self) -> dict[str, Any]:
        path = self.path / "kept.json"
        try:
            document = json.loads(path.read_bytes())
            check_format(path, document["format"], CACHE_FORMAT, Code.INVALID_STATE)
            return dict(document["folders"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return {}  # only a cache: it is rebuilt when workflows are next loaded
