"""Advance a run: start, skip and close nodes until no rule applies any more."""

from collections.abc import Sequence
from heapq import heappop, heappush

from runner.engine import limits, transitions
from runner.engine.events import NodeChanges
from runner.engine.fan_out_items import followers_of_items, item_order
from runner.engine.format1 import withdraw_refused
from runner.engine.lineage import incoming_work, same_work, work_inside
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.schedule import FanOutQueue, Schedule
from runner.engine.scope import NodeScope
from runner.engine.skip_rules import skip_reason
from runner.engine.states import STOPPED, Status
from runner.engine.teardown import finally_of, waits_for_the_rest
from runner.engine.waits import begin_wait, wait_of
from runner.errors import BatonError, Code
from runner.language.inputs import input_problem
from runner.language.values import UNKNOWN, is_number


def catch_up(run: Run, now: float, *, clock_ran: bool = True) -> None:
    """Begin an operation: update the clock, enforce deadlines, and advance the run."""
    if run.leased and clock_ran:
        run.elapsed += max(0.0, now - run.now)
    run.now = now
    if run.schedule.stale:
        reschedule(run)
        advance(run)
    expire_and_advance(run)


def expire_and_advance(run: Run) -> None:
    # Expire in deadline order, so the earliest `end` wins however late the engine is called.
    for nodes in limits.overdue(run):
        for node in nodes:
            limits.expire(run, node)
        advance(run)
    advance(run)


def advance(run: Run) -> None:
    """Visit the nodes on the agenda, and apply ends and breaks, until nothing is left to do."""
    schedule = run.schedule
    if "rerun" in run.header and not schedule.reuser:
        from runner.engine.reuse import Reuser

        schedule.reuser = Reuser(run)
    while schedule.agenda or schedule.ends or (schedule.reuser and schedule.reuser.go_on()):
        while schedule.agenda:
            _visit(run, schedule.agenda.popleft())
        # Apply ends last, so that file order breaks a tie, and not the order of visits.
        if schedule.ends:
            depth = max(len(scope.order) for scope in schedule.ends)
            for scope in [each for each in schedule.ends if len(each.order) == depth]:
                _apply_end(run, scope, min(schedule.ends.pop(scope), key=lambda each: each.order))
    schedule.opened.clear()


def reschedule(run: Run) -> None:
    """Recompute the schedule from the tree."""
    schedule = run.schedule = Schedule()
    for node in (run.root, *run.root.descendants()):
        if node.settled:
            continue
        schedule.agenda.append(node)
        limits.watch_deadline(run, node)
        if node in run.gates:
            _queue_optional_gate(run, node)
        elif node.status is Status.DELIVERING and not node.open_attempt:
            schedule.ready.add(node)
        elif node.is_fan_out and node.status is Status.RUNNING:
            _create_item_queue(run, node)
    withdraw_refused(run)


def open_workflow(run: Run, node: Node) -> None:
    _open(run, node)
    run.schedule.agenda.extend(run.add(node, name) for name in node.flow.steps)


def next_round(run: Run, scope: Node, number: int) -> None:
    """Start the given round of a workflow's loop, with a new pass of each of its steps."""
    work = work_inside(run, scope, with_stopped=True)
    run.update(scope, round=number)
    for child in [each for each in scope.children.values() if not each.is_finally]:
        facts = NodeChanges(carried=list(work)) if work and not child.step.needs else NodeChanges()
        transitions.start_next_pass(run, child, "Its workflow went on to the next round.", **facts)


def _visit(run: Run, node: Node) -> None:
    if run.schedule.paused and not run.schedule.paused.isdisjoint(node.lineage()):
        return
    if run.draining and _awaits_final_report(run, node):
        return
    if node.status is Status.PENDING and node not in run.schedule.ready.members:
        if node.index is None:
            _decide_step(run, node)
        else:
            _decide_item(run, node)
    elif node.status is Status.RUNNING and node not in run.schedule.ends:
        if node.is_fan_out:
            _admit_items(run, node)
        if _is_idle(run, node):
            _close(run, node)


def _is_idle(run: Run, scope: Node) -> bool:
    """Whether none of its children is open, except a `finally` that waits for just that."""
    last = finally_of(run) if scope.is_root else None
    return scope.open_children == bool(last and waits_for_the_rest(last))


def _all_settled(run: Run, node: Node, waits: Sequence[str | int]) -> bool:
    # Resuming from the last position keeps a step with thousands of needs linear.
    siblings, cursors = node.parent.children, run.schedule.cursors
    at = cursors.get(node, 0)
    while at < len(waits) and siblings[waits[at]].settled:
        at += 1
    if at:
        cursors[node] = at
    return at == len(waits)


def _decide_step(run: Run, node: Node) -> None:
    step = node.step
    waits = node.parent.flow.graph.waits[step.id]
    if not _all_settled(run, node, waits) or waits_for_the_rest(node):
        return
    if any(ender.step.id in waits for ender in run.schedule.ends.get(node.parent, ())):
        return  # it depends on a step that is about to end the workflow
    _update_incoming(run, node)
    if skipped := skip_reason(run, node):
        transitions.skip(run, node, *skipped)
    elif step.loop and node.turn > step.loop.max_iterations:
        run.update(node, outputs=node.previous and node.previous.outputs)
        transitions.fail_exhausted(run, node, step.loop.max_iterations)
    elif run.schedule.reuser and run.schedule.reuser.delays_end(node):
        return
    elif step.gate and not node.answer:
        question = step.gate.message.render(NodeScope(run, node))
        run.update(node, status=Status.WAITING, question=question, asked=run.now)
        _queue_optional_gate(run, node)
    else:
        _start(run, node)


def _queue_optional_gate(run: Run, node: Node) -> None:
    gate = node.step.gate
    if gate and not gate.required and (gate.kind == "approve" or gate.default is not None):
        run.schedule.optional_gates.append(node)


def _update_incoming(run: Run, node: Node) -> None:
    incoming = incoming_work(run, node)
    if not same_work(incoming, node.incoming):
        run.update(node, incoming=list(incoming))


def _start(run: Run, node: Node) -> None:
    try:
        if node.is_fan_out:
            _open_fan_out(run, node)
        elif node.workflow:
            _bind_inputs(run, node)
            open_workflow(run, node)
        elif wait := wait_of(node):
            begin_wait(run, node, wait)
        elif node.has_action:
            run.schedule.ready.add(node)
        else:
            transitions.succeed(run, node)
        if run.schedule.reuser and node.status is Status.PENDING:
            run.schedule.reuser.consider(node)
    except BatonError as error:
        transitions.fail(run, node, transitions.failure(error.code, error.message))


def _open(run: Run, node: Node) -> None:
    run.update(node, status=Status.RUNNING)
    run.schedule.opened.add(node)
    # An item may wait long for a worker, so its clock starts with the first lease inside it.
    if node.is_root or (node.index is None and node.parent.started is not None):
        limits.start_clock(run, node)


def _bind_inputs(run: Run, node: Node) -> None:
    if node.flow.name is not None:
        inputs = NodeScope(run, node).inputs_for_call()
        if problem := input_problem(node.flow, inputs):
            message = f'`with` does not fit workflow "{node.flow.name}": {problem}'
            raise BatonError(Code.INVALID_INPUTS, message)
        run.update(node, inputs=inputs)


def _open_fan_out(run: Run, node: Node) -> None:
    assert node.step.for_each
    expression = node.step.for_each.items
    items = expression.evaluate(NodeScope(run, node))
    if items is UNKNOWN:
        items = [UNKNOWN]  # in a dry run, one item stands for the unknown list
    order = item_order(items, expression.source)
    _open(run, node)
    for index, item in enumerate(items):
        facts = NodeChanges(item=item)
        if index in order:
            facts["after"] = order[index]
        run.schedule.agenda.append(run.add(node, index, **facts))
    _create_item_queue(run, node)
    run.schedule.agenda.append(node)


def _create_item_queue(run: Run, fan_out: Node) -> None:
    slots = run.schedule.slots[fan_out] = FanOutQueue(followers_of_items(fan_out))
    for index, item in enumerate(fan_out.children.values()):
        if item.settled or item.status is Status.DELIVERING or not in_share(run, item):
            continue
        if item.admitted:
            slots.active.add(item)
        elif item.status is Status.RUNNING and _max_parallel(run, fan_out):
            # A retry reopened this item, so it has to wait for a slot again.
            run.schedule.paused.add(item)
            heappush(slots.eligible, index)


def in_share(run: Run, node: Node) -> bool:
    """Whether this job may work on the node. A shard works only inside its own items."""
    return run.share is None or not run.share.isdisjoint(node.lineage())


def _decide_item(run: Run, item: Node) -> None:
    fan_out = item.parent
    if not _all_settled(run, item, item.after):
        return
    if any(fan_out.children[index].status is not Status.SUCCEEDED for index in item.after):
        _update_incoming(run, item)
        transitions.skip(run, item, "stop", [])
    elif item.admitted or not _max_parallel(run, fan_out):
        _update_incoming(run, item)
        _start(run, item)
    elif in_share(run, item):
        heappush(run.schedule.slots[fan_out].eligible, item.order[-1])
        run.schedule.agenda.append(fan_out)


def _max_parallel(run: Run, fan_out: Node) -> int | None:
    for_each = fan_out.step.for_each
    assert for_each
    if not for_each.max_parallel_input:
        return for_each.max_parallel
    value = NodeScope(run, fan_out).root("inputs").get(for_each.max_parallel_input, UNKNOWN)
    return max(1, int(value)) if is_number(value) else None  # a dry run may not know it


def _admit_items(run: Run, fan_out: Node) -> None:
    slots, limit = run.schedule.slots[fan_out], _max_parallel(run, fan_out)
    while limit and slots.eligible and len(slots.active) < limit:
        item = fan_out.children[heappop(slots.eligible)]
        if item.settled or item.admitted:
            continue
        run.update(item, admitted=True)
        slots.active.add(item)
        run.schedule.paused.discard(item)
        run.schedule.agenda.extend((item, *item.descendants()))


def _close(run: Run, scope: Node) -> None:
    """Finish or repeat a workflow or fan-out whose children have all settled."""
    if scope.pending_outcome:
        transitions.finish_run(run, scope.pending_outcome)
        return
    loop = scope.workflow and scope.workflow.loop
    if loop and not scope.is_past_allowance and _should_repeat(run, scope):
        if scope.round < loop.max_iterations:
            next_round(run, scope, scope.round + 1)
        else:
            transitions.fail_exhausted(run, scope, loop.max_iterations)
        return
    stopped = [child for child in scope.children.values() if child.fails_parent]
    if not stopped:
        transitions.succeed(run, scope)
        return
    first = stopped[0]
    assert first.failure
    message = first.failure["message"]
    if not first.children:
        message = f"{first.path}: {message}"
    if len(stopped) > 1:
        message += f" ({len(stopped) - 1:,} more stopped too.)"
    transitions.fail(run, scope, transitions.failure(first.failure["code"], message))


def _should_repeat(run: Run, scope: Node) -> bool:
    assert scope.flow.loop
    if any(
        child in run.assumed_true or child in run.assumed_false for child in scope.children.values()
    ):
        return False  # a dry run cannot evaluate the condition, so it shows one round
    condition = scope.flow.loop.condition
    return condition is None or NodeScope(run, scope, inside=True).is_true(condition, assume=False)


def _apply_end(run: Run, scope: Node, ender: Node) -> None:
    if scope.status is not Status.RUNNING or scope.pending_outcome:
        run.schedule.agenda.append(scope)
        return
    end = ender.step.end
    message = f'{ender.path} reached the end "{end}".' if end else f"{ender.path} broke off."
    transitions.cut_children(run, scope, transitions.failure(Code.CANCELLED, message))
    run.update(scope, end=end, ended_by=ender.step.id)
    if end and scope.flow.ends[end] == "failed":
        transitions.fail(run, scope, transitions.failure(Code.FAILED_END, message))
    else:
        transitions.succeed(run, scope)


def _awaits_final_report(run: Run, node: Node) -> bool:
    """Whether deciding or closing the node must wait for a stopped step's final report."""
    around = [each for stopped in run.draining.values() for each in stopped.lineage()]
    if node.status is not Status.PENDING:
        return _is_idle(run, node) and node in around
    if node.is_finally:  # it would tear down what those steps still use
        return True
    waits = node.parent.flow.graph.waits[node.step.id] if node.is_step else ()
    return any(
        each.path == node.path or (each.parent is node.parent and each.name in waits)
        for each in around
        if not each.is_root
    )


def finish_draining(run: Run, stopped: Node) -> None:
    """Wake the nodes that waited for a stopped step's final report. The caller advances the run."""
    agenda = run.schedule.agenda
    agenda.extend(filter(None, [finally_of(run)]))
    for each in stopped.lineage():
        if each.children and each.status in STOPPED:
            work = work_inside(run, each, with_stopped=True)
            if not same_work(work, each.incoming if each.work is None else each.work):
                run.update(each, work=list(work))
        current = run.latest.get(each.path, each)
        agenda.append(current)
        if current.is_step:
            scope = current.parent
            agenda.extend(scope.children[n] for n in scope.flow.graph.waited_by[current.step.id])
