"""Finds the files that a sandbox must expose for the programs on PATH to run."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# The siblings of `bin` to expose. Never the whole prefix: ~/.cargo also holds a registry token.
PREFIX_ENTRIES = """
    bin sbin shims lib lib32 lib64 libexec include share conf ssl pkg src pyvenv.cfg go.env VERSION
    release version versions installs plugins pyenv.d rbenv.d Cellar opt tools
""".split()  # noqa: SIM905
# In the home folder and ~/.local, some of those names hold the user's own files.
HOME_PREFIX_ENTRIES = ("bin", "lib", "lib64", "libexec", "include")
# Where the shims of version managers look for the real programs.
VERSION_MANAGER_PATHS = (".rustup", ".tool-versions", ".local/share/mise/installs", ".volta/tools")
TOOLCHAIN_VARIABLES = ("RUSTUP_HOME", "RUNNER_TOOL_CACHE", "JAVA_HOME", "GOROOT")


def toolchains(env: Mapping[str, str], home: Path, exposed: Callable[[Path], bool]) -> list[Path]:
    """Return the paths to expose. `exposed` tests whether a path is visible already."""
    paths = [home / name for name in VERSION_MANAGER_PATHS]
    paths += [Path(env[name]) for name in TOOLCHAIN_VARIABLES if env.get(name)]
    folders = dict.fromkeys(Path(entry) for entry in env.get("PATH", os.defpath).split(os.pathsep))
    for folder in folders:
        if folder.is_absolute() and not exposed(folder.resolve()):
            paths += _with_siblings(folder, home)
            for program in _linked_programs(folder):
                if not exposed(program.resolve()):
                    paths += (program, *installation(program, home))
    # Never expose the whole home folder or /, even if PATH lists it.
    too_wide = {home, *home.parents, Path("/tmp")}
    return [path for path in dict.fromkeys(paths) if path.resolve() not in too_wide]


def installation(program: Path, home: Path) -> list[Path]:
    """Return the paths that a program may need, based on its resolved location."""
    real = program.resolve()
    packages = [folder for folder in real.parents if folder.name == "node_modules"]
    if packages:
        return packages[-1:]
    if real.parent.name != "bin":
        return [real]
    # A virtual environment's scripts run its python, which is a symlink to another installation.
    python = real.with_name("python")
    return [*_with_siblings(real.parent, home), *_with_siblings(python.resolve().parent, home)]


def _with_siblings(folder: Path, home: Path) -> list[Path]:
    if folder.name == ".bin":  # node_modules/.bin
        return [folder.parent] if folder.parent.name == "node_modules" else [folder]
    if folder.name not in ("bin", "sbin", "shims"):
        return [folder]
    prefix = folder.parent
    parts = HOME_PREFIX_ENTRIES if prefix in (home, home / ".local") else PREFIX_ENTRIES
    return [folder, *(prefix / name for name in parts)]


def _linked_programs(folder: Path) -> Iterator[Path]:
    with suppress(OSError):  # a PATH entry may be missing or unreadable
        for entry in folder.iterdir():
            if entry.is_symlink() and os.access(entry, os.X_OK) and entry.is_file():
                yield entry
