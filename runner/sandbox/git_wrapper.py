"""Git under Landlock, which can close a repository's configuration but not replace it.

Git stops at a configuration that it cannot read. So each git folder gets a stand-in with the
harmless settings, and git is led there.
"""

import os
import shlex
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

from runner.fs.atomic import write_atomic
from runner.git.config import config_text
from runner.process.spawn import find
from runner.sandbox.files import View
from runner.sandbox.policy import Policy
from runner.sandbox.repository import GitFolder

# Finds the working tree as git would. GIT_DIR for the whole step would capture every other
# repository too, such as those that a test suite makes.
_WRAPPER = """#!/bin/sh
top=$(
  while [ $# -gt 0 ]; do
    case $1 in
      -C) CDPATH= cd -- "$2" || exit; shift ;;
      -c) shift ;;
      --git-dir* | --bare | init | clone) exit ;;
      -*) ;;
      *) break ;;
    esac
    [ $# -eq 0 ] || shift
  done 2>/dev/null
  cd -P . && until [ -e .git ] || [ "$PWD" = / ]; do cd .. || exit; done
  pwd
)
[ -n "${{GIT_DIR-}}" ] || case $top in
{cases}esac
exec {git} "$@"
"""


def stand_in_for_git(view: View, policy: Policy, place: Path, stack: AsyncExitStack) -> Path | None:
    """Build the stand-ins in `place`. Gives a folder to put first on PATH, if one is needed."""
    stand_ins = {each.path: place / str(at) for at, each in enumerate(view.git_folders)}
    # Git would start in each submodule by itself, past the wrapper, to look for changes.
    has_submodules = sum(each.work_tree is not None for each in view.git_folders) > 1
    cases = ""
    for folder in view.git_folders:
        stand_in = stand_ins[folder.path]
        _build(folder, stand_in, stand_ins[folder.common], has_submodules)
        if folder.work_tree is None:
            continue
        if policy.home and folder.work_tree == policy.folder.resolve():
            # In Baton's own worktree the link can lead there, for libraries as well as for git.
            link = folder.work_tree / ".git"
            view.mounts.show([link], writable=True)
            stack.callback(_restore, link, link.read_bytes())
            write_atomic(link, b"gitdir: " + bytes(stand_in) + b"\n")
        else:
            top, git_dir = shlex.quote(str(folder.work_tree)), shlex.quote(str(stand_in))
            cases += f"  {top}) export GIT_DIR={git_dir} GIT_WORK_TREE={top} ;;\n"
    view.mounts.show([place])
    if not (cases and (git := find("git", policy.env.get("PATH", os.defpath)))):
        return None
    wrapper = place / "bin/git"
    wrapper.parent.mkdir()
    wrapper.write_bytes(os.fsencode(_WRAPPER.format(cases=cases, git=shlex.quote(git))))
    wrapper.chmod(0o755)
    return wrapper.parent


def _restore(link: Path, content: bytes) -> None:
    link.parent.chmod(link.parent.stat().st_mode | 0o700)  # the step may have closed it
    write_atomic(link, content)


def _build(folder: GitFolder, stand_in: Path, common: Path, has_submodules: bool) -> None:
    stand_in.mkdir(parents=True)
    for path in folder.shown:
        target = stand_in / path.relative_to(folder.path)
        target.parent.mkdir(exist_ok=True)
        if path.is_dir():
            target.symlink_to(path)
        else:  # a rule holds for one inode, and git replaces these files as it works
            shutil.copy2(path, target)
    if common != stand_in:
        write_atomic(stand_in / "commondir", bytes(common) + b"\n")
    for name, settings in folder.settings.items():
        kept = [pair for pair in settings if pair[0] != "core.worktree"]
        kept += [("diff.ignoresubmodules", "dirty")] * has_submodules
        write_atomic(stand_in / name, config_text(kept))
