"""The keys of the configuration files."""

from typing import Any, NotRequired

from pydantic import with_config
from typing_extensions import TypedDict

from runner.language.fields import CLOSED, AnyText, Count, EnvName, Flag, Glob, Name, Text
from runner.language.shapes import requiring

_OPTIONAL = requiring(extensions=True)


@with_config(CLOSED)
class Allow(TypedDict, total=False):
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


@with_config(CLOSED)
class CustomToolEntry(TypedDict):
    command: Text
    env: NotRequired[list[EnvName]]
    tokens: NotRequired[Flag]


@with_config(_OPTIONAL)
class ProjectFile(TypedDict, total=False):
    tools: dict[Name, Name]
    custom_tools: dict[Name, CustomToolEntry]
    protected: list[Glob]
    unprotected: list[Glob]


@with_config(CLOSED)
class SecretEntry(TypedDict):
    key: EnvName
    description: NotRequired[AnyText]
    url: NotRequired[AnyText]


@with_config(_OPTIONAL)
class SecretsFile(TypedDict, total=False):
    secrets: list[SecretEntry]


@with_config(CLOSED)
class VariableEntry(TypedDict):
    key: EnvName
    value: AnyText
    description: NotRequired[AnyText]


@with_config(_OPTIONAL)
class VariablesFile(TypedDict, total=False):
    variables: list[VariableEntry]


@with_config(_OPTIONAL)
class FrontMatter(TypedDict, total=False):
    model: Text
    name: Any
    description: Any
