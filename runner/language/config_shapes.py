"""The allowed keys of the configuration files, and the types of their values."""

from typing import Annotated, Any, NotRequired

from pydantic import BeforeValidator, with_config
from typing_extensions import TypedDict

from runner.language.fields import (
    CLOSED,
    AnyText,
    Argument,
    Closed,
    Count,
    Dollars,
    EnvName,
    Flag,
    Glob,
    Host,
    Name,
    Price,
    Text,
    Word,
    shorthand,
)
from runner.language.shapes import requiring

_OPTIONAL = requiring(extensions=True)


class Allow(Closed, total=False):
    network: Flag
    env: list[EnvName]


@with_config(CLOSED)
class MachineFile(TypedDict, total=False):
    max_parallel: Count
    auto_approve: Flag
    best_effort: Flag
    tools: dict[Name, Name]
    sandbox: Flag
    allow: Allow


class CustomToolEntry(Closed, total=False):
    command: Text
    acp: Text
    env: list[EnvName]
    tokens: Flag


class McpEntry(Closed, total=False):
    command: Text
    env: list[EnvName]
    network: list[Host]
    url: Text
    bearer: EnvName


class PriceEntry(Closed):
    input: Price
    output: Price
    cache_writes: NotRequired[Price]
    cache_reads: NotRequired[Price]


class DailyBudget(Closed):
    usd: Dollars


class CommitSettings(Closed, total=False):
    signoff: Flag


@with_config(_OPTIONAL)
class ProjectFile(TypedDict, total=False):
    tools: dict[Name, Name]
    tool_args: dict[Name, list[Argument]]
    custom_tools: dict[Name, CustomToolEntry]
    mcp: dict[Name, McpEntry]
    protected: list[Glob]
    unprotected: list[Glob]
    commit: CommitSettings
    hooks: Flag
    prices: dict[Name, PriceEntry]
    daily_budget: DailyBudget
    ci: dict[Name, Any]  # `baton sync` checks it, since each forge has its own keys


class AliasedModel(Closed):
    model: Name
    effort: NotRequired[Word]


_Aliased: Any = shorthand(Name, lambda model: {"model": model}, AliasedModel)
_FirstOfAny = BeforeValidator(
    lambda value: value[0] if value and isinstance(value, list) else value
)


@with_config(_OPTIONAL)
class AliasesFile(TypedDict, total=False):
    aliases: dict[Name, dict[Name, Annotated[_Aliased, _FirstOfAny]]]


class SecretEntry(Closed):
    key: EnvName
    description: NotRequired[AnyText]
    url: NotRequired[AnyText]


@with_config(_OPTIONAL)
class SecretsFile(TypedDict, total=False):
    secrets: list[SecretEntry]


class VariableEntry(Closed):
    key: EnvName
    value: AnyText
    description: NotRequired[AnyText]


@with_config(_OPTIONAL)
class VariablesFile(TypedDict, total=False):
    variables: list[VariableEntry]
