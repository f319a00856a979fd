"""Run Baton's command line in a fork of this process, which saves the time of importing it.

A test can also advance a fork's clock, so that no deadline depends on the machine's load.
"""

import gc
import mmap
import os
import signal
import struct
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

import runner
from tests.rigs.baton import Baton, Done, wait_until
from tests.rigs.repos import write
from tests.rigs.warm import caching_templates, preloading, warm_up

warm_up()  # now, so that no module keeps what a test has patched
_compiled_templates = TemporaryDirectory()


class Process:
    """One forked Baton command, with its standard streams in temporary files."""

    def __init__(self, arguments, cwd, env, stdin, skew) -> None:
        self._stack = ExitStack()
        record_patterns = self._stack.enter_context(preloading())
        self._files = [TemporaryFile() for _ in range(3)]  # noqa: SIM115
        os.pwrite(self._files[0].fileno(), stdin.encode(errors="surrogateescape"), 0)
        self.status = None
        self.pid = os.fork()
        if not self.pid:
            status = 99
            try:
                status = self._run_in_child([str(each) for each in arguments], cwd, env, skew)
                record_patterns()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)

    def _run_in_child(self, arguments, cwd, env, skew) -> int:
        gc.freeze()
        os.setsid()
        os.chdir(cwd)
        os.environ.update({name: str(value) for name, value in env.items()})
        for number, file in enumerate(self._files):
            os.dup2(file.fileno(), number)
        sys.stdin, sys.stdout, sys.stderr = (
            open(number, mode, closefd=False)  # noqa: SIM115
            for number, mode in enumerate("rww")
        )
        real = time.time
        time.time = lambda: real() + struct.unpack("d", skew)[0]
        with caching_templates(_compiled_templates.name):
            status = runner.main(arguments)
        sys.stdout.flush()
        return status

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def has_ended(self) -> bool:
        if self.status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.status = os.waitstatus_to_exitcode(ended[1])
        return self.status is not None

    def printed(self, number: int) -> str:
        """Return the output so far on this file descriptor: 1 or 2."""
        return os.pread(self._files[number].fileno(), 2**26, 0).decode(errors="replace")

    def finish(self) -> Done:
        wait_until(self.has_ended, 120)
        done = Done(self.status, self.printed(1), self.printed(2))
        self._stack.close()
        for file in self._files:
            file.close()
        assert "internal_error" not in done.out + done.err, done
        assert "Traceback" not in done.err, done.err
        return done


class Forked(Baton):
    """A Baton that runs in forks.

    Steps, hooks and filters can call `hold NAME` to block until the test calls `release`, and `mark
    TEXT` to append a line to `marks`.
    """

    def __init__(self, repo: Path, **env) -> None:
        self.stage = repo.parent / "stage"  # holds the files behind `hold` and `mark`
        hold = f"""#!/bin/sh
            cd {self.stage}; test -e $1.open && exit
            mkfifo $1.$$.fifo; exec 3<> $1.$$.fifo; : > $1.reached
            test -e $1.open || read _ <&3
        """
        mark = f'#!/bin/sh\necho "$*" >> {self.stage}/marks\n'
        write(self.stage, {"bin/hold": hold, "bin/mark": mark, "marks": ""})
        super().__init__(repo, **{"PATH": f"{self.stage}/bin:{os.environ['PATH']}"} | env)
        self.home = Path(os.environ["BATON_HOME"])
        self.started: list[Process] = []
        self._folders = (repo.parent.parent, Path.home())
        self._skew = mmap.mmap(-1, 8)

    def __call__(self, *arguments, stdin="", **env) -> Done:
        return self.fork(*arguments, stdin=stdin, **env).finish()

    def fork(self, *arguments, stdin="", **env) -> Process:
        self.started.append(Process(arguments, self.repo, self.env | env, stdin, self._skew))
        return self.started[-1]

    def run(self, *arguments, **env) -> Done:
        return self("run", "flow", "--json", *arguments, **env)

    def resume(self, *arguments, **env) -> Done:
        return self("resume", "last", "--json", *arguments, **env)

    def begin(self, *arguments, until: str, **env) -> Process:
        """Start the run, and wait until it calls `hold` with the name `until`."""
        process = self.fork("run", "flow", "--json", *arguments, **env)
        self.reach(until, process)
        return process

    def reach(self, name: str, process: Process | None = None) -> None:
        """Wait until something calls `hold NAME`. Fail if `process` ends first."""
        reached = self.stage / f"{name}.reached"
        wait_until(lambda: reached.exists() or (process and process.has_ended()))
        assert reached.exists(), process.finish()
        reached.unlink()

    def release(self, name: str) -> None:
        (self.stage / f"{name}.open").touch()
        for fifo in self.stage.glob(f"{name}.*.fifo"):
            with fifo.open("r+b", buffering=0) as file:
                file.write(b"\n")

    def skip_minutes(self, minutes: float) -> None:
        self._skew[:] = struct.pack("d", struct.unpack("d", self._skew)[0] + 60 * minutes)

    def configure(self, machine: str) -> None:
        """Write the machine's config.yaml, in Baton's home."""
        write(self.home, {"config.yaml": machine})

    @property
    def marks(self) -> list[str]:
        return (self.stage / "marks").read_text().splitlines()

    def survivors(self, within: Path | None = None) -> list[psutil.Process]:
        """Return the live processes that this test's Baton started, found by working directory."""
        folders = (within,) if within else self._folders
        found, forks = [], {process.pid for process in self.started}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                folder = Path(process.cwd())
                if process.pid not in forks and any(map(folder.is_relative_to, folders)):
                    found.append(process)
        return found

    def close(self) -> None:
        for process in self.started:
            if not process.has_ended():
                process.signal(signal.SIGKILL)
                os.waitpid(process.pid, 0)
        for survivor in self.survivors():
            with suppress(psutil.Error):
                survivor.kill()
