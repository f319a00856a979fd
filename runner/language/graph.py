"""How a workflow's steps relate: needs, loop ranges, and what waits for what."""

from collections.abc import Iterator

from runner.language.definition import Graph
from runner.language.diagnostics import DiagnosticCode, listed
from runner.language.draft import Ancestry, StepDraft
from runner.language.ordering import components, cycle_through

Steps = dict[str, StepDraft]


def trace_needs(steps: Steps) -> Ancestry:
    """Report unknown needs and cycles. Unknown needs are taken off their steps."""
    for name, draft in steps.items():
        if unknown := [need for need in draft.step.needs if need not in steps]:
            location = draft.location.at("needs")
            for need in unknown:
                advice = location.suggest(
                    need, steps, "a step can need only steps of the same workflow"
                )
                location.error(DiagnosticCode.INVALID_NEED, f'there is no step "{need}"{advice}')
            known = tuple(need for need in draft.step.needs if need in steps)
            steps[name] = draft._replace(step=draft.step._replace(needs=known))

    needs = {name: draft.step.needs for name, draft in steps.items()}
    ancestry = Ancestry({}, [])
    for group in components(steps, needs.__getitem__):
        bits = 0
        for name in group:
            for need in needs[name]:
                bits |= ancestry.bits.get(need, 0) | 1 << steps[need].step.position
        ancestry.bits.update(dict.fromkeys(group, bits))
        ancestry.order.extend(group)
        if len(group) > 1 or group[0] in needs[group[0]]:
            cycle = listed(cycle_through(group[0], group, needs.__getitem__), " -> ")
            message = f"the needs form a cycle, {cycle}; remove one, and use `loop` to repeat steps"
            steps[group[0]].location.at("needs").error(DiagnosticCode.CYCLE, message)
    return ancestry


def build_graph(steps: Steps, ancestry: Ancestry, *, loops: bool) -> Graph:
    """The graph of a workflow, which `loops` or not. Each step's loop gets its range."""
    looper = _claim_ranges(steps, ancestry)
    waits: dict[str, tuple[str, ...]] = {}
    waited_by: dict[str, list[str]] = {name: [] for name in steps}
    looks_back = {}
    for name, draft in steps.items():
        read = [steps[other].step for other in sorted(draft.reads) if other in steps]
        earlier = [other.id for other in read if ancestry.needs(draft.step, other)]
        own = looper.get(name)
        previous = {other.id for other in read if loops or (own and looper.get(other.id) == own)}
        if previous := previous - {name, *earlier}:
            looks_back[name] = frozenset(previous)
        before = [*draft.step.needs, *earlier]
        before += [looper[other] for other in before if looper.get(other, own) != own]
        waits[name] = tuple(dict.fromkeys(before))
        for other in waits[name]:
            waited_by[other].append(name)
    if looper:
        _report_deadlocks(steps, waits, looper)
    return Graph(waits, {name: tuple(each) for name, each in waited_by.items()}, looks_back, looper)


def _claim_ranges(steps: Steps, ancestry: Ancestry) -> dict[str, str]:
    looper: dict[str, str] = {}
    for name, draft in steps.items():
        if draft.step.loop:
            members = _claim_range(draft, steps, ancestry, looper)
            in_order = sorted(members, key=lambda member: steps[member].step.position)
            loop = draft.step.loop._replace(range=tuple(in_order))
            steps[name] = draft._replace(step=draft.step._replace(loop=loop))
    return looper


def _claim_range(
    draft: StepDraft, steps: Steps, ancestry: Ancestry, looper: dict[str, str]
) -> Iterator[str]:
    step, location = draft.step, draft.location.at("loop").at("back_to")
    assert step.loop
    assert step.loop.back_to
    if step.loop.back_to not in steps:
        advice = location.suggest(step.loop.back_to, steps)
        location.error(
            DiagnosticCode.INVALID_LOOP, f'there is no step "{step.loop.back_to}"{advice}'
        )
        return
    first = steps[step.loop.back_to].step
    if first.id != step.id and not ancestry.needs(step, first):
        message = f'"{step.id}" does not need "{first.id}"; go back to itself or a step it needs'
        location.error(DiagnosticCode.INVALID_LOOP, message)
        return
    pending = [step]
    while pending:
        member = pending.pop()
        if member.id not in looper:
            looper[member.id] = step.id
            yield member.id
            needs = (steps[need].step for need in member.needs)
            pending += (need for need in needs if need is first or ancestry.needs(need, first))
        elif looper[member.id] != step.id:
            message = (
                f'its range overlaps that of "{looper[member.id]}" at "{member.id}"; '
                "to nest loops, move the inner one into a sub-workflow"
            )
            location.error(DiagnosticCode.INVALID_LOOP, message)


def _report_deadlocks(
    steps: Steps, waits: dict[str, tuple[str, ...]], looper: dict[str, str]
) -> None:
    for group in components(steps, waits.__getitem__):
        loopers = sorted(name for name in group if looper.get(name) == name)
        if len(loopers) > 1:
            message = (
                f"the loops of {listed(loopers)} wait for each other, since a step that needs or "
                "reads another loop's range waits until that loop is over; make them one loop"
            )
            steps[loopers[0]].location.at("loop").error(DiagnosticCode.INVALID_LOOP, message)
