"""The types of what a driver sends to the engine: capabilities, `next` requests and reports."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from runner.engine.messages import (
    Artifact,
    Changes,
    Delivered,
    Failure,
    Identity,
    Session,
    Uncommitted,
    Usage,
)
from runner.language.definition import Isolation, Mode


class Capabilities(TypedDict, total=False):
    """What a driver can do. An omitted key means no, but omitting `tools` or `only` means any."""

    hitl: bool
    setup: bool
    tokens: bool
    rebuild: bool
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
    log: NotRequired[str]
    unenforced: NotRequired[list[str]]
    usage: NotRequired[Usage]
    artifacts: NotRequired[list[Artifact]]
    assets: NotRequired[str]  # a digest of the team assets that it was given
    worktree: NotRequired[str]  # the path of a worktree that was kept
    pr_url: NotRequired[str]
    delivery: NotRequired[Delivered]
    denied: NotRequired[list[str]]  # the calls that an agent's tool did not allow
    ignored_files: NotRequired[list[str]]  # what a prompt wrote that git ignores
    uncommitted: NotRequired[Uncommitted]  # the action succeeded, but git could not commit
    masked: NotRequired[list[str]]  # the secrets that were masked in `outputs`
    lost: NotRequired[list[str]]  # with `released`: the folders of `artifactsFrom` that it lacks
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
    keys: frozenset[str] = frozenset()  # the required secrets that are set on its machine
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
