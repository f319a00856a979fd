"""Atomic file writes: a reader sees the old content or the new content, never a partial file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.fs.files import remove


@contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    A file with a single writer can use a fixed `draft_name`, so that crashes leave at most one.
    """
    draft = path.with_name(draft_name or f".baton-draft-{os.urandom(6).hex()}")
    remove(draft)
    try:
        yield draft
        draft.replace(path)
    except BaseException:
        remove(draft)
        raise


def write_atomic(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, replacing any symlink or folder there."""
    if not path.is_symlink() and path.is_file() and path.read_bytes() == content:
        return
    with replacing(path) as draft:
        draft.write_bytes(content)
        if path.is_dir():
            remove(path)
