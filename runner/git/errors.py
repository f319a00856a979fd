"""Typed git errors, and their classification. Only this module interprets git's error messages."""

import re
from enum import Enum, auto

from providers.registry import join_for_all_forges
from runner.errors import BatonError, Code


class LocalFailure(Enum):
    """What went wrong on this machine."""

    CANNOT_WRITE = auto()  # most likely the disk is full
    NO_REPOSITORY = auto()  # the folder is not inside a worktree
    UNSAFE_DIRECTORY = auto()  # the repository belongs to another user


class FailureKind(Enum):
    """Why a call to origin failed."""

    STALE = auto()  # a lease or fast-forward check failed: someone else moved the ref
    TRANSIENT = auto()  # worth a retry; a write may or may not have been applied
    CREDENTIALS = auto()  # missing, wrong, revoked or expired
    WORKFLOWS = auto()  # GitHub wants the `workflows` permission for this push
    DECLINED = auto()  # the token may push, but a hook or a rule rejected this push
    REFUSED = auto()  # any other refusal: a permission, a hidden ref, a size limit
    MISSING_COMMIT = auto()  # origin does not have a commit that was asked for by id
    UNKNOWN = auto()

    @property
    def is_refusal(self) -> bool:
        """Whether origin rejected the call, so that a retry by this job cannot succeed."""
        kind = FailureKind
        return self in (kind.CREDENTIALS, kind.WORKFLOWS, kind.DECLINED, kind.REFUSED)


class GitError(BatonError):
    """A git call failed. `output` is what git printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(Code.GIT_FAILED, message)
        self.local_failure = classify_local(output)


class OriginError(GitError):
    """A call to origin failed."""

    def __init__(self, failure: FailureKind, message: str, output: str = "") -> None:
        super().__init__(message, output)
        self.failure = failure


class UnreachableError(OriginError):
    """Retries are exhausted on a transient error."""


class CredentialsExpired(BatonError):
    """The job's token no longer works. Another job can resume the run, so no step fails."""


# Matches any failed write: git often omits the errno, and frees the space before we can check it.
_CANNOT_WRITE = (
    r"(?i)no space left|quota exceeded|out of diskspace|write (error|failure)"
    r"|(unable to|could not|couldn't|cannot|failed to) (write|set '|create (leading )?director)"
)
_STATUS = r"(error:|HTTP) "
# The first match wins. A refusal often ends in a disconnect, so refusals come before those.
_PATTERNS = (
    (FailureKind.MISSING_COMMIT, r"not our ref"),
    (FailureKind.WORKFLOWS, r"`workflows?` (permission|scope)"),
    (
        FailureKind.CREDENTIALS,
        rf"{_STATUS}401\b|authentication (failed|required)|could not read (username|password)"
        r"|invalid username or|bad credentials|HTTP Basic: access denied"
        r"|permission denied \((publickey|password)|token (has |is )?expired"
        r"|credentials for .*not found",
    ),
    # GitLab reports its own outage through a hook, which then declines the push.
    (FailureKind.TRANSIENT, r": internal API (unreachable|error \(5)"),
    (FailureKind.REFUSED, r"not allowed to push code to this project"),  # GitLab's, through a hook
    (FailureKind.DECLINED, r"declined"),
    (
        FailureKind.REFUSED,
        rf"{_STATUS}(40[0-4]|413|422)\b|permission|denied|forbidden|not allowed|refusing"
        r"|hidden ref|read-only|not found|does not support --atomic|not appear to be a git repo"
        r"|exists; cannot create|unable to create temporary object directory",
    ),
    (
        FailureKind.TRANSIENT,
        rf"{_STATUS}(408|429|5\d\d)\b|internal server error|bad gateway|service unavailable"
        r"|gateway time-?out|fatal error in commit_refs|too many requests|rate limit"
        r"|could not resolve|(failed|couldn't|unable) to connect|connection (reset|refused|closed)"
        r"|timed out|early EOF|empty reply|broken pipe|unexpected disconnect|hung up unexpectedly"
        r"|remote failed to report status|temporar|file exists|shallow file has changed",
    ),
)
_TOKEN_LIFETIMES = join_for_all_forges(lambda provider: provider.token_lifetime_hint, "; ")
_CREDENTIALS_HINT = (
    "Origin did not accept git's credentials. If they worked earlier, the token has expired or "
    f"was revoked ({_TOKEN_LIFETIMES}). Go on with a new token: in CI, in a new job."
)


def classify_local(output: str) -> LocalFailure | None:
    """Return the problem on this machine that git's output reports, if any."""
    if re.search(_CANNOT_WRITE, output) and "Permission denied" not in output:
        return LocalFailure.CANNOT_WRITE
    if re.search("not a git repository|must be run in a work tree", output):
        return LocalFailure.NO_REPOSITORY
    return LocalFailure.UNSAFE_DIRECTORY if "safe.directory" in output else None


def classify(output: str) -> FailureKind:
    """Return why a call to origin failed, based on git's output."""
    text = re.sub(r"\S*/\S*", "", output)  # a URL, a path or a ref may hold any of the words
    matches = (kind for kind, pattern in _PATTERNS if re.search(pattern, text, re.IGNORECASE))
    return next(matches, FailureKind.UNKNOWN)


def classify_rejection(ref: str, summary: str, output: str) -> FailureKind:
    """Classify a rejected ref from its `push --porcelain` line and the whole push's output."""
    raced = re.search(f"'{re.escape(ref)}': (is at|reference already exists)", output)
    if raced or re.search(r"\((stale info|fetch first|non-fast-forward)\)", summary):
        return FailureKind.STALE
    ref_failure = classify(summary)
    return ref_failure if ref_failure is FailureKind.TRANSIENT else classify(f"{summary}\n{output}")


def with_hint(failure: FailureKind, output: str) -> str:
    return f"{output}\n{_CREDENTIALS_HINT}" if failure is FailureKind.CREDENTIALS else output


def origin_error(what: str, output: str) -> OriginError:
    failure = classify(output)
    error_class = UnreachableError if failure is FailureKind.TRANSIENT else OriginError
    return error_class(failure, f"{what}: {with_hint(failure, output)}", output)


def failure_of(error: BaseException) -> FailureKind:
    return error.failure if isinstance(error, OriginError) else FailureKind.UNKNOWN
