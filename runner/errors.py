"""Error codes, exit statuses, and `BatonError`, the base class of user-facing errors."""

from enum import IntEnum, StrEnum, auto


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2
    UNFINISHED = 3
    SIGNALLED = 128  # plus the signal's number


class Code(StrEnum):
    # A command was refused.
    INVALID_USAGE = auto()
    INVALID_CONFIG = auto()
    INVALID_INPUTS = auto()
    INVALID_JSON = auto()
    WORKFLOW_INVALID = auto()
    WORKFLOW_NOT_FOUND = auto()
    RUN_NOT_FOUND = auto()
    RUN_UNREADABLE = auto()
    STEP_NOT_FOUND = auto()
    DRIVER_RUNNING = auto()
    NESTED_WORKFLOW = auto()
    ALIAS_CONFLICT = auto()
    INVOKE_DENIED = auto()
    CONFIRM_NEEDED = auto()
    UNATTENDED_DENIED = auto()
    UNATTENDED_UNSANDBOXED = auto()
    REQUIREMENT_UNMET = auto()
    DAILY_BUDGET_EXCEEDED = auto()
    KEYRING_UNAVAILABLE = auto()
    LOCAL_CHANGES = auto()
    GIT_FAILED = auto()
    SYSTEM_ERROR = auto()
    INTERNAL_ERROR = auto()

    # A report or a control was refused.
    REPEATED_REPORT = auto()
    LEASE_CANCELLED = auto()
    STALE_REVISION = auto()
    WRONG_ATTEMPT = auto()
    WRONG_DRIVER = auto()
    INVALID_REPORT = auto()
    REPEATED_RESPONSE = auto()
    INVALID_RESPONSE = auto()
    AGENT_IN_PATH = auto()
    INVALID_STATE = auto()

    # A CI job was refused, or had to stop.
    STATE_DIVERGED = auto()
    HANDOFF_UNTRUSTED = auto()
    RUN_CLAIMED = auto()
    CLAIM_LOST = auto()
    ACTOR_REFUSED = auto()
    PLATFORM_FAILED = auto()

    # A step, or the run, stopped.
    COMMAND_FAILED = auto()
    INVALID_OUTPUT = auto()
    INVALID_TEMPLATE = auto()
    INVALID_ITEMS = auto()
    ITEM_CYCLE = auto()
    LOOP_EXHAUSTED = auto()
    FAILED_END = auto()
    CANCELLED = auto()
    INTERRUPTED = auto()
    TIMEOUT = auto()
    BUDGET_EXCEEDED = auto()
    BUDGET_UNMEASURED = auto()
    MAX_TURNS = auto()
    TOOL_FAILED = auto()
    MCP_FAILED = auto()
    MODEL_UNAVAILABLE = auto()
    QUOTA = auto()
    ENV_CONFLICT = auto()
    ENV_TOO_LARGE = auto()
    MISSING_ENV = auto()
    MASKED_OUTPUT = auto()
    MISSING_ARTIFACT = auto()
    SETUP_FAILED = auto()
    SETUP_DIRTY = auto()
    SETUP_SECRET = auto()
    SANDBOX_FAILED = auto()
    READ_ONLY_DIRTY = auto()
    WORKSPACE_BASE = auto()
    MERGE_CONFLICT = auto()
    SECRET_IN_COMMIT = auto()
    COMMIT_FAILED = auto()
    PROTECTED_PATH = auto()
    DELIVERY_FAILED = auto()
    READ_FAILED = auto()
    POST_FAILED = auto()
    POST_REFUSED = auto()
    FORK_CODE = auto()

    # A scorer gave no label. It may also give one of the codes above.
    NOT_JUDGED = auto()
    NO_SANDBOX = auto()
    CHECK_NOT_RUN = auto()
    UNFINISHED = auto()


class BatonError(Exception):
    """An error that the user can act on. The message says what went wrong and what to do next.

    Never branch on the message: use `code`, the class or `root_cause`.
    """

    def __init__(self, code: Code, message: str, *, cause: Exception | None = None) -> None:
        """Pass `cause` when this error only rewords another one.

        If the cause is an outage, such as a full disk, the driver stops without failing the step.
        Omit it to fail the step regardless of the underlying error.
        """
        super().__init__(message)
        self.code = code
        self.message = message
        self._cause: Exception | None = cause.root_cause if isinstance(cause, BatonError) else cause

    @property
    def root_cause(self) -> Exception:
        """The innermost error in the chain of `cause` arguments, or this error if it has none."""
        return self._cause or self


def check_format(what: object, found: int, newest: int, code: Code = Code.RUN_UNREADABLE) -> None:
    """Raise if a newer Baton wrote the data. `what` names the data, usually by its path."""
    if found > newest:
        raise unknown_format(what, found, newest, code)


def unknown_format(
    what: object, found: object, newest: object, code: Code = Code.RUN_UNREADABLE
) -> BatonError:
    """Return the error for stored data in a format that this Baton cannot read."""
    message = f"{what} has format {found}, and this Baton reads up to format {newest}."
    return BatonError(code, f"{message} It was left as it is. Upgrade Baton.")
