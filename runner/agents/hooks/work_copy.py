"""A copy of the worktree in which a hook runs, with the hook's code as it is in the base.

A hook gets one if a step has changed its code, or if the step is read-only. Paths then work as they
do in the worktree, however the hook spells them. Only the standard library may be imported here.
"""

import filecmp
import glob
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypedDict

from runner.fs.files import atomic_replace, remove
from runner.fs.packages import link_packages

# Folders of installed packages. The base has none, so a hook uses the worktree's.
INSTALLED = ("node_modules", ".venv", "venv")
_SCRIPT_BYTES = 100_000


class HookCode(TypedDict):
    globs: list[str]  # Files that must be as in the base, or else absent.
    folders: list[str]  # Where Python looks for modules first.
    names: list[str]  # The modules that it imports.


def changed_code(code: HookCode, root: Path, base: Path) -> list[str]:
    """Return the paths at which the worktree's version of the code is not the base's."""
    paths = {
        path
        for pattern in code["globs"]
        for top in (root, base)
        for path in glob.glob(pattern, root_dir=top, recursive=True, include_hidden=True)  # noqa: PTH207
        if set(INSTALLED).isdisjoint(path.split("/"))
    }
    for folder in code["folders"]:
        paths.update(_new_modules(folder, code["names"], root, base))
    return sorted(path for path in paths if not _is_same(path, root, base))


def _new_modules(folder: str, imported: list[str], root: Path, base: Path) -> Iterator[str]:
    """Yield new files that Python could import in place of a library."""
    for pattern in ("*.py", "*.pyc", "*.so", "*/__init__.*"):
        for file in (root / folder).glob(pattern):
            name = re.split("[./]", str(file.relative_to(root / folder)))[0]
            # At the root, and among tests, a new module is more likely the step's own work.
            is_work = not folder or name.startswith("test_") or name.endswith("_test")
            path = str(file.relative_to(root))
            is_library = name in imported or name in sys.stdlib_module_names
            if (is_library or not is_work) and not os.path.lexists(base / path):
                yield path


def _is_same(path: str, root: Path, base: Path) -> bool:
    ours, theirs = root / path, base / path
    real = [os.path.relpath(os.path.realpath(top / path), top.resolve()) for top in (root, base)]
    if real[0] != real[1]:
        return ours.is_symlink() and theirs.is_symlink() and ours.readlink() == theirs.readlink()
    if not (ours.is_file() and theirs.is_file()):
        return not (ours.is_file() or theirs.is_file())
    is_same_mode = os.access(ours, os.X_OK) == os.access(theirs, os.X_OK)
    return is_same_mode and filecmp.cmp(ours, theirs, shallow=False)


def _git(folder: Path, *arguments: str) -> list[str]:
    """Run git, and return its output's items. It starts no program that a step has configured."""
    safe = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")
    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    done = subprocess.run(["git", *safe, *arguments], cwd=folder, env=env, capture_output=True)
    if done.returncode:
        raise OSError(f"git {arguments[0]}: {os.fsdecode(done.stderr).strip()}")
    return [item for item in os.fsdecode(done.stdout).removesuffix("\n").split("\0") if item]


def _untracked(folder: Path, *options: str) -> list[str]:
    return _git(folder, "ls-files", "-z", "--others", "--exclude-standard", *options)


def _ignore(folder: Path, paths: Collection[str]) -> None:
    """Keep these paths out of `git add` in this folder."""
    file = folder / _git(folder, "rev-parse", "--git-path", "info/exclude")[0]
    file.parent.mkdir(exist_ok=True)
    with file.open("a", errors="surrogateescape") as opened:
        opened.writelines("\n/" + re.sub(r"([*?[\\ ])", r"\\\1", path) + "\n" for path in paths)


class WorkCopy:
    def __init__(self, folder: Path, root: Path, base: Path, from_base: list[str]) -> None:
        """`from_base` are the paths that the copy takes from the base, or else lacks."""
        self.path = folder / root.name
        self._root, self._base, self._from_base = root, base, from_base
        self._record = folder / "copied.json"
        self._copied: dict[str, list[object]] = {}  # The stamps of each source and its copy.

    @property
    def exists(self) -> bool:
        return self._record.exists()

    def update(self, *, links_all_ignored: bool) -> None:
        """Bring the copy up to date. It links to installed packages, or to all that git ignores."""
        root, before = self._root, json.loads(self._record.read_text()) if self.exists else {}
        self.path.mkdir(parents=True, exist_ok=True)
        ignored = [path.rstrip("/") for path in _untracked(root, "--ignored", "--directory")]
        links = [p for p in ignored if links_all_ignored or p.rpartition("/")[2] in INSTALLED]
        links = [p for p in links if not self._holds_code(p) and not self._is_own(p)]
        sources = {path: root for path in self._files() if not self._is_own(path)}
        for path in set(ignored).difference(links):  # Git is told to ignore the team's assets.
            found = [self._base / path, *(self._base / path).rglob("*")]
            names = (str(each.relative_to(self._base)) for each in found if each.is_file())
            sources |= dict.fromkeys(names, root)
        sources = {p: top for p, top in sources.items() if not self._holds_code(p)}
        sources |= dict.fromkeys(self._from_base, self._base)
        for path in before.keys() - sources.keys():
            self._clear(path)
        self._copy(sources, before)
        for path in links:
            if (root / path / "pyvenv.cfg").is_file():
                _share_environment(root / path, self._clear(path))
            elif links_all_ignored or not (root / path).is_dir():
                self._clear(path).symlink_to(root / path)
            else:
                link_packages(root / path, self._clear(path))
        self._add_repository(links)
        self._record.write_text(json.dumps(self._copied))

    def write_back(self) -> None:
        """Give the worktree the files that the hook wrote, unless they changed there meanwhile."""
        for path in {*self._copied, *_untracked(self.path)}.difference(self._from_base):
            source_stamp, copy_stamp = self._copied.get(path, (None, None))
            if _stamp(f"{self.path}/{path}") == copy_stamp:
                continue
            file, target = self.path / path, self._root / path
            if file.is_symlink() or not file.is_file():
                continue
            if _stamp(target) == source_stamp and not target.is_dir():
                target.parent.mkdir(parents=True, exist_ok=True)
                with atomic_replace(target) as draft:  # The tool may stop this at any moment.
                    shutil.copy(file, draft)
            self._copied.setdefault(path, [None, None])
        self._record.write_text(json.dumps(self._copied))

    def _copy(self, sources: dict[str, Path], before: dict[str, object]) -> None:
        """Copy each file that has changed on either side. Paths are text here, which is quicker."""
        folders: set[str] = set()  # Those that are known to be no links.
        for path, top in sources.items():
            source, target, folder = f"{top}/{path}", f"{self.path}/{path}", path.rpartition("/")[0]
            old, now = _stamp(source), _stamp(target)
            if [old, now] != before.get(path):
                if now or folder not in folders:
                    self._clear(path)
                    folders = {folder} if now else folders
                    folders.add(folder)
                with suppress(FileNotFoundError):  # The agent may be removing it.
                    if old and (stat.S_ISREG(old[1]) or stat.S_ISLNK(old[1])):
                        shutil.copy2(source, target, follow_symlinks=False)
                now = _stamp(target)
            self._copied[path] = [old, now]

    def _files(self, prefix: str = "") -> Iterator[str]:
        """Yield the files that git would commit, also in nested repositories."""
        top = f"{self._root}/{prefix}"
        is_real = cache(lambda folder: os.path.realpath(folder) == folder)
        for path in (each.rstrip("/") for each in _untracked(Path(top), "--cached")):
            if os.access(f"{top}{path}/.git", os.F_OK) and not Path(top, path).is_symlink():
                yield from self._files(f"{prefix}{path}/")
            elif is_real(f"{top}{path}".rpartition("/")[0]):
                yield prefix + path

    def _holds_code(self, path: str) -> bool:
        return any(f"{each}/".startswith(f"{path}/") for each in self._from_base)

    def _is_own(self, path: str) -> bool:
        """Whether the copy is itself in there, since Baton's home may be inside a checkout."""
        return f"{self.path}/".startswith(f"{self._root}/{path}/")

    def _clear(self, path: str) -> Path:
        """Make room for a file, following no link out of the copy."""
        target = self.path
        for name in path.split("/")[:-1]:
            target /= name
            if target.is_symlink() or not target.is_dir():
                remove(target)
                target.mkdir()
        remove(self.path / path)
        return self.path / path

    def _add_repository(self, links: list[str]) -> None:
        """Give the copy a repository of its own, so that a hook's commit changes no other."""
        own = self.path / ".git"
        remove(own)
        _git(self._root, "clone", "--quiet", "--mirror", "--shared", "--template=", ".", str(own))
        _git(own, "config", "--file=config", "--remove-section", "remote.origin")
        _git(own, "config", "--file=config", "core.bare", "false")
        real = self._root / _git(self._root, "rev-parse", "--git-dir")[0]
        for file in (real / "index", *real.glob("sharedindex.*")):
            with suppress(FileNotFoundError):
                shutil.copy2(file, own)
        _ignore(self.path, links)


def _share_environment(source: Path, target: Path) -> None:
    """Make a virtual environment that sees the source's packages, and installs its own."""
    target.mkdir()
    shutil.copy(source / "pyvenv.cfg", target)
    link_packages(source / "bin", target / "bin")
    for file in (source / "bin").iterdir():  # `pip` and `activate` name their environment.
        is_script = file.is_file() and not file.is_symlink() and file.stat().st_size < _SCRIPT_BYTES
        if is_script and bytes(source) in (text := file.read_bytes()) and b"\0" not in text:
            remove(script := target / "bin" / file.name)
            script.write_bytes(text.replace(bytes(source), bytes(target)))
            shutil.copymode(file, script)
    for packages in source.glob("lib/*/site-packages"):
        own = target / packages.relative_to(source)
        own.mkdir(parents=True)
        (own / "shared.pth").write_text(f"import site; site.addsitedir({str(packages)!a})\n")


def _stamp(path: Path | str) -> list[int] | None:
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return [info.st_ino, info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns]
