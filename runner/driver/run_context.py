"""The objects that the driver, its executor and its plug-ins are built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from runner.driver.capabilities import DriverSettings
from runner.driver.push_pace import PushSchedule
from runner.project.project import Project
from runner.project.run_workspace import RunWorkspace
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.store.database import Database
from runner.store.home import RunFolder
from runner.views.progress import Progress


@dataclass
class RunContext:
    """Passed only to code that builds those objects. Other code takes just what it uses."""

    project: Project
    folder: RunFolder
    store: Database
    settings: DriverSettings
    secrets: SecretSources
    masker: Masker
    progress: Progress
    deliveries: Sequence[Literal["pr", "push"]]  # the kinds that this driver can make
    at_base: bool  # the checkout has moved, so checkout steps run in a worktree

    def __post_init__(self) -> None:
        settings, is_local = self.settings, self.settings.identity["kind"] == "local"
        self.schedule = PushSchedule(self.project)
        self.workspace = RunWorkspace(
            *(self.project, self.folder, self.store, self.masker),
            *(settings.assets, is_local, settings.cache_dir),
        )
