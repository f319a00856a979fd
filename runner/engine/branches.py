"""The names that the engine gives to branches and attempts."""

import hashlib
import re

RUN_ID = re.compile(r"r[0-9a-f]{12}")
COMMIT = re.compile(r"[0-9A-Za-z]{1,64}")  # never an option or a refspec to git

_PLAIN = re.compile(r"[a-z0-9_.-]{1,120}")
_KEPT_BYTES = 100  # a ref's parts are file names, of at most 255 bytes


def branch_name(run: str, path: str, number: int) -> str:
    # A step is a fan-out or a workflow, never both, so `a[0]` and `a.0` cannot meet in one run.
    name = path.replace("[", ".").replace("]", "")
    if not _PLAIN.fullmatch(name) or name.endswith(".lock"):
        # The digest keeps names apart where the file system folds case or normalises letters.
        readable = re.sub(r"[^\w.-]", "_", name).encode()[:_KEPT_BYTES].decode(errors="ignore")
        name = f"{readable}@{_digest(path)}"
    return f"baton/{run}/{name}/p{number}"


def attempt_id(run: str, path: str, number: int, count: int) -> str:
    """Unique without a shared counter, so that shards can make them apart."""
    return f"a{_digest(f'{run} {path} {number}')}-{count}"


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(), digest_size=7).hexdigest()
