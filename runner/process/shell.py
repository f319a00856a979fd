"""Builds the shell command line for commands, setup and custom tools."""

import os
import signal
from collections.abc import Mapping

from runner.language.shell_syntax import scan_script
from runner.process.supervise import find

# Prepended without a newline, so that the shell's error messages keep their line numbers.
_SH_PIPEFAIL = (
    "(set -o pipefail) 2>/dev/null || { echo 'baton: this command has a pipe, and sh here has no "
    "pipefail, so a failure in it would go unseen. Install bash.' >&2; exit 2; }; set -o pipefail; "
)


def shell(script: str, env: Mapping[str, str], *, pipefail: bool = True) -> list[str]:
    """Return the argv that runs a script with bash, or with sh if bash is not installed."""
    if bash := find("bash", env.get("PATH", os.defpath)) or find("bash", os.defpath):
        return [bash, "-e", *(["-o", "pipefail"] if pipefail else []), "-c", script]
    return [
        "/bin/sh",
        "-e",
        "-c",
        _SH_PIPEFAIL * (pipefail and scan_script(script).has_pipe) + script,
    ]


def describe_exit(status: int) -> str:
    """Describe an exit status, as a phrase to follow the script's name."""
    if status == 128 + signal.SIGPIPE:
        return (
            f"exited with status {status}: a program wrote to a pipe whose reader, such as `head` "
            "or `grep -q`, had left, and pipefail counts that. Read it all, as `sed -n 1p` and "
            "`grep >/dev/null` do, or start with `set +o pipefail`"
        )
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
