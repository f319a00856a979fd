"""Lints a simulated pipeline for steps that no job takes, and missing secrets and permissions."""

import re
from collections.abc import Iterator, Sequence

from runner.agents import registry
from runner.dryrun.pipeline.findings import Finding, error, warn
from runner.dryrun.pipeline.job_capabilities import DeclaredJob
from runner.dryrun.pipeline.lint_forge import check_forge_permissions
from runner.dryrun.pipeline.simulate import NOBODY, PipelineSimulator, SimulatedJob
from runner.engine.actions import HANDLERS
from runner.engine.matcher import matches_globs
from runner.engine.messages import Capabilities
from runner.engine.negotiate import Hold, negotiate
from runner.engine.node import Node
from runner.engine.requirements import (
    all_requires,
    all_steps,
    all_workflows,
    opens_branches,
    required_secrets,
)
from runner.engine.run import Run
from runner.engine.states import Status
from runner.language.diagnostics import listed, suggest

_HINTS = {
    "env": "add {} to its `env`",
    "label": "add {} to its `labels`",
    "tool": "add {} to its `install`",
    "setup": "drop its `setup: false`",
    "only": "widen its `only`",
    "deliver": "drop its `push: false`",
    "post": "drop its `push: false`, or add a later job with `only: none`",
    "read": "give it a `token`",
    "shard": "add a job after the shards that has neither `scatter` nor `shard`",
    **dict.fromkeys(
        ("isolation", "network"),
        "run it on Linux with bubblewrap: in no `container`, and without `sandbox: false`",
    ),
    "hitl": "drop the step's `interactive`, which needs a terminal",
    "tokens": "use a tool that counts tokens, since the step has a budget",
}


def lint_pipeline(simulation: PipelineSimulator, variables: Sequence[str]) -> None:
    """Report the findings. `variables` are the names that the repository's env.yaml sets."""
    results = list({result.declared.job.name: result for result in simulation.results}.values())
    if not results:
        return
    reported = {capability for words in _check_steps(simulation, results) for capability in words}
    if not simulation.continues_later:
        _check_requirements(simulation, results, reported)
    for result in results:
        check_forge_permissions(simulation, result)
        _check_secrets(simulation, result.declared, variables)
        _check_permissions(simulation, result.declared)
    last = simulation.results[-1].declared
    may_push = simulation.continues_later or last.push
    if simulation.run.branch_nodes and not (may_push or "deliver" in reported):
        message = "the run's last job does not push, so branches may never reach origin"
        warn(last.job.location_of("push"), Finding.NEVER_PUSHED, message)


def _check_steps(
    simulation: PipelineSimulator, results: Sequence[SimulatedJob]
) -> Iterator[list[str]]:
    """Report steps that no job can take, even skipped ones. Yield the capabilities each lacks."""
    seen, stranded = set(), set(simulation.stranded)
    # Check each distinct profile once, since many jobs, such as shards, have the same one.
    distinct = list({str(result.profile[1:]): result for result in results}.values())[::-1]
    for node in (*simulation.stranded, *simulation.run.nodes.values()):
        for delivery in _left_undone(simulation, node):
            if (node.step_path, delivery) in seen:
                continue
            seen.add((node.step_path, delivery))
            gaps = [(_missing(simulation.run, node, each, delivery), each) for each in distinct]
            missing, nearest = min(gaps, key=lambda pair: _distance(simulation.run, *pair))
            what = f"the delivery of {node.path}" if delivery else node.path
            if missing:
                hints = " and ".join(dict.fromkeys(map(_hint, missing)))
                message = f"no job can take {what}. This one lacks {listed(missing)}: {hints}"
                if "only" in missing and node.parent.is_finally:
                    message += ". For that, `only: finally` is enough"
                elif "only" in missing:
                    message += _unmatched_globs(simulation.run, nearest.declared)
            elif node in stranded and delivery == _ran_in_a_job(node):
                message = (
                    f"no job is left to take {what}. This one could, but it ends before that is "
                    "ready. Add another like it at the end"
                )
                message += ", with `only: finally`" * node.parent.is_finally
            else:
                continue
            error(nearest.declared.job.location, Finding.NO_JOB, message)
            yield missing


def _left_undone(simulation: PipelineSimulator, node: Node) -> list[bool]:
    """Return what no job did for the node: False for its own work, True for its delivery."""
    if node.status is Status.SKIPPED and not simulation.continues_later:
        return [False] if node.has_action and not (node.workflow or node.is_fan_out) else []
    return [bool(a.get("delivery")) for a in node.attempts if a["driver"]["machine"] == NOBODY]


def _distance(run: Run, missing: list[str], result: SimulatedJob) -> tuple[int, bool, int]:
    """Rank a job as the one to fix. One that `only` narrows on purpose ranks lower."""
    has_typo = "only" in missing and bool(_unmatched_globs(run, result.declared))
    return len(missing) + ("only" in missing and not has_typo), not has_typo, result.pipeline


def _unmatched_globs(run: Run, declared: DeclaredJob) -> str:
    """Name the first glob in the job's `only` that matches no step, as a further sentence."""
    steps = [node for node in run.nodes.values() if not node.is_root]
    for glob in declared.settings.only or ():
        # The items and the steps inside a step may exist only once it has run.
        outer = re.split(r"[.\[]", glob)[0]
        is_inside = any(
            n.path == outer != glob and n.is_container and not n.children for n in steps
        )
        if not (glob == "none" or is_inside or any(matches_globs(n, (glob,)) for n in steps)):
            return f'. There, "{glob}" matches no step{suggest(glob, [n.path for n in steps])}'
    return ""


def _ran_in_a_job(node: Node) -> bool:
    """Whether a job did the node's own work, so that only its delivery is left."""
    return node.is_container or node.attempts[0]["driver"]["machine"] != NOBODY


def _missing(run: Run, node: Node, result: SimulatedJob, delivery: bool) -> list[str]:
    if delivery:
        return [] if result.declared.push else ["deliver"]
    decision = negotiate(run, node, result.profile)
    return decision.held["missing"] if isinstance(decision, Hold) else []


def _hint(capability: str) -> str:
    kind, _, name = capability.partition(".")
    for handler in HANDLERS.values() if kind not in _HINTS else ():
        if handler.capability and handler.capability.name == capability:
            return f"make it {handler.capability.need}"
    return _HINTS.get(kind, "drop its `strict`").format(name)


def _check_requirements(
    simulation: PipelineSimulator, results: Sequence[SimulatedJob], reported: set[str]
) -> None:
    """Report requirements that no job declares, even in workflows that the plan never expands."""
    definitions = simulation.run.definitions
    wanted = [f"env.{key}" for key in sorted(required_secrets(definitions))]
    wanted += [f"label.{name}" for each in all_requires(definitions) for name in each.labels]
    wanted += ["deliver"] * any(step.deliver for step in all_steps(definitions))
    if opens_branches(definitions):
        wanted += ["setup"] * any(workflow.setup for workflow in all_workflows(definitions))
    for capability in dict.fromkeys(wanted):
        if capability not in reported and not any(
            _declares(r.profile.can, capability) for r in results
        ):
            reported.add(capability)
            hint = _hint(capability)
            message = f"a step may need {capability}, which no job declares. In one, {hint}"
            error(results[-1].declared.job.location, Finding.NO_JOB, message)


def _declares(can: Capabilities, capability: str) -> bool:
    kind, _, name = capability.partition(".")
    declared = dict(can)["labels" if kind == "label" else kind]
    return name in declared if name and isinstance(declared, list) else bool(declared)


def _check_secrets(
    simulation: PipelineSimulator, declared: DeclaredJob, variables: Sequence[str]
) -> None:
    job, env = declared.job, declared.settings.env
    if job.variables is None:
        return

    def is_passed(key: str) -> bool:
        return key in (*(job.variables or ()), *variables) or key in job.preparation

    for key in env if isinstance(env, list) else ():
        if not is_passed(key):
            message = (
                f"names {key}, but the job never sets it. Give the step that uses Baton "
                f'`env: {{{key}: "${{{{ secrets.{key} }}}}"}}`'
            )
            report = warn if job.has_setup_actions else error
            report(job.location_of("env"), Finding.KEY_NOT_PASSED, message)
    leases = simulation.simulator.leases
    own = (n for n in leases if n.attempts[0]["driver"]["machine"] == job.name)  # not deliveries
    used = {leases[node].get("tool", "") for node in own}
    custom = simulation.run.definitions.config.custom_tools
    for tool in sorted(used.intersection(registry.TOOLS).difference(custom)):
        named = (*job.variables, *variables, *re.findall(r"\w+", job.preparation))
        info = registry.tool_info(tool, dict.fromkeys(named, "1"), {})
        has_login = info.login.name or any(map(is_passed, info.credentials))
        if not (has_login or job.has_setup_actions or job.has_own_machine):
            message = f"runs {tool}, but sets no secret such as {info.credentials[0]}"
            warn(job.location, Finding.NO_AGENT_KEY, message)


def _check_permissions(simulation: PipelineSimulator, declared: DeclaredJob) -> None:
    job = declared.job
    if job.permissions is None:
        return
    if job.given("respond") and job.permissions.get("actions") not in ("read", "write"):
        message = "needs the permission `actions: read`, to learn who gave its answer"
        warn(job.location, Finding.NO_PERMISSION, message)
    if not declared.push:
        return
    nodes = [node for node in simulation.run.nodes.values() if _ran_in(node, job.name)]
    delivered = [n for n in nodes if n.pr_url and n.attempts[-1]["driver"]["machine"] == job.name]
    wanted = {
        "contents": bool(delivered) or any(node.changes for node in nodes),
        "pull-requests": any(n.step.deliver and n.step.deliver.kind == "pr" for n in delivered),
    }
    for name, is_wanted in wanted.items():
        if is_wanted and job.permissions.get(name) != "write":
            message = f"needs the permission `{name}: write`, or else `push: false`"
            warn(job.location, Finding.NO_PERMISSION, message)


def _ran_in(node: Node, job: str) -> bool:
    return any(attempt["driver"]["machine"] == job for attempt in node.attempts)
