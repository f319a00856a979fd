"""What the generated pipelines must do, in terms that hold on every forge."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

# A generated file's first line starts with this. `baton sync` overwrites no file that lacks it.
GENERATED = "# Written by `baton sync`"
POLL_MINUTES = 6 * 60
CACHE_DIR = ".baton-cache"  # In the checkout, since GitLab caches nothing outside it.


class Source(NamedTuple):
    """Where Baton is hosted."""

    url: str
    ref: str


class Events(NamedTuple):
    """A workflow's `on`."""

    comments: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    issue: bool = False
    pull_request: tuple[str, ...] = ()
    checks_failed: tuple[str, ...] = ()
    push: tuple[str, ...] = ()
    schedule: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    anyone: bool = False


class Sandbox(IntEnum):
    """What a runner can confine steps with, from least to most."""

    NONE = 0
    LANDLOCK = 1  # It cannot limit a prompt's network, or allow only some hosts.
    BUBBLEWRAP = 2


class WorkJob(NamedTuple):
    """A job without a write token, for the steps that need one set of secrets and labels."""

    name: str
    secrets: tuple[str, ...]  # For the input `env`.
    labels: tuple[str, ...]
    only: tuple[str, ...]  # Empty if it is the only such job.
    install: tuple[str, ...]  # Agent CLIs.
    agent_secrets: tuple[str, ...]  # What those log in with.
    cache_key: str = ""  # Set if its setups have a `cache`. Jobs with the same setups share it.
    has_prompts: bool = False  # Only such a job logs in to a cloud.
    strict: Sandbox = Sandbox.NONE  # The least that its steps' `requires.strict` accepts.


class WorkflowPlan(NamedTuple):
    name: str
    description: str
    events: Events
    inputs: Mapping[str, str]  # Name -> "string", "number", "boolean" or "json".
    jobs: tuple[WorkJob, ...]  # In order. Each needs the one before it.
    minutes: int  # The time limit of each of those jobs.
    # What it does on the forge: "read_issues", "read_pulls", each key of `post`, "pr", "push" and
    # "wait". With "to", a post names its own thread.
    uses: frozenset[str]
    may_continue: bool  # Steps may be left for a new pipeline.
    choices: Mapping[str, tuple[str, ...]] = {}  # The words of each input that is a union.
    waits: frozenset[str] = frozenset()  # The conditions in the `for` of all its waits.
    # A wake may have to go on with it: it has a wait, a `finally`, or a prompt (at a usage limit).
    may_park: bool = False
    watches_issues: bool = False  # One of its waits may watch the event's issue.
    longest_wait: float = 0  # In seconds.
    defaults: Mapping[str, Any] = {}  # Of inputs.

    @property
    def waits_for_checks(self) -> bool:
        return not self.waits.isdisjoint(("checks_passed", "checks_failed"))


class ProjectPlan(NamedTuple):
    source: Source
    folder: str  # Baton's folder, if it is not .baton.
    workflows: tuple[WorkflowPlan, ...]
    settings: Mapping[str, Any]  # This forge's part of `ci` in config.yaml.
    host: str = ""  # Origin's host, if it has one.
    poll_minutes: int = POLL_MINUTES  # How often to look at parked runs, if any may park.

    @property
    def waits(self) -> frozenset[str]:
        return frozenset(each for flow in self.workflows for each in flow.waits)

    @property
    def may_park(self) -> bool:
        return any(flow.may_park for flow in self.workflows)


class SetupCheck(NamedTuple):
    """One thing that the forge's side needs, for `baton doctor` and the end of `baton add`."""

    what: str
    is_set: bool | None  # None if it could not be checked.
    hint: str
    starts_runs: bool = False  # No run can start while it is missing.
    follows_commit: bool = False  # It needs the generated files on the default branch.
    covers: str = ""  # What it sets up, if the hint does not say. A change makes it due again.


def sandbox_checks(plan: ProjectPlan, has_one: Callable[[WorkJob], bool]) -> list[SetupCheck]:
    """Return a check for each job with a strict step, unless its runner is known to do."""
    needed = {
        Sandbox.LANDLOCK: "Linux with Landlock or bubblewrap",
        Sandbox.BUBBLEWRAP: "bubblewrap and user namespaces, which an ordinary container forbids",
    }
    return [
        SetupCheck(
            f'A sandbox for the job {job.name} of "{flow.name}"',
            None,
            f'The job {job.name} of "{flow.name}" has a step with `requires.strict`, which fails '
            f"without a sandbox. Its runner needs {needed[job.strict]}.",
        )
        for flow in plan.workflows
        for job in flow.jobs
        if job.strict and not has_one(job)
    ]
