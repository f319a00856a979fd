"""Writes the shell of an agent that shares its sandbox with a login.

It starts bash in a second sandbox inside the first. That one lacks the login's files, and the
kernel keeps it from the environment and memory of the processes outside it, such as the agent.
"""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from runner.sandbox.policy import Policy


def write(policy: Policy, prefix: str) -> Path:
    """Write the shell, and return its folder. `prefix` confines the command that follows it."""
    private, shell = policy.private, policy.private_shell
    assert private
    assert shell
    folders = [each for each in policy.env.get("PATH", "").split(":") if each.startswith("/")]
    bash = shutil.which("bash", path=":".join(["/bin", *folders])) or "/bin/sh"
    # Before bash starts, since /proc shows a process's first environment, whatever it unsets.
    names = " ".join(filter(str.isidentifier, private.variables))
    shell.parent.mkdir(exist_ok=True)
    shell.write_text(f'#!/bin/sh\nunset {names}\nexec {prefix} {shlex.quote(bash)} "$@"\n')
    shell.chmod(0o700)
    return shell.parent


def bubblewrap_prefix(options: Sequence[str], private: Sequence[Path]) -> str:
    """It keeps the first sandbox's processes, so that a command can stop an earlier one's."""
    argv = [*options, "--unshare-user", "--dev-bind", "/", "/"]
    paths = {path.resolve() for path in private}
    for path in sorted(path for path in paths if paths.isdisjoint(path.parents)):
        if path.is_dir():
            argv += "--tmpfs", str(path), "--remount-ro", str(path)
        elif path.exists():
            argv += "--ro-bind", "/dev/null", str(path)
    return shlex.join([*argv, "--"])
