"""Validate the inputs of a job in a pipeline file, using the parser of `baton ci` itself."""

from argparse import Namespace
from collections.abc import Mapping

from runner.agents.registry import TOOLS
from runner.ci.input_types import variable_name
from runner.ci.inputs import all_inputs, inputs_of
from runner.cli.parser import parse
from runner.cli.settings import driver_settings
from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.job import PipelineJob
from runner.dryrun.pipeline.job_capabilities import DeclaredJob, literal_inputs
from runner.engine.messages import Identity
from runner.errors import BatonError
from runner.language.diagnostics import suggest


def declare(job: PipelineJob) -> DeclaredJob:
    """Parse the job's inputs into its settings, and report the invalid ones as findings."""
    options = _options({n: v for n, v in literal_inputs(job).items() if _is_valid(job, n, v)})
    if options.scatter and options.shard:
        error(job.location_of("scatter"), Finding.INVALID_INPUT, "a shard cannot also scatter")
    for name in options.install:
        if name not in TOOLS:
            message = f'Baton cannot install "{name}"{suggest(name, TOOLS)}'
            error(job.location_of("install"), Finding.INVALID_INPUT, message)
    return DeclaredJob(
        job,
        driver_settings(options, Identity(kind="dry-run", machine=job.name, workspace=""), None),
        install=options.install,
        push=options.push,
        checkpoint=options.checkpoint,
        handoff=options.handoff,
        park=options.park,
        respond=options.respond,
        shard=options.shard,
    )


def _unknown_input_reason(job: PipelineJob, name: str) -> str | None:
    """Return why the job does not accept an input of this name, or None if it does."""
    rows = {row.name: row for row in all_inputs().values()}
    known = list(inputs_of(job.provider.kind))
    if job.inputs[name].is_variable:  # it bypasses the action or template, so can set any option
        known = [n for n, row in rows.items() if row.group or (row.exported and n in known)]
    if name in known:
        return None
    if name not in rows:
        return f"is not an input of Baton's{suggest(name, known, 'remove it')}"
    if rows[name].is_on(job.provider.kind):
        return f"is not read from a variable; give it as the input `{name}`"
    if forges := rows[name].forges:
        return f"is an input on {' and '.join(forges)}, but not on {job.provider.kind}; remove it"
    return "is an option of `baton ci` that the job sets itself, and not an input; remove it"


def _is_valid(job: PipelineJob, name: str, value: str) -> bool:
    """Check one input's name and value, and report what is wrong."""
    if reason := _unknown_input_reason(job, name):
        error(job.location_of(name), Finding.UNKNOWN_INPUT, reason)
        return False
    try:
        _options({name: value})
    except BatonError as invalid:
        message = invalid.message.removeprefix(f"argument --{name}: ").partition(". See `")[0]
        error(job.location_of(name), Finding.INVALID_INPUT, message)
        return False
    return True


def _options(inputs: Mapping[str, str]) -> Namespace:
    return parse(["ci"], {variable_name(name): value for name, value in inputs.items()})
