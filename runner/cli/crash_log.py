"""Write a crash log after an internal error, for use in a bug report."""

import platform
import subprocess
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from tempfile import NamedTemporaryFile

from runner import __version__
from runner.store.home import make_home

MAX_LOGS = 20
_LIBRARIES = ("pydantic", "PyYAML", "PyGithub", "python-gitlab", "requests", "keyring", "rich")


def crash_report(error: Exception, arguments: Sequence[str], env: Mapping[str, str]) -> str:
    """Return the versions, the command line and the traceback. The caller must mask the text."""
    git = "unknown"
    with suppress(OSError, subprocess.SubprocessError):
        git = subprocess.check_output(["git", "--version"], env=env, text=True, timeout=5).strip()
    lines = [f"Baton: {__version__}", f"Python: {platform.python_version()}", f"Git: {git}"]
    lines.append(f"Platform: {platform.platform()}")
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            lines.append(f"{name}: {metadata.version(name)}")
    # The arguments are not quoted, because quoting could hide a secret from the masker.
    lines += ["", f"Command: baton {' '.join(arguments)}", ""]
    return "\n".join([*lines, "".join(traceback.format_exception(error))])


def write_crash_log(report: str, env: Mapping[str, str]) -> str:
    """Write the report to a private file, remove the oldest logs, and return the file's path."""
    folder = make_home(env) / "crash-logs"
    folder.mkdir(mode=0o700, exist_ok=True)
    for old in sorted(folder.glob("*.log"), reverse=True)[MAX_LOGS - 1 :]:
        old.unlink(missing_ok=True)
    now = time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime())
    with NamedTemporaryFile(dir=folder, prefix=now, suffix=".log", delete=False) as file:
        file.write(report.encode(errors="replace"))
    return file.name
