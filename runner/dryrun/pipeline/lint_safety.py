"""Lints a pipeline for ways in which an agent could get write access or a later job's secrets."""

from collections.abc import Sequence

from runner.dryrun.pipeline.findings import Finding, warn
from runner.dryrun.pipeline.job import PipelineJob
from runner.dryrun.pipeline.job_capabilities import DeclaredJob
from runner.dryrun.pipeline.rounds import names_a_run
from runner.dryrun.pipeline.simulate import PipelineSimulator, SimulatedJob
from runner.engine.agent_work import touches_agent_work
from runner.engine.negotiate import Terms, negotiate
from runner.engine.node import Node
from runner.engine.requirements import inherited, is_prompt
from runner.engine.states import Status

_START = ("workflow", "inputs", "input")


def check_safety(simulation: PipelineSimulator) -> None:
    # Check a job once for all its matrix entries, and for all the pipelines that run it.
    groups: dict[tuple[str, int, str], list[SimulatedJob]] = {}
    for result in simulation.results:
        location = result.declared.job.location
        groups.setdefault((location.file, location.line, location.field), []).append(result)
    jobs = [results[0].declared for results in groups.values()]
    has_agent_run = False
    for at, (declared, results) in enumerate(zip(jobs, groups.values(), strict=True)):
        job, steps = declared.job, steps_of(simulation, results)
        if any(is_prompt(node.step) for node in steps):
            has_agent_run = True
            _check_agents_job(declared, jobs)
            if job.provider.jobs_share_variables and any(map(_is_privileged, jobs[at + 1 :])):
                _check_sandbox(simulation, job, steps)
        elif has_agent_run and _is_privileged(declared) and not _has_only(declared):
            message = (
                "has a secret or may write, and would run any step that the agent's job left, such "
                "as the tests of its code. Give it `only`, with its own steps or `none`"
            )
            warn(job.location, Finding.AGENT_CAN_WRITE, message)
        elif has_agent_run and _may_write(declared) and any(n.parent.is_finally for n in steps):
            message = (
                "may write, and would run the commands of `finally` on what the agent's job left. "
                "Give it `only: none`, and add a job that only reads after it, with `only: finally`"
            )
            warn(job.location, Finding.AGENT_CAN_WRITE, message)
        if has_agent_run and results[0].pipeline == 1 and at and _is_privileged(declared):
            _check_start(job, jobs[:at])


def steps_of(simulation: PipelineSimulator, results: Sequence[SimulatedJob]) -> list[Node]:
    """Return the steps that the job takes, and the skipped steps that it could take."""
    names = {result.declared.job.name for result in results}

    def is_taken(node: Node) -> bool:
        if node.status is Status.SKIPPED and not (node.workflow or node.is_fan_out):
            return isinstance(negotiate(simulation.run, node, results[0].profile), Terms)
        own = (each for each in node.attempts if not each.get("delivery"))
        return any(each["driver"]["machine"] in names for each in own)

    return [node for node in simulation.run.nodes.values() if node.has_action and is_taken(node)]


def _has_only(declared: DeclaredJob) -> bool:
    return bool(declared.job.given("only") or declared.settings.only)


def _may_write(declared: DeclaredJob) -> bool:
    job = declared.job
    if not job.provider.has_token_permissions:
        return declared.push
    granted = job.permissions
    if granted is None:
        return True
    return any(level == "write" for name, level in granted.items() if name != "id-token")


def _is_privileged(declared: DeclaredJob) -> bool:
    return _may_write(declared) or bool(declared.job.given("env"))


def _check_agents_job(declared: DeclaredJob, jobs: Sequence[DeclaredJob]) -> None:
    job = declared.job
    if _may_write(declared):
        hint = "`push: false`"
        if job.provider.has_token_permissions:
            hint += ", `permissions` that only read and no token but its own"
        message = (
            f"runs an agent, and may write to the repository. Give it {hint}, and let a later job "
            "with `only: none` push"
        )
        warn(job.location, Finding.AGENT_CAN_WRITE, message)
    elif job.provider.jobs_share_variables:
        writers = (each.job for each in jobs if each.push and each.job.given("token"))
        if other := next((w for w in writers if w.environment in ("", job.environment)), None):
            message = (
                f"runs an agent, and {job.provider.name} gives it the token of {other.name} too. "
                "Give that job an `environment` of its own, and scope the variable to it"
            )
            warn(job.location, Finding.AGENT_CAN_WRITE, message)
    if job.stores_credentials:
        message = "leaves a token in the checkout, where the agent can read it. "
        message += job.provider.checkout_token_hint
        warn(job.stores_credentials, Finding.STORED_CREDENTIALS, message)


def _check_sandbox(simulation: PipelineSimulator, job: PipelineJob, steps: Sequence[Node]) -> None:
    for node in steps:
        is_sandboxed = inherited(node).requires.isolation == "sandbox"
        if touches_agent_work(simulation.run, node) and not is_sandboxed:
            message = (
                f"runs {node.path} outside the sandbox, where an agent can take the job's token "
                "and send variables to later jobs. Give the workflow "
                "`defaults: {requires: {isolation: sandbox}}`"
            )
            warn(job.location, Finding.NO_SANDBOX, message)
            return


def _check_start(job: PipelineJob, earlier: Sequence[DeclaredJob]) -> None:
    first = earlier[0].job
    if any(each.writes_run_ref for each in earlier) or not first.given("workflow"):
        return
    different = [f"`{name}`" for name in _START if not _is_same(first, job, name)]
    if different:
        message = (
            f"cannot tell the run that {first.name} starts from one that an agent made up. "
            f"Give it the same {' and '.join(different)}"
        )
        warn(job.location, Finding.START_NOT_CHECKED, message)
    elif job.given("run") and not names_a_run(job):
        message = "lets the agent's job choose the run. Remove it: a job finds its pipeline's run"
        warn(job.location_of("run"), Finding.START_NOT_CHECKED, message)


def _is_same(first: PipelineJob, job: PipelineJob, name: str) -> bool:
    if first.is_computed(name):
        return job.is_computed(name) and first.written(name) == job.written(name)
    return first.given(name) == job.given(name)
