"""Check that a loaded run is structurally consistent, so that the engine cannot crash on it."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from runner.engine.node import Node
from runner.engine.run import COMMIT, Run
from runner.engine.scores import is_well_formed
from runner.engine.spending import is_in_range
from runner.engine.states import STOPPED, Status
from runner.engine.waits import wait_of, watched_work
from runner.language.definition import Definitions, Workflow, WorkflowAction


def check_definitions(definitions: Definitions) -> None:
    """Raise ValueError if workflows call each other in a cycle, which would nest without end."""
    runs = {name: list(_called_workflows(each)) for name, each in definitions.workflows.items()}
    try:
        TopologicalSorter(runs).prepare()
    except CycleError as error:
        raise ValueError(f'its workflow "{error.args[1][0]}" runs itself') from None


def check_nodes(run: Run, nodes: Iterable[Node]) -> None:
    """Raise ValueError for the first inconsistent node."""
    for node in nodes:
        for problem in _problems(run, node):
            raise ValueError(f"{node.title} {problem}")
        usages = (node.usage, *(each.get("usage") for each in node.attempts))
        if not all(map(is_in_range, filter(None, usages))):
            raise ValueError(f"{node.title} has used an impossible amount")
        if not all(map(is_well_formed, node.scores)):
            raise ValueError(f"{node.title} has a malformed score")
        if node.scattered and not _scattered_are_items(run, node):
            raise ValueError(f"{node.title} shares out what is not an item")


def _called_workflows(workflow: Workflow) -> Iterator[str]:
    for step in workflow.steps.values():
        match step.action:
            case WorkflowAction(str(name)):
                yield name
            case WorkflowAction(Workflow() as inline):
                yield from _called_workflows(inline)


def _problems(run: Run, node: Node) -> Iterator[str]:
    if not _fits_status(node):
        yield f"cannot be {node.status}"
    if node.status in STOPPED and not node.failure:
        yield "stopped for no reason"
    if not (node.is_root or node.settled or _is_within_open_scope(node)):
        yield "is open, while what encloses it has gone on"
    if node.children and not _has_all_children(node):
        yield "lacks some of its steps or items"
    if node.after and not _follows_items(node):
        yield "follows an item that is not there"
    if node.ended_by is not None and node.ended_by not in node.children:
        yield "was ended by a step that is not there"
    yield from _ending_problems(node)
    if node.answer and not (node.is_step and node.step.gate):
        yield "has an answer, but asks nothing"
    if node.to_deliver and not (_can_deliver(node) and (node.attempts or node.children)):
        yield "has nothing to deliver"
    if (node.lost or node.rebuilding) and (node.rebuilding or node).is_container:
        yield "builds no files of its own"
    if not _attempts_fit(run, node):
        yield "has an attempt that does not fit it"
    if not all(map(COMMIT.fullmatch, _commits(node))):
        yield "names a commit by something other than its id"


def _ending_problems(node: Node) -> Iterator[str]:
    if node.pending_outcome and not _only_finally_is_left(node):
        yield "has an outcome, while its steps go on"
    if node.is_finally and node.status is Status.RUNNING and not node.parent.pending_outcome:
        yield "began before the other steps had stopped"
    if node.ending and node.workflow and not node.step.ends_turn:
        yield "has reached a limit that it does not have"


def _fits_status(node: Node) -> bool:
    if node.is_root:
        return bool(node.children) and node.status in (Status.RUNNING, Status.SUCCEEDED, *STOPPED)
    match node.status:
        case Status.PENDING:
            return not node.children
        case Status.WAITING:
            return node.has_action if node.parked else bool(node.step.gate and not node.children)
        case Status.LEASED:
            return node.has_action and node.open_attempt is not None
        case Status.RUNNING:
            return node.is_container and bool(node.children)
        case Status.DELIVERING:
            return _can_deliver(node)
    return True


def _only_finally_is_left(root: Node) -> bool:
    outcome = root.pending_outcome
    if not (outcome and root.is_root and root.flow.finally_step):
        return False
    is_valid = (
        outcome["failure"]
        if outcome["status"] in STOPPED
        else outcome["status"] is Status.SUCCEEDED
    )
    return bool(is_valid) and all(
        each.settled or each.is_finally for each in root.children.values()
    )


def _can_deliver(node: Node) -> bool:
    has_commits = node.branch_node and node.tip
    return not (node.is_root or node.is_fan_out) and bool(node.step.deliver and has_commits)


def _is_within_open_scope(node: Node) -> bool:
    scope = node.parent
    is_late = scope.pending_outcome and not node.is_finally
    return scope.status is Status.RUNNING and scope.children[node.name] is node and not is_late


def _has_all_children(node: Node) -> bool:
    expected = range(len(node.children)) if node.is_fan_out else node.flow.steps
    return list(node.children) == list(expected)


def _follows_items(node: Node) -> bool:
    return node.index is not None and all(index in node.parent.children for index in node.after)


def _attempts_fit(run: Run, node: Node) -> bool:
    if node.watched and not wait_of(node):
        return False
    if not node.attempts:
        return node.session is None and node.changes is None
    last = node.attempts[-1]
    if node.is_root or (last.get("delivery") and not _can_deliver(node)):
        return False
    expected = Status.DELIVERING if last.get("delivery") else Status.LEASED
    return all(
        run.attempts[each["id"]] is node
        and ("rebuild" not in each or each["rebuild"] in run.nodes)
        and each.get("tokens", 0) >= 0
        and (each["state"] != "open" or (each is last and node.status is expected))
        and (each["id"] in run.leased) == (each["state"] == "open")
        for each in node.attempts
    )


def _commits(node: Node) -> list[str]:
    commits = [work["commit"] for work in node.stored_work()]
    if changes := node.changes:
        commits += (changes["from"], changes["to"], *changes["commits"])
    if node.uncommitted:
        commits.append(node.uncommitted["from"])
    commits += (work["commit"] for work in watched_work(node.watched or {}))
    optional = (node.tip, node.first_from, node.built_on)
    return [*commits, *node.strays, *(commit for commit in optional if commit is not None)]


def _scattered_are_items(run: Run, root: Node) -> bool:
    return all(
        group and all(key in run.nodes and run.nodes[key].index is not None for key in group)
        for group in root.scattered or ()
    )
