"""`--dry-run --pipeline`: simulates a run in the jobs of CI files, and lints those files.

github.py and gitlab.py read the jobs, rounds.py groups them into pipelines, simulate.py runs them,
and lint.py and lint_safety.py report problems. Start at `simulate_pipeline`.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from providers.registry import PROVIDERS
from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.job import PipelineJob
from runner.dryrun.pipeline.job_capabilities import ASSUMED, DeclaredJob, run_inputs, with_role
from runner.dryrun.pipeline.lint import lint_pipeline
from runner.dryrun.pipeline.lint_safety import check_safety
from runner.dryrun.pipeline.rounds import SHARED_ROLES, check_run_lookup, first_round, later_rounds
from runner.dryrun.pipeline.simulate import PipelineSimulator, SimulatedJob
from runner.dryrun.pipeline.yaml_file import read_documents, read_text
from runner.dryrun.simulator import Simulator
from runner.language.config import read_variables
from runner.language.diagnostics import Diagnostic, SourceLocation, listed, sort_diagnostics
from runner.project.new_run import NewRun
from runner.project.project import Project


class PipelineResult(NamedTuple):
    simulator: Simulator
    jobs: list[dict[str, Any]]
    not_played: list[str]
    diagnostics: list[Diagnostic]


async def simulate_pipeline(
    project: Project,
    draft: NewRun,
    assumed: Sequence[str],
    names: Sequence[str],
    declare: Callable[[PipelineJob], DeclaredJob],
) -> PipelineResult:
    """Simulate and lint the files in `names`. `declare` parses job inputs as `baton ci` does."""
    found: list[Diagnostic] = []
    read = [_read(project, name, found) for name in dict.fromkeys(names)]
    files = [[with_role(declare(job)) for job in file] for file in read]
    header, definitions = draft.header.copy(), draft.definitions
    check_run_lookup(files)
    first, later = first_round(files, definitions.name), later_rounds(files, definitions.name)
    if first:
        flow = definitions.workflows[definitions.name]
        header["inputs"] = run_inputs(first.jobs[0].job, flow) | header["inputs"]
        if first.event:  # a GitLab file names no events
            is_open = first.event not in first.jobs[0].job.provider.closed_events
            header["origin"] = {**header["origin"], "open_to_outsiders": is_open}
    simulation = PipelineSimulator(Simulator(header, definitions, assumed), later)
    await simulation.play(first)
    if not (first or simulation.results):
        others = {each.job.given("workflow"): None for file in files for each in file}
        others.pop("", None)
        hint = f"its jobs start {listed(others)}" if others else "give one the input `workflow`"
        if any(each.job.role in SHARED_ROLES for file in files for each in file):
            hint = "name the file that `baton sync` wrote for this workflow"
        elif not any(files):
            hint = "none uses Baton's Action or template. `baton init` writes one that does"
        message = f'no job starts "{definitions.name}"; {hint}'
        error(SourceLocation(found, names[0]), Finding.NOT_STARTED, message)
    lint_pipeline(simulation, list(read_variables(project.files)))
    check_safety(simulation)
    played = {result.declared.job.name for result in simulation.results}
    rest = [each.job.name for file in files for each in file if each.job.name not in played]
    jobs = list(map(_job_data, simulation.results))
    return PipelineResult(simulation.simulator, jobs, rest, sort_diagnostics(found))


def _read(project: Project, name: str, found: list[Diagnostic]) -> list[PipelineJob]:
    text = read_text(Path(name), name)
    _, top = read_documents(text, name, found, lenient=True)
    for kind in PROVIDERS:
        # A forge may have a reader here, in a module that is named for its kind.
        module = f"{__name__}.{kind}"
        if find_spec(module) and (reader := import_module(module)).recognizes(top):
            if not reader.IS_LENIENT:
                _, top = read_documents(text, name, found)
            return list(reader.read_jobs(top, project.root))
    return []


def _job_data(result: SimulatedJob) -> dict[str, Any]:
    job = result.declared.job
    return {
        "name": job.name,
        "file": job.location.file,
        "line": job.location.line,
        "pipeline": result.pipeline,
        "took": result.took,
        "leaves": result.leaves,
        "not_literal": [
            {"input": name, "written": job.written(name), "assumed": assumed}
            for name, assumed in ASSUMED.items()
            if job.is_computed(name) and not (job.role and name in ("run", "inputs", "input"))
        ],
    }
