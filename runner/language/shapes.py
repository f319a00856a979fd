"""The allowed keys of a workflow file. These shapes validate it and generate its JSON Schema."""

from functools import cache
from typing import Annotated, Any, NotRequired, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    WithJsonSchema,
    with_config,
)
from typing_extensions import TypedDict

from runner.language import fields, shapes
from runner.language.actions import action_keys
from runner.language.definition import FINALLY_KEYS, Invoke
from runner.language.fields import Closed
from runner.language.scorer_keys import Scorers
from runner.language.triggers import On
from runner.language.values import Json


def requiring(*keys: str, extensions: bool = False) -> ConfigDict:
    """Return a config whose required keys are checked separately, so no error hides another."""
    extra: dict[str, Any] = {"required": list(keys)}
    if extensions:
        extra["patternProperties"] = {"^x-": {}}
    return ConfigDict(**fields.CLOSED, json_schema_extra=extra)


WrittenType = Annotated[Any, WithJsonSchema({"type": ["string", "object", "array"]})]
Isolation: Any = fields.one_of("none", "worktree", "sandbox")
Outcome: Any = fields.one_of("succeeded", "failed")
Mode: Any = fields.one_of("checkout", "read-only", "new", "continue")
OnLimit: Any = fields.one_of("fail", "end_turn")
Permissions: Any = fields.one_of("unattended")
NewWorkspace: Any = fields.one_of("new")
Version: Any = fields.one_of("v1alpha1")


class Requires(Closed, total=False):
    env: list[fields.EnvName]
    labels: list[fields.Name]
    network: fields.Network
    isolation: Isolation
    strict: fields.Flag
    host: fields.Flag


class SetupRequires(Closed, total=False):
    env: list[fields.EnvName]


class Setup(Closed):
    command: fields.Text
    requires: NotRequired[SetupRequires]
    watch: NotRequired[list[fields.Glob]]
    cache: NotRequired[list[fields.CacheFolder]]


class BudgetKeys(Closed, total=False):
    tokens: fields.Count
    usd: fields.Dollars


def _limits_something(budget: BudgetKeys) -> BudgetKeys:
    if not budget:
        raise ValueError("is empty; give it `tokens`, `usd` or both")
    return budget


Budget = Annotated[
    BudgetKeys, AfterValidator(_limits_something), Field(json_schema_extra={"minProperties": 1})
]


class ExactModel(Closed):
    name: fields.Name
    effort: NotRequired[fields.Word]


ModelChoice: Any = fields.text_or_map(ExactModel)


class FallbackEntry(Closed, total=False):
    tool: fields.Name
    model: ModelChoice


def _names_something(entry: FallbackEntry) -> FallbackEntry:
    if not entry:
        raise ValueError("is empty; give it a `tool`, a `model` or both")
    return entry


def _is_a_list_of_maps(value: Any) -> Any:
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        raise ValueError("must be a list of maps, as in [{tool: NAME}, {model: NAME}]")
    return value


_Fallbacks = Annotated[
    list[Annotated[FallbackEntry, AfterValidator(_names_something)]],
    BeforeValidator(_is_a_list_of_maps),
]
Servers: Any = fields.shorthand(fields.Text, lambda name: [name], list[fields.Text])


_SCORER_DEFAULTS: dict[str, Any] = {
    "type": "object",
    "properties": {"batch": {"const": False}},
    "additionalProperties": False,
}


class Defaults(Closed, total=False):
    inputs: dict[fields.Word, Any]
    requires: Requires
    model: ModelChoice
    fallback: _Fallbacks
    mcp: Servers
    # Runs of format 1 have pinned any value, so `check_header` checks it.
    scorers: Annotated[Any, WithJsonSchema(_SCORER_DEFAULTS)]


class FanOut(Closed):
    items: fields.Text
    max_parallel: NotRequired[fields.CountOrTemplate]


class Approval(Closed):
    message: fields.Text
    required: NotRequired[fields.Flag]


class Choice(Closed):
    message: fields.Text
    options: list[fields.Word]
    default: NotRequired[fields.Word]


class Request(Closed, total=False):
    title: fields.Text
    body: fields.Text
    draft: fields.Flag
    labels: list[fields.Text]
    key: fields.Text
    branch: fields.Text
    push_to_pr: fields.Flag
    reviewers: list[fields.Text]


# These have keys that are keywords in Python.
StepLoop = TypedDict(
    "StepLoop",
    {"back_to": fields.Word, "max_iterations": fields.Count, "while": NotRequired[fields.Text]},
)
WorkflowLoop = TypedDict(
    "WorkflowLoop", {"max_iterations": fields.Count, "while": NotRequired[fields.Text]}
)
SessionFrom = TypedDict("SessionFrom", {"from": fields.Word})
Keywords = TypedDict(
    "Keywords",
    {
        "if": Annotated[fields.Text, Field(description="An expression. False skips the step.")],
        "break": Annotated[
            fields.Text, Field(description="An expression. True ends the workflow.")
        ],
        "with": Annotated[
            dict[fields.Word, Any], Field(description="Values for a workflow or prompt.")
        ],
    },
    total=False,
)

Needs: Any = fields.shorthand(fields.Word, lambda need: [need], list[fields.Word])
ForEach: Any = fields.shorthand(fields.Text, lambda items: {"items": items}, FanOut)
Approve: Any = fields.shorthand(fields.Text, lambda message: {"message": message}, Approval)
Deliver: Any = fields.keyword_or(Request, "pr", "push")
Session: Any = fields.keyword_or(SessionFrom, "continue", "thread")


class _BeforeAction(Keywords, total=False):
    id: fields.Word
    needs: Annotated[Needs, Field(description="The steps before this one; [] for none.")]


class _AfterAction(TypedDict, total=False):
    end: Annotated[fields.Word, Field(description="The end that the workflow reaches on success.")]
    env: dict[fields.EnvName, fields.AnyText]
    output: WrittenType
    for_each: ForEach
    loop: StepLoop
    approve: Approve
    choose: Choice
    allow_failure: Annotated[
        fields.Flag,
        Field(description="A failure or timeout does not count, and what needs it runs."),
    ]
    continue_on_failure: Annotated[
        fields.Flag,
        Field(description="A stop or a refusal does not count, but what needs it is skipped."),
    ]
    artifacts: list[fields.Glob]
    once: Annotated[fields.Flag, Field(description="Never run again unless a retry names it.")]
    workspace: Mode
    writes: Annotated[
        list[fields.Text],
        Field(min_length=1, description="Paths in the checkout that a command may change."),
    ]
    commit: Annotated[fields.Text, Field(description="The commit message. A template.")]
    deliver: Deliver
    agent: fields.Name
    tool: fields.Name
    model: ModelChoice
    fallback: _Fallbacks
    mcp: Servers
    session: Session
    max_turns: fields.Count
    interactive: fields.Flag
    permissions: Permissions
    requires: Requires
    timeout: fields.Duration
    budget: Budget
    on_limit: OnLimit
    scorers: Scorers


def step_shape() -> Any:
    """Return the shape of a step, including the keys of every registered action."""
    return _step_shape(tuple(action_keys()))


@cache
def _step_shape(actions: tuple[str, ...]) -> Any:
    """Build the shape once per set of action keys, since each shape needs a new validator."""
    keys = _BeforeAction.__annotations__ | action_keys() | _AfterAction.__annotations__
    shape = TypedDict("Step", keys, total=False)  # type: ignore[misc]
    return with_config(requiring("id"))(shape)


@with_config(requiring("steps"))
class Inline(TypedDict, total=False):
    steps: Annotated[list[Any], Field(min_length=1)]
    outputs: dict[fields.Word, fields.Text]
    ends: dict[fields.Word, Outcome]
    loop: WorkflowLoop
    timeout: fields.Duration
    budget: Budget


_Finally = TypedDict(
    "_Finally", {"finally": Annotated[list[Any], Field(min_length=1)]}, total=False
)


@with_config(requiring("schemaVersion", "name", "description", "steps", extensions=True))
class File(Inline, _Finally, total=False):
    schemaVersion: Version
    name: Annotated[fields.Text, Field(description="The name of its file or folder.")]
    description: fields.Text
    on: On
    inputs: dict[fields.Word, WrittenType]
    max_posts: fields.Count
    setup: Setup
    defaults: Defaults
    workspace: NewWorkspace
    # Runs of format 1 have pinned any value for these two, so `check_file` checks them.
    invoke: Annotated[Any, WithJsonSchema({"enum": list(get_args(Invoke))})]
    alias: Annotated[Any, WithJsonSchema({"type": "string"})]


def workflow_schema() -> dict[str, Json]:
    nested = (shapes.File, shapes.Inline, shapes.step_shape())
    _, schema = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in nested]
    )
    parts = schema["$defs"]
    # The shapes omit these recursive references, since the compiler validates one level at a time.
    for holder in ("File", "Inline"):
        parts[holder]["properties"]["steps"]["items"] = {"$ref": "#/$defs/Step"}
    keys = parts["Step"]["properties"]
    parts["File"]["properties"]["finally"]["items"] = parts["Step"] | {
        "title": "FinallyStep",
        "properties": {key: keys[key] for key in FINALLY_KEYS},
        "required": ["id", "command"],
    }
    child = parts["Step"]["properties"]["workflow"]
    child["anyOf"] = [{"type": "string"}, {"$ref": "#/$defs/Inline"}]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **parts.pop("File"),
        "title": "Baton workflow",
        "$defs": parts,
    }
