"""Shared parts of the act and gitlab-ci-local rigs: the Baton under test, and result types."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import NamedTuple

from tests.rigs import repos, warm_jobs
from tests.rigs.environment import CACHE, clean_environment
from tests.rigs.tools import ROOT, need, need_wheels

REPOSITORY = "acme/demo"
JOBS_AT_ONCE = 2
SHIPPED = "action.yml pyproject.toml README.md templates scripts requirements runner providers"


class Job(NamedTuple):
    ok: bool
    log: str
    outputs: dict[str, str]
    """All the step outputs on GitHub, and the dotenv report on GitLab."""
    summary: str = ""


class Pipeline(NamedTuple):
    ok: bool
    log: str
    jobs: dict[str, Job]
    """Only those that ran, under the names that the runner shows."""
    artifacts: dict[str, Path]
    """Each upload as a folder: by artifact name on GitHub, and by job name on GitLab."""


def snapshot(folder: Path) -> Path:
    """Copy what ships from this checkout into a repository, with the tags 2.0.0 and v2."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in SHIPPED.split():
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.pyc"))
        else:
            shutil.copy(ROOT / name, folder)
    repos.seeded_repo(folder, {".gitignore": "__pycache__/\n"})
    # Jobs copy or fetch it, which is cheapest from one pack that needs no unpacking.
    repos.git(folder, "config", "pack.window", "0")
    repos.git(folder, "-c", "pack.compression=0", "repack", "-adFq")
    repos.git(folder, "tag", "2.0.0")
    repos.git(folder, "tag", "v2")
    return folder


def install_variables() -> dict[str, str]:
    """Return the variables for an offline install into a cache that all test runs share."""
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(need_wheels()),
        "BATON_INSTALL_CACHE": str(CACHE / "install"),
    }


class Runner:
    """Runs one repository's pipelines. `tools` are put on the jobs' PATH, such as `claude`."""

    def __init__(
        self, origin: Path | str, *, baton: Path, folder: Path, tools: Iterable[str] = ()
    ) -> None:
        self.origin = repos.url(origin)
        self.baton = baton
        self.folder = Path(mkdtemp(prefix="runner-", dir=folder))
        self.bin = self.new_folder("bin")
        for tool in tools:
            (self.bin / tool).symlink_to(need(tool))

    def new_folder(self, kind: str) -> Path:
        return Path(mkdtemp(prefix=f"{kind}-", dir=self.folder))

    def call(
        self, command: Sequence[str | Path], cwd: Path, env: Mapping[str, str]
    ) -> tuple[bool, str]:
        """Run the CI runner to its end, and return whether it passed and its output."""
        routes = Path("/proc/thread-self/net/route").read_text().splitlines()[1:]
        assert not routes, "a runner is only started in an isolated test"
        home = self.new_folder("home")
        variables = {
            **clean_environment(home, f"{self.bin}{os.pathsep}{os.environ['PATH']}"),
            **install_variables(),
            **{name: value for name, value in os.environ.items() if name == warm_jobs.VARIABLE},
            "TMPDIR": str(self.new_folder("tmp")),
            "DOCKER_HOST": f"unix://{home}/no-docker.sock",
            **env,
        }
        with TemporaryFile("w+", errors="replace") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            mortal = [need("setpriv"), "--pdeathsig=KILL", *command]  # dies if pytest is killed
            runner = subprocess.Popen(
                mortal, cwd=cwd, env=variables, start_new_session=True, **streams
            )
            try:
                status = runner.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(runner.pid, signal.SIGKILL)
            log.seek(0)
            return status == 0, log.read()
