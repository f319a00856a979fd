"""The keys of a workflow file. The same shapes check a file and give its JSON Schema."""

from functools import cache
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, WithJsonSchema, with_config
from typing_extensions import TypedDict

from runner.language.actions import action_keys
from runner.language.fields import (
    CLOSED,
    AnyText,
    Count,
    Duration,
    EnvName,
    Flag,
    Glob,
    Name,
    Network,
    Text,
    Word,
    keyword_or,
    one_of,
    shorthand,
)


def requiring(*keys: str, extensions: bool = False) -> ConfigDict:
    """For a shape whose keys are checked one by one, so that a mistake hides no other."""
    extra: dict[str, Any] = {"required": list(keys)}
    if extensions:
        extra["patternProperties"] = {"^x-": {}}
    return ConfigDict(**CLOSED, json_schema_extra=extra)


WrittenType = Annotated[Any, WithJsonSchema({"type": ["string", "object", "array"]})]
Isolation: Any = one_of("none", "worktree", "sandbox")
Outcome: Any = one_of("succeeded", "failed")
Mode: Any = one_of("checkout", "read-only", "new", "continue")
Version: Any = one_of("v1alpha1")


@with_config(CLOSED)
class Requires(TypedDict, total=False):
    env: list[EnvName]
    labels: list[Name]
    network: Network
    isolation: Isolation


@with_config(CLOSED)
class SetupRequires(TypedDict, total=False):
    env: list[EnvName]


@with_config(CLOSED)
class Setup(TypedDict):
    command: Text
    requires: NotRequired[SetupRequires]
    watch: NotRequired[list[Glob]]


@with_config(CLOSED)
class Budget(TypedDict):
    tokens: Count


@with_config(CLOSED)
class Defaults(TypedDict, total=False):
    requires: Requires
    model: Text
    scorers: Any


@with_config(CLOSED)
class FanOut(TypedDict):
    items: Text
    max_parallel: NotRequired[Count]


@with_config(CLOSED)
class Approval(TypedDict):
    message: Text
    required: NotRequired[Flag]


@with_config(CLOSED)
class Choice(TypedDict):
    message: Text
    options: list[Word]
    default: NotRequired[Word]


@with_config(CLOSED)
class Request(TypedDict, total=False):
    title: Text
    body: Text
    draft: Flag
    labels: list[Text]
    key: Text


# These have keys that are keywords in Python.
StepLoop = TypedDict(
    "StepLoop", {"back_to": Word, "max_iterations": Count, "while": NotRequired[Text]}
)
WorkflowLoop = TypedDict("WorkflowLoop", {"max_iterations": Count, "while": NotRequired[Text]})
SessionFrom = TypedDict("SessionFrom", {"from": Word})
Keywords = TypedDict(
    "Keywords",
    {
        "if": Annotated[Text, Field(description="An expression. False skips the step.")],
        "break": Annotated[Text, Field(description="An expression. True ends the workflow.")],
        "with": Annotated[dict[Word, Any], Field(description="Values for a workflow or prompt.")],
    },
    total=False,
)

Needs: Any = shorthand(Word, lambda need: [need], list[Word])
ForEach: Any = shorthand(Text, lambda items: {"items": items}, FanOut)
Approve: Any = shorthand(Text, lambda message: {"message": message}, Approval)
Deliver: Any = keyword_or(Request, "pr", "push")
Session: Any = keyword_or(SessionFrom, "continue")


class _BeforeAction(Keywords, total=False):
    id: Word
    needs: Annotated[Needs, Field(description="The steps before this one; [] for none.")]


class _AfterAction(TypedDict, total=False):
    end: Annotated[Word, Field(description="The end that the workflow reaches on success.")]
    env: dict[EnvName, AnyText]
    output: WrittenType
    for_each: ForEach
    loop: StepLoop
    approve: Approve
    choose: Choice
    allow_failure: Annotated[
        Flag, Field(description="A failure or timeout does not count, and what needs it runs.")
    ]
    continue_on_failure: Annotated[
        Flag,
        Field(description="A stop or a refusal does not count, but what needs it is skipped."),
    ]
    artifacts: list[Glob]
    once: Annotated[Flag, Field(description="Never run again unless a retry names it.")]
    workspace: Mode
    deliver: Deliver
    agent: Name
    model: Text
    session: Session
    max_turns: Count
    interactive: Flag
    requires: Requires
    timeout: Duration
    budget: Budget
    scorers: Any


def step_shape() -> Any:
    """The shape of a step, with the keys of every registered action."""
    return _step_shape(tuple(action_keys()))


@cache
def _step_shape(actions: tuple[str, ...]) -> Any:
    """Cached by the actions' keys, since each new shape has to build a validator."""
    keys = _BeforeAction.__annotations__ | action_keys() | _AfterAction.__annotations__
    shape = TypedDict("Step", keys, total=False)  # type: ignore[misc]
    return with_config(requiring("id"))(shape)


@with_config(requiring("steps"))
class Inline(TypedDict, total=False):
    steps: Annotated[list[Any], Field(min_length=1)]
    outputs: dict[Word, Text]
    ends: dict[Word, Outcome]
    loop: WorkflowLoop
    timeout: Duration
    budget: Budget


@with_config(requiring("schemaVersion", "name", "description", "steps", extensions=True))
class File(Inline, total=False):
    schemaVersion: Version
    name: Annotated[Text, Field(description="The file's name, without .yaml.")]
    description: Text
    inputs: dict[Word, WrittenType]
    setup: Setup
    defaults: Defaults
    invoke: Any
    alias: Any
