"""The workspace objects of one run: its worktree manager, publisher and bundler."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runner.engine.delivery import landed_branches
from runner.engine.heads import commits_under
from runner.engine.lineage import target_of
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.project.project import Project
from runner.project.runs import is_from_ci
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.store.home import RunFolder
from runner.workspace.kept_refs import KEPT, keep, kept_refs
from runner.workspace.repository import Repository

if TYPE_CHECKING:
    from runner.workspace.base_copy import BaseCopies
    from runner.workspace.base_files import BaseFiles
    from runner.workspace.bundler import Bundler
    from runner.workspace.cache_store import CacheStore
    from runner.workspace.commit_rules import CommitRules
    from runner.workspace.origin_merge import OriginMerger
    from runner.workspace.protected_paths import PathRules
    from runner.workspace.publish import Publisher
    from runner.workspace.worktree_manager import WorktreeManager


@dataclass
class RunWorkspace:
    """Creates each part on first use, so that a run imports only what its steps need."""

    _project: Project
    _folder: RunFolder
    _store: Store
    _masker: Masker
    _assets: Path | None
    is_local: bool  # the clone is a user's, not a CI job's
    _cache_dir: Path | None = None

    @property
    def has_commits(self) -> bool:
        return bool(self._project.repository and self._store.run.base["commit"])

    @property
    def has_origin(self) -> bool:
        return self._project.has_origin

    @property
    def repository(self) -> Repository:
        if self._project.repository is None:
            message = f"{self._project.root} is not in a git repository, and this run has branches."
            raise BatonError(Code.WORKSPACE_BASE, message)
        return self._project.repository

    @cached_property
    def rules(self) -> PathRules:
        from runner.workspace.protected_paths import PathRules

        config = self._store.run.definitions.config
        return PathRules(self._project.folder_name, config.protected, config.unprotected)

    @cached_property
    def worktrees(self) -> WorktreeManager:
        from runner.workspace.worktree_manager import WorktreeManager

        return WorktreeManager(self.repository, self.rules, self._assets, self.caches)

    @cached_property
    def caches(self) -> CacheStore:
        from runner.workspace.cache_store import CacheStore

        return CacheStore(self._cache_dir or self._project.home.path)

    @cached_property
    def base_files(self) -> BaseFiles:
        from runner.workspace.base_files import BaseFiles

        folder = self._project.folder_name
        return BaseFiles(self.repository, self._folder.path, folder, self._assets)

    @cached_property
    def base_copies(self) -> BaseCopies:
        from runner.workspace.base_copy import BaseCopies

        return BaseCopies(self._folder.path)

    def close(self) -> None:
        for name in ("base_files", "base_copies"):
            if made := vars(self).pop(name, None):
                made.close()

    @cached_property
    def publisher(self) -> Publisher:
        from runner.workspace.publish import Publisher, WatchedWork
        from runner.workspace.unpushed import UnpushedCommits

        repository, run = self.repository, self._store.run
        record, base = self._folder.user_branches, run.base["commit"] or ""
        is_dirty = run.header["origin"].get("dirty", False)
        unpushed = UnpushedCommits(
            repository, run.base, record, in_ci=is_from_ci(run), is_dirty=is_dirty
        )
        commits = _commit_rules(run) if "event" in run.header and is_from_ci(run) else None
        if run.waits and (run.config_commit or any(n.pr_url for n in run.branch_nodes.values())):
            unpushed.assume_base_is_published()
        watched = WatchedWork(
            lambda tip: commits_under(self._store.run, tip),
            lambda: landed_branches(self._store.run),
        )
        return Publisher(
            repository, run.id, base, self.rules, self._masker, unpushed, commits, watched
        )

    @cached_property
    def bundler(self) -> Bundler:
        from runner.workspace.bundler import Bundler

        run, base = self._store.run.id, self._store.run.base["commit"] or ""
        is_fork = self._store.run.is_fork
        return Bundler(self.repository, run, base, self.publisher, self._masker, is_fork=is_fork)

    def merger(self) -> OriginMerger:
        from runner.workspace.merging import RunInfo
        from runner.workspace.origin_merge import OriginMerger

        run = self._store.run
        by = RunInfo(run.id, run.definitions.name, run.definitions.config.signoff)
        return OriginMerger(self.repository, by, run.base)

    async def kept_work(self) -> dict[str, str]:
        """Return the kept commits by ref, after adding refs for late reports of stopped steps."""
        if not self.has_commits or self._store.run.is_fork:  # a fork's commits never travel
            return {}
        repository, run = self.repository, self._store.run
        kept = await kept_refs(repository, run.id)
        for commit in run.strays:
            if commit not in kept.values() and not await repository.missing_commits([commit]):
                ref = await keep(repository, run.id, f"{KEPT}stopped-{commit[:12]}", commit)
                kept[ref] = commit
        return kept

    def may_be_the_users(self, commit: str) -> bool:
        """Whether the commit may be the user's own work: in a local clone, no step reported it."""
        return self.is_local and commit not in self._store.run.strays


def _commit_rules(run: Run) -> CommitRules:
    from providers.commit_message import actions_in
    from runner.workspace.commit_rules import CommitRules

    steps = list(all_steps(run.definitions))
    texts = (step.commit.without_placeholders().replace("\0", "1") for step in steps if step.commit)
    workflow = run.definitions.name if any(step.deliver for step in steps) else None
    allowed = {action for text in texts for action in actions_in(text)}
    return CommitRules(run.id, workflow, allowed, target_of(run)["ref"])
