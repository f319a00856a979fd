"""What a sandbox must show for the programs on PATH to run, wherever they are installed."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# What is shown beside a `bin`. Never the whole prefix: ~/.cargo also holds a registry's token.
PARTS = """
    bin sbin shims lib lib32 lib64 libexec include share conf ssl pkg src pyvenv.cfg go.env VERSION
    release version versions installs plugins pyenv.d rbenv.d Cellar opt tools
""".split()  # noqa: SIM905
# A home folder and ~/.local keep the user's own files under some of those names.
PARTS_IN_HOME = ("bin", "lib", "lib64", "libexec", "include")
# Where the proxies of version managers look for the real programs.
MANAGED = (".rustup", ".tool-versions", ".local/share/mise/installs", ".volta/tools")
MANAGED_BY_VARIABLE = ("RUSTUP_HOME", "RUNNER_TOOL_CACHE", "JAVA_HOME", "GOROOT")


def toolchains(env: Mapping[str, str], home: Path, shown: Callable[[Path], bool]) -> list[Path]:
    """`shown` tells of the folders that are in sight anyway."""
    paths = [home / name for name in MANAGED]
    paths += [Path(env[name]) for name in MANAGED_BY_VARIABLE if env.get(name)]
    folders = dict.fromkeys(Path(entry) for entry in env.get("PATH", os.defpath).split(os.pathsep))
    for folder in folders:
        if folder.is_absolute() and not shown(folder.resolve()):
            paths += _beside(folder, home)
            for program in _linked_programs(folder):
                paths += () if shown(program.resolve()) else (program, *installation(program, home))
    # A PATH that names the home folder itself, or /, is no reason to show all of it.
    too_wide = {home, *home.parents, Path("/tmp")}
    return [path for path in dict.fromkeys(paths) if path.resolve() not in too_wide]


def installation(program: Path, home: Path) -> list[Path]:
    """The files that a program may need, going by where it really lies."""
    real = program.resolve()
    packages = [folder for folder in real.parents if folder.name == "node_modules"]
    if packages:
        return packages[-1:]
    if real.parent.name != "bin":
        return [real]
    # A virtual environment's scripts start its python, which is a link to another installation.
    python = real.with_name("python")
    return [*_beside(real.parent, home), *_beside(python.resolve().parent, home)]


def _beside(folder: Path, home: Path) -> list[Path]:
    if folder.name == ".bin":  # node_modules/.bin
        return [folder.parent] if folder.parent.name == "node_modules" else [folder]
    if folder.name not in ("bin", "sbin", "shims"):
        return [folder]
    prefix = folder.parent
    parts = PARTS_IN_HOME if prefix in (home, home / ".local") else PARTS
    return [folder, *(prefix / name for name in parts)]


def _linked_programs(folder: Path) -> Iterator[Path]:
    with suppress(OSError):  # PATH may name a folder that is gone, or closed to this user
        for entry in folder.iterdir():
            if entry.is_symlink() and os.access(entry, os.X_OK) and entry.is_file():
                yield entry
