"""A folder with the files of a run's trusted commit, from which hooks and servers take code."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from runner.fs.file_info import stamp
from runner.fs.files import remove, walk
from runner.fs.temporary import TemporaryFolder
from runner.fs.untrusted_paths import clear_path
from runner.git.client import config_env
from runner.git.objects import GITLINK, list_tree, validate_commit_id
from runner.workspace.repository import Repository


class BaseFiles:
    """Writes a commit's files on first use, and shares them between a driver's steps."""

    def __init__(
        self, repository: Repository, parent: Path, folder: str, assets: Path | None
    ) -> None:
        """`folder` is Baton's folder in the repository, and `assets` is from --assets."""
        self._repository, self._folder, self._assets = repository, folder, assets
        self._temporary = TemporaryFolder(parent)
        self.root = self._temporary.path  # holds every copy, so a sandbox can show it beforehand
        self._lock = asyncio.Lock()
        self._made: dict[str, tuple[Path, object]] = {}  # by commit

    async def at(self, commit: str) -> Path:
        """Return the commit's files, with the team's assets over them as in a prompt's worktree."""
        async with self._lock:
            # Only a sandbox makes the folder read-only. Running steps keep the one that they have.
            path, stamps = self._made.get(commit, (None, None))
            if path is None or stamps != await asyncio.to_thread(_stamps, path):
                path = Path(tempfile.mkdtemp(dir=self.root)) / self._repository.root.name
                await self._repository.fetch_missing(commit)
                await _export(self._repository, commit, path)
                await asyncio.to_thread(self._add_assets, path)
                self._made[commit] = path, await asyncio.to_thread(_stamps, path)
            return path

    def close(self) -> None:
        self._temporary.close()

    def _add_assets(self, path: Path) -> None:
        for source in filter(None, (path / self._folder / "assets", self._assets)):
            for file in map(Path, list(walk(source)) if source.is_dir() else ()):
                if file.is_file():
                    shutil.copy(file, clear_path(path, file.relative_to(source).as_posix()))


async def _export(repository: Repository, commit: str, path: Path) -> None:
    """Write the files through an index of their own, so that the clone does not change."""
    path.mkdir(parents=True, exist_ok=True)
    index = path.with_name(f"{path.name}.baton-index")
    env = {"GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(path), "GIT_LFS_SKIP_SMUDGE": "1"}
    env |= config_env(repository.git.env, [("core.splitindex", "false")])
    try:
        git = repository.git.using(env, path)
        await git.run("read-tree", "--reset", "-u", validate_commit_id(commit))
    finally:
        remove(index)
    if repository.submodules:
        tree = await list_tree(repository.git, commit, "")
        for name, inner in repository.submodules.items():
            mode, pinned = tree.get(name, ("", ""))
            if mode == GITLINK and await inner.present([pinned]):
                await _export(inner, pinned, path / name)


def _stamps(path: Path) -> dict[str, object]:
    return {each.path: stamp(Path(each)) for each in walk(path)} | {"": stamp(path)}
