"""What a driver has at hand for every step of one run."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from runner.driver.capabilities import DriverSettings
from runner.driver.push_pace import PushPace, PushRounds
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import BatonError, Code
from runner.project.project import Project
from runner.project.runs import is_from_ci
from runner.secrets.add_mask import LABEL
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.store.database import Database
from runner.store.home import RunFolder
from runner.store.masks import add_mask, read_masks
from runner.views.progress import Progress
from runner.workspace.repository import Repository

if TYPE_CHECKING:
    from runner.agents.sessions import SessionStore
    from runner.sandbox.policy import Support
    from runner.workspace.bundler import Bundler
    from runner.workspace.manager import WorktreeManager
    from runner.workspace.protected_paths import PathRules
    from runner.workspace.publish import Publisher

logger = logging.getLogger(__name__)


class RunContext:
    """Its parts are made on first use, so a run pays only for the kinds of step that it has."""

    def __init__(
        self,
        project: Project,
        folder: RunFolder,
        store: Database,
        settings: DriverSettings,
        keys: SecretSources,
        masker: Masker,
        progress: Progress,
    ) -> None:
        self.project, self.folder, self.store, self.settings = project, folder, store, settings
        self.keys, self.masker, self.progress = keys, masker, progress
        self.push_rounds = PushRounds()
        self._support: Support | None = None

    @property
    def run(self) -> Run:
        return self.store.run

    @property
    def repository(self) -> Repository:
        if self.project.repository is None:
            message = f"{self.project.root} is not in a git repository, and this run has branches."
            raise BatonError(Code.WORKSPACE_BASE, message)
        return self.project.repository

    @cached_property
    def rules(self) -> PathRules:
        from runner.workspace.protected_paths import PathRules

        config = self.run.definitions.config
        return PathRules(self.project.folder_name, config.protected, config.unprotected)

    @cached_property
    def copies(self) -> WorktreeManager:
        from runner.workspace.manager import WorktreeManager

        return WorktreeManager(self.repository, self.rules, self.settings.assets)

    @cached_property
    def publisher(self) -> Publisher:
        from runner.workspace.publish import Publisher
        from runner.workspace.unpushed import UnpushedCommits

        repository, run = self.repository, self.run
        record, base = self.folder.user_branches, run.base["commit"] or ""
        unpushed = UnpushedCommits(repository, run.base, record, in_ci=is_from_ci(run))
        return Publisher(repository, run.id, base, self.rules, self.masker, unpushed)

    @cached_property
    def bundler(self) -> Bundler:
        from runner.workspace.bundler import Bundler

        run, base = self.run.id, self.run.base["commit"] or ""
        return Bundler(self.repository, run, base, self.publisher, self.masker)

    @cached_property
    def push_pace(self) -> PushPace:
        return PushPace.of_origin(self.repository.origin.url, self.project.env)

    @cached_property
    def sessions(self) -> SessionStore:
        from runner.agents.sessions import SessionStore

        return SessionStore(self.folder.sessions, parallel_jobs=self.settings.is_shard)

    async def support(self) -> Support:
        """What this machine can enforce."""
        from runner.sandbox.backends import probe

        self._support = self._support or await probe(self.keys.environ)
        return self._support

    @contextmanager
    def keeping_masks(self) -> Iterator[None]:
        """Know what earlier drivers' steps gave to `::add-mask::`, and tell later ones."""
        file = self.folder.masks

        def keep(value: str) -> None:
            try:
                add_mask(file, value)
            except OSError as error:
                logger.warning(f"a later `resume` will not know an added mask. {error}")

        for value in read_masks(file):
            self.masker.add(LABEL, value)
        self.masker.listeners.append(keep)
        yield
        if self.run.root.status is Status.SUCCEEDED and not any(self.run.refusals.values()):
            file.unlink(missing_ok=True)
