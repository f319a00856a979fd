"""Rebuild lost artifacts.

A driver that cannot find a step's `artifactsFrom` releases the lease and names them, and the steps
that built them (the builders) are marked `lost`. A step that needs those artifacts is then first
leased to run a builder's action, as an attempt of its own. Only the artifacts of that attempt are
kept: the builder keeps its status, outputs and commits, and its dependents do not run again.
"""

from collections.abc import Callable, Iterable, Sequence

from runner.engine import transitions
from runner.engine.events import Attempt, FailedRebuild, Held
from runner.engine.lineage import builders_for
from runner.engine.messages import Artifact, DriverProfile, StepResult
from runner.engine.negotiate import Decision, Fail, Hold, Terms, negotiate, negotiate_rebuild
from runner.engine.node import Node
from runner.engine.requirements import is_prompt
from runner.engine.retry import dependents_of
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import Code

MAX_LOSSES = 5  # per pass, so that a driver that cannot store artifacts does not loop forever


def next_action(run: Run, node: Node, profile: DriverProfile) -> tuple[Decision, Node | None]:
    """Negotiate a ready step. Also return the builder that has to run again first, if any."""
    may_rebuild = run.lost and profile.can.get("rebuild") and node.status is not Status.DELIVERING
    if not (may_rebuild and (lost := _lost_before(run, node))):
        return negotiate(run, node, profile), None
    busy = {each.rebuilding for each in run.leased.values()}
    free = (each for each in lost if each not in busy and not _lost_before(run, each))
    if not (builder := next(free, None)):
        reason = "It needs files that are being built again."
        return Hold(Held(step=node.path, reason=reason, missing=["artifacts"])), None
    if why := next(filter(None, (_rebuild_blocker(run, each) for each in lost)), None):
        own = negotiate(run, node, profile)  # another driver, able to run it, may have them
        missing = Fail(transitions.failure(Code.MISSING_ARTIFACT, why))
        return missing if isinstance(own, Terms) else own, None
    return negotiate_rebuild(run, node, builder, profile), builder


def record_lost(run: Run, node: Node, attempt: Attempt, folders: Iterable[str]) -> bool:
    """Record the artifacts that an attempt could not find. Return False if this fails the step."""
    builders = builders_for(run, run.nodes[attempt["rebuild"]] if "rebuild" in attempt else node)
    for folder in folders:
        if folder in builders and not builders[folder].lost:
            run.update(builders[folder], lost=True)
    run.update(node, losses=node.losses + 1, started=None)  # waiting costs it no time
    run.schedule.ready.reconsider()
    if node.losses > MAX_LOSSES:
        message = f"The built files that it needs were lost {node.losses} times. Retry it."
        transitions.fail(run, node, transitions.failure(Code.MISSING_ARTIFACT, message))
    return not node.settled


def record_found(run: Run, is_here: Callable[[Sequence[Artifact]], bool]) -> None:
    """Clear `lost` on the builders whose artifacts the current driver has."""
    for builder in sorted(run.lost, key=lambda each: each.key):
        if is_here(builder.artifacts):
            run.update(builder, lost=False, failed_rebuild=None)
            run.schedule.ready.reconsider()


def record_rebuild(run: Run, node: Node, builder: Node, result: StepResult) -> bool:
    """Store a finished rebuild's artifacts. If it failed, fail the step and return False."""
    # A builder that failed before, such as a test step, may fail again and still leave its files.
    as_before = result["outcome"] == "success" or builder.status is not Status.SUCCEEDED
    if as_before and (files := result.get("artifacts")):
        run.update(builder, artifacts=files, lost=False, failed_rebuild=None)
        return True
    cause = result.get("failure")
    why = f"{cause['code']}: {cause['message']}" if cause else "It left no files."
    message = (
        f"The files that {builder.title} built are lost, and building them again failed. {why}"
    )
    run.update(builder, failed_rebuild=FailedRebuild(message=message, retries=run.root.retries))
    transitions.fail(run, node, transitions.failure(Code.MISSING_ARTIFACT, message))
    return False


def _lost_before(run: Run, node: Node) -> list[Node]:
    """Return the builders of lost artifacts that it needs, directly or not, in file order."""
    found: set[Node] = set()
    readers = [node]
    while readers:
        new = {each for each in builders_for(run, readers.pop()).values() if each.lost} - found
        found |= new
        readers += new
    return sorted(found, key=lambda each: each.order)


def _rebuild_blocker(run: Run, builder: Node) -> str | None:
    if builder.failed_rebuild and builder.failed_rebuild["retries"] == run.root.retries:
        return builder.failed_rebuild["message"]
    if not (builder.settled and builder.has_action and _has_run(builder)):
        why = "it has not run to its end"
    elif builder.step.once:
        why = "it is a `once` step"
    elif builder.step.is_interactive:
        why = "a person took part in it"
    elif is_prompt(builder.step) and (gate := _answered_after(builder)):
        why = f'an agent would not write what was there when "{gate.path}" was answered'
    else:
        return None
    return (
        f"The files that {builder.title} built are lost, and are not built again unasked, since "
        f"{why}. Give a job the handoff that has them and retry, or run that step and all that "
        f"follows it again with `baton retry {run.id} '{builder.path}'`."
    )


def _has_run(builder: Node) -> bool:
    """Whether it ran, by the audit's definition, so that a forged `lost` cannot bypass a gate."""
    return bool(builder.attempts) and builder.status is not Status.SKIPPED


def _answered_after(builder: Node) -> Node | None:
    """Return the first gate after the builder that a person has answered, if any."""
    around = (each for each in builder.lineage() if not each.is_root)
    later = (step for each in around for step in dependents_of(each.parent, [each]))
    inside = (each for step in later for each in (step, *step.descendants()))
    answered = (each for each in inside if each.answer and each.answer["channel"] != "auto")
    return min(answered, key=lambda each: each.order, default=None)
