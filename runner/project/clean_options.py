"""What `baton clean` was asked for."""

import time
from typing import NamedTuple

from runner.errors import BatonError, Code


class CleanOptions(NamedTuple):
    run: str | None = None  # None: every run that is over
    force: bool = False
    remote: bool = False
    older_than: float | None = None  # seconds
    dry_run: bool = False

    def is_too_recent(self, last_change: float) -> bool:
        return self.older_than is not None and time.time() - last_change < self.older_than


TOO_RECENT = "it is not as old as --older-than asks"


def not_over(run: str) -> BatonError:
    return BatonError(Code.INVALID_STATE, f"Run {run} is not over. First run `baton cancel {run}`.")
