"""Derives a job's driver profile, and the inputs of the run that it starts, from its inputs."""

from collections.abc import Sequence
from typing import NamedTuple

from providers.plan import Sandbox
from runner.agents.registry import TOOLS, able_to_limit_reads, able_to_limit_tools
from runner.ci.inputs import all_inputs
from runner.driver.capabilities import DriverSettings, capabilities, installed_tools
from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.job import COMPUTED, PipelineJob
from runner.dryrun.simulator import profile_for_all_steps
from runner.engine.messages import DriverProfile
from runner.engine.requirements import strict_requirements
from runner.errors import BatonError
from runner.language.definition import Definitions, Workflow
from runner.language.inputs import input_problem, read_inputs
from runner.language.values import UNKNOWN, Json

# The value to assume for each input that affects the plan, when it is not literal.
ASSUMED = {row.name: row.assumed for row in all_inputs().values() if row.assumed}


class DeclaredJob(NamedTuple):
    """A job with its literal inputs parsed as `baton ci` parses them."""

    job: PipelineJob
    settings: DriverSettings
    install: Sequence[str]
    push: bool
    checkpoint: bool
    handoff: bool
    park: bool
    respond: tuple[str, str] | None
    shard: tuple[int, int] | None
    answers: bool = True  # False if `respond` is known to be empty in this pipeline

    @property
    def is_continued(self) -> bool:
        return self.handoff or self.settings.scatter or self.shard is not None

    @property
    def writes_run_ref(self) -> bool:
        return self.push and self.checkpoint and self.shard is None


def with_role(declared: DeclaredJob) -> DeclaredJob:
    """Apply the settings that the job's `role` decides."""
    role = declared.job.role
    if not role:
        return declared
    if role == "work":
        return declared._replace(push=False, handoff=True, park=False)
    settings = declared.settings._replace(only=["none"])
    return declared._replace(settings=settings, push=True, handoff=role != "publish", park=True)


def literal_inputs(job: PipelineJob) -> dict[str, str]:
    """Return the job's inputs, with an assumed value in place of each that is not literal."""
    assumed = {name: value for name, value in ASSUMED.items() if value in ("true", "false")}
    assumed["shard"] = "1/1"
    return {
        name: each.value if each.is_literal else assumed.get(name, "")
        for name, each in job.inputs.items()
    }


def profile_of(
    declared: DeclaredJob, definitions: Definitions, *, may_have_tools: bool
) -> DriverProfile:
    """Return the job's profile, assuming a sandbox, a forge token and every secret it names."""
    job, settings, whole = declared.job, declared.settings, profile_for_all_steps(definitions)
    settings = settings._replace(
        env=job.is_computed("env") or settings.env,
        labels=whole.can["labels"] if job.is_computed("labels") else settings.labels,
    )
    can = capabilities(
        settings,
        ("pr", "push") if declared.push else (),
        in_git=True,
        has_sandbox=True,
        forge_steps=("read", "post") if declared.push else ("read",),
    )
    # GitHub gives every job a token. Elsewhere, one that does not push has only what it is given.
    has_token = declared.push or job.provider.has_token_permissions or bool(job.given("token"))
    can["read"], can["post"], can["wait"] = has_token, declared.push, declared.push
    if any(strict_requirements(definitions)):  # only then is a guess from the file worth an error
        can["isolation"] = "sandbox" if job.sandbox else "worktree"
        can["network"] = job.sandbox is Sandbox.BUBBLEWRAP or (bool(job.sandbox) and "commands")
    custom, can["max_turns"] = installed_tools({}, definitions)
    can["limit_tools"] = able_to_limit_tools(definitions.config.custom_tools)
    can["limit_reads"] = able_to_limit_reads(definitions.config.custom_tools)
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
    if job.is_computed("install") or job.is_computed("tools"):
        return list(TOOLS)
    return [
        name
        for name, spec in TOOLS.items()
        if name in declared.install or spec.package in job.preparation
    ]


def run_inputs(job: PipelineJob, flow: Workflow) -> dict[str, Json]:
    """Return the workflow inputs that the job starts the run with, and report invalid ones."""
    if job.role:
        return {}  # A person gives them, or the event leaves them empty.
    document, pairs = job.given("inputs"), job.given("input").splitlines()
    named = [pair.strip() for pair in pairs if COMPUTED not in pair.partition("=")[0]]
    is_open = document.startswith(("@", COMPUTED)) or len(named) < len(pairs)
    declared, blank = flow.inputs, {"", *(f"{name}=" for name in flow.input_defaults)}
    location = job.location_of("inputs" if document else "input")
    try:
        literal = None if document.startswith(("@", COMPUTED)) else document
        values = read_inputs(declared, literal, [p for p in named if p not in blank], "inputs")
    except BatonError as refusal:
        if not (job.is_computed("inputs") or job.is_computed("input")):
            error(location, Finding.INVALID_INPUT, refusal.message)
        return {}
    values = {name: UNKNOWN if _is_computed(value) else value for name, value in values.items()}
    unknown = dict.fromkeys(declared if is_open else (), UNKNOWN)
    if problem := input_problem(flow, {**flow.input_defaults, **unknown, **values}):
        message = "the run would not start: " + problem.replace("\n", "; ")
        error(location, Finding.INVALID_INPUT, message)
        return {}
    return unknown | values


def _is_computed(value: Json) -> bool:
    return ascii(COMPUTED)[1:-1] in ascii(value)
