"""A repository as a sandbox shows it: its history, to read, and none of its credentials."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runner.system.git import Git
from runner.system.git_pin import config_text
from runner.system.sandbox.mounts import Mounts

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
# git-lfs writes to its storage even to show a status.
OWN_SETTINGS = [("safe.directory", "*"), ("lfs.storage", "/tmp/git-lfs")]


class Setting(NamedTuple):
    scope: str
    file: Path
    key: str
    value: str


async def show_repository(
    mounts: Mounts, folder: Path, env: Mapping[str, str], scratch: Path
) -> str:
    """Add the repository of `folder`, if it has one. Gives the text of a global configuration."""
    git = Git(folder, env)
    settings = await _settings(git)
    found = await git.attempt(
        "rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir", "--show-toplevel"
    )
    mounts.hide(_credential_files(settings, env))
    if found.returncode == 0:
        common, own, top = map(Path, os.fsdecode(found.stdout).splitlines())
        mounts.show([top / ".git"])  # a worktree's link, which the step must not redirect
        tops = list(dict.fromkeys([common, own]))
        mounts.hide(tops)
        for number, git_folder in enumerate([*tops, *_submodules(own / "modules")]):
            mounts.show(path for name in SHOWN for path in git_folder.glob(name))
            mounts.show(_alternates(git_folder / "objects"))
            for name in ("config", "config.worktree"):
                if (file := git_folder / name).is_file():
                    inner = await _settings(git, "--file", str(file), "--includes")
                    mounts.hide(_credential_files(inner, env))
                    copy = scratch / f"{name}-{number}"
                    copy.write_bytes(_harmless(inner))
                    mounts.put(copy, file.resolve())
    outer = [each for each in settings if each.scope in ("system", "global", "command")]
    return os.fsdecode(_harmless(outer) + config_text(OWN_SETTINGS))


async def _settings(git: Git, *source: str) -> list[Setting]:
    fields = await git.items("config", *source, "--list", "-z", "--show-scope", "--show-origin")
    settings = []
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        key, has_value, value = entry.partition("\n")
        file = git.folder / origin.removeprefix("file:")
        settings.append(Setting(scope, file, key, value if has_value else "true"))
    return settings


def _harmless(settings: list[Setting]) -> bytes:
    return config_text(
        [(row.key, row.value) for row in settings if re.fullmatch(HARMLESS, row.key)]
    )


def _credential_files(settings: list[Setting], env: Mapping[str, str]) -> Iterator[Path]:
    """The files that hold configuration, and those that it names, in case they lie in sight."""
    for _, file, key, value in settings:
        named = []
        if re.fullmatch(r"include(if\..*)?\.path|http\.(.*\.)?(sslkey|cookiefile)", key):
            named = [value]
        elif re.fullmatch(r"credential\.(.*\.)?helper|core\.sshcommand", key):
            found = re.findall(r"""(?:--file[= ]|-i )\s*(?:"([^"]+)"|'([^']+)'|(\S+))""", value)
            named = ["".join(groups) for groups in found]
        home = env.get("HOME", "")
        paths = [file.parent / (home + name[1:] if name[:2] == "~/" else name) for name in named]
        # A repository's own files are replaced, not hidden.
        if file.name not in ("config", "config.worktree") or not (file.parent / "HEAD").exists():
            paths.append(file)
        yield from filter(os.path.isfile, paths)


def _submodules(modules: Path) -> Iterator[Path]:
    for folder, names, files in os.walk(modules):
        if "HEAD" in files and "config" in files:
            yield Path(folder)
            names[:] = [name for name in names if name == "modules"]


def _alternates(objects: Path) -> list[Path]:
    file = objects / "info" / "alternates"
    lines = os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
    return [objects / line for line in lines if line and not line.startswith("#")]
