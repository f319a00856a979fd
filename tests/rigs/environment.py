"""A clean environment for tests, without the developer's or the CI's settings."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from platformdirs import user_cache_path

from tests.rigs.tools import AGENT_CLIS, MACHINE_PATH, TOOLS

CACHE = user_cache_path("baton-tests")


def search_path(scratch: Path) -> str:
    """Return a PATH that starts with the tests' Python and has no agent CLI on it."""
    folders = [Path(sys.executable).parent, *map(Path, MACHINE_PATH.split(os.pathsep))]
    if (TOOLS / "node").is_dir():
        folders.insert(1, TOOLS / "node/bin")
    usable = [f for f in dict.fromkeys(folders) if f.is_absolute() and os.access(f, os.R_OK)]
    return os.pathsep.join(
        str(_without_agents(folder, scratch / str(index))) for index, folder in enumerate(usable)
    )


def _without_agents(folder: Path, mirror: Path) -> Path:
    if not any((folder / name).exists() for name in AGENT_CLIS):
        return folder
    mirror.mkdir(parents=True)
    for program in folder.iterdir():
        if program.name not in AGENT_CLIS:
            (mirror / program.name).symlink_to(program)
    return mirror


def clean_environment(home: Path, path: str) -> dict[str, str]:
    """Return the complete environment of a user whose home is `home`."""
    return {
        "PATH": path,
        "HOME": str(home),
        "BATON_HOME": str(home / "baton"),
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
        "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"),
    }


@contextmanager
def only(variables: Mapping[str, str]) -> Iterator[None]:
    """Replace this process's environment, keeping only pytest's own variables."""
    own = {name: value for name, value in os.environ.items() if name.startswith("PYTEST_")}
    with patch.dict(os.environ, {**own, **variables}, clear=True):
        yield
