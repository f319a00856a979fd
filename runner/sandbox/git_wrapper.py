"""Makes git work under Landlock, which can deny access to a git config but cannot replace it.

Git fails on a config that it cannot read. So each git directory gets a substitute that has only the
safe settings, and git is redirected to it.
"""

import os
import shlex
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

from runner.fs.files import write_atomic
from runner.git.config import config_text
from runner.process.supervise import find
from runner.sandbox.policy import Policy
from runner.sandbox.repository import GitFolder
from runner.sandbox.visible_paths import FileView

# Finds the working tree as git does. Setting GIT_DIR for the whole step would also redirect other
# repositories, such as those that a test suite creates.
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


def redirect_git(view: FileView, policy: Policy, root: Path, stack: AsyncExitStack) -> Path | None:
    """Build the substitutes in `root`. Return a folder to prepend to PATH, if one is needed."""
    substitutes = {each.path: root / str(index) for index, each in enumerate(view.git_folders)}
    # To look for changes, git runs itself in each submodule, which bypasses the wrapper.
    has_submodules = sum(each.work_tree is not None for each in view.git_folders) > 1
    cases = ""
    for folder in view.git_folders:
        substitute = substitutes[folder.path]
        _populate(folder, substitute, substitutes[folder.common], has_submodules)
        if folder.work_tree is None:
            continue
        if policy.home and folder.work_tree == policy.folder.resolve():
            # In Baton's own worktree, redirect the .git file. That also works for git libraries.
            git_file = folder.work_tree / ".git"
            view.mounts.show([git_file], writable=True)
            stack.callback(_restore_git_file, git_file, git_file.read_bytes())
            write_atomic(git_file, b"gitdir: " + bytes(substitute) + b"\n")
        else:
            top, git_dir = shlex.quote(str(folder.work_tree)), shlex.quote(str(substitute))
            cases += f"  {top}) export GIT_DIR={git_dir} GIT_WORK_TREE={top} ;;\n"
    view.mounts.show([root])
    if not (cases and (git := find("git", policy.env.get("PATH", os.defpath)))):
        return None
    wrapper = root / "bin/git"
    wrapper.parent.mkdir()
    wrapper.write_bytes(os.fsencode(_WRAPPER.format(cases=cases, git=shlex.quote(git))))
    wrapper.chmod(0o755)
    return wrapper.parent


def _restore_git_file(git_file: Path, content: bytes) -> None:
    folder = git_file.parent
    folder.chmod(folder.stat().st_mode | 0o700)  # the step may have removed access
    write_atomic(git_file, content)


def _populate(folder: GitFolder, substitute: Path, common: Path, has_submodules: bool) -> None:
    substitute.mkdir(parents=True)
    for path in folder.shown:
        target = substitute / path.relative_to(folder.path)
        target.parent.mkdir(exist_ok=True)
        if path.is_dir():
            target.symlink_to(path)
        else:  # a Landlock rule applies to one inode, and git replaces these files
            shutil.copy2(path, target)
    if common != substitute:
        write_atomic(substitute / "commondir", bytes(common) + b"\n")
    for name, settings in folder.settings.items():
        kept = [pair for pair in settings if pair[0] != "core.worktree"]
        kept += [("diff.ignoresubmodules", "dirty")] * has_submodules
        write_atomic(substitute / name, config_text(kept))
