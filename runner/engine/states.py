"""The statuses of a step, and the moves between them that are legal."""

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
WENT_WELL = frozenset({Status.SUCCEEDED, Status.DELIVERING})
SETTLED = STOPPED | {Status.SUCCEEDED, Status.SKIPPED}

# Only `retry` moves a settled step, except that a looping step fails once its last pass is read.
MOVES: dict[Status, frozenset[Status]] = {
    Status.PENDING: SETTLED | {Status.WAITING, Status.LEASED, Status.RUNNING},
    Status.WAITING: frozenset({Status.PENDING, Status.SKIPPED, Status.CANCELLED}),
    Status.LEASED: STOPPED | {Status.SUCCEEDED, Status.PENDING, Status.DELIVERING},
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
