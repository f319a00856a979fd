"""Builds a workflow's dependency graph, and finds cycles and invalid loops in it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from runner.language.definition import Graph
from runner.language.diagnostics import DiagnosticCode, listed
from runner.language.draft import Ancestry, StepDraft

Steps = dict[str, StepDraft]
Edges = Callable[[str], Iterable[str]]


def trace_needs(steps: Steps) -> Ancestry:
    """Compute each step's transitive needs. Report cycles, and report and drop unknown needs."""
    for name, draft in steps.items():
        if unknown := [need for need in draft.step.needs if need not in steps]:
            location = draft.location.at("needs")
            for need in unknown:
                hint = location.suggest(
                    need, steps, "a step can need only steps of the same workflow"
                )
                location.error(DiagnosticCode.INVALID_NEED, f'there is no step "{need}"{hint}')
            known = tuple(need for need in draft.step.needs if need in steps)
            steps[name] = draft._replace(step=draft.step._replace(needs=known))

    needs = {name: draft.step.needs for name, draft in steps.items()}
    ancestry = Ancestry({}, [])
    for group in strong_components(steps, needs.__getitem__):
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
    """Build the graph, and fill in each step loop's range. `loops` means the workflow loops."""
    loop_owner = _assign_loop_ranges(steps, ancestry)
    waits: dict[str, tuple[str, ...]] = {}
    waited_by: dict[str, list[str]] = {name: [] for name in steps}
    looks_back = {}
    for name, draft in steps.items():
        read = [steps[other].step for other in sorted(draft.reads) if other in steps]
        earlier = [other.id for other in read if ancestry.needs(draft.step, other)]
        own = loop_owner.get(name)
        previous = {
            other.id for other in read if loops or (own and loop_owner.get(other.id) == own)
        }
        if previous := previous - {name, *earlier}:
            looks_back[name] = frozenset(previous)
        before = [*draft.step.needs, *earlier]
        before += [loop_owner[other] for other in before if loop_owner.get(other, own) != own]
        waits[name] = tuple(dict.fromkeys(before))
        for other in waits[name]:
            waited_by[other].append(name)
    if loop_owner:
        _report_deadlocks(steps, waits, loop_owner)
    return Graph(
        waits, {name: tuple(each) for name, each in waited_by.items()}, looks_back, loop_owner
    )


def _assign_loop_ranges(steps: Steps, ancestry: Ancestry) -> dict[str, str]:
    """Set the range of each step loop. Return the map for `Graph.loop_owner`."""
    loop_owner: dict[str, str] = {}
    for name, draft in steps.items():
        if draft.step.loop:
            members = _loop_members(draft, steps, ancestry, loop_owner)
            in_order = sorted(members, key=lambda member: steps[member].step.position)
            loop = draft.step.loop._replace(range=tuple(in_order))
            steps[name] = draft._replace(step=draft.step._replace(loop=loop))
    return loop_owner


def _loop_members(
    draft: StepDraft, steps: Steps, ancestry: Ancestry, loop_owner: dict[str, str]
) -> Iterator[str]:
    """Yield the steps from `back_to` to this step, and record them in `loop_owner`."""
    step, location = draft.step, draft.location.at("loop").at("back_to")
    back_to = step.loop and step.loop.back_to
    assert back_to
    if back_to not in steps:
        hint = location.suggest(back_to, steps)
        location.error(DiagnosticCode.INVALID_LOOP, f'there is no step "{back_to}"{hint}')
        return
    first = steps[back_to].step
    if first.id != step.id and not ancestry.needs(step, first):
        message = f'"{step.id}" does not need "{first.id}"; go back to itself or a step it needs'
        location.error(DiagnosticCode.INVALID_LOOP, message)
        return
    pending = [step]
    while pending:
        member = pending.pop()
        if member.id not in loop_owner:
            loop_owner[member.id] = step.id
            yield member.id
            needs = (steps[need].step for need in member.needs)
            pending += (need for need in needs if need is first or ancestry.needs(need, first))
        elif loop_owner[member.id] != step.id:
            message = (
                f'its range overlaps that of "{loop_owner[member.id]}" at "{member.id}"; '
                "to nest loops, move the inner one into a sub-workflow"
            )
            location.error(DiagnosticCode.INVALID_LOOP, message)


def _report_deadlocks(
    steps: Steps, waits: dict[str, tuple[str, ...]], loop_owner: dict[str, str]
) -> None:
    for group in strong_components(steps, waits.__getitem__):
        loopers = sorted(name for name in group if loop_owner.get(name) == name)
        if len(loopers) > 1:
            message = (
                f"the loops of {listed(loopers)} wait for each other, since a step that needs or "
                "reads another loop's range waits until that loop is over; make them one loop"
            )
            steps[loopers[0]].location.at("loop").error(DiagnosticCode.INVALID_LOOP, message)


def strong_components(starts: Iterable[str], edges: Edges) -> Iterator[list[str]]:
    """Yield the strongly connected components, dependencies first, without recursion."""
    position: dict[str, int] = {}  # each visited node's position on `stack`
    done: set[str] = set()
    stack: list[str] = []
    bounds: list[int] = []  # where on the stack each candidate component starts
    path: list[tuple[str | None, Iterator[str]]] = [(None, iter(starts))]
    while path:
        node, rest = path[-1]
        target = next(rest, None)
        if target is None:
            path.pop()
            if node is not None and bounds[-1] == position[node]:
                group = stack[bounds.pop() :]
                del stack[-len(group) :]
                done.update(group)
                yield group
        elif target not in position:
            position[target] = len(stack)
            bounds.append(len(stack))
            stack.append(target)
            path.append((target, iter(edges(target))))
        elif target not in done:
            while bounds[-1] > position[target]:
                bounds.pop()


def cycle_through(start: str, group: Iterable[str], edges: Edges) -> list[str]:
    """Return a shortest cycle through `start` within `group`, or [] if there is none."""
    unseen, came_from, pending = set(group), {}, deque([start])
    while pending and start in unseen:
        node = pending.popleft()
        for target in edges(node):
            if target in unseen:
                unseen.remove(target)
                came_from[target] = node
                pending.append(target)
    if start in unseen:
        return []
    cycle = [start, came_from[start]]
    while cycle[-1] != start:
        cycle.append(came_from[cycle[-1]])
    return cycle[::-1]
