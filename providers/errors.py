"""The only exception that this package raises to its callers, and its kinds."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto


class ForgeErrorKind(Enum):
    """The cases that callers handle. `Api.classify` picks one from the forge's response."""

    UNAUTHORIZED = auto()  # The token is wrong, revoked or expired.
    NOT_FOUND = auto()
    ALREADY_EXISTS = auto()
    UNKNOWN_BRANCH = auto()  # Missing, or pushed a moment ago. The call had no effect.
    NOT_FOR_APPS = auto()  # An app's token may not make this call.
    OTHER = auto()


class ProviderError(Exception):
    """A failure with a reason, which quotes the forge if possible, and a hint on how to fix it."""

    def __init__(
        self,
        reason: str,
        hint: str,
        status: int | None = None,
        kind: ForgeErrorKind = ForgeErrorKind.OTHER,
    ) -> None:
        super().__init__(f"{reason.rstrip('.')}. {hint}")
        self.reason = reason
        self.hint = hint
        self.status = status  # The HTTP status, if the forge answered.
        self.kind = kind


@contextmanager
def ignoring_not_found() -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        if error.kind is not ForgeErrorKind.NOT_FOUND:
            raise
