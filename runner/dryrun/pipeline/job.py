"""One use of Baton in a pipeline file, in terms that all forges share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from providers.provider import Provider
from runner.language.diagnostics import SourceLocation
from runner.language.values import Scalar

UNSURE = "\ue000"  # stands for a part of a value that only the running pipeline knows
COMMENT = "issue_comment"


class Input(NamedTuple):
    value: str
    location: SourceLocation  # holds the value as it was written
    is_variable: bool = False  # given as a BATON_INPUT_* variable, not to the wrapper

    @property
    def is_literal(self) -> bool:
        return UNSURE not in self.value


class PipelineJob(NamedTuple):
    provider: Provider
    name: str
    location: SourceLocation
    group: str  # what other jobs need it by; the copies of a matrix share it
    inputs: Mapping[str, Input]
    after: frozenset[str] = frozenset()  # the nearest groups before it that use Baton
    events: tuple[str, ...] = ("",)  # that it may run on
    condition: str = ""  # its `if` or `rules`, to be compared only
    variables: frozenset[str] | None = None  # None where the file cannot tell
    preparation: str = ""  # the scripts that run before Baton
    has_setup_actions: bool = False  # which may set any variable
    has_own_machine: bool = False  # which may have any tool
    permissions: Mapping[str, str] | None = None  # of its token, where the file says
    stores_credentials: SourceLocation | None = None  # a checkout step that leaves its token behind
    environment: str = ""  # on GitLab, where it decides which variables the job gets
    may_await_a_person: bool = False  # it has an environment on GitHub, or may be manual on GitLab

    @property
    def key(self) -> str:
        return self.written("key") if self.is_unsure("key") else self.given("key")

    def given(self, name: str) -> str:
        return self.inputs[name].value.strip() if name in self.inputs else ""

    def written(self, name: str) -> str:
        return text_of(self.inputs[name].location.value).strip() if name in self.inputs else ""

    def location_of(self, name: str) -> SourceLocation:
        return self.inputs[name].location if name in self.inputs else self.location

    def is_unsure(self, name: str) -> bool:
        return UNSURE in self.given(name)


def text_of(value: Any) -> str:
    is_null = isinstance(value, Scalar) and value.value is None
    return "" if is_null or not isinstance(value, str) else str(value)


def entries(location: SourceLocation) -> dict[str, SourceLocation]:
    """Those of a map. Anything else has none."""
    return (
        {key: location.at(key) for key in location.value}
        if isinstance(location.value, dict)
        else {}
    )


def elements(location: SourceLocation) -> list[SourceLocation]:
    """Those of a list. One value stands for a list of it."""
    if isinstance(location.value, list):
        return [location.at(index) for index in range(len(location.value))]
    return [location] if isinstance(location.value, dict) or text_of(location.value) else []
