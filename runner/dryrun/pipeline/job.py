"""A forge-independent model of a CI job that uses Baton, and the order in which such jobs run."""

from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import NamedTuple

from providers.plan import Sandbox
from providers.provider import Provider
from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.yaml_file import text_of
from runner.errors import BatonError, Code
from runner.language.diagnostics import SourceLocation

COMPUTED = "\ue000"  # replaces a part of a value that is known only when the pipeline runs
COMMENT = "issue_comment"


class Input(NamedTuple):
    value: str
    location: SourceLocation  # holds the value as it was written
    is_variable: bool = False  # given as a BATON_INPUT_* variable, not to the wrapper

    @property
    def is_literal(self) -> bool:
        return COMPUTED not in self.value


class PipelineJob(NamedTuple):
    provider: Provider
    name: str
    location: SourceLocation
    group: str  # its name in `needs`, which all entries of a matrix share
    inputs: Mapping[str, Input]
    after: frozenset[str] = frozenset()  # the nearest groups before it that use Baton
    events: tuple[str, ...] = ("",)  # the events that it may run on
    condition: str = ""  # its `if` or `rules`; compared, never evaluated
    variables: frozenset[str] | None = None  # None where the file cannot tell
    preparation: str = ""  # the scripts that run before Baton
    has_setup_actions: bool = False  # third-party actions run first, and may set any variable
    has_own_machine: bool = False  # a custom runner or image, which may have any tool
    permissions: Mapping[str, str] | None = None  # its token's, if the file sets them
    stores_credentials: SourceLocation | None = None  # a checkout step that leaves its token behind
    environment: str = ""  # on GitLab, where it decides which variables the job gets
    may_await_a_person: bool = False  # it has an environment on GitHub, or may be manual on GitLab
    sandbox: Sandbox = Sandbox.BUBBLEWRAP  # the best that it may have, as far as the file shows

    @property
    def role(self) -> str:
        return "" if self.is_computed("role") else self.given("role")

    @property
    def key(self) -> str:
        return self.written("key") if self.is_computed("key") else self.given("key")

    def given(self, name: str) -> str:
        return self.inputs[name].value.strip() if name in self.inputs else ""

    def written(self, name: str) -> str:
        return text_of(self.inputs[name].location.value).strip() if name in self.inputs else ""

    def location_of(self, name: str) -> SourceLocation:
        return self.inputs[name].location if name in self.inputs else self.location

    def is_computed(self, name: str) -> bool:
        return COMPUTED in self.given(name)


def check_need(location: SourceLocation, name: str, jobs: Collection[str]) -> None:
    if name not in jobs and "$" not in name and COMPUTED not in name:
        message = f'there is no job "{name}"{location.suggest(name, jobs)}'
        error(location, Finding.UNKNOWN_JOB, message)


def in_running_order(
    file: str, needs: Mapping[str, Sequence[str]], jobs: Sequence[PipelineJob]
) -> list[PipelineJob]:
    """Sort the jobs and set `after`. `needs` has all groups, Baton's or not, in tie-break order."""
    groups: dict[str, list[PipelineJob]] = {}
    for job in jobs:
        groups.setdefault(job.group, []).append(job)
    rank = {name: at for at, name in enumerate(needs)}
    sorter = TopologicalSorter({name: [n for n in needs[name] if n in rank] for name in needs})
    try:
        sorter.prepare()
    except CycleError as cycle:
        message = f"{file}: these jobs wait for each other: {', '.join(cycle.args[1][1:])}."
        raise BatonError(Code.INVALID_USAGE, message) from None
    ordered: list[PipelineJob] = []
    ready: list[tuple[int, str]] = []
    nearest: dict[str, frozenset[str]] = {}
    while sorter.is_active():
        for name in sorter.get_ready():
            heappush(ready, (rank[name], name))
        _, name = heappop(ready)
        after = frozenset[str]().union(*(nearest.get(need, ()) for need in needs[name]))
        nearest[name] = frozenset([name]) if name in groups else after
        ordered += (job._replace(after=after | job.after) for job in groups.get(name, ()))
        sorter.done(name)
    return ordered
