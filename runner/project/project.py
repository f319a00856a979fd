"""The repository that Baton was started in, with its workflow folder, secrets and home."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from runner.agents.registry import TOOLS
from runner.engine.messages import Base
from runner.engine.requirements import guarded_secrets
from runner.engine.run import Run
from runner.language.config import (
    MachineConfig,
    read_machine_config,
    read_secrets,
    read_variables,
    refuse_misplaced_secrets,
)
from runner.language.folder import Folder, read_folder, workflow_folders
from runner.language.pull import CheckedFolder, pull
from runner.language.root_files import RootFiles
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.secrets.system_keyring import SystemKeyring
from runner.secrets.withholding import forge_access_variables
from runner.store.home import ProjectHome, home_folder, make_home
from runner.workspace.repository import Repository

DEFAULT_FOLDER = ".baton"


class Project:
    def __init__(
        self,
        cwd: Path,
        env: Mapping[str, str],
        repository: Repository | None,
        folder: str | None,
        mapped_agents: Collection[str] = (),
    ) -> None:
        self.env = env
        self._mapped_agents = mapped_agents
        self.repository = repository
        if repository:
            self.root, name = repository.root, repository.id
        else:
            holders = (each for each in (cwd, *cwd.parents) if (each / DEFAULT_FOLDER).is_dir())
            self.root = next(holders, cwd)
            name = f"folder-{hashlib.sha256(bytes(self.root)).hexdigest()[:12]}"
        self.home = ProjectHome(home_folder(env), name)
        self.keyring = SystemKeyring(self.home.root, name)
        self._folder_was_given = folder is not None
        self.folder = Path(os.path.normpath(cwd / folder)) if folder else self.root / DEFAULT_FOLDER
        self._known_to_git: Mapping[str, Mapping[str, str | None]] = {}

    @classmethod
    async def open(
        cls,
        cwd: Path,
        env: Mapping[str, str],
        folder: str | None,
        token: str | None = None,
        mapped_agents: Collection[str] = (),
    ) -> Project:
        """Open the project that contains `cwd`.

        `folder` replaces .baton, `token` replaces the checkout's credentials for origin, and
        `mapped_agents` are the agent names that `--tools` defines.
        """
        repository = await Repository.discover(cwd, env, make_home(env), token=token)
        project = cls(cwd, env, repository, folder, mapped_agents)
        if (
            repository and (project.home.path / "runs").is_dir()
        ):  # runs from 1.0 have no clone id yet
            await repository.clone_id.keep()
        await project._ask_git()
        return project

    async def _ask_git(self) -> None:
        """Learn which files of the workflows' own folders git ignores, and their modes."""
        if holders := workflow_folders(self.folder):
            from runner.project.folder_modes import known_to_git

            self._known_to_git = await known_to_git(self.folder, holders, self.repository, self.env)

    @property
    def folder_name(self) -> str:
        """The workflow folder's path: relative to the root, or absolute if it lies outside."""
        inside = self.folder.is_relative_to(self.root)
        return str(self.folder.relative_to(self.root) if inside else self.folder)

    @property
    def has_origin(self) -> bool:
        return self.repository is not None and self.repository.origin.exists

    @cached_property
    def files(self) -> Folder:
        folder = read_folder(self.folder, self.folder_name, self._known_to_git)
        return folder._replace(outside=RootFiles(self.root))

    @cached_property
    def machine(self) -> MachineConfig:
        likely = []
        if not self.env.get("BATON_HOME") and (home := self.env.get("HOME")):
            settings = self.env.get("XDG_CONFIG_HOME") or Path(home, ".config")
            likely = [Path(settings, "baton"), Path(home, ".baton")]
        return read_machine_config(self.home.root / "config.yaml", likely)

    async def follow(self, run: Run) -> None:
        """Switch to the workflow folder that a local run started with, unless --dir was given."""
        origin = run.header["origin"]
        if not self._folder_was_given and "pipeline" not in origin and "files" not in vars(self):
            folder = self.root / origin.get("folder", DEFAULT_FOLDER)
            if folder != self.folder:
                self.folder, self._known_to_git = folder, {}
                await self._ask_git()

    def pull(self) -> CheckedFolder:
        """Read and validate every workflow."""
        agents = [*self.machine.tools, *self._mapped_agents]
        kept = self.home.read_workflow_cache(self.folder_name)
        return pull(self.files, kept, agents, TOOLS, forge_access_variables())

    def keep(self, pulled: CheckedFolder, masker: Masker) -> dict[str, str]:
        """Cache the valid workflows. Return those left out, each with the secret that it holds."""
        valid = pulled.kept["workflows"]
        unsafe = {name: found for name in valid if (found := masker.find_in(valid[name]["files"]))}
        safe = {name: workflow for name, workflow in valid.items() if name not in unsafe}
        self.home.write_workflow_cache(self.folder_name, {**pulled.kept, "workflows": safe})
        return unsafe

    def secrets(self, run: Run | None = None) -> SecretSources:
        if run and run.definitions.run_format > 1:
            refuse_misplaced_secrets(self.files)
        declared = {*read_secrets(self.files), *(run.definitions.secrets if run else ())}
        return SecretSources(
            self.env,
            declared,
            read_variables(self.files),
            self.keyring,
            required=guarded_secrets(run.definitions) if run else (),
            git_settings=_git_settings(self.repository) if self.repository else (),
            root=self.root,
        )

    async def head(self) -> Base:
        if self.repository is None:
            return Base(ref=None, commit=None)
        commit, branch = await self.repository.head()
        return Base(ref=branch, commit=commit)

    async def has_moved_from(self, run: Run) -> bool:
        """Whether the checkout is neither at the run's base nor where the run was started."""
        known = (run.base["commit"], run.header["origin"].get("checkout"))
        return bool(run.base["commit"]) and (await self.head())["commit"] not in known


def _git_settings(repository: Repository) -> Iterator[tuple[str, str]]:
    """Yield every git setting that a step could print, including those that Baton ignores."""
    yield from repository.pinned.settings
    yield from ((row.key, row.value) for row in repository.pinned.left_out)
    for submodule in repository.submodules.values():
        yield from _git_settings(submodule)
