"""Reading LFS objects from an origin that is a folder.

There git-lfs takes Baton's settings for origin's, and looks for origin's objects in this clone.
"""

import os
from pathlib import Path
from urllib.parse import unquote

from runner.git.client import joined
from runner.workspace.repository import Repository


def refer_to_origin(repository: Repository, git_dir: Path) -> None:
    """Name origin to git-lfs as a reference repository of one of Baton's own git directories.

    Git itself does not read this file, since it finds objects through GIT_COMMON_DIR.
    """
    url = repository.origin.url
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    folder = repository.root / os.path.expanduser(path)  # noqa: PTH111 (it never raises)
    for origin in (folder / ".git", folder, Path(f"{folder}.git")) if url else ():
        if os.path.isdir(origin / "lfs/objects"):  # noqa: PTH112 (nor does this)
            (git_dir / "objects/info").mkdir(parents=True)
            alternates = joined([str(origin.resolve() / "objects")], "\n")
            (git_dir / "objects/info/alternates").write_bytes(alternates)
            return
