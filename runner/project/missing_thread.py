"""Tell a thread that is gone from one that the token may not see. Both are "not found"."""

from collections.abc import Callable
from typing import TypeVar

from providers.errors import ForgeErrorKind, ProviderError
from providers.forge import Forge
from providers.job import Thread
from providers.threads import ThreadQuery

T = TypeVar("T")


def unless_gone(api: Forge, thread: Thread, read: Callable[[], T]) -> T | None:
    """Return what `read` gives, or None if the thread is gone for good. It blocks."""
    if (found := _unless_missing(read)) is not None:
        return found
    next(api.reader.search(ThreadQuery(thread.kind, "all")), None)  # raises without access
    return _unless_missing(read)  # access may have come back in between


def _unless_missing(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except ProviderError as error:
        if error.kind is not ForgeErrorKind.NOT_FOUND:
            raise
        return None
