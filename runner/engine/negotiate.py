"""Match a step's requirements against a driver's capabilities: lease, hold or fail the step."""

from collections.abc import Iterator
from typing import NamedTuple

from runner.engine import mcp
from runner.engine.actions import HANDLERS
from runner.engine.advance import in_share
from runner.engine.choice import Choice
from runner.engine.delivery import delivery_capability
from runner.engine.events import Held
from runner.engine.forks import fork_failure
from runner.engine.limits import share_is_spent
from runner.engine.matcher import Gap, Matcher
from runner.engine.messages import (
    Confinement,
    DriverProfile,
    EnvScope,
    Failure,
    McpSpec,
)
from runner.engine.node import Node
from runner.engine.run import Run, is_built_in
from runner.engine.scope import NodeScope
from runner.engine.shards import scattered_item
from runner.engine.states import Status
from runner.engine.transitions import failure
from runner.engine.writes import writes_failure
from runner.errors import Code
from runner.language.definition import (
    SetupCommand,
)
from runner.language.templates import Placeholder
from runner.language.values import Json, to_text


class Terms(NamedTuple):
    """The terms on which a driver runs a step."""

    tool: str | None
    choice: Choice
    setup: SetupCommand | None
    env_scope: EnvScope
    confine: Confinement
    unenforced: list[str]
    fallback: int = 0  # which of a prompt's `fallback` gave the tool and model, counting from 1
    mcp: tuple[McpSpec, ...] = ()


class Hold(NamedTuple):
    held: Held


class Fail(NamedTuple):
    failure: Failure


Decision = Terms | Hold | Fail


def negotiate(run: Run, node: Node, profile: DriverProfile, fallback: int = 0) -> Decision:
    if error := fork_failure(run, node):
        return Fail(error)
    if node.status is Status.DELIVERING:
        gaps = [*_delivery_gaps(run, node, profile), *_share_gaps(run, node, profile)]
    elif node.step.action.uses_workspace:
        return _terms(run, node, profile, list(_share_gaps(run, node, profile)), fallback)
    else:
        gaps = [*_action_gaps(node, profile), *_share_gaps(run, node, profile)]
        if "rerun" in run.header and not is_built_in(profile.identity):
            gaps.append(("rerun", "Baton's own driver, which repeats no post in a rerun"))
    nothing = EnvScope(provide=[], withhold=[])
    return _hold(node, gaps) if gaps else Terms(None, Choice(), None, nothing, {}, [])


def negotiate_rebuild(
    run: Run, node: Node, builder: Node, profile: DriverProfile, fallback: int = 0
) -> Decision:
    """Negotiate with the builder's requirements, but in the shard of the step that needs it."""
    if gaps := list(_share_gaps(run, node, profile)):
        return _hold(node, gaps)
    error = fork_failure(run, builder)
    decision = Fail(error) if error else _terms(run, builder, profile, [], fallback)
    lost = f"The files that {builder.title} built are lost, so that step has to run again."
    if isinstance(decision, Hold):
        reason = f"{lost} {decision.held['reason']}"
        return Hold(Held(step=node.path, reason=reason, missing=decision.held["missing"]))
    if isinstance(decision, Fail):
        return Fail(failure(decision.failure["code"], f"{lost} {decision.failure['message']}"))
    return decision


def _terms(
    run: Run, node: Node, profile: DriverProfile, share_gaps: list[Gap], fallback: int
) -> Decision:
    check = Matcher(run, node, profile, fallback)
    error = check.env_conflict() or check.unnamed_workspace() or _masked_input(run, node)
    if error := error or writes_failure(run, node):
        return Fail(error)
    if gaps := list(check.policy_gaps()):
        return _hold(node, gaps)
    unconfined = list(check.confinement_gaps())
    best_effort = unconfined + list(check.best_effort_gaps())
    gaps = [*_action_gaps(node, profile), *check.secret_gaps(), *check.placement_gaps()]
    gaps += [*check.prompt_gaps(), *share_gaps]
    insisted = dict([*check.fork_gaps(), *check.strict_gaps()])
    lacking = best_effort if profile.strict else [] if profile.best_effort else unconfined
    gaps += [*insisted.items(), *(gap for gap in lacking if gap[0] not in insisted)]
    if gaps:
        return _hold(node, gaps, profile.confinement_hint if set(unconfined) & set(gaps) else "")
    if (
        error := check.may_have_run()
        or check.missing_env()
        or check.missing_model()
        or check.unended_turn()
    ):
        return Fail(error)
    unenforced = [word for word, _ in best_effort]
    if run.is_fork and run.definitions.config.tool_args.get(check.tool or ""):
        unenforced.append("tool_args")  # they could undo what keeps it from running the fork's code
    confine = check.confinement()
    servers = tuple(mcp.server_spec(*each, profile) for each in check.servers.items())
    return Terms(
        *(check.tool, check.choice, check.setup, check.env_scope, confine, unenforced, fallback),
        mcp=servers,
    )


def _action_gaps(node: Node, profile: DriverProfile) -> Iterator[Gap]:
    capability = HANDLERS[node.step.action.kind].capability
    if capability and not profile.can.get(capability.name):
        yield capability


def _delivery_gaps(run: Run, node: Node, profile: DriverProfile) -> Iterator[Gap]:
    kind, can = delivery_capability(run, node), profile.can.get("deliver", False)
    if not (can is True or (can and kind in can)):
        yield "deliver", "a driver that may push" + " and has a forge token" * (kind == "pr")


def _share_gaps(run: Run, node: Node, profile: DriverProfile) -> Iterator[Gap]:
    if not in_share(run, node) or (profile.scatter and scattered_item(node)):
        yield "shard", "the job that it is shared out to"
    elif run.budget_shares and node.status is not Status.DELIVERING and share_is_spent(run, node):
        yield "shard", "more of the budget than this shard's part"


def _hold(node: Node, gaps: list[Gap], hint: str = "") -> Hold:
    reason = f"It needs {'; '.join(need for _, need in gaps)}. {hint}".rstrip()
    missing = list(dict.fromkeys(word for word, _ in gaps))
    return Hold(Held(step=node.path, reason=reason, missing=missing))


class _WithoutLogs(NodeScope):
    """A scope that hides logs, since a mask in a log is ordinary text and replaces no value."""

    def step(self, step_id: str, field: str) -> Json:
        return None if field in ("log", "failure") else super().step(step_id, field)


def _masked_input(run: Run, node: Node) -> Failure | None:
    """Return a failure if the step's `env` would get a secret's mask in place of a real value."""
    if not run.masked_secrets:
        return None
    scope = _WithoutLogs(run, node)
    for name, template in node.step.env.items():
        for placeholder in (part for part in template.parts if isinstance(part, Placeholder)):
            text = to_text(placeholder.expression.evaluate(scope))
            for secret in sorted(run.masked_secrets):
                if f"<REDACTED:{secret}>" in text:
                    message = (
                        f"Its `env` would set {name} to a mask: {placeholder.written} held the "
                        f"secret {secret}, and a run stores no secret. Keep the secret out of that "
                        "output. A step that needs it must list it under `requires.env`, or fetch "
                        "it."
                    )
                    return failure(Code.MASKED_OUTPUT, message)
    return None
