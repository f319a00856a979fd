"""In a rerun, finish a ready step with its earlier result if its fingerprint is the same.

The header has the results that rerun_plan.py chose. They are applied one at a time, in the order in
which they came about, and before any step is leased. So steps that share a branch find it as they
did then.
"""

from heapq import heappop, heappush

from runner.engine import transitions
from runner.engine.events import EarlierResult, NodeChanges, Reused
from runner.engine.fingerprints import Fingerprints
from runner.engine.lineage import used_branch_node
from runner.engine.messages import Changes
from runner.engine.node import Node
from runner.engine.repeats import earlier_effect, kept_attempt
from runner.engine.retry import dependents_of
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.waits import record_wait
from runner.errors import Code
from runner.language.types import mismatch


class Reuser:
    """Part of a rerun's schedule, so it holds nothing that cannot be worked out again."""

    def __init__(self, run: Run) -> None:
        self.run, self.rerun = run, run.header["rerun"]
        self.fingerprints = Fingerprints(run)
        self._queue: list[tuple[int, int, Node, str, EarlierResult | None]] = []  # a heap
        self.ends = dict(self.rerun["ends"])
        self.enders: dict[Node, list[str | int]] = {}  # each with the steps that it waits for

    def look_up(self, node: Node, fingerprint: str) -> EarlierResult | None:
        return self.rerun["results"].get(fingerprint)

    def consider(self, node: Node) -> None:
        """Take note of a step that has become ready."""
        if node.attempts or node.parent.is_finally:
            return
        fingerprint = self.fingerprints.of(node)
        is_retry = self.run.root.retries and any(
            each.fingerprint == fingerprint and each.attempts for each in node.passes()
        )
        result = None if is_retry else self.look_up(node, fingerprint)
        if result or node.step.once:
            entry = result["order"] if result else 0, next(self.run.schedule.ties)
            heappush(self._queue, (*entry, node, fingerprint, result))

    def delays_end(self, node: Node) -> bool:
        """Whether a step with `end` or `break` has to wait for others that finished before it.

        With kept results it would otherwise come first, and skip a step that has been edited.
        """
        ender, before = self.ends.get(node.parent.path, ("", []))
        if node.step.id != ender:
            return False
        siblings = node.parent.children
        later = {node, *dependents_of(node.parent, [node])}
        steps = (siblings[name] for name in before if name in siblings)
        if left := [each.name for each in steps if not (each.settled or each in later)]:
            self.enders[node] = left
        return bool(left)

    def go_on(self) -> bool:
        """Apply the next result, or wake a delayed end. Return whether there was one."""
        while self._queue:
            *_, node, fingerprint, result = heappop(self._queue)
            if node.status is not Status.PENDING or node not in self.run.schedule.ready.members:
                continue
            if result and self._fits_branch(node, result):
                if self.take(node, fingerprint, result):
                    return True
            elif self._hold_back_once(node):
                return True
        for node, left in self.enders.items():
            if all(node.parent.children[name].settled for name in left):
                del self.enders[node]
                self.run.schedule.agenda.append(node)
                return True
        return False

    def take(self, node: Node, fingerprint: str, result: EarlierResult) -> bool:
        """Return whether the step has finished. One that runs again keeps only its fingerprint."""
        if node.fingerprint != fingerprint:
            self.run.update(node, fingerprint=fingerprint)
        if not result.get("runs_again"):
            self.finish(node, result["facts"], result["order"])
        return not result.get("runs_again")

    def finish(self, node: Node, facts: NodeChanges, order: int) -> None:
        run, facts = self.run, facts.copy()
        failure, changes = facts.pop("failure", None), facts.pop("changes", None)
        run.schedule.ready.discard(node)
        run.schedule.opened.clear()  # as if it had been reported, in a later operation
        run.update(node, **facts)
        run.update(node, status=Status.LEASED, attempts=[kept_attempt(run, node, order)])
        if changes:
            self._move_branch(node, changes)
        if watched := facts.get("watched"):
            record_wait(
                run, node, {"outcome": "success", "watched": watched, "outputs": node.outputs}
            )
        if failure:
            transitions.fail(run, node, failure)
        else:
            transitions.succeed(run, node)

    def _fits_branch(self, node: Node, result: EarlierResult) -> bool:
        if not (branch_node := used_branch_node(node)):
            return True
        is_busy = (
            branch_node.occupant in self.run.leased or branch_node.occupant in self.run.draining
        )
        return branch_node.tip == result["tip"] and not (node.writes and is_busy)

    def _move_branch(self, node: Node, changes: Changes) -> None:
        run, branch = self.run, node.branch_node
        assert branch
        run.update(node, changes={**changes, "branch": run.branch(branch)})
        run.update(branch, tip=changes["to"], first_from=branch.first_from or changes["from"])
        if not branch.is_root:
            run.schedule.results.pop(branch.parent, None)

    def _hold_back_once(self, node: Node) -> bool:
        """Settle a `once` step that an earlier run began, although it can no longer be kept."""
        run = self.run
        effect = earlier_effect(run, node, "once") if node.step.once else None
        if not effect or self.rerun["run"] in node.cleared:
            return False
        outputs, declared = effect.get("outputs"), node.step.output
        if outputs and not (declared and mismatch(declared, outputs[0])):
            reused = Reused(run=effect["run"], has_changed=True)
            self.finish(node, NodeChanges(outputs=outputs[0], reused=reused), run.revision + 1)
            return True
        message = (
            f"It is marked `once`, and may have taken effect in run {effect['run']}. Check that, "
            f"then run `baton retry {run.id} '{node.path}'` to run it."
        )
        transitions.fail(run, node, transitions.failure(Code.INTERRUPTED, message))
        return True
