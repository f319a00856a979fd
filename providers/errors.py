"""The one error that leaves this package."""

from enum import Enum, auto


class ForgeErrorKind(Enum):
    """What callers branch on. `Api.classify` decides it once, from the forge's response."""

    UNAUTHORIZED = auto()  # The token is wrong, revoked or expired.
    NOT_FOUND = auto()
    ALREADY_EXISTS = auto()
    UNKNOWN_BRANCH = auto()  # It is missing, or was pushed a moment ago. The call had no effect.
    NOT_FOR_APPS = auto()  # An app's token may not make this call.
    OTHER = auto()


class ProviderError(Exception):
    """What went wrong, in the forge's words where it gave any, and what to do about it."""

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
