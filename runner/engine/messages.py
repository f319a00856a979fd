"""The shapes that pass between the engine and a driver. They are JSON as they stand."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from runner.language.definition import Isolation, Mode


class Identity(TypedDict):
    kind: str
    machine: str
    workspace: str


class Base(TypedDict):
    """Where a run started. Outside a git repository both are None."""

    ref: str | None
    commit: str | None


class Work(TypedDict):
    branch: str
    commit: str


class WorkspaceSpec(TypedDict):
    """Where a step runs, in git terms.

    - `checkout`: the checkout. `start` and `branch` are None.
    - `read-only` with no `branch`: a throw-away worktree at `start`, plus `merge`; or the checkout,
      where `start` is None.
    - With a `branch`: that copy, put at `start`, plus each of `merge` that it does not contain.
      Only `new` and `continue` may change it.
    """

    mode: Mode
    base: Base
    start: str | None
    merge: list[Work]
    branch: str | None
    configFrom: str | None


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


class SessionRef(TypedDict):
    """The session that a lease asks to resume."""

    step: str
    tool: str
    id: str
    driver: Identity
    handle: NotRequired[str]


class Session(TypedDict):
    tool: str
    id: str
    how: Literal["resumed", "copied", "fresh"]
    handle: NotRequired[str]


class Usage(TypedDict, total=False):
    """What a prompt records beside its token count."""

    cache_reads: int
    cost_usd: float
    model: str
    tool_version: str


class Artifact(TypedDict):
    path: str  # relative to the step's folder, with forward slashes
    mode: int
    size: int
    sha256: str


class SetupSpec(TypedDict):
    command: str
    env: list[str]
    watch: list[str]


class EnvScope(TypedDict):
    provide: list[str]
    withhold: list[str]


class Confinement(TypedDict, total=False):
    """What the driver said it can enforce, and must now."""

    network: Literal[False] | list[str]
    isolation: Isolation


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


class Delivered(TypedDict):
    """What a delivery came to."""

    result: Literal["opened", "updated", "pushed", "nothing"]
    branch: NotRequired[str]  # the one on origin that has the work
    commit: NotRequired[str]  # what the delivery moved that branch to
    note: NotRequired[str]  # why nothing was delivered, or what was left undone
    answer: NotRequired[str]  # the agent's, in a summary where nothing was delivered


# Work that git could not commit: the attempt that did it, and the commit that it started from.
Uncommitted = TypedDict("Uncommitted", {"attempt": str, "from": str})


class CommitOnly(TypedDict):
    """For a step that has run: the work to commit, and the outputs to report with it."""

    work: Uncommitted
    outputs: Any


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
        "prompt": NotRequired[str],
        "agent": NotRequired[str | None],
        "instructions": NotRequired[str],
        "tool": NotRequired[str],
        "model": NotRequired[str | None],
        "interactive": NotRequired[bool],
        # Only for an interactive prompt: the person's edits to the checkout stay.
        "keepEdits": NotRequired[bool],
        "deliver": NotRequired[DeliverySpec],
        "output": NotRequired[Any],  # the declared type, as written in the workflow
        "expiresAt": NotRequired[str],
        "maxTurns": NotRequired[int],
        "tokensLeft": NotRequired[int],
        "envScope": NotRequired[EnvScope],
        "setup": NotRequired[SetupSpec],
        "session": NotRequired[SessionRef],
        "confine": NotRequired[Confinement],
        "once": NotRequired[bool],
        "artifacts": NotRequired[list[str]],
        "artifactsFrom": NotRequired[dict[str, list[Artifact]]],  # by folder in $BATON_ARTIFACTS
        "commitOnly": NotRequired[CommitOnly],
        "rebuildFor": NotRequired[str],  # the step that needs its lost files: only those count
        "unenforced": NotRequired[list[str]],
    },
)
