"""The stored format of a run's history. These types may only gain optional keys."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from runner.engine.messages import (
    Artifact,
    Base,
    Capabilities,
    Changes,
    Delivered,
    Failure,
    Identity,
    Limit,
    Memory,
    RunFiles,
    Session,
    Uncommitted,
    Usage,
    Watched,
    Work,
)
from runner.engine.states import Status

FORMAT = 2

NodeKey = tuple[str, int]  # a node's path and pass number

# Why a step was skipped: a need stopped or was refused, all its needs were skipped, its `if` was
# false, its approval or one inside it was refused, or its parent finished first.
Skip = Literal["stop", "needs", "if", "refused", "cut"]


class RunOrigin(TypedDict, total=False):
    """The circumstances in which a run was started."""

    folder: str  # Baton's folder, relative to the repository's root
    checkout: str | None  # differs from the base on a pull request's trial merge
    thread: str | None  # the issue or pull request that gets the status comment
    review_comment: int  # the comment that started the run, if it is in a review thread
    commit_email: str  # an address that the forge knows, for jobs that have no identity
    pipeline: str  # set only if a CI job started the run
    open_to_outsiders: bool  # people without write access can cause the event that started it
    # In a run on a pull request's head, which gives only code: the commit on a trusted branch that
    # the workflow files and the agents' configuration come from.
    config: str
    target: str  # the tip of the branch that the pull request targets
    event_at: float  # when the event happened, by the forge's clock
    generated: bool  # its jobs are those of a generated pipeline
    depth: int  # its place in a chain of runs that started each other; left out for the first
    fork: bool  # the base is a fork's commit, so it is only data
    dirty: bool  # the base is a commit of uncommitted edits, on top of `checkout`


class RunHeader(TypedDict):
    """The first line of a history."""

    format: int
    run: str
    workflow: str
    at: float
    files: dict[str, str]
    inputs: dict[str, Any]
    base: Base
    origin: RunOrigin
    event: NotRequired[dict[str, Any]]  # the value of `event`, with every field
    rerun: NotRequired["Rerun"]


class Attempt(TypedDict):
    id: str
    driver: Identity
    revision: int
    state: Literal["open", "cancelled", "reported"]
    began: float
    ended: NotRequired[float]
    tokens: NotRequired[int]
    usage: NotRequired[Usage]
    delivery: NotRequired[bool]
    rebuild: NotRequired[NodeKey]  # in a rebuild, the builder whose action this attempt runs
    tool: NotRequired[str]  # a prompt's
    abandoned: NotRequired[bool]  # a prompt's final report never came, so it may have spent more
    fallback: NotRequired[int]  # which of the prompt's `fallback` it uses, counting from 1
    resumes: NotRequired[str]  # names the session that it was given
    forks: NotRequired[bool]  # another attempt, or another job, had that session at the same time


class FailedRebuild(TypedDict):
    message: str
    retries: int  # the run's retry count at the time; the failure applies until the next retry


class GateAnswer(TypedDict):
    choice: str
    note: str | None
    at: float
    channel: str
    by: str | None
    evidence: NotRequired[str]  # the forge's own record of the answer, such as a comment id


class Parked(TypedDict):
    """Why a step was last set aside until the forge or the clock lets it go on."""

    why: Literal["wait", "quota"]
    since: float
    until: float
    note: NotRequired[str]  # what the provider said about a quota


class UsageLimit(TypedDict):
    """A usage limit or an outage that a prompt has met."""

    fallback: int  # 0 for the step's own tool and model
    tool: str | None
    model: str | None
    message: str
    until: NotRequired[float]  # if the provider gave a time


class Quota(TypedDict):
    """The limits that one pass of a prompt has met: see quota.py."""

    since: float
    rounds: int  # how many have ended
    limits: list[UsageLimit]  # of the latest round
    is_round_over: bool
    used: NotRequired[float]  # the seconds of its timeout that it used before it parked
    has_session: NotRequired[bool]  # its session holds the task, and the work so far


class Held(TypedDict):
    step: str
    reason: str
    missing: list[str]
    by: NotRequired[Literal["session"]]  # it says nothing of what Baton's own driver can do


class LostJob(TypedDict):
    """A job that may have run steps, but whose results never reached this history."""

    id: str
    why: str  # shown to the user
    can: NotRequired[Capabilities]  # if known, the capabilities that limited its steps


class PendingOutcome(TypedDict):
    """How the run will end once its `finally` has run."""

    status: Status
    failure: Failure | None
    timed_out: bool


class Reused(TypedDict):
    """Marks a result that a rerun took from an earlier run. It cost this run nothing."""

    run: str  # the run that did the work
    number: NotRequired[int]  # the step's pass in that run
    has_changed: NotRequired[bool]  # it would have run again, if it were not `once`


class Score(TypedDict):
    """What one scorer made of one pass: a label, or the code of why there is none."""

    scorer: str
    version: str  # a digest of the scorer's files
    label: NotRequired[str]
    score: NotRequired[float]
    passed: NotRequired[bool]
    decided_by: NotRequired[Literal["check", "protected", "judge"]]
    code: NotRequired[str]  # set if there is no label
    reason: NotRequired[str]  # free text about the work or the failure, so never in a run record
    # The judge's, if a model was asked. No total of the run includes them.
    tool: NotRequired[str]
    model: NotRequired[str]
    tokens: NotRequired[int]
    cost_usd: NotRequired[float]


class NodeChanges(TypedDict, total=False):
    """The facts that one operation set on one node. `Node` documents the fields."""

    status: Status
    failure: Failure | None
    timed_out: bool
    cut: bool
    skip: Skip | None
    stopped_by: list[str]
    outputs: Any
    end: str | None
    ended_by: str | None
    turn: int
    round: int
    item: Any
    after: list[int]
    admitted: bool
    to_deliver: bool
    inputs: dict[str, Any]
    question: str
    asked: float
    answer: GateAnswer
    parked: Parked | None
    quota: Quota
    watched: Watched
    attempts: list[Attempt]
    started: float | None
    budget_from: int
    cost_from: int
    incoming: list[Work]
    carried: list[Work]
    work: list[Work] | None
    changes: Changes
    tip: str
    first_from: str
    pushed: str
    owner: Identity | None
    occupant: str
    pr_url: str
    delivery: Delivered
    posts: list[str]
    worktree: str | None
    session: Session
    replaces: list[str]
    ending: Limit | None
    limit: Limit | None
    usage: Usage
    denied: list[str]
    ignored_files: list[str]
    written: list[str]
    masked: list[str]
    log: str
    unenforced: list[str]
    artifacts: list[Artifact]
    run_files: list[RunFiles]
    built_on: str
    lost: bool
    failed_rebuild: FailedRebuild | None
    losses: int
    rebuilds: int
    uncommitted: Uncommitted | None
    strays: list[str]
    assets: str
    prompt: str
    scores: list[Score]
    lost_jobs: list[LostJob]
    cleared: list[str]
    held: list[Held]
    unpushed: dict[str, str]
    kept: dict[str, str]
    scattered: list[list[NodeKey]] | None
    comments: list[str]
    retries: int
    memory: Memory
    pending_outcome: PendingOutcome | None
    reused: Reused
    fingerprint: str


class EarlierResult(TypedDict):
    """What a step of an earlier run left, for a rerun to keep: see reuse.py."""

    order: int  # negative, and higher for later work
    tip: str | None  # of the step's branch, when it began
    facts: NodeChanges
    runs_again: NotRequired[bool]  # nothing of it is kept, but the steps after it may be


class KeptDelivery(TypedDict):
    pr_url: str | None
    delivery: Delivered
    order: int


EffectKind = Literal["once", "post", "delivery"]


class Effect(TypedDict):
    """Something that an earlier run did outside Baton: see repeats.py."""

    kind: EffectKind
    run: str
    step: str  # its path without item indexes
    path: str
    is_named: NotRequired[bool]  # the user has asked to repeat it
    outputs: NotRequired[list[Any]]  # holds a `once` step's, if it succeeded and made no commit
    deliveries: NotRequired[dict[str, KeptDelivery]]  # by the commit that was delivered


class Rerun(TypedDict):
    """What a run that `baton rerun` started has from earlier runs."""

    run: str
    first: str  # the run that a series of reruns began with
    driver: Identity  # the one that started it
    checkout: str | None  # the commit that its workflow files come from, which is not its base
    is_from_ci: bool  # so an agent's job may have forged the results
    results: dict[str, EarlierResult]  # by fingerprint
    effects: dict[str, Effect]
    items: dict[str, bool]  # as a set: the earlier items of fan-outs that had effects
    ends: dict[str, tuple[str, list[str]]]  # by workflow: the step that ended it, and those before


NodeCreation = tuple[NodeKey, str | int]  # the parent, and a step's id or an item's index
Patch = tuple[NodeKey, NodeCreation | None, NodeChanges]


class HistoryEvent(TypedDict):
    """A line of history after the header: everything that one operation changed."""

    n: int
    op: str
    at: float
    elapsed: float
    nodes: list[Patch]
