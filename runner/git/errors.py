"""Why a call to origin failed. This is the only place that reads that from git's words."""

import re
from enum import Enum, auto

from runner.errors import BatonError, Code


class FailureKind(Enum):
    STALE = auto()  # a lease, or a fast-forward, did not hold: someone else moved the ref
    TRANSIENT = auto()  # a write may or may not have landed
    CREDENTIALS = auto()  # missing, wrong, revoked or expired
    WORKFLOWS = auto()  # GitHub wants the `workflows` permission for this push
    DECLINED = auto()  # the token may push, but a hook or a rule is against this one
    REFUSED = auto()  # any other refusal: a permission, a hidden ref, a size limit
    UNKNOWN = auto()

    @property
    def is_refusal(self) -> bool:
        """Whether origin would say the same to this job again."""
        return self in (
            FailureKind.CREDENTIALS,
            FailureKind.WORKFLOWS,
            FailureKind.DECLINED,
            FailureKind.REFUSED,
        )


class OriginError(BatonError):
    """A call to origin failed."""

    def __init__(self, failure: FailureKind, message: str) -> None:
        super().__init__(Code.GIT_FAILED, message)
        self.failure = failure


class UnreachableError(OriginError):
    """Retries are exhausted on a transient error."""


class CredentialsExpired(BatonError):
    """The job cannot go on with its token. Another job can, so this fails no step."""


_STATUS = r"(error:|HTTP) "
# The first that matches counts. A refusal often ends with a hang-up, so it comes before those.
_PATTERNS = (
    (FailureKind.WORKFLOWS, r"`workflows?` (permission|scope)"),
    (
        FailureKind.CREDENTIALS,
        rf"{_STATUS}401\b|authentication (failed|required)|could not read (username|password)"
        r"|invalid username or|bad credentials|HTTP Basic: access denied"
        r"|permission denied \((publickey|password)|token (has |is )?expired"
        r"|credentials for .*not found",
    ),
    # GitLab reports its own outage through a hook, which then declines the push.
    (FailureKind.TRANSIENT, r"GitLab: internal API (unreachable|error \(5)"),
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
_CREDENTIALS_HINT = (
    "Origin did not accept git's credentials. If they worked earlier, the token has expired or "
    "was revoked (a GitHub App's lasts one hour). Go on with a new token: in CI, in a new job."
)


def classify(said: str) -> FailureKind:
    text = re.sub(r"\S*/\S*", "", said)  # a URL, a path or a ref may hold any of the words
    matches = (kind for kind, pattern in _PATTERNS if re.search(pattern, text, re.IGNORECASE))
    return next(matches, FailureKind.UNKNOWN)


def classify_rejection(ref: str, summary: str, said: str) -> FailureKind:
    """`summary` is the ref's own line of `push --porcelain`. `said` is about all the refs."""
    raced = re.search(f"'{re.escape(ref)}': (is at|reference already exists)", said)
    if raced or re.search(r"\((stale info|fetch first|non-fast-forward)\)", summary):
        return FailureKind.STALE
    own = classify(summary)
    return own if own is FailureKind.TRANSIENT else classify(f"{summary}\n{said}")


def with_hint(failure: FailureKind, said: str) -> str:
    return f"{said}\n{_CREDENTIALS_HINT}" if failure is FailureKind.CREDENTIALS else said


def origin_error(what: str, said: str) -> OriginError:
    failure = classify(said)
    kind = UnreachableError if failure is FailureKind.TRANSIENT else OriginError
    return kind(failure, f"{what}: {with_hint(failure, said)}")


def failure_of(error: BaseException) -> FailureKind:
    return error.failure if isinstance(error, OriginError) else FailureKind.UNKNOWN
