"""A set of paths to show or hide, as bubblewrap's options or as Landlock's rules."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

MOST_LINKS = 40  # in one path, as for the kernel

Access = Literal["list", "read", "write"]


class Mounts:
    """Starts with nothing. The mount nearest above a path decides; of two at one, the later."""

    def __init__(self) -> None:
        self._mounts: dict[Path, tuple[str, Path | None]] = {}
        self._links: dict[Path, Path] = {}

    def show(self, paths: Iterable[Path], *, writable: bool = False) -> None:
        for path in paths:
            if os.path.exists(path):  # noqa: PTH110 (Path.exists raises where it may not look)
                self._links.update(_links_in(path.absolute()))
                self.put(path.resolve(), path.resolve(), writable=writable)

    def put(self, source: Path, at: Path, *, writable: bool = False) -> None:
        self._mounts[at] = ("--bind" if writable else "--ro-bind-try", source)

    def hide(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if os.path.exists(path):  # noqa: PTH110
                self._mounts[path.resolve()] = ("hide", None)

    def shows(self, path: Path) -> bool:
        """Whether the host's own file is to be seen at this path, which has no links in it."""
        nearest = next((at for at in (path, *path.parents) if at in self._mounts), None)
        return nearest is not None and self._mounts[nearest][1] == nearest

    def copy(self) -> "Mounts":
        other = Mounts()
        other._mounts, other._links = dict(self._mounts), dict(self._links)
        return other

    def options(self) -> list[str]:
        options: list[str | Path] = ["--dev", "/dev", "--proc", "/proc"]
        sealed = [Path("/")]
        for at, (option, source) in sorted(self._mounts.items()):
            if source:
                options += option, source, at
            elif not self.shows(at.parent):
                continue  # it is out of sight already
            elif at.is_dir():
                options += "--tmpfs", at
                sealed.append(at)
            else:
                options += "--dev-bind", os.devnull, at
        taken = {each for at in self._mounts for each in (at, *at.parents)}
        for link, target in self._links.items():
            if not self.shows(link.parent) and link not in taken:
                options += "--symlink", target, link
        options += (word for at in sealed for word in ("--remount-ro", at))
        return list(map(str, options))

    def grants(self) -> Iterator[tuple[Path, Access]]:
        """A Landlock rule holds for all beneath its folder, and no other can take from it. So a
        folder with something less open in it can only be listed, and its entries get the rule."""
        shown: dict[Path, Access] = {
            at: "write" if option == "--bind" else "read"
            for at, (option, source) in self._mounts.items()
            if source == at
        }
        above_hidden = {up for at in self._mounts.keys() - shown.keys() for up in at.parents}
        above_read = {up for at, access in shown.items() if access == "read" for up in at.parents}
        divided = {"read": above_hidden, "write": above_hidden | above_read}
        left = list(shown.items())
        while left:
            path, access = left.pop()
            if path not in divided[access]:
                yield path, access
                continue
            yield path, "list"
            with suppress(OSError):  # it is closed to this user anyway
                entries = (each for each in path.iterdir() if each not in self._mounts)
                left += ((each, access) for each in entries if not each.is_symlink())


def _links_in(path: Path) -> Iterator[tuple[Path, Path]]:
    """Each symbolic link that is followed on the way to a path, and where it points."""
    reached, rest = Path("/"), list(path.parts)
    links = 0
    while rest and links < MOST_LINKS:
        step = Path(os.path.normpath(reached / rest.pop(0)))
        if step.is_symlink():
            links += 1
            yield step, step.readlink()
            rest[:0] = step.readlink().parts
        else:
            reached = step
