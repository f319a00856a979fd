"""A repository as a sandbox shows it: its history, to read, and none of its credentials."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runner.git.client import Git
from runner.git.config import Setting, config_text, list_settings
from runner.sandbox.mounts import Mounts

# All else in a git folder stays out: its config, hooks, logs, FETCH_HEAD and other worktrees.
SHOWN = """
    HEAD ORIG_HEAD MERGE_HEAD MERGE_MSG MERGE_MODE AUTO_MERGE commondir gitdir index sharedindex.*
    info objects packed-refs refs reftable shallow lfs/objects
""".split()  # noqa: SIM905
# The settings that decide how a repository reads. None of them can hold a credential.
HARMLESS = r"""(?x)
    core\.(repositoryformatversion|bare|worktree|filemode|symlinks|ignorecase|precomposeunicode
          |autocrlf|eol|safecrlf|quotepath|sparsecheckout|sparsecheckoutcone)
    | extensions\.\w+ | index\.sparse | init\.defaultbranch | user\.(name|email)
    | filter\.lfs\.(clean|smudge|process|required) | (remote|submodule)\.[^"\\]+\.(promisor|active)
"""


class GitFolder(NamedTuple):
    path: Path
    common: Path  # itself, unless it is a linked worktree's
    work_tree: Path | None
    shown: list[Path]
    settings: dict[str, list[tuple[str, str]]]  # the harmless ones, by the name of their file


async def show_repository(
    mounts: Mounts, folder: Path, env: Mapping[str, str], scratch: Path
) -> tuple[list[GitFolder], list[tuple[str, str]]]:
    """Add the repository of `folder`, if it has one. Gives its parts, and the global settings."""
    git = Git(folder, env)
    settings = await list_settings(git)
    found = await git.attempt(
        "rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir", "--show-toplevel"
    )
    mounts.hide(_credential_files(settings, folder, env))
    parts: list[GitFolder] = []
    if found.returncode == 0:
        common, own, top = map(Path, os.fsdecode(found.stdout).splitlines())
        mounts.show([top / ".git"])  # a worktree's link, which the step must not redirect
        mounts.hide([common, own])
        # Baton's worktrees, and their submodules, borrow the objects of the user's repository.
        for lender in (objects.parent for objects in _alternates(common / "objects")):
            if (config := lender / "config").is_file():
                inner = await list_settings(git, "--file", str(config), "--includes")
                mounts.hide([lender, *_credential_files(inner, folder, env)])
            mounts.show(lender.glob("lfs/objects"))
            for modules in (lender / "modules", *lender.glob("worktrees/*/modules")):
                mounts.show(each / "objects" for each in _submodules(modules))
        places = {common: (common, None), own: (common, top)}
        places |= {each: (each, None) for each in _submodules(own / "modules")}
        for path, (its_common, work_tree) in places.items():
            shown = [each for name in SHOWN for each in path.glob(name)]
            mounts.show([*shown, *_alternates(path / "objects")])
            kept = {}
            for name in ("config", "config.worktree"):
                if (file := path / name).is_file():
                    inner = await list_settings(git, "--file", str(file), "--includes")
                    mounts.hide(_credential_files(inner, folder, env))
                    kept[name] = _harmless(inner)
                    copy = scratch / f"{name}-{len(parts)}"
                    copy.write_bytes(config_text(kept[name]))
                    mounts.put(copy, file.resolve())
            if path not in (common, own) and (
                named := dict(kept.get("config", ())).get("core.worktree")
            ):
                work_tree = (path / named).resolve()
            parts.append(GitFolder(path, its_common, work_tree, shown, kept))
    outer = [each for each in settings if each.scope in ("system", "global", "command")]
    return parts, _harmless(outer)


def _harmless(settings: list[Setting]) -> list[tuple[str, str]]:
    return [(row.key, row.value) for row in settings if re.fullmatch(HARMLESS, row.key)]


def _credential_files(
    settings: list[Setting], folder: Path, env: Mapping[str, str]
) -> Iterator[Path]:
    """The files that hold configuration, and those that it names, in case they lie in sight."""
    for file, key, value, _ in settings:
        named = []
        if re.fullmatch(r"include(if\..*)?\.path|http\.(.*\.)?(sslkey|cookiefile)", key):
            named = [value]
        elif re.fullmatch(r"credential\.(.*\.)?helper|core\.sshcommand", key):
            found = re.findall(r"""(?:--file[= ]|-i )\s*(?:"([^"]+)"|'([^']+)'|(\S+))""", value)
            named = ["".join(groups) for groups in found]
        home = env.get("HOME", "")
        start = file.parent if file else folder
        paths = [start / (home + name[1:] if name[:2] == "~/" else name) for name in named]
        # A repository's own files are replaced, not hidden.
        if file and not (file.name in ("config", "config.worktree") and (start / "HEAD").exists()):
            paths.append(file)
        yield from filter(os.path.isfile, paths)


def _submodules(modules: Path) -> Iterator[Path]:
    for folder, names, files in os.walk(modules):
        if "HEAD" in files and "config" in files:
            yield Path(folder)
            names[:] = [name for name in names if name == "modules"]


def _alternates(objects: Path, depth: int = 6) -> list[Path]:
    """As deep as git follows them."""
    file = objects / "info" / "alternates"
    lines = os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
    found = [(objects / line).resolve() for line in lines if line and not line.startswith("#")]
    return (
        [each for near in found for each in (near, *_alternates(near, depth - 1))] if depth else []
    )
