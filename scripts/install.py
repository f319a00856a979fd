"""Install Baton and its locked dependencies into a private environment, and print that folder.

    python3 -I install.py [WHEEL]

Without a wheel, it installs the checkout that holds this file. An environment is named after its
contents, so a runner that keeps its cache (BATON_INSTALL_CACHE) installs each version once.

This runs on whatever Python the job has, from 3.8 on, with only the standard library.
"""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOCKS = ROOT / "requirements"
OLDEST_PYTHON = (3, 11)

# Only pip and uv settings about package sources are kept. The rest, such as constraints or a Python
# version, are meant for the job's own project.
SOURCE_SETTINGS = (
    "INDEX FIND_LINKS OFFLINE CERT TLS TRUSTED_HOST INSECURE_HOST PROXY TIMEOUT RETRIES KEYRING "
    "CONFIG_FILE MIRROR DOWNLOADS"
)


def cache_folder() -> Path:
    chosen = os.environ.get("BATON_INSTALL_CACHE")
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "baton/install"
    return Path(chosen or default).resolve()


def installer_environment() -> dict[str, str]:
    """Return the job's variables, with package sources copied between pip's and uv's settings."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PIP_", "UV_", "PYTHON"))
        or any(word in name for word in SOURCE_SETTINGS.split())
    }
    links = env.pop("PIP_FIND_LINKS", "").split() + env.pop("UV_FIND_LINKS", "").split(",")
    urls = [link if "://" in link else Path(link).resolve().as_uri() for link in links if link]
    if urls:
        env.update(PIP_FIND_LINKS=" ".join(urls), UV_FIND_LINKS=",".join(urls))
    index = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL") or env.get("PIP_INDEX_URL")
    if index:
        env.update(PIP_INDEX_URL=index, UV_DEFAULT_INDEX=index)
    if env.get("PIP_CERT"):
        env.setdefault("SSL_CERT_FILE", env["PIP_CERT"])
    env.update(UV_CACHE_DIR=str(cache_folder() / "downloads"), PIP_ROOT_USER_ACTION="ignore")
    return env


def index_options() -> list[str]:
    names = ("PIP_NO_INDEX", "UV_NO_INDEX", "UV_OFFLINE")
    offline = any(os.environ.get(name, "").lower() in ("1", "true", "yes", "on") for name in names)
    return ["--no-index"] if offline else []


def run(*command: str | Path) -> None:
    # Run outside the checkout, where uv would read the project's settings.
    subprocess.run(command, cwd="/", env=installer_environment(), stdout=sys.stderr, check=True)


def cached_folder(kind: str, root: Path, files: list[Path]) -> Path:
    digest = hashlib.sha256(f"{sys.executable} {sys.version}".encode())
    for file in files:
        digest.update(bytes(file.relative_to(root)) + hashlib.sha256(file.read_bytes()).digest())
    return cache_folder() / f"{kind}-{digest.hexdigest()[:16]}"


@contextmanager
def building(folder: Path) -> Iterator[bool]:
    """Lock the folder against other jobs, and yield whether it still has to be built."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    complete = folder / ".complete"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        needed = not complete.exists()
        if needed:
            shutil.rmtree(folder, ignore_errors=True)
        yield needed
        complete.touch()


def pinned_uv() -> Path:
    lock = LOCKS / "uv.txt"
    folder = cached_folder("uv", LOCKS, [lock])
    with building(folder) as needed:
        if needed:
            python = Path(sys.executable)
            if not importlib.util.find_spec("pip"):
                run(python, "-I", "-m", "venv", folder / "pip")
                python = folder / "pip/bin/python"
            pip = ["-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            run(python, *pip, *index_options(), "--require-hashes", "-r", lock, "--target", folder)
    return folder / "bin/uv"


def source_files() -> list[Path]:
    folders = ("runner", "providers", "scripts", "requirements")
    found = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    sources = sorted(path for path in found if path.is_file() and path.suffix != ".pyc")
    return [ROOT / "pyproject.toml", *sources]


def build_wheel(uv: Path, python: Path, folder: Path) -> Path:
    locked = ["--require-hashes", "--build-constraints", str(LOCKS / "build.txt"), *index_options()]
    run(uv, "build", "--quiet", "--wheel", "--python", python, *locked, "-o", folder, ROOT)
    return next(folder.glob("*.whl"))


def install(wheel: Path | None) -> Path:
    root, files = (wheel.parent, [wheel]) if wheel else (ROOT, source_files())
    folder = cached_folder("baton", root, files)
    with building(folder) as needed, tempfile.TemporaryDirectory() as scratch:
        if needed:
            uv, python = pinned_uv(), folder / "bin/python"
            # If the job's Python is too old, uv finds or fetches another.
            base = sys.executable if sys.version_info >= OLDEST_PYTHON else ">=3.11"
            run(uv, "venv", "--quiet", "--no-project", "--python", base, folder)
            add = ["pip", "install", "--quiet", "--python", str(python), *index_options()]
            run(uv, *add, "--require-hashes", "-r", LOCKS / "runtime.txt")
            run(uv, *add, "--no-deps", wheel or build_wheel(uv, python, Path(scratch)))
    return folder


def main() -> None:
    try:
        print(install(Path(sys.argv[1]).resolve() if sys.argv[1:] else None))
    except subprocess.CalledProcessError:
        sys.exit(
            "baton: the install failed, as shown above. It needs python3 with pip or venv, and a "
            "package index (PIP_INDEX_URL) or a folder of wheels (PIP_FIND_LINKS, PIP_NO_INDEX=1)."
        )
    except OSError as error:
        sys.exit(f"baton: the install failed: {error}. BATON_INSTALL_CACHE sets where it goes.")


if __name__ == "__main__":
    main()
