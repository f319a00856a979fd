"""The benchmark harness: times commands in a scratch folder, with a clean environment."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple, TypeVar

from benchmarks.launcher import launch

ROOT = Path(__file__).resolve().parents[1]
BATON = Path(sys.executable).with_name("baton")
_INHERITED = ("PATH", "TMPDIR", "PYTHONPYCACHEPREFIX")
_GIT_SETTINGS = "[user]\nname = Bench\nemail = bench@example.invalid\n[gc]\nauto = 0\n"

Name = TypeVar("Name", bound=Hashable)


class NotDoneError(Exception):
    """The timed command did not do its work, so its time is meaningless."""


def expect(condition: object, what: str) -> None:
    if not condition:
        raise NotDoneError(f"expected {what}")


class Cost(NamedTuple):
    seconds: float
    peak: float  # MiB


class LabOptions(NamedTuple):
    toy: bool = False
    by_cpu: bool = False
    once: bool = False


class Lab:
    def __init__(self, folder: Path, launcher: Executor, options: LabOptions) -> None:
        self._launcher = launcher
        self._toy, self._by_cpu, self._once = options
        self._scratch = folder / "case"
        self._out, self._err, self._tally = folder / "out", folder / "err", folder / "tally"
        (folder / ".gitconfig").write_text(_GIT_SETTINGS)
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
            "TALLY": str(self._tally),
        }

    def describe(self) -> str:
        git = subprocess.check_output(["git", "version"], text=True).split()[2]
        return (
            f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load average "
            f"{os.getloadavg()[0]:.1f}, Python {platform.python_version()}, git {git}. "
            f"{'CPU' if self._by_cpu else 'Wall'} time{', toy sizes' * self._toy}"
            f"{', one round' * self._once}."
        )

    def size(self, real: int, toy: int) -> int:
        """Return the size to use: `toy` with --toy, and otherwise `real`."""
        return toy if self._toy else real

    def rounds(self, usual: int) -> int:
        return 1 if self._toy or self._once else usual

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self._scratch))

    @contextmanager
    def cleared_afterwards(self) -> Iterator[None]:
        self._scratch.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self._scratch)

    def run(self, cwd: Path, *argv: str | Path, **env: str | Path) -> Cost:
        """Time a command, which must succeed. It gets an empty $BATON_HOME and $TALLY."""
        self._tally.write_bytes(b"")
        given = self.env | {"BATON_HOME": str(self.folder())} | {k: str(v) for k, v in env.items()}
        arguments = list(map(str, argv))
        sample = self._launcher.submit(launch, arguments, cwd, given, self._out, self._err).result()
        if sample.status:
            output = self._out.read_bytes()[-1000:] + self._err.read_bytes()[-2000:]
            ending = f"{' '.join(arguments)} exited with {sample.status}"
            raise NotDoneError(f"{ending}:\n{output.decode(errors='replace')}")
        return Cost(sample.cpu if self._by_cpu else sample.wall, sample.peak)

    def printed(self) -> str:
        """Return the last command's standard output."""
        return self._out.read_text()

    def logged(self) -> str:
        """Return the last command's standard error."""
        return self._err.read_text()

    def warned(self) -> bool:
        """Whether the last command wrote to standard error."""
        return bool(self._err.read_bytes())

    def answer(self) -> Any:
        """Return the `data` of the last command's --json output."""
        return json.loads(self.printed())["data"]

    def tally(self) -> list[int]:
        """Return the numbers that the last command's steps appended to $TALLY."""
        return list(map(int, self._tally.read_text().split()))

    def expect_tally(self, numbers: Iterable[int]) -> None:
        expect(self.tally() == list(numbers), "every step to run once, in order")

    def compare(
        self, contenders: Mapping[Name, Callable[[], Cost]], rounds: int, *, warm_up: bool = False
    ) -> dict[Name, Cost]:
        """Return each contender's median time and highest peak, alternating to even out load."""
        unmeasured = self.size(int(warm_up), 0)
        costs: dict[Name, list[Cost]] = {name: [] for name in contenders}
        for _ in range(unmeasured + self.rounds(rounds)):
            for name, contender in contenders.items():
                costs[name].append(contender())
        return {name: typical(each[unmeasured:]) for name, each in costs.items()}


def typical(costs: list[Cost]) -> Cost:
    return Cost(median(cost.seconds for cost in costs), max(cost.peak for cost in costs))


@contextmanager
def open_lab(options: LabOptions) -> Iterator[Lab]:
    with TemporaryDirectory(prefix="baton-bench-") as folder, ProcessPoolExecutor(1) as launcher:
        launcher.submit(int).result()  # start the worker now, while this process is small
        yield Lab(Path(folder).resolve(), launcher, options)
