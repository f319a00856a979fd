"""The one error that leaves this package."""


class ProviderError(Exception):
    """What went wrong, in the platform's words where it gave any, and what to do about it."""

    def __init__(self, reason: str, hint: str, status: int | None = None) -> None:
        super().__init__(f"{reason.rstrip('.')}. {hint}")
        self.reason = reason
        self.hint = hint
        self.status = status  # The HTTP status, if the platform answered.
