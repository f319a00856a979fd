"""The stored format of a run's record. These types may only gain optional keys."""

from typing import Annotated, Literal, NamedTuple, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

FORMAT = 1
DAY = 24 * 3600
OTHER = "other"  # stands in for a name or a code that may be anyone's text
MAX_NAME = 500

# The bounds are for records from origin, which anyone who may push can write.
Name = Annotated[str, Field(max_length=MAX_NAME)]
RunId = Annotated[str, Field(pattern=r"^r[0-9a-f]{12}$")]
Count = Annotated[int, Field(ge=0, le=10**21)]
Amount = Annotated[float, Field(ge=0, le=1e21)]
Time = Annotated[float, Field(ge=0, le=1e11)]  # seconds since 1970


class ScoreRecord(TypedDict):
    """The passes of one `StepRecord` that a scorer gave the same label."""

    scorer: Name
    version: Name  # a digest of the scorer's files
    label: Name | None
    score: Annotated[float, Field(ge=-1e21, le=1e21)] | None  # the label's
    passed: bool | None
    code: Name | None  # why there is no label
    passes: Count
    # The judge's, which no total of the step or the run includes.
    tokens: Count
    cost_usd: Amount | None
    cost_complete: bool


class StepRecord(TypedDict):
    """The sum of a step's passes and items that had the same outcome, code, tool and model.

    Tokens and cost are the step's own, so those of all a run's steps add up to the run's.
    """

    step: Name  # its path without indexes: `fix.test` for `fix[3].test`
    kind: Name  # command, prompt, read, post, wait, workflow, none, or for_each if it has no items
    outcome: Name | None  # success, failed, timeout, cancelled or skipped; None if it is open
    code: Name | None
    tool: Name | None
    model: Name | None
    # A pass counts under the model that it ended with. What it spent with an earlier one, before a
    # `fallback`, is in a row of that model, where it adds no pass.
    passes: Count
    tokens: Count
    cost_usd: Amount | None  # None if it cost something, and none of that is known
    cost_complete: bool
    seconds: Amount  # of all its passes
    # (seconds, passes), shortest first, for the passes that ran. The last is always exact. Where
    # there are over 100, the others are rounded to two digits.
    times: list[tuple[Amount, Count]]
    pull_requests: list[Name]  # the addresses of those that it opened or updated
    scores: list[ScoreRecord]
    opened: NotRequired[list[Name]]  # those of `pull_requests` that it opened
    unmeasured: NotRequired[bool]  # a prompt succeeded, and its tool reported no tokens or cost


class RunRecord(TypedDict):
    format: int
    run: RunId
    revision: Count  # the length of the history that it sums up: of two records, the higher wins
    workflow: Name
    version: Name  # a digest of the files that the run pinned
    ci: bool  # a CI job started it
    status: Literal["succeeded", "failed", "cancelled", "running", "waiting"]
    end: Name | None
    code: Name | None
    started: Time
    ended: Time | None  # None while it is unfinished
    updated: Time  # its last change
    seconds: Amount  # its working time, without gates, waits and the gaps between jobs
    tokens: Count
    cost_usd: Amount | None
    cost_complete: bool
    # (time, dollars), oldest first, with its scorers. Only the day before `updated` is in detail.
    spending: list[tuple[Time, Amount]]
    steps: list[StepRecord]
    commit: NotRequired[Name | None]  # the one that its files came from, apart from local edits
    # (step, code) of what failed it. The step is None if the run failed by itself, as at an end.
    failed_by: NotRequired[list[tuple[Name | None, Name | None]]]
    was_refused: NotRequired[bool]  # an approval was answered no
    is_partial: NotRequired[bool]  # a rerun that kept steps, so its time and cost lack theirs
    seen: NotRequired[dict[Name, Name]]  # a pull request's address -> merged or closed, by a `wait`


class Unread(NamedTuple):
    """A record or a run that was left out of a listing."""

    name: str  # a run's id, or what holds several
    reason: str
