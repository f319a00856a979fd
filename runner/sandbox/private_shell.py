"""Writes the shell of an agent that shares its sandbox with a login.

It starts bash in a second sandbox inside the first. That one lacks the login's files, and the
kernel keeps it from the environment and memory of the processes outside it, such as the agent.
"""

import json
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from runner.sandbox import launcher
from runner.sandbox.policy import Policy

# A process cannot look into one that has a capability that it lacks. This one only keeps setuid
# bits, which a sandbox ignores.
AGENTS_CAPABILITY = "CAP_FSETID"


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


def launcher_prefix(plan: launcher.LaunchPlan, scratch: Path) -> tuple[str, list[Path]]:
    """Return a prefix that applies the plan, and the files that it needs."""
    file = scratch / "shell.json"
    file.write_text(json.dumps(plan))
    argv = [str(Path(sys.executable).resolve()), "-I", "-S", launcher.__file__, str(file), "."]
    return shlex.join(argv), [file, *map(Path, (launcher.__file__, *plan["libraries"]))]


def root_prefix(scratch: Path, kept: Sequence[str]) -> tuple[str, list[Path]]:
    """Only drop a capability. In a user namespace, root could not unpack another user's files."""
    plan = launcher.LaunchPlan(
        libraries=[], abi=0, grants=None, rules=[], capabilities=kept, replaced=[], variables={}
    )
    return launcher_prefix(plan, scratch)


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
