"""What a job's inputs come to: the offer that it would make, and the run's own inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runner.agents.registry import TOOLS
from runner.ci.inputs import all_inputs
from runner.driver.capabilities import DriverSettings, capabilities, installed_tools
from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.job import UNSURE, PipelineJob
from runner.dryrun.simulator import profile_for_all_steps
from runner.engine.messages import DriverProfile
from runner.errors import BatonError
from runner.language.definition import Definitions
from runner.language.inputs import check_inputs, read_inputs
from runner.language.types import Type
from runner.language.values import UNKNOWN, Json

# For each input that bears on the plan: what is assumed where it is not literal.
ASSUMED = {row.name: row.assumed for row in all_inputs().values() if row.assumed}


class DeclaredJob(NamedTuple):
    """A job, with its literal inputs as `baton ci` reads them."""

    job: PipelineJob
    settings: DriverSettings
    install: Sequence[str]
    push: bool
    checkpoint: bool
    handoff: bool
    park: bool
    respond: tuple[str, str] | None
    shard: tuple[int, int] | None
    answers: bool = True  # False where its `respond` is sure to be empty

    @property
    def is_continued(self) -> bool:
        return self.handoff or self.settings.scatter or self.shard is not None

    @property
    def writes_run_ref(self) -> bool:
        return self.push and self.checkpoint and self.shard is None


def literal_inputs(job: PipelineJob) -> dict[str, str]:
    """With what is assumed for those that are not, where an input can say it."""
    assumed = {name: value for name, value in ASSUMED.items() if value in ("true", "false")}
    assumed["shard"] = "1/1"
    return {
        name: each.value if each.is_literal else assumed.get(name, "")
        for name, each in job.inputs.items()
    }


def offer_of(
    declared: DeclaredJob, definitions: Definitions, *, may_have_tools: bool
) -> DriverProfile:
    """The job is taken to have a sandbox, a forge token and a value for each key that it names."""
    job, settings, whole = declared.job, declared.settings, profile_for_all_steps(definitions)
    settings = settings._replace(
        env=job.is_unsure("env") or settings.env,
        labels=whole.can["labels"] if job.is_unsure("labels") else settings.labels,
    )
    can = capabilities(
        settings, ("pr", "push") if declared.push else (), in_git=True, confines=True
    )
    custom, can["max_turns"] = installed_tools({}, definitions)
    can["tools"] = [*custom, *(TOOLS if may_have_tools else known_tools(declared))]
    return whole._replace(
        identity=settings.identity,
        can=can,
        tool_names=settings.tools,
        strict=settings.strict,
        best_effort=settings.best_effort,
        scatter=settings.scatter,
    )


def known_tools(declared: DeclaredJob) -> list[str]:
    job = declared.job
    if job.is_unsure("install") or job.is_unsure("tools"):
        return list(TOOLS)
    return [
        name
        for name, spec in TOOLS.items()
        if name in declared.install or spec.package in job.preparation
    ]


def run_inputs(job: PipelineJob, declared: Mapping[str, Type]) -> dict[str, Json]:
    """The values that this job is known to start the run with."""
    document, pairs = job.given("inputs"), job.given("input").splitlines()
    named = [pair.strip() for pair in pairs if UNSURE not in pair.partition("=")[0]]
    is_open = document.startswith(("@", UNSURE)) or len(named) < len(pairs)
    location = job.location_of("inputs" if document else "input")
    try:
        literal = None if document.startswith(("@", UNSURE)) else document
        values = read_inputs(declared, literal, list(filter(None, named)), "inputs")
    except BatonError as refusal:
        if not (job.is_unsure("inputs") or job.is_unsure("input")):
            error(location, Finding.INVALID_INPUT, refusal.message)
        return {}
    values = {name: UNKNOWN if _is_unsure(value) else value for name, value in values.items()}
    if problem := check_inputs(
        declared, dict.fromkeys(declared if is_open else (), UNKNOWN) | values
    ):
        error(
            location,
            Finding.INVALID_INPUT,
            "the run would not start: " + problem.replace("\n", "; "),
        )
        return {}
    return values


def _is_unsure(value: Json) -> bool:
    return ascii(UNSURE)[1:-1] in ascii(value)
