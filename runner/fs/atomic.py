"""Atomic writes: a reader sees a file's old content or its new content, and never half."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.fs.files import remove


@contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[Path]:
    """Yield a path for a draft, which replaces `path` if the block ends without an error.

    A file with only one writer can have a fixed `draft_name`, so that crashes leave no pile.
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
    """Make `path` a file with this content. A symlink or a folder there is replaced."""
    if not path.is_symlink() and path.is_file() and path.read_bytes() == content:
        return
    with replacing(path) as draft:
        draft.write_bytes(content)
        if path.is_dir():
            remove(path)
