"""Work out the assumptions under which a case goes as a stored run went."""

from runner.cases.assumptions import MAX_COMMITS, Assumption
from runner.cases.past_run import PastRun
from runner.engine.delivery import delivery_summary
from runner.engine.end_turn import is_allowance
from runner.engine.node import Node
from runner.engine.requirements import is_prompt
from runner.engine.spending import to_dollars
from runner.engine.states import Status
from runner.errors import Code
from runner.language.types import Type
from runner.language.values import UNKNOWN, Json

_WAITING = Assumption(outcome="waiting")


class Recorder:
    """Answers a player from the stored run, and keeps its answers."""

    def __init__(self, past: PastRun, *, keeps_order: bool) -> None:
        """`keeps_order` gives a longer case, for a run in which timing mattered.

        What ended a workflow then comes after the steps that ran beside it, and a budget is used
        up by what the prompts spent.
        """
        self._past, self._spends = past, keeps_order
        self._slow = set(self._last_steps()) if keeps_order else set()
        self.given: dict[str, list[tuple[Node, Assumption]]] = {}  # by path, with the played node

    def assume(self, played: Node) -> Assumption | None:
        node = self._past.twin_of(played)
        if node is None:
            found = Assumption() if played.is_container else _WAITING
        else:
            found = self._of_container(node) if node.is_container else self._of_step(node)
            if node.answer and node.is_step:
                found = found._replace(choice=node.answer["choice"], note=node.answer["note"])
            elif node.is_step and node.step.gate and found.outcome != "cancelled":
                found = _WAITING
            found = found._replace(slow=node in self._slow)
        self.given.setdefault(played.path, []).append((played, found))
        return found

    def _of_container(self, node: Node) -> Assumption:
        found = Assumption(limit=None if node.cut else node.limit)
        if node.to_deliver or node.status is Status.SUCCEEDED:
            return _with_delivery(node, found)
        stop = node.pending_outcome
        if stop and not node.settled:
            outcome = "timeout" if stop["timed_out"] else str(stop["status"])
            failure = stop["failure"]
        else:
            outcome, failure = node.outcome or "", node.failure
        if node.cut or not failure:
            return found
        if outcome in ("timeout", "cancelled"):
            return Assumption(outcome=outcome)
        if _own_failure(node) and not (self._spends and _ran_out(node)):
            return Assumption(outcome="failed", code=failure["code"])
        return found

    def _of_step(self, node: Node) -> Assumption:
        code = node.failure and node.failure["code"]
        has_run = node.to_deliver or node.status is Status.SUCCEEDED or code == Code.LOOP_EXHAUSTED
        if node.skip == "refused":
            return Assumption()
        if not has_run and (node.cut or not node.failure):
            return _WAITING
        if not node.has_action:
            return Assumption(outcome="success" if has_run else node.outcome or "")
        found = Assumption(outputs=_outputs(node), limit=node.limit if has_run else None)
        if node.is_log_read:
            found = found._replace(log=node.log or "")
        if node.writes:
            commits = len(node.changes["commits"]) if node.changes else 0
            found = found._replace(commits=min(commits, MAX_COMMITS))
        if self._spends and is_prompt(node.step) and any(map(_ran_out, node.parent.lineage())):
            found = found._replace(tokens=node.spent, usd=to_dollars(node.cost))
        if has_run:
            return _with_delivery(node, found)
        return _with_failure(node, found._replace(outcome=node.outcome or ""))

    def _last_steps(self) -> list[Node]:
        """Return the step that brought on each end, break, spent budget or shared limit."""
        found = []
        for scope in (node for passes in self._past.passes.values() for node in passes):
            if not (scope.ended_by or _ran_out(scope) or (scope.limit and is_allowance(scope))):
                continue
            inside = [each for each in scope.descendants() if each.attempts or each.answer]
            done = [each for each in inside if each.settled and not (each.cut or each.children)]
            done = [each for each in done if not each.parent.is_finally]
            if done:
                found.append(max(done, key=self._past.settled_at.__getitem__))
        return found


def _own_failure(scope: Node) -> str | None:
    """Return the code with which a workflow or fan-out was stopped, unless a step gave it that."""
    failure = scope.pending_outcome["failure"] if scope.pending_outcome else scope.failure
    if scope.cut or scope.ended_by or scope.to_deliver or not (scope.children and failure):
        return None
    code, children = failure["code"], scope.children.values()
    steps = (each for each in children if each.fails_parent and not each.cut)
    is_a_steps = any(each.failure and each.failure["code"] == code for each in steps)
    is_cut_short = any(each.cut for each in children) and not scope.limit
    is_own = is_cut_short or (code == Code.BUDGET_EXCEEDED and not is_a_steps)
    return code if is_own and code != Code.LOOP_EXHAUSTED else None


def _ran_out(scope: Node) -> bool:
    return _own_failure(scope) == Code.BUDGET_EXCEEDED


def _with_delivery(node: Node, found: Assumption) -> Assumption:
    if not node.to_deliver:
        delivered = delivery_summary(node)
        was_tried = any(attempt.get("delivery") for attempt in node.attempts)
        is_nothing = was_tried and delivered and delivered["result"] == "nothing"
        return found._replace(delivery="nothing") if is_nothing else found
    if node.cut or not node.failure:
        return found._replace(delivery="waiting")
    return _with_failure(node, found._replace(delivery=node.outcome or ""))


def _with_failure(node: Node, found: Assumption) -> Assumption:
    assert node.failure
    if node.outcome != "failed":
        return found
    message = node.failure["message"] if node.is_log_read else None
    return found._replace(code=node.failure["code"], message=message)


def _outputs(node: Node) -> Json:
    outputs, type = node.outputs, node.step.output
    if outputs is None:
        owner = node if node.is_step else node.parent
        read = owner.parent.flow.paths_read.get(node.step.id, ())
        is_read = any(path[0] in ("outputs", "results", "passes") for path in read)
        return None if is_read and type is None and node.status is Status.SUCCEEDED else UNKNOWN
    if type and type.kind != "json":
        return declared_part(outputs, type)
    return dict.fromkeys(node.fields_read) | outputs if isinstance(outputs, dict) else outputs


def declared_part(value: Json, type: Type) -> Json:
    """An agent may give more fields than were asked for, and a case would take them for typos."""
    if type.kind == "map" and isinstance(value, dict):
        return {name: declared_part(value.get(name), each) for name, each in type.fields.items()}
    if type.element and isinstance(value, list):
        return [declared_part(each, type.element) for each in value]
    return value
