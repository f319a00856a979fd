"""Renders a dry run's plan as JSON data and as text."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from runner.engine.actions import HANDLERS
from runner.engine.delivery import delivery_kind
from runner.engine.limits import budget_of, timeout_of
from runner.engine.messages import Lease, McpSpec
from runner.engine.node import Node
from runner.engine.requirements import fallbacks_of, inherited
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import Status
from runner.language.definition import Action, ForEach, PromptAction
from runner.language.values import UNKNOWN, Json, format_duration, to_text
from runner.views.cost import budget_text
from runner.views.forge_steps import field_lines, planned, trigger_lines
from runner.views.phrases import clipped, count
from runner.views.progress import describe, step_label
from runner.views.scores import planned_scorer

_TEXT_LINES = 12
# A lease's fields, as users write them.
_KEYS = {
    "toolArgs": "tool_args",
    "onLimit": "on_limit",
    "allowedTools": "tools",
    "deniedTools": "disallowed",
}


def plan_data(run: Run, leases: Mapping[Node, Lease]) -> dict[str, Any]:
    root = run.root
    return {
        "workflow": run.definitions.name,
        "description": root.flow.description,
        "on": trigger_lines(root.flow.on) if root.flow.on else [],
        "invoke": root.flow.invoke,
        "alias": root.flow.alias,
        "defaults": dict(root.flow.input_defaults),
        "workspace": "new" if root.flow.opens_branch else None,
        "branch": run.branch(root) if root.flow.opens_branch else None,
        "status": str(root.status),
        "end": root.end,
        "failure": root.failure,
        "limits": _limits(run, root),
        "steps": [_step(run, node, leases.get(node)) for node in _in_order(run, leases)],
    }


def plan_text(plan: Mapping[str, Any]) -> str:
    """Render the result of `plan_data`, which the caller has masked."""
    lines = [f"{plan['workflow']}: {plan['description']}"]
    lines += [f"  {'' if at else 'on:':<4}{line}" for at, line in enumerate(plan["on"])]
    header = {name: plan[name] for name in ("invoke", "alias", "workspace", "branch")}
    lines += [f"  {name}: {value}" for name, value in (header | plan["limits"]).items() if value]
    lines += [f"  default: {line}" for line in _default_lines(plan["defaults"])]
    for step in plan["steps"]:
        lines += ["", *_step_lines(step)]
    outcome = {"succeeded": "succeeds", "failed": "fails"}.get(plan["status"], "stays unfinished")
    end = f' at the end "{plan["end"]}"' if plan["end"] else ""
    cause = f": {plan['failure']['message']}" if plan["failure"] and not end else "."
    return "\n".join([*lines, "", f"On these assumptions the run {outcome}{end}{cause}"])


def _default_lines(defaults: Mapping[str, Json]) -> list[str]:
    return [f"{n}={clipped(json.dumps(v, ensure_ascii=False), 200)}" for n, v in defaults.items()]


def _in_order(run: Run, leases: Mapping[Node, Lease]) -> list[Node]:
    """Return every pass, in the order in which the engine reached it."""
    first: dict[Node, int] = {}
    for index, leased in enumerate(leases):
        for node in leased.lineage():
            first.setdefault(node, index)
    children: dict[Node, list[Node]] = {}
    for node in list(run.nodes.values())[1:]:
        children.setdefault(node.parent, []).append(node)

    def walk(scope: Node) -> Iterator[Node]:
        # A step that takes no lease is listed after its predecessor in the file.
        ranks, rank = {}, -1
        for node in children.get(scope, ()):
            rank = ranks[node] = first.get(node, rank)
        for node in sorted(ranks, key=ranks.__getitem__):
            yield node
            yield from walk(node)

    return list(walk(run.root))


def _step(run: Run, node: Node, lease: Lease | None) -> dict[str, Any]:
    step = node.step
    assumed_true = [run.assumed_true[each] for each in node.lineage() if each in run.assumed_true]
    skipped = node.status is Status.SKIPPED
    data: dict[str, Any] = {
        "path": node.path,
        "pass": node.number,
        "status": "maybe" if assumed_true and not skipped else str(node.status),
        "condition": " && ".join(dict.fromkeys(reversed(assumed_true))) if not skipped else None,
        "why": describe(node) if node.status is not Status.SUCCEEDED else None,
        **_jobs(node),
        "needs": list(step.needs) if node.is_step else None,
        "limits": _limits(run, node),
    }
    if not skipped:
        data |= _control(run, node) | (_action(step.action, lease) if lease else {})
        data |= _insisted(node) if lease and step.action.uses_workspace else {}
        data |= _agent(node, step.action) if lease and isinstance(step.action, PromptAction) else {}
    return {name: value for name, value in data.items() if value not in (None, "", [], {})}


def _jobs(node: Node) -> dict[str, str | None]:
    """Return which job ran, answered and delivered the node, in a dry run with --pipeline."""
    jobs = {"answered": node.answer["by"] if node.answer else None}
    for attempt in node.attempts:
        jobs["delivered" if attempt.get("delivery") else "job"] = attempt["driver"]["machine"]
    return jobs


def _control(run: Run, node: Node) -> dict[str, Any]:
    step = node.step
    loop = (step.loop if node.is_step else None) or (node.workflow and node.workflow.loop)
    data: dict[str, Any] = {"end": step.end, "asks": node.question}
    if node.is_fan_out and step.for_each:
        unknown = any(item.item is UNKNOWN for item in node.children.values())
        size = "one item stands for all" if unknown else count(len(node.children), "item")
        data["for_each"] = f"{step.for_each.items.source} ({size})"
        data["max_parallel"] = _max_parallel(run, node, step.for_each)
    elif step.deliver:
        data["deliver"] = delivery_kind(run, step)
    if node.workflow:
        data["workflow"] = node.workflow.name or "inline"
        data["branch"] = run.branch(node) if node.branch_node is node else None
        data["finally"] = "last, however the run ends" if node.is_finally else None
        data["on_limit"] = "end_turn" if step.ends_turn else None
        data["defaults"] = dict(node.workflow.input_defaults)
    if loop:
        back = f"back to {loop.back_to}, " if loop.back_to else ""
        condition = f" while {loop.condition.source}" if loop.condition else ""
        data["loop"] = f"{back}at most {loop.max_iterations} times{condition}"
    if not node.is_fan_out:
        scorers = filter(None, map(run.definitions.scorers.get, step.scorers))
        data["scorers"] = [planned_scorer(each, scores_all=step.scores_all) for each in scorers]
    if step.break_if:
        data["break"] = step.break_if.source
    return data


def _max_parallel(run: Run, node: Node, for_each: ForEach) -> str | None:
    if not (name := for_each.max_parallel_input):
        return str(for_each.max_parallel) if for_each.max_parallel else None
    value = NodeScope(run, node).root("inputs").get(name, UNKNOWN)
    return f"inputs.{name}" + ("" if value is UNKNOWN else f" ({to_text(value)})")


def _insisted(node: Node) -> dict[str, Any]:
    """Return the requirements that no option of a driver can waive."""
    requires, _, confined = inherited(node)
    strict = {
        "isolation": confined.strict_isolation != "none",
        "network": confined.has_strict_network,
    }
    return {"strict": [name for name in strict if strict[name]], "host": requires.host or None}


def _action(action: Action, lease: Lease) -> dict[str, Any]:
    workspace = lease["workspace"]
    shown = (*HANDLERS[action.kind].plan_fields, "artifacts")
    return {_KEYS.get(name, name): value for name, value in lease.items() if name in shown} | {
        **planned(action, lease),
        **_confinement(lease),
        "workspace": workspace["mode"] if action.uses_workspace else None,
        "branch": workspace["branch"],
        "merges": [work["branch"] for work in workspace["merge"]],
        "setup": lease["setup"]["command"] if "setup" in lease else None,
        "keys": lease["envScope"]["provide"],
        "mcp": list(map(_server, lease.get("mcp", ()))),
    }


def _confinement(lease: Lease) -> dict[str, Any]:
    """What is strict has a row of its own."""
    confine = {name: value for name, value in lease.get("confine", {}).items() if name != "strict"}
    return {"confine": confine} if confine else {}


def _server(spec: McpSpec) -> str:
    return spec["name"] + (f" (with {' '.join(spec['keys'])})" if spec["keys"] else "")


def _agent(node: Node, action: PromptAction) -> dict[str, Any]:
    own = "thread" if action.thread_session else "continue" if action.continues_session else None
    return {
        "session": f"from {action.session_from}" if action.session_from else own,
        "fallback": [" ".join(map(str, filter(None, each))) for each in fallbacks_of(node)],
    }


def _limits(run: Run, node: Node) -> dict[str, str]:
    timeout, budget = timeout_of(node), budget_of(run, node)
    action = None if node.is_container else node.step.action
    turns = run.definitions.max_turns(action, None) if isinstance(action, PromptAction) else None
    limits = {
        "timeout": timeout and format_duration(timeout),
        "budget": budget_text(budget),
        "max_turns": turns and str(turns),
    }
    return {name: value for name, value in limits.items() if value}


def _step_lines(step: Mapping[str, Any]) -> Iterator[str]:
    state = f"maybe, if {step['condition']}" if "condition" in step else ""
    remarks = "; ".join(filter(None, (state, step.get("why"))))
    yield step_label(step["path"], step["pass"]) + (f"  ({remarks})" if remarks else "")
    hidden = ("path", "pass", "status", "condition", "why", "limits")
    for name, value in (dict(step) | step.get("limits", {})).items():
        if name in hidden:
            continue
        if name in ("answered", "delivered"):
            value = f"by {value}"
        elif name in ("read", "post", "wait"):
            value = "\n".join(field_lines(value))
        elif name == "tool_args":
            value = shlex.join(value)
        elif name == "defaults":
            value = "\n".join(_default_lines(value))
        elif value is True:
            value = "true"
        elif isinstance(value, dict):
            value = "\n".join(f"{key}={each}" for key, each in value.items())
        lines = (", ".join(value) if isinstance(value, list) else str(value)).strip().split("\n")
        if len(lines) > _TEXT_LINES:
            lines[_TEXT_LINES:] = [f"… {len(lines) - _TEXT_LINES:,} more lines; --json has them"]
        yield f"  {name + ':':<10} " + f"\n{'':<13}".join(lines)
