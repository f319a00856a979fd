"""The sandbox's home folder: writable, with symlinks to the visible parts of the real home."""

import os
from collections.abc import Iterable
from pathlib import Path

from runner.fs.untrusted_paths import clear_path

# Package managers install programs here, so these stay writable, with a link to each real program.
PROGRAM_FOLDERS = (".local/bin", ".cargo/bin", "go/bin")
# Package managers write here too. Linked programs find the real folders without a link.
_NOT_LINKED = (".local/lib", ".local/lib64", ".local/libexec", ".local/include", "go/pkg", "go/src")


class SandboxHome:
    """An earlier step may have left symlinks in this folder, so writes never follow one."""

    def __init__(self, path: Path, real: Path) -> None:
        self.path, self._real, self._unresolved = path, real.resolve(), real
        self._login_links: list[str] = []
        path.mkdir(mode=0o700, exist_ok=True)

    def link_tools(self, shown: Iterable[Path]) -> None:
        """Link the tools from the real home, without replacing any that setup installed."""
        names = self._relative_paths(shown)
        for name in names:
            if name in PROGRAM_FOLDERS:
                for program in (self._real / name).iterdir():
                    self._link_if_absent(f"{name}/{program.name}")
            elif not _is_install_path(name):
                self._link_if_absent(name)
        if ".local/lib" in names:  # what `pip install --user` put there
            for folder in self._real.glob(".local/lib/python*/site-packages"):
                file = clear_path(
                    self.path, f"{folder.relative_to(self._real)}/baton-real-home.pth"
                )
                file.write_text(f"import site; site.addsitedir({str(folder)!a})\n")

    def link_login(self, paths: Iterable[Path]) -> None:
        """Link an agent's login and settings, replacing any that an earlier step planted."""
        for name in self._relative_paths(paths):
            linked = os.path.realpath(self.path / name) == os.path.realpath(self._real / name)
            if not (linked or _is_install_path(name)):
                clear_path(self.path, name).symlink_to(self._real / name)
                self._login_links.append(name)

    def unlink_login(self) -> None:
        """Remove the login links, which an agent may have replaced with copies of its login."""
        self.path.chmod(0o700)
        for name in self._login_links:
            clear_path(self.path, name)

    def _relative_paths(self, paths: Iterable[Path]) -> list[str]:
        """Return those paths that are in the real home, relative to it, parents first."""
        names = {
            str(path.relative_to(top))
            for path in filter(os.path.exists, paths)
            for top in (self._real, self._unresolved)
            if top in path.parents
        }
        return sorted(names)

    def _link_if_absent(self, name: str) -> None:
        if not os.path.lexists(self.path / name):
            clear_path(self.path, name).symlink_to(self._real / name)


def _is_install_path(name: str) -> bool:
    return any(map(Path(name).is_relative_to, (*PROGRAM_FOLDERS, *_NOT_LINKED)))
