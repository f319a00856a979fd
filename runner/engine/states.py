"""The statuses of a node, and the legal transitions between them."""

from enum import StrEnum, auto


class Status(StrEnum):
    PENDING = auto()
    WAITING = auto()
    LEASED = auto()
    RUNNING = auto()
    DELIVERING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    SKIPPED = auto()
    CANCELLED = auto()


STOPPED = frozenset({Status.FAILED, Status.CANCELLED})
WORK_DONE = frozenset({Status.SUCCEEDED, Status.DELIVERING})
SETTLED = STOPPED | {Status.SUCCEEDED, Status.SKIPPED}

# Only a retry changes a settled status, except that a succeeded step fails if it exhausts its loop.
TRANSITIONS: dict[Status, frozenset[Status]] = {
    Status.PENDING: SETTLED | {Status.WAITING, Status.LEASED, Status.RUNNING},
    Status.WAITING: STOPPED | {Status.PENDING, Status.SKIPPED},
    Status.LEASED: STOPPED | {Status.SUCCEEDED, Status.PENDING, Status.WAITING, Status.DELIVERING},
    Status.RUNNING: SETTLED | {Status.DELIVERING},
    Status.DELIVERING: SETTLED | {Status.RUNNING},
    Status.SUCCEEDED: frozenset({Status.FAILED, Status.RUNNING}),
    Status.FAILED: frozenset({Status.RUNNING, Status.DELIVERING, Status.PENDING}),
    Status.CANCELLED: frozenset({Status.RUNNING, Status.DELIVERING, Status.PENDING}),
    Status.SKIPPED: frozenset({Status.PENDING, Status.RUNNING}),
}

OUTCOMES = {
    Status.SUCCEEDED: "success",
    Status.FAILED: "failed",
    Status.SKIPPED: "skipped",
    Status.CANCELLED: "cancelled",
}
