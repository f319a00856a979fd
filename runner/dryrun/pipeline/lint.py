"""What is wrong with a pipeline once it has been played: steps, keys and rights that it lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.agents import registry
from runner.dryrun.pipeline.findings import Finding, error, warn
from runner.dryrun.pipeline.job_capabilities import DeclaredJob
from runner.dryrun.pipeline.simulate import NOBODY, PipelineSimulator, SimulatedJob
from runner.dryrun.simulator import general_path
from runner.engine.actions import HANDLERS
from runner.engine.messages import Capabilities
from runner.engine.negotiate import Hold, negotiate
from runner.engine.node import Node
from runner.engine.requirements import all_requires, all_steps, all_workflows, required_secrets
from runner.engine.states import Status
from runner.language.diagnostics import listed

_HINTS = {
    "env": "add {} to its `env`",
    "label": "add {} to its `labels`",
    "tool": "add {} to its `install`",
    "setup": "drop its `setup: false`",
    "only": "widen its `only`",
    "deliver": "drop its `push: false`",
    "shard": "add a job after the shards that has neither `scatter` nor `shard`",
    "hitl": "drop the step's `interactive`, which needs a terminal",
    "tokens": "use a tool that counts tokens, since the step has a budget",
}


def review(simulation: PipelineSimulator, variables: Sequence[str]) -> None:
    """`variables` are those that the repository's own env.yaml gives every job."""
    turns = list({turn.declared.job.name: turn for turn in simulation.turns}.values())
    if not turns:
        return
    reported = {word for words in _check_steps(simulation, turns) for word in words}
    if not simulation.goes_on_elsewhere:
        _check_requirements(simulation, turns, reported)
    for turn in turns:
        _check_keys(simulation, turn.declared, variables)
        _check_permissions(simulation, turn.declared)
    last = simulation.turns[-1].declared
    if simulation.run.branch_nodes and not (
        simulation.goes_on_elsewhere or last.push or "deliver" in reported
    ):
        message = "the run's last job does not push, so branches may never reach origin"
        warn(last.job.location_of("push"), Finding.NEVER_PUSHED, message)


def _check_steps(
    simulation: PipelineSimulator, turns: Sequence[SimulatedJob]
) -> Iterator[list[str]]:
    """The steps that no job took, and those that this plan skips but another run may not."""
    seen, stranded = set(), set(simulation.stranded)
    # Many jobs are alike, such as shards.
    distinct = list({str(turn.profile[1:]): turn for turn in turns}.values())
    for node in (*simulation.stranded, *simulation.run.nodes.values()):
        for delivery in _left_undone(simulation, node):
            if (general_path(node), delivery) in seen:
                continue
            seen.add((general_path(node), delivery))
            gaps = [
                (_missing(simulation, node, turn, delivery), turn) for turn in reversed(distinct)
            ]
            missing, nearest = min(gaps, key=lambda pair: _distance(*pair))
            what = f"the delivery of {node.path}" if delivery else node.path
            if missing:
                hints = " and ".join(dict.fromkeys(map(_hint, missing)))
                message = f"no job can take {what}. This one lacks {listed(missing)}: {hints}"
            elif node in stranded and delivery == _was_begun_by_a_job(node):
                message = (
                    f"no job is left to take {what}. This one could, but it ends before that is "
                    "ready. Add another like it at the end"
                )
            else:
                continue
            error(nearest.declared.job.location, Finding.NO_JOB, message)
            yield missing


def _left_undone(simulation: PipelineSimulator, node: Node) -> list[bool]:
    """For its own work False, and for its delivery True."""
    if node.status is Status.SKIPPED and not simulation.goes_on_elsewhere:
        return [False] if node.has_action and not (node.workflow or node.is_fan_out) else []
    return [bool(a.get("delivery")) for a in node.attempts if a["driver"]["machine"] == NOBODY]


def _distance(missing: list[str], turn: SimulatedJob) -> tuple[int, int]:
    """A job with `only` was narrowed on purpose, so another is likelier to be meant."""
    return len(missing) + ("only" in missing), turn.pipeline


def _was_begun_by_a_job(node: Node) -> bool:
    """Then only its delivery was stranded."""
    return node.is_container or node.attempts[0]["driver"]["machine"] != NOBODY


def _missing(
    simulation: PipelineSimulator, node: Node, turn: SimulatedJob, delivery: bool
) -> list[str]:
    if delivery:
        return [] if turn.declared.push else ["deliver"]
    decision = negotiate(simulation.run, node, turn.profile)
    return decision.held["missing"] if isinstance(decision, Hold) else []


def _hint(word: str) -> str:
    kind, _, name = word.partition(".")
    for handler in HANDLERS.values():
        if handler.capability and handler.capability.name == word:
            return f"make it {handler.capability.need}"
    return _HINTS.get(kind, "drop its `strict`").format(name)


def _check_requirements(
    simulation: PipelineSimulator, turns: Sequence[SimulatedJob], reported: set[str]
) -> None:
    """This also reaches the steps inside a workflow or a fan-out that the plan never opens."""
    definitions, cans = simulation.run.definitions, [turn.profile.can for turn in turns]
    wanted = [f"env.{key}" for key in sorted(required_secrets(definitions))]
    wanted += [f"label.{name}" for each in all_requires(definitions) for name in each.labels]
    wanted += ["deliver"] * any(step.deliver for step in all_steps(definitions))
    if any(step.workspace == "new" for step in all_steps(definitions)):
        wanted += ["setup"] * any(workflow.setup for workflow in all_workflows(definitions))
    for word in dict.fromkeys(wanted):
        if word not in reported and not any(_declares(can, word) for can in cans):
            reported.add(word)
            message = f"a step may need {word}, which no job declares. In one, {_hint(word)}"
            error(turns[-1].declared.job.location, Finding.NO_JOB, message)


def _declares(can: Capabilities, word: str) -> bool:
    kind, _, name = word.partition(".")
    declared = dict(can)["labels" if kind == "label" else kind]
    return name in declared if name and isinstance(declared, list) else bool(declared)


def _check_keys(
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
            say = warn if job.has_setup_actions else error
            say(job.location_of("env"), Finding.KEY_NOT_PASSED, message)
    leases = simulation.simulator.leases
    used = {lease.get("tool", "") for node, lease in leases.items() if _was_with(node, job.name)}
    custom = simulation.run.definitions.config.custom_tools
    for tool in sorted(used.intersection(registry.TOOLS).difference(custom)):
        keys = registry.tool_info(tool, dict.fromkeys(job.variables, "1"), {}).credentials
        if not (any(map(is_passed, keys)) or job.has_setup_actions or job.has_own_machine):
            warn(
                job.location,
                Finding.NO_AGENT_KEY,
                f"runs {tool}, but sets no key such as {keys[0]}",
            )


def _check_permissions(simulation: PipelineSimulator, declared: DeclaredJob) -> None:
    job = declared.job
    if job.permissions is None:
        return
    if job.given("respond") and job.permissions.get("actions") not in ("read", "write"):
        message = "needs the permission `actions: read`, to learn who gave its answer"
        warn(job.location, Finding.NO_PERMISSION, message)
    if not declared.push:
        return
    nodes = [node for node in simulation.run.nodes.values() if _was_with(node, job.name)]
    delivered = [n for n in nodes if n.pr_url and n.attempts[-1]["driver"]["machine"] == job.name]
    wanted = {
        "contents": bool(delivered) or any(node.changes for node in nodes),
        "pull-requests": any(n.step.deliver and n.step.deliver.kind == "pr" for n in delivered),
    }
    for name, is_wanted in wanted.items():
        if is_wanted and job.permissions.get(name) != "write":
            message = f"needs the permission `{name}: write`, or else `push: false`"
            warn(job.location, Finding.NO_PERMISSION, message)


def _was_with(node: Node, job: str) -> bool:
    return any(attempt["driver"]["machine"] == job for attempt in node.attempts)
