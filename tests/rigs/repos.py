"""Real git repositories: a seeded one, its bare origin, and clones as a CI job gets them."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

Files = Mapping[str, str | bytes | None]

IDENTITY = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")


def git(folder: Path, *arguments: str | Path) -> str:
    """Run git in `folder`, and return its output without the final newline."""
    done = subprocess.run(
        ["git", *IDENTITY, "-c", "maintenance.auto=false", *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"git {arguments} failed in {folder}: {done.stderr}"
    return done.stdout.removesuffix("\n")


def write(folder: Path, files: Files) -> None:
    """Write files, with their folders. None deletes one, and a script is made executable."""
    for name, content in files.items():
        path = folder / name
        if content is None:
            path.unlink()
            continue
        data = content.encode() if isinstance(content, str) else content
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)


def commit(repo: Path, files: Files, message: str = "Change files") -> str:
    """Write files, commit all that is in the working tree, and return the commit's id."""
    write(repo, files)
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(repo, "rev-parse", "HEAD")


def bare_origin(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    git(path, "init", "--quiet", "--bare", "--initial-branch=main")
    with (path / "config").open("a") as config:
        config.write("[receive]\nautogc = false\n")  # It would start a process after each push.
    return path


def seeded_repo(path: Path, files: Files | None = None, origin: Path | str | None = None) -> Path:
    """A repository with one commit on main, pushed to `origin` if there is one."""
    path.mkdir(parents=True, exist_ok=True)
    git(path, "init", "--quiet", "--initial-branch=main")
    commit(path, files or {"README.md": "A project.\n"}, "Start")
    if origin:
        git(path, "remote", "add", "origin", url(origin))
        git(path, "push", "--quiet", "--set-upstream", "origin", "main")
    return path


def shallow_clone(origin: Path | str, path: Path, branch: str = "main") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    git(path.parent, "clone", "--quiet", "--depth=1", f"--branch={branch}", url(origin), path)
    return path


def url(origin: Path | str) -> str:
    """Return origin as a URL, since git ignores --depth for a plain path."""
    return origin.as_uri() if isinstance(origin, Path) else origin
