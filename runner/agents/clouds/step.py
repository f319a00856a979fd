"""One attempt's use of a login: what the tool gets, what its shell does not, and what is masked."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from runner.agents import installation
from runner.agents.clouds.login import unselected
from runner.agents.tool import Private, ToolInfo
from runner.fs.file_info import stamp
from runner.fs.temporary import TemporaryFolder
from runner.secrets.detection import login_file_secrets

if TYPE_CHECKING:
    from runner.process.supervise import Command, Runner, Sink
    from runner.secrets.masker import Masker


class StepLogin:
    def __init__(
        self,
        tool: ToolInfo,
        required: Collection[str],
        masker: Masker,
        scratch: Path,
        strays: Collection[Path] = (),
    ) -> None:
        """`required` are the variables that the step lists, which its shell may use too.

        `strays` are login files in the step's own folder, which a sandbox hides unless it is told.
        """
        self._tool, self._required, self._masker = tool, required, masker
        login = tool.login
        self._variables = dict(login.variables)
        for folder in login.caches:
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True)
        self._files = {_renewed_in(path): name for path, name in login.files.items()}
        self._stamps: dict[Path, object] = {}
        moved = [path for path in strays if self._move(path)]
        self.reads = [*tool.reads, *self._files.keys() - {*login.caches, *moved}]
        self.writes = [*tool.writes, *login.caches]
        self.endpoints = (*tool.endpoints, *installation.endpoints(*login.urls))
        hidden = [name for name in tool.secrets if name not in required]
        self.private = Private(
            hidden,
            [path for path, name in self._files.items() if name not in required],
            scratch / "shell/bash" if login.name or hidden else None,
            login.direct,
        )
        self._mask_files()

    def environment(self, env: Mapping[str, str], offered: Collection[str]) -> dict[str, str]:
        """Drop other logins' variables. `offered` are those that were kept for choosing one."""
        own = self._tool.secrets
        dropped = {*unselected(env, own), *set(offered).difference(own)}
        # A pipeline sets a secret that does not exist to "", which a tool may take for a key.
        dropped.update(name for name in own if not env.get(name))
        dropped.difference_update(self._required)
        return {name: value for name, value in env.items() if name not in dropped}

    def runner(self, run: Runner) -> Runner:
        """Give each of the tool's processes the login, and keep up with its files meanwhile."""

        def masking(sink: Sink) -> Sink:
            def masked(data: bytes) -> None:
                self._mask_files()
                sink(data)

            return masked

        async def with_login(command: Command, on_stdout: Sink, on_stderr: Sink) -> int:
            command = command._replace(env={**command.env, **self._variables})
            try:
                return await run(command, masking(on_stdout), masking(on_stderr))
            finally:
                self._mask_files()

        return with_login

    def _move(self, path: Path) -> bool:
        """Give the tool a copy elsewhere, since its search would find the file where it is."""
        name = self._files.get(path)
        if name is None or name in self._required or not path.is_file():
            return False
        self._copies = TemporaryFolder()  # It goes when this object does.
        copy = Path(shutil.copy(path, self._copies.path))
        self._files[copy], self._variables[name] = name, str(copy)
        return True

    def _mask_files(self) -> None:
        """Mask what the login's files hold now. Tokens are renewed while a step runs."""
        for top, name in self._files.items():
            for path in _files_in(top):
                if (now := stamp(path, follow=True)) != self._stamps.get(path):
                    self._stamps[path] = now
                    for value in login_file_secrets(path):
                        self._masker.add_quietly(name, value)


def _renewed_in(path: Path) -> Path:
    """Return a file, or its folder if that is a Kubernetes volume, which swaps its files."""
    with suppress(OSError):
        if (path.parent / "..data").is_symlink():
            return path.parent
    return path


def _files_in(path: Path) -> Iterator[Path]:
    try:
        yield from path.iterdir()
    except OSError:
        yield path
