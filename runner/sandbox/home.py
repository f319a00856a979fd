"""The sandbox's home folder: writable, with links to what may be seen of the real one."""

import os
from collections.abc import Iterable
from pathlib import Path

from runner.fs.untrusted_paths import vacate

# Package managers install programs here, so these stay writable, with a link to each real program.
PROGRAM_FOLDERS = (".local/bin", ".cargo/bin", "go/bin")
# They write here too, and programs that are linked find the real ones by themselves.
_NOT_LINKED = (
    *(".local/lib", ".local/lib64", ".local/libexec", ".local/include"),
    *("go/pkg", "go/src"),
)


class Home:
    """An earlier step may have left anything in it, so no link in it is followed to write."""

    def __init__(self, path: Path, real: Path) -> None:
        self.path, self._real, self._spelled = path, real.resolve(), real
        self._lent: list[str] = []
        path.mkdir(mode=0o700, exist_ok=True)

    def link_tools(self, shown: Iterable[Path]) -> None:
        """What setup has installed in the same place stays."""
        names = self._names(shown)
        for name in names:
            if name in PROGRAM_FOLDERS:
                for program in (self._real / name).iterdir():
                    self._link_if_absent(f"{name}/{program.name}")
            elif not _is_for_installs(name):
                self._link_if_absent(name)
        if ".local/lib" in names:  # what `pip install --user` put there
            for folder in self._real.glob(".local/lib/python*/site-packages"):
                file = vacate(self.path, f"{folder.relative_to(self._real)}/baton-real-home.pth")
                file.write_text(f"import site; site.addsitedir({str(folder)!a})\n")

    def lend(self, paths: Iterable[Path]) -> None:
        """Link an agent's login and settings, in place of any that a step planted."""
        for name in self._names(paths):
            linked = os.path.realpath(self.path / name) == os.path.realpath(self._real / name)
            if not (linked or _is_for_installs(name)):
                vacate(self.path, name).symlink_to(self._real / name)
                self._lent.append(name)

    def take_back(self) -> None:
        """An agent may have replaced a link with a copy of its login."""
        self.path.chmod(0o700)
        for name in self._lent:
            vacate(self.path, name)

    def _names(self, paths: Iterable[Path]) -> list[str]:
        """Each folder comes before what is in it."""
        names = {
            str(path.relative_to(top))
            for path in filter(os.path.exists, paths)
            for top in (self._real, self._spelled)
            if top in path.parents
        }
        return sorted(names)

    def _link_if_absent(self, name: str) -> None:
        if not os.path.lexists(self.path / name):
            vacate(self.path, name).symlink_to(self._real / name)


def _is_for_installs(name: str) -> bool:
    return any(map(Path(name).is_relative_to, (*PROGRAM_FOLDERS, *_NOT_LINKED)))
