"""Share installed packages with a copy of a project.

It also runs inside a hook, so it imports only the standard library.
"""

from pathlib import Path


def link_packages(source: Path, target: Path) -> None:
    """Link each package, so that a package manager replaces links, and leaves the originals."""
    target.mkdir()
    for entry in source.iterdir():
        if entry.is_dir() and (entry.name == ".bin" or entry.name.startswith("@")):
            link_packages(entry, target / entry.name)
        elif entry.is_symlink():  # a relative one may lead to a package of the project's own
            (target / entry.name).symlink_to(entry.readlink())
        elif entry.name == ".pnpm" or not entry.name.startswith("."):
            (target / entry.name).symlink_to(entry)
