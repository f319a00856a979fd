"""Set git's `safe.directory` in a container job, where another user owns the checkout."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from runner.git.client import Git, config_env, error_output
from runner.git.config import settings_in
from runner.git.errors import LocalFailure, classify_local


async def trust_checkout(
    cwd: Path, workspace: Path | None, env: Mapping[str, str]
) -> dict[str, str]:
    """Return the environment variables that let git use the checkout and its submodules.

    Only a checkout inside the job's `workspace` is trusted, since the runner put it there.
    """
    if workspace is None:
        return {}
    cwd, workspace = cwd.resolve(), workspace.resolve()
    inside = (each for each in (cwd, *cwd.parents) if each.is_relative_to(workspace))
    root = next((each for each in inside if (each / ".git").exists()), None)
    if root is None or {root.stat().st_uid, (root / ".git").stat().st_uid} == {os.geteuid()}:
        return {}
    outside = Git(Path("/"), env)
    # Cloning from the checkout checks the path of its .git folder, so list that too.
    folders = [*map(str, await _with_submodules(outside, root)), str(root / ".git")]
    variables = config_env(env, [("safe.directory", folder) for folder in folders])
    probe = await Git(root, {**env, **variables}).attempt("rev-parse", "--git-dir")
    if probe.returncode and classify_local(error_output(probe)) is LocalFailure.UNSAFE_DIRECTORY:
        for folder in folders:  # before 2.38, git reads this setting only from the user's file
            await outside.attempt("config", "--global", "--add", "safe.directory", folder)
    return variables


async def _with_submodules(git: Git, root: Path) -> list[Path]:
    found, file = [root], root / ".gitmodules"
    if file.is_file():
        settings = await settings_in(git, file)
        for path in (value for key, value in settings if re.fullmatch(r"submodule\..*\.path", key)):
            folder = (root / path).resolve()
            if root in folder.parents and (folder / ".git").exists():
                found += await _with_submodules(git, folder)
    return found
