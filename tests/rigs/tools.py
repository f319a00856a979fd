"""Find the real programs and files that `.ci/install-tools` and `make test` put in place."""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
AGENT_CLIS = frozenset({"claude", "codex", "opencode", "gemini", "copilot"})
# Taken only from .tools/, since a developer's install may be signed in or of another version.
OWN_COPY_ONLY = AGENT_CLIS | {"act", "gitlab-ci-local", "gitea"}

# Read on import, before any test's environment is cleaned.
IN_CI = os.environ.get("CI") == "true"
MACHINE_PATH = os.environ.get("PATH", os.defpath)


def unavailable(reason: str) -> NoReturn:
    """Skip the test on a laptop. In CI, where everything must run, fail it."""
    if IN_CI:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(name: str) -> Path:
    """Return the path of a program, or call `unavailable` if it is missing."""
    folders = [TOOLS / "bin"]
    if name not in OWN_COPY_ONLY:
        folders += [Path(sys.executable).parent, MACHINE_PATH, "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if not found:
        unavailable(f"{name} is not installed: run .ci/install-tools")
    return Path(found)


def agent_variables(name: str, path: str) -> dict[str, str]:
    """Put an agent on `path`. Copilot CLI would unpack 235 MB into each test's home."""
    cache = str(TOOLS / "cache")
    return {"PATH": f"{need(name).parent}{os.pathsep}{path}", "COPILOT_PKG_CACHE_HOME": cache}


def need_file(name: str) -> Path:
    """Return the path of a file in .tools/share, such as `api.github.com.json`."""
    path = TOOLS / "share" / name
    if not path.exists():
        unavailable(f"{name} is not installed: run .ci/install-tools")
    return path


def need_wheels() -> Path:
    """Return the folder of the wheels that are needed to build and install Baton."""
    folder = TOOLS / "wheels"
    if not (folder / ".complete").exists():
        unavailable("the wheels are not downloaded: run make wheels")
    return folder
