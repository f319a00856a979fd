"""The figures of `baton stats`, as its JSON has them."""

from typing import Literal, NotRequired, TypedDict

By = Literal["workflow", "step", "version", "model"]


class Failure(TypedDict):
    step: str | None
    code: str | None
    count: int
    failed_runs: int


class PullRequests(TypedDict):
    opened: int
    updated: int
    merged: int | None
    closed: int
    open: int
    unknown: int


class Label(TypedDict):
    label: str
    count: int


class NotJudged(TypedDict):
    code: str | None
    count: int


class Scores(TypedDict):
    scorer: str
    version: str
    judged: int
    passed: int
    pass_rate: float | None
    mean_score: float | None
    labels: list[Label]
    not_judged: int
    not_judged_codes: list[NotJudged]
    tokens: int
    cost_usd: float | None
    cost_complete: bool


class Figures(TypedDict):
    runs: int
    succeeded: int
    failed: int
    cancelled: int
    reruns: int
    refused: int
    ends: dict[str, int]
    success_rate: float | None
    median_seconds: float | None
    worst_seconds: float | None
    tokens: int
    cost_usd: float | None
    cost_complete: bool
    cost_per_run_usd: float | None
    pull_requests: PullRequests
    cost_per_merged_usd: float | None
    cost_per_merged_complete: bool
    scoring_cost_usd: float | None
    scoring_cost_complete: bool


class Group(Figures):
    workflow: str
    failures: list[Failure]
    scores: list[Scores]
    # By step.
    step: NotRequired[str]
    skipped: NotRequired[int]
    # By model.
    model: NotRequired[str | None]
    tool: NotRequired[str | None]
    # By version.
    version: NotRequired[str]
    version_number: NotRequired[int]
    first_run: NotRequired[str]
    last_run: NotRequired[str]
    commit: NotRequired[str | None]
