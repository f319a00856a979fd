"""Build branch names and attempt ids, and validate run and commit ids."""

import hashlib
import re

RUN_ID = re.compile(r"r[0-9a-f]{12}")
COMMIT = re.compile(r"[0-9A-Za-z]{1,64}")  # git cannot mistake this for an option or a refspec

_PLAIN = re.compile(r"[a-z0-9_.-]{1,120}")
_KEPT_BYTES = 100  # each component of a ref is a file name, of at most 255 bytes


def branch_name(run: str, path: str, number: int) -> str:
    # A step's children are items or steps, never both, so `a[0]` and `a.0` cannot collide.
    name = path.replace("[", ".").replace("]", "")
    if not _PLAIN.fullmatch(name) or name.endswith(".lock"):
        # The digest keeps names distinct on file systems that fold case or normalise Unicode.
        readable = re.sub(r"[^\w.-]", "_", name).encode()[:_KEPT_BYTES].decode(errors="ignore")
        name = f"{readable}@{_digest(path)}"
    return f"baton/{run}/{name}/p{number}"


def attempt_id(run: str, path: str, number: int, count: int) -> str:
    """Return an id that is unique without a shared counter, so shards need not coordinate."""
    return f"a{_digest(f'{run} {path} {number}')}-{count}"


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(), digest_size=7).hexdigest()
