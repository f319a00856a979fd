"""The paths to show or hide in a sandbox, rendered as bubblewrap options or Landlock rules."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

MAX_SYMLINKS = 40  # per path, the same limit as the kernel's

AccessLevel = Literal["list", "read", "write"]


class Mounts:
    """Starts empty. The closest mount above a path applies, and a later one replaces an earlier."""

    def __init__(self) -> None:
        self._mounts: dict[Path, tuple[str, Path | None]] = {}
        self._links: dict[Path, Path] = {}

    def show(self, paths: Iterable[Path], *, writable: bool = False) -> None:
        for path in paths:
            if os.path.exists(path):  # noqa: PTH110 (Path.exists raises where it may not look)
                self._links.update(_symlinks_in(path.absolute()))
                self.bind(path.resolve(), path.resolve(), writable=writable)

    def bind(self, source: Path, mount_point: Path, *, writable: bool = False) -> None:
        self._mounts[mount_point] = ("--bind" if writable else "--ro-bind-try", source)

    def hide(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if os.path.exists(path):  # noqa: PTH110
                self._mounts[path.resolve()] = ("hide", None)

    def is_visible(self, path: Path) -> bool:
        """Return whether the host's own file is visible at `path`, which must be resolved."""
        nearest = next((each for each in (path, *path.parents) if each in self._mounts), None)
        return nearest is not None and self._mounts[nearest][1] == nearest

    def copy(self) -> "Mounts":
        other = Mounts()
        other._mounts, other._links = dict(self._mounts), dict(self._links)
        return other

    def options(self) -> list[str]:
        options: list[str | Path] = ["--dev", "/dev", "--proc", "/proc"]
        read_only = [Path("/")]
        for mount_point, (option, source) in sorted(self._mounts.items()):
            if source:
                options += option, source, mount_point
            elif not self.is_visible(mount_point.parent):
                continue  # already hidden
            elif mount_point.is_dir():
                options += "--tmpfs", mount_point
                read_only.append(mount_point)
            else:
                options += "--dev-bind", os.devnull, mount_point
        occupied = self._mounts.keys() | _ancestors(self._mounts)
        for link, target in self._links.items():
            if not self.is_visible(link.parent) and link not in occupied:
                options += "--symlink", target, link
        options += (word for mount_point in read_only for word in ("--remount-ro", mount_point))
        return list(map(str, options))

    def grants(self) -> Iterator[tuple[Path, AccessLevel]]:
        """Yield the Landlock rules. A rule covers a whole subtree and cannot be narrowed. So a
        folder that holds a more restricted path is only listable, and its entries get the rules."""
        shown: dict[Path, AccessLevel] = {
            mount_point: "write" if option == "--bind" else "read"
            for mount_point, (option, source) in self._mounts.items()
            if source == mount_point
        }
        above_hidden = _ancestors(self._mounts.keys() - shown.keys())
        above_read = _ancestors(path for path, access in shown.items() if access == "read")
        needs_split = {"read": above_hidden, "write": above_hidden | above_read}
        pending = list(shown.items())
        while pending:
            path, access = pending.pop()
            if path not in needs_split[access]:
                yield path, access
                continue
            yield path, "list"
            with suppress(OSError):  # this user cannot read it anyway
                entries = (each for each in path.iterdir() if each not in self._mounts)
                pending += ((each, access) for each in entries if not each.is_symlink())


def _ancestors(paths: Iterable[Path]) -> set[Path]:
    return {parent for path in paths for parent in path.parents}


def _symlinks_in(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each symlink that is followed to resolve a path, with its target."""
    reached, rest = Path("/"), list(path.parts)
    links = 0
    while rest and links < MAX_SYMLINKS:
        component = Path(os.path.normpath(reached / rest.pop(0)))
        if component.is_symlink():
            links += 1
            yield component, component.readlink()
            rest[:0] = component.readlink().parts
        else:
            reached = component
