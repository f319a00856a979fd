"""The inputs of a job in a pipeline file, read by the parser of `baton ci` itself."""

from argparse import Namespace
from collections.abc import Mapping

from runner.agents.versions import PACKAGES
from runner.cli.ci_options import PREFIX, from_environment
from runner.cli.parser import parse
from runner.cli.settings import declared_by_job
from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.job import PipelineJob
from runner.dryrun.pipeline.job_capabilities import ASSUMED, DeclaredJob, literal_inputs
from runner.engine.messages import Identity
from runner.errors import BatonError
from runner.language.diagnostics import suggest

# What the Action or the template takes, and `baton ci` has no option for.
OF_THE_WRAPPERS = """
    workflow token state-key retention-days working-directory sandbox variant job stage image tags
    needs when rules parallel timeout script-timeout source expand-variables
""".split()  # noqa: SIM905


def declare(job: PipelineJob) -> DeclaredJob:
    options = _options({n: v for n, v in literal_inputs(job).items() if _is_sound(job, n, v)})
    if options.scatter and options.shard:
        error(job.location_of("scatter"), Finding.INVALID_INPUT, "a shard cannot also scatter")
    for name in options.install:
        if name not in PACKAGES:
            message = f'Baton cannot install "{name}"{suggest(name, PACKAGES)}'
            error(job.location_of("install"), Finding.INVALID_INPUT, message)
    return DeclaredJob(
        job,
        declared_by_job(options, Identity(kind="dry-run", machine=job.name, workspace="")),
        install=options.install,
        push=options.push is not False,
        checkpoint=not options.no_checkpoint,
        handoff=options.handoff,
        park=options.park,
        respond=options.respond,
        shard=options.shard,
    )


def is_input(name: str) -> bool:
    probes = (from_environment(_variables({name: word})) for word in ("true", "false"))
    return name in OF_THE_WRAPPERS or ("_" not in name and any(probes))


def _is_sound(job: PipelineJob, name: str, value: str) -> bool:
    if not is_input(name):
        hint = suggest(name, [*ASSUMED, *OF_THE_WRAPPERS], "remove it")
        error(job.location_of(name), Finding.UNKNOWN_INPUT, f"is not an input of Baton's{hint}")
        return False
    try:
        _options({name: value})
    except BatonError as refusal:
        message = refusal.message.removeprefix(f"argument --{name}: ").partition(". See `")[0]
        error(job.location_of(name), Finding.INVALID_INPUT, message)
        return False
    return True


def _options(inputs: Mapping[str, str]) -> Namespace:
    return parse(["ci"], _variables(inputs))


def _variables(inputs: Mapping[str, str]) -> dict[str, str]:
    return {PREFIX + name.upper().replace("-", "_"): value for name, value in inputs.items()}
