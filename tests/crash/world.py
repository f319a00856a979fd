"""An origin with its forge, the machines that drive one run, and the handoffs that they upload."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from tests.crash import checks, machine, stored
from tests.crash.features import Setup
from tests.crash.flow import FILES, LIBRARY, workflow
from tests.crash.origin import Server
from tests.rigs import environment
from tests.rigs.forge_server import Request
from tests.rigs.jobs import Ci, Clone
from tests.rigs.repos import git, write

# Fixed, since the run id derives from it and snapshots move between worlds. Nothing connects to it.
_SERVER_URL = "http://127.0.0.1"


class Snapshot(NamedTuple):
    """The state that one job leaves for the next."""

    files: dict[str, bytes]
    requests: list[Request]


@contextmanager
def new_world(setup: Setup) -> Iterator["World"]:
    has_forge = setup.shape != "local" or setup.opens_request
    with tempfile.TemporaryDirectory(prefix="baton-crash-") as name:
        folder = Path(name).resolve()
        machine.mount(folder)
        (folder / "home").mkdir()
        variables = environment.clean_environment(folder / "home", os.environ["PATH"])
        try:
            with (
                environment.only(variables),
                Ci(folder, workflow(setup.delivery), FILES, platform="github" * has_forge) as ci,
            ):
                try:
                    yield World(ci, setup)
                finally:
                    machine.kill_orphans(on_origin_too=True)
        finally:
            machine.unmount(folder)


class World:
    def __init__(self, ci: Ci, setup: Setup) -> None:
        self.ci, self.stage, self.origin, self.setup = ci, ci.stage, ci.origin, setup
        self.is_local = setup.shape == "local"
        self.server = Server(ci.origin, ci.stage)
        self.requests: list[Request] = ci.forge.requests if ci.forge else []
        self.uploaded: list[Path] = []
        self.checkouts: dict[Clone, dict] = {}  # snapshots from before any driver ran
        ci.timings = {"stale": 0.2, "poll": 0.1}
        write(self.stage, {"library": LIBRARY})
        if ci.forge:
            ci.forge.has_branch = lambda name: (self.origin / "refs/heads" / name).exists()
        if not self.is_local:
            ci.forge.url = _SERVER_URL

    def new_machine(self, job: str, attempt: int) -> Clone:
        """Create a machine with a shallow clone of main's current tip."""
        settings = self.server.client_config
        if self.is_local:
            clone = self.ci.laptop()
            write(clone.repo, {"README.md": "Half a thought.\n", "notes": "Mine.\n"})
            if forge := self.ci.forge:
                address = f"{forge.url}/{forge.path}"
                git(clone.repo, "remote", "set-url", "origin", address)
                settings += f'[url "{self.origin.as_uri()}"]\ninsteadOf = {address}\n'
                clone.env |= {"GH_HOST": forge.url, "GH_TOKEN": forge.token}
        else:
            # The pipeline's commit is fixed, even if main moves or a job is re-run.
            event = git(self.origin, "rev-list", "--max-parents=0", "main")
            clone = self.ci.job(job, given=self.uploaded, attempt=attempt, GITHUB_SHA=event)
        with (clone.repo / ".git/config").open("a") as file:
            file.write(settings)
        (clone.folder / "tmp").mkdir()
        clone.env |= {"RIG": self.stage / "library", "STAGE": self.stage}
        clone.env["TMPDIR"] = clone.folder / "tmp"
        if self.setup.encrypted:
            clone.env["BATON_STATE_KEY"] = stored.STATE_KEY
        self.checkouts[clone] = checks.checkout_snapshot(clone.repo)
        return clone

    def upload(self, clone: Clone) -> None:
        if not self.is_local and clone.state.exists():
            self.uploaded.append(self.ci.folder / f"uploaded-{len(self.uploaded)}")
            shutil.copytree(clone.state, self.uploaded[-1])

    def lose_handoffs(self) -> None:
        while self.uploaded:
            shutil.rmtree(self.uploaded.pop())

    def snapshot(self) -> Snapshot:
        top = self.ci.folder
        paths = [self.stage / "marks", *top.glob("origin.git/**/*"), *top.glob("uploaded-*/**/*")]
        files = {str(path.relative_to(top)): path.read_bytes() for path in paths if path.is_file()}
        return Snapshot(files, deepcopy(self.requests))

    def restore(self, snapshot: Snapshot) -> None:
        write(self.ci.folder, snapshot.files)
        self.uploaded = sorted(self.ci.folder.glob("uploaded-*"))
        for request in snapshot.requests:
            fields = deepcopy(vars(request))
            del fields["number"]  # it is given the same number again, and the counter advances
            self.ci.forge.add_request(**fields)
