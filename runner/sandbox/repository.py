"""Exposes a git repository in the sandbox: its history read-only, and none of its credentials."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runner.git.client import Git
from runner.git.config import Setting, config_text, list_settings
from runner.sandbox.mounts import Mounts

# The rest of a git folder is hidden: config, hooks, logs, FETCH_HEAD and other worktrees.
VISIBLE_ENTRIES = """
    HEAD ORIG_HEAD MERGE_HEAD MERGE_MSG MERGE_MODE AUTO_MERGE commondir gitdir index sharedindex.*
    info objects packed-refs refs reftable shallow lfs/objects
""".split()  # noqa: SIM905
# The settings that affect how git reads a repository. None of them can hold a credential.
SAFE_SETTINGS = r"""(?x)
    core\.(repositoryformatversion|bare|worktree|filemode|symlinks|ignorecase|precomposeunicode
          |autocrlf|eol|safecrlf|quotepath|sparsecheckout|sparsecheckoutcone)
    | extensions\.\w+ | index\.sparse | init\.defaultbranch | user\.(name|email)
    | filter\.lfs\.(clean|smudge|process|required) | (remote|submodule)\.[^"\\]+\.(promisor|active)
"""


class GitFolder(NamedTuple):
    path: Path
    common: Path  # the same as `path`, except for a linked worktree
    work_tree: Path | None
    shown: list[Path]
    settings: dict[str, list[tuple[str, str]]]  # the safe settings, by config file name


async def mount_repository(
    mounts: Mounts, folder: Path, env: Mapping[str, str], scratch: Path
) -> tuple[list[GitFolder], list[tuple[str, str]]]:
    """Mount the repository of `folder`, if any. Return its git folders and safe global settings."""
    git = Git(folder, env)
    settings = await list_settings(git)
    found = await git.attempt(
        "rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir", "--show-toplevel"
    )
    mounts.hide(_credential_files(settings, folder, env))
    git_folders: list[GitFolder] = []
    if found.returncode == 0:
        common, own, top = map(Path, os.fsdecode(found.stdout).splitlines())
        mounts.show([top / ".git"])  # a worktree's .git file, which must stay read-only
        mounts.hide([common, own])
        # Baton's worktrees, and their submodules, borrow the objects of the user's repository.
        for source_repo in (objects.parent for objects in _alternates(common / "objects")):
            if (config := source_repo / "config").is_file():
                file_settings = await list_settings(git, "--file", str(config), "--includes")
                mounts.hide([source_repo, *_credential_files(file_settings, folder, env)])
            mounts.show(source_repo.glob("lfs/objects"))
            for modules in (source_repo / "modules", *source_repo.glob("worktrees/*/modules")):
                mounts.show(each / "objects" for each in _submodules(modules))
        git_dirs = {common: (common, None), own: (common, top)}
        git_dirs |= {each: (each, None) for each in _submodules(own / "modules")}
        for path, (common_dir, work_tree) in git_dirs.items():
            shown = [each for name in VISIBLE_ENTRIES for each in path.glob(name)]
            mounts.show([*shown, *_alternates(path / "objects")])
            kept = {}
            for name in ("config", "config.worktree"):
                if (file := path / name).is_file():
                    file_settings = await list_settings(git, "--file", str(file), "--includes")
                    mounts.hide(_credential_files(file_settings, folder, env))
                    kept[name] = _safe_settings(file_settings)
                    filtered = scratch / f"{name}-{len(git_folders)}"
                    filtered.write_bytes(config_text(kept[name]))
                    mounts.bind(filtered, file.resolve())
            named = dict(kept.get("config", ())).get("core.worktree")
            if named and path not in (common, own):
                work_tree = (path / named).resolve()
            git_folders.append(GitFolder(path, common_dir, work_tree, shown, kept))
    global_settings = [each for each in settings if each.scope in ("system", "global", "command")]
    return git_folders, _safe_settings(global_settings)


def _safe_settings(settings: list[Setting]) -> list[tuple[str, str]]:
    return [(row.key, row.value) for row in settings if re.fullmatch(SAFE_SETTINGS, row.key)]


def _credential_files(
    settings: list[Setting], folder: Path, env: Mapping[str, str]
) -> Iterator[Path]:
    """Yield the config files, and the credential files that they name, so that all are hidden."""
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
        # A repository's own config files are replaced with filtered copies instead.
        if file and not (file.name in ("config", "config.worktree") and (start / "HEAD").exists()):
            paths.append(file)
        yield from filter(os.path.isfile, paths)


def _submodules(modules: Path) -> Iterator[Path]:
    for folder, names, files in os.walk(modules):
        if "HEAD" in files and "config" in files:
            yield Path(folder)
            names[:] = [name for name in names if name == "modules"]


def _alternates(objects: Path, depth: int = 6) -> list[Path]:
    """Return the alternate object directories, to the depth that git follows them."""
    file = objects / "info" / "alternates"
    lines = os.fsdecode(file.read_bytes()).splitlines() if depth and file.is_file() else []
    found = [(objects / line).resolve() for line in lines if line and not line.startswith("#")]
    return [each for direct in found for each in (direct, *_alternates(direct, depth - 1))]
