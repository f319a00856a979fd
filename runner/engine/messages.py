"""The JSON types of the driver protocol: leases, capabilities, `next` requests and reports."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from runner.language.definition import Isolation, Mode

Limit = Literal["timeout", "max_turns", "budget"]  # a prompt's own, at which its turn has ended


class Identity(TypedDict):
    kind: str
    machine: str
    workspace: str


class Base(TypedDict):
    """The ref and commit that a run started from. Both are None outside a git repository."""

    ref: str | None
    commit: str | None


class Work(TypedDict):
    branch: str
    commit: str
    wait: NotRequired[tuple[str, int]]  # the `wait` that gave this head; never in a lease


class HeadSpec(TypedDict):
    """Marks a base that gives only code, such as a pull request's head."""

    target: Base  # the pull request's target branch, if there is one
    fork: bool
    commit: NotRequired[str]  # the head that a `wait` gave, which stands in for the base


class WorkspaceSpec(TypedDict):
    """Where a step runs, in git terms.

    - `checkout`: the checkout. `start` and `branch` are None.
    - `read-only` with no `branch`: a throw-away worktree at `start`, plus `merge`; or the checkout,
      where `start` is None.
    - With a `branch`: that branch's worktree, at `start`, plus whatever it lacks of `merge`.
      Only `new` and `continue` may change it.
    """

    mode: Mode
    base: Base
    start: str | None
    merge: list[Work]
    branch: str | None
    configFrom: str | None
    head: NotRequired[HeadSpec]


Changes = TypedDict(
    "Changes",
    {
        "branch": str,
        "base": str,
        "from": str,
        "to": str,
        "commits": list[str],
        "pr_url": NotRequired[str],
    },
)


class Failure(TypedDict):
    code: str
    message: str
    retry_after: NotRequired[float | None]  # only in a report of `quota`; in seconds


class SessionRef(TypedDict):
    """The session that a lease asks to resume."""

    step: str
    tool: str
    id: str
    driver: Identity
    handle: NotRequired[str]
    run: NotRequired[str]  # the thread's earlier run that it was copied from
    version: NotRequired[str]  # in a rerun: go back to the session as this step left it
    background: NotRequired[str]  # what was done, for a fresh session if this one is gone


class Memory(TypedDict):
    """What a run has from the earlier runs on its thread."""

    sessions: dict[str, SessionRef]  # by `sessions.thread_key`
    background: str


class Session(TypedDict):
    tool: str
    id: str
    how: Literal["resumed", "copied", "fresh"]
    handle: NotRequired[str]


class Usage(TypedDict, total=False):
    """A prompt's usage details, in addition to its token count."""

    input: int  # the four counts do not overlap
    cache_writes: int
    cache_reads: int
    output: int
    cost_usd: float
    unpriced: list[str]  # the models whose cost is unknown, and left out of `cost_usd`
    model: str
    tool_version: str


class Artifact(TypedDict):
    path: str  # relative to the step's folder, with forward slashes
    mode: int
    size: int
    sha256: str


class RunFile(TypedDict):
    """A path in the run folder. `large` and `special` ones stay on the machine that made them."""

    path: str
    kind: Literal["file", "folder", "removed", "large", "special"]
    mode: NotRequired[int]
    size: NotRequired[int]
    sha256: NotRequired[str]


class RunFiles(TypedDict):
    """What changed in the run folder while one attempt ran."""

    sequence: int  # a later record has a higher one, except between shards
    folder: str  # where the run folder was
    files: list[RunFile]
    shard: NotRequired[list[str]]  # names the scatter, and then this shard's share of it


class SetupSpec(TypedDict):
    command: str
    env: list[str]
    watch: list[str]
    cache: NotRequired[list[str]]
    version: NotRequired[str]  # a digest of its workflow's folder, whose scripts it may run
    workflowDir: NotRequired[str]  # as the lease's


class EnvScope(TypedDict):
    provide: list[str]
    withhold: list[str]


class McpSpec(TypedDict):
    """An MCP server to give a prompt. Its texts, except for `command`, may hold `${NAME}`."""

    name: str
    transport: Literal["stdio", "http", "sse"]
    keys: list[str]  # the secrets that it alone gets, where they are set
    command: NotRequired[str]
    argv: NotRequired[list[str]]
    env: NotRequired[dict[str, str]]
    network: NotRequired[list[str]]  # hosts that it may reach besides its step's
    url: NotRequired[str]
    headers: NotRequired[dict[str, str]]


class Confinement(TypedDict, total=False):
    """The restrictions that the driver must enforce. It has declared that it can."""

    network: Literal[False] | list[str]
    isolation: Isolation
    strict: bool  # a strict sandbox, which also keeps out forge tokens and the SSH agent


class DeliverySpec(TypedDict):
    kind: Literal["pr", "push"]
    branch: str
    commit: str
    target: str | None
    title: str
    body: str
    draft: bool
    labels: list[str]
    key: str | None
    prBranch: NotRequired[str]  # the name wanted for the pull request's branch; not yet validated
    reviewers: NotRequired[list[str]]


class Delivered(TypedDict):
    """The result of a delivery."""

    result: Literal["opened", "updated", "pushed", "nothing"]
    branch: NotRequired[str]  # the branch on origin that has the work
    commit: NotRequired[str]  # that branch's new tip
    note: NotRequired[str]  # why nothing was delivered, or what was left undone
    answer: NotRequired[str]  # the agent's answer; only in a summary, if nothing was delivered
    earlier_run: NotRequired[str]  # in a rerun: the run that has delivered, so this one did not
    held: NotRequired[str]  # then, if the work differs: the step to name in order to deliver it


# Work that git could not commit: the attempt that did it, and the commit that it started from.
Uncommitted = TypedDict("Uncommitted", {"attempt": str, "from": str})


# `text` is a value, which must not act on the forge. `output` is a path in the step's outputs.
CommitPart = TypedDict(
    "CommitPart",
    {"as": Literal["literal", "text"], "text": str, "output": NotRequired[list[str | int]]},
)


class CommitSpec(TypedDict):
    message: list[CommitPart]
    signoff: bool


class CommitOnly(TypedDict):
    """Asks a driver only to commit the work of a step that already ran, and report its outputs."""

    work: Uncommitted
    outputs: Any


class ThreadRef(TypedDict):
    kind: Literal["issue", "request"]
    number: int


class WaitSpec(TypedDict):
    """What a `wait` watches, and what it has acted on before."""

    conditions: list[str]  # its `for`
    prUrl: str | None  # the pull request that its needs delivered; None for the event's thread
    after: float | None  # older feedback was there for the run's first steps to read
    feedback: list[str]  # the feedback that the run has taken
    met: list[tuple[str, str]]  # the reason and the head of each of the step's earlier passes
    expired: bool
    repeats: bool  # it is in a loop


class Watched(TypedDict, total=False):
    """What a driver saw for a `wait`."""

    thread: ThreadRef
    note: str  # what keeps the wait from ending, and the fix
    feedback: list[str]  # the feedback in its outputs
    head: Work  # the pull request's branch, or its target once it is merged
    target: Work  # the branch that it conflicts with
    fork: bool  # the head is a fork's


Lease = TypedDict(
    "Lease",
    {
        "run": str,
        "step": str,
        "pass": int,
        "attempt": str,
        "revision": int,
        "workspace": WorkspaceSpec,
        "command": NotRequired[str],
        "env": NotRequired[dict[str, str]],
        "writes": NotRequired[list[str]],  # the paths in the checkout that a command may change
        "prompt": NotRequired[str],
        "answer": NotRequired[bool],  # the prompt is one question, and nothing resumes its session
        "permissions": NotRequired[Literal["unattended"]],  # start the tool so that it asks nothing
        "agent": NotRequired[str | None],
        "instructions": NotRequired[str],
        "tool": NotRequired[str],
        "model": NotRequired[str | None],
        "effort": NotRequired[str],  # how hard the model thinks, in the tool's own words
        "modelIsFilled": NotRequired[bool],  # a template gave it, so it may be anyone's text
        "toolArgs": NotRequired[list[str]],
        # From its agent's file, in Claude Code's names: the only tools, and those it may not use.
        "allowedTools": NotRequired[list[str]],
        "deniedTools": NotRequired[list[str]],
        "mcp": NotRequired[list[McpSpec]],
        "interactive": NotRequired[bool],
        # Only for an interactive prompt: the person's edits to the checkout stay.
        "keepEdits": NotRequired[bool],
        "deliver": NotRequired[DeliverySpec],
        "read": NotRequired[dict[str, Any]],  # the step's `read`, filled in
        "post": NotRequired[dict[str, Any]],  # its `post`, filled in: see engine/posts.py
        "wait": NotRequired[WaitSpec],
        "output": NotRequired[Any],  # the declared type, as written in the workflow
        "expiresAt": NotRequired[str],
        "onLimit": NotRequired[Literal["end_turn"]],
        "limit": NotRequired[Limit],  # it has reached this already, so no agent is to start
        "maxTurns": NotRequired[int],
        "tokensLeft": NotRequired[int],
        "usdLeft": NotRequired[float],
        "envScope": NotRequired[EnvScope],
        "setup": NotRequired[SetupSpec],
        "workflowDir": NotRequired[str],  # a copy of the workflow's folder; `baton next` adds it
        "session": NotRequired[SessionRef],
        # After a quota: what earlier attempts at this prompt have left to go on from.
        "continues": NotRequired[Literal["session", "edits"]],
        "confine": NotRequired[Confinement],
        "once": NotRequired[bool],
        "artifacts": NotRequired[list[str]],
        "artifactsFrom": NotRequired[dict[str, list[Artifact]]],  # by folder in $BATON_ARTIFACTS
        "runDir": NotRequired[str],  # the run folder; `baton next` adds it
        "commit": NotRequired[CommitSpec],
        "commitOnly": NotRequired[CommitOnly],
        "rebuildFor": NotRequired[str],  # in a rebuild, the step that needs the artifacts
        "unenforced": NotRequired[list[str]],
    },
)


class Capabilities(TypedDict, total=False):
    """What a driver can do. An omitted key means no, but omitting `tools` or `only` means any."""

    hitl: bool
    setup: bool
    tokens: bool
    rebuild: bool
    mcp: bool
    end_turn: bool
    exec: bool  # omitted means yes; False gets no command
    host: bool
    unattended: bool
    read: bool
    post: bool
    wait: bool
    limit_tools: bool | list[str]  # or the tools that enforce `allowedTools` and `deniedTools`
    limit_reads: bool | list[str]  # likewise, for their patterns on what is read
    max_turns: bool | list[str]  # or the tools for which it can limit turns
    network: bool | Literal["commands"]  # "commands": it can only block a command's network fully
    deliver: bool | list[Literal["pr", "push"]]
    workspace: list[Mode]
    isolation: Isolation
    labels: list[str]
    env: bool | Literal["commands"] | list[str]
    tools: list[str]
    only: list[str]


class DriverInfo(Identity):
    can: NotRequired[Capabilities]


class Running(TypedDict):
    attempt: str
    tokens: NotRequired[int]
    usage: NotRequired[Usage]


class NextRequest(TypedDict):
    driver: DriverInfo
    running: NotRequired[list[str | Running]]
    canTakeLease: NotRequired[bool]
    autoApprove: NotRequired[bool]


class StepResult(TypedDict):
    """The result of an attempt."""

    outcome: Literal["success", "failed", "released"]
    outputs: NotRequired[Any]
    failure: NotRequired[Failure | None]
    changes: NotRequired[Changes | None]
    tokens: NotRequired[int | None]
    session: NotRequired[Session | None]
    limit: NotRequired[Limit]  # with `onLimit`: the agent was stopped at this
    log: NotRequired[str]
    unenforced: NotRequired[list[str]]
    usage: NotRequired[Usage]
    artifacts: NotRequired[list[Artifact]]
    run_files: NotRequired[RunFiles]  # only from a built-in driver
    assets: NotRequired[str]  # a digest of the team assets that it was given
    worktree: NotRequired[str]  # the path of a worktree that was kept
    pr_url: NotRequired[str]
    delivery: NotRequired[Delivered]
    denied: NotRequired[list[str]]  # the calls that an agent's tool did not allow
    ignored_files: NotRequired[list[str]]  # what a prompt wrote that git ignores
    written: NotRequired[list[str]]  # the paths that changed under a command's `writes`
    uncommitted: NotRequired[Uncommitted]  # the action succeeded, but git could not commit
    masked: NotRequired[list[str]]  # the secrets that were masked in `outputs`
    lost: NotRequired[list[str]]  # with `released`: the folders of `artifactsFrom` that it lacks
    watched: NotRequired[Watched]  # of a `wait`; with `released`, it parks the step
    began: NotRequired[bool]  # False if released before its action started; matters for `once`


class Report(StepResult):
    driver: DriverInfo
    attempt: str
    revision: int


class DriverProfile(NamedTuple):
    """A driver's declared capabilities, together with its machine's policy."""

    identity: Identity
    can: Capabilities
    built_in_tools: tuple[str, ...]  # in order of preference, installed or not
    secrets: frozenset[str] = frozenset()  # the required secrets that are set on its machine
    secret_hint: str = "Set {key} in the environment, or run `baton env set {key}`."
    tool_names: Mapping[str, str] = {}  # agent name -> tool; overrides the project's config
    strict: bool = False  # hold a step if any of its limits cannot be enforced
    best_effort: bool = True  # run a step even if its sandbox or network limit cannot be enforced
    confinement_hint: str = ""  # why it cannot enforce those, and the fix
    allow_network: bool = True
    allow_env: tuple[str, ...] | None = None
    max_leases: int | None = None
    scatter: bool = False  # leave fan-out items to shards


def identity_of(driver: DriverInfo) -> Identity:
    return Identity(kind=driver["kind"], machine=driver["machine"], workspace=driver["workspace"])
