"""Play one case on the simulator: each step does what is assumed of it, one at a time."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from runner.cases.assumptions import STOPS, Assume, Assumption, default_for
from runner.cases.filled import Filled, filled_in
from runner.cases.unknowns import Unknowns
from runner.dryrun.simulator import Simulator, profile_for_all_steps, with_unknown
from runner.engine import allowance, controls, end_turn, leasing, reports, transitions
from runner.engine.actions import HANDLERS
from runner.engine.controls import Response
from runner.engine.delivery import delivered_ancestor
from runner.engine.events import RunHeader, RunOrigin
from runner.engine.messages import (
    Base,
    Delivered,
    DriverInfo,
    Lease,
    Limit,
    Report,
    StepResult,
    Watched,
    Work,
)
from runner.engine.node import Node
from runner.engine.requirements import is_prompt
from runner.engine.states import Status
from runner.engine.waits import delivering_node
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.language.values import UNKNOWN, Json

MAX_STEPS = 10_000

# A case means the same in every checkout, so these are made up.
_RUN, _BRANCH, _HEAD = "r000000000000", "main", "pull-request"
_PULL_REQUESTS = "https://forge.invalid/pull/"
_STOP_CODES = {"timeout": Code.TIMEOUT, "cancelled": Code.CANCELLED, "failed": Code.COMMAND_FAILED}


class Player(Simulator):
    def __init__(
        self,
        definitions: Definitions,
        inputs: Mapping[str, Json],
        event: dict[str, Any] | None,
        assume: Assume,
    ) -> None:
        """Raises a BatonError if no run could start so."""
        self.assumed: dict[Node, Assumption | None] = {}
        self.filled: dict[Node, dict[str, Filled]] = {}
        self._assume = assume
        self._profile = profile_for_all_steps(definitions)
        self._held: dict[Node, bool] = {}  # steps that do not finish for now: whether they will
        self._released: set[Node] = set()  # slow steps whose turn has come
        self._to_stop: dict[Node, Assumption] = {}  # workflows and fan-outs
        self._numbers = count(1)  # of pull requests
        super().__init__(_header(definitions, inputs, event), definitions, (), self._known)
        self.unknowns = Unknowns(self.run, self.assumed)

    def play_case(self) -> list[str]:
        """Play until nothing can go on. Return what keeps the result from meaning anything."""
        self._assumption_for(self.run.root)
        for _ in range(MAX_STEPS):
            if self.run.assumed_true or self.run.assumed_false:
                break
            with self.store.change("test"):
                if not (self._run_a_step() or self._answer_a_gate() or self._end_a_delay()):
                    break
        else:
            return [f"It is past the limit of {MAX_STEPS:,} steps. Assume fewer items or passes."]
        if undecided := self.unknowns.undecided():
            return undecided
        problems = [
            f'No job could run "{held["step"]}". {held["reason"]}'
            for held in leasing.held_steps(self.run, self._profile)
        ]
        return problems + [
            f"It assumes that {node.title} stops, but that ended before it could. "
            "Assume `waiting` of a step inside it."
            for node in self._to_stop
            if not node.cut and node.settled
        ]

    def _assumption_for(self, node: Node) -> Assumption:
        for each in reversed(list(node.lineage())):
            if each not in self.assumed:
                found = self.assumed[each] = self._assume(each)
                if found and each.is_container and (found.outcome in STOPS or found.limit):
                    self._to_stop[each] = found
        return self.assumed[node] or default_for(node, self.assumed)

    def _answer_a_gate(self) -> bool:
        node = next((each for each in self.run.gates if each not in self._held), None)
        if node is None:
            return False
        assumed, gate = self._assumption_for(node), node.step.gate
        only_asks = not (node.has_action or node.is_container)
        assert gate
        if assumed.choice is None and assumed.outcome == "waiting":
            self._held[node] = False
        elif assumed.slow and node not in self._released:
            self._held[node] = True
        elif assumed.outcome in STOPS and (
            only_asks or (assumed.choice is None and assumed.outcome == "cancelled")
        ):
            self._stop(node, assumed.outcome, assumed)
        else:
            choice = assumed.choice or ("yes" if gate.kind == "approve" else UNKNOWN)
            controls.respond(self.run, node.path, Response(choice, "assumed", note=assumed.note))
        return True

    def _run_a_step(self) -> bool:
        if not (lease := leasing.take(self.run, self._profile)):
            return False
        node = self.run.nodes[lease["step"], lease["pass"]]
        assumed = self._assumption_for(node)
        self.filled.setdefault(node, {}).update(filled_in(self.unknowns, node, lease))
        outcome = assumed.delivery if "deliver" in lease else assumed.outcome
        is_slow = (assumed.slow or assumed.limit) and node not in self._released
        if outcome == "waiting" or (is_slow and "deliver" not in lease):
            self._hold(node, lease, is_slow=outcome != "waiting")
            return True
        if assumed.log:
            self.run.update(node, log=assumed.log)
        # A reported quota would park the step, and a case assumes how it ends.
        if outcome in ("timeout", "cancelled") or (outcome, assumed.code) == ("failed", Code.QUOTA):
            self._stop(node, outcome, assumed)
        elif "deliver" in lease:
            self._report(lease, self._delivery(node, lease, assumed))
        elif self._use_up_allowance(node, assumed):
            self._report(lease, self._result(node, lease, assumed))
        return True

    def _hold(self, node: Node, lease: Lease, *, is_slow: bool) -> None:
        """Give the lease back, which frees its worktree, and keep the step from being leased."""
        self._held[node] = is_slow
        self.run.schedule.paused.add(node)
        self._report(lease, StepResult(outcome="released", began=False))
        self.run.schedule.ready.discard(node)

    def _end_a_delay(self) -> bool:
        """Now that nothing else can go on, release a slow step or stop a workflow."""
        slow = [node for node, is_slow in self._held.items() if is_slow]
        due = [node for node in (*self._to_stop, *slow) if not node.settled]
        if not due:
            return False
        node = max(due, key=lambda each: len(each.order))
        if self._held.get(node):
            del self._held[node]
            self._released.add(node)
            self.run.schedule.paused.discard(node)
            self.run.schedule.agenda.append(node)
        elif (assumed := self._to_stop[node]).outcome in STOPS:
            self._stop(node, assumed.outcome, assumed)
        else:
            self._reach_limit(node, assumed.limit)
        return True

    def _stop(self, node: Node, outcome: str, assumed: Assumption) -> None:
        self._to_stop.pop(node, None)
        code = Code(assumed.code) if outcome == "failed" and assumed.code else _STOP_CODES[outcome]
        transitions.stop(self.run, node, code, assumed.message or "It is assumed to stop.")

    def _reach_limit(self, scope: Node, given: Any) -> None:
        limit: Limit = given
        if scope in self._to_stop and self._to_stop[scope].outcome not in STOPS:
            del self._to_stop[scope]
        if not allowance.use_up(self.run, scope, limit):
            transitions.stop(self.run, scope, end_turn.CODES[limit], "It is assumed to stop.")
            return
        for node in scope.descendants():
            if self._held.get(node) is False and not node.settled:  # it was only being held
                transitions.skip_unbegun(self.run, node)

    def _use_up_allowance(self, node: Node, assumed: Assumption) -> bool:
        """Apply the `on_limit` of a workflow around a slow step. Return whether it goes on."""
        scope = next(filter(end_turn.is_allowance, node.lineage()), None)
        if scope and not scope.ending and node in self._released:
            own = self.assumed[scope]
            limit = (own and own.limit) or (None if node.step.ends_turn else assumed.limit)
            if limit:
                self._reach_limit(scope, limit)
        return not node.settled

    def _result(self, node: Node, lease: Lease, assumed: Assumption) -> StepResult:
        result = StepResult(outcome="success", tokens=assumed.tokens)
        if is_prompt(node.step):
            result["usage"] = {"cost_usd": assumed.usd}
        if node.writes:
            result["changes"] = self.changes(lease, assumed.commits)
        if limit := node.ending or assumed.limit:
            result["limit"] = limit  # type: ignore[typeddict-item]
        if assumed.outcome == "failed":
            result |= _failed(HANDLERS[node.step.action.kind].failure_code, assumed)
        if assumed.outputs is not UNKNOWN or not (limit or assumed.outcome == "failed"):
            result["outputs"] = _outputs(node, assumed.outputs)
        if "wait" in lease and assumed.outcome == "success":
            try:
                result["watched"] = self._watched(node, result["outputs"]["reason"])
            except BatonError as error:
                return _failed(error.code, Assumption(message=error.message))
        return result

    def _watched(self, node: Node, reason: Json) -> Watched:
        """Give a wait the head of its pull request, so that later work is pushed there."""
        source = delivering_node(self.run, node)
        pr = self.run.header.get("event", {}).get("pr") or {}
        if reason == "nothing" or not (source or pr):
            return Watched()
        branch = self.run.branch(source) if source else pr["head"]
        watched = Watched(
            head=Work(branch=_BRANCH if reason == "merged" else branch, commit=self.new_commit())
        )
        if not source and pr["fork"]:
            watched["fork"] = True
        return watched

    def _delivery(self, node: Node, lease: Lease, assumed: Assumption) -> StepResult:
        if assumed.delivery == "failed":
            return _failed(Code.DELIVERY_FAILED, assumed)
        if assumed.delivery == "nothing":
            return StepResult(outcome="success", delivery=Delivered(result="nothing"))
        if lease["deliver"]["kind"] == "pr":
            url = f"{_PULL_REQUESTS}{next(self._numbers)}"
            opened = Delivered(result="opened", branch=self.run.branch(node))
            return StepResult(outcome="success", pr_url=url, delivery=opened)
        pushed = Delivered(result="pushed", branch=lease["deliver"]["target"] or _BRANCH)
        if (ancestor := delivered_ancestor(self.run, node)) and ancestor.pr_url:
            pushed["result"] = "updated"
            return StepResult(outcome="success", pr_url=ancestor.pr_url, delivery=pushed)
        return StepResult(outcome="success", delivery=pushed)

    def _report(self, lease: Lease, result: StepResult) -> None:
        driver = DriverInfo(**self._profile.identity, can=self._profile.can)
        held = {"attempt": lease["attempt"], "revision": lease["revision"]}
        reports.report(self.run, Report(**result, driver=driver, **held))  # type: ignore[typeddict-item]

    def _known(self, node: Node, field: str, value: Json) -> Json:
        """Only the case can say what a step printed, and why it failed."""
        if field == "log" and next(Unknowns.without(self.assumed, node, "log"), None):
            return UNKNOWN
        if field == "failure" and value and node.status is Status.FAILED:
            is_known = not next(Unknowns.without(self.assumed, node, "message"), None)
            return value if is_known else {**value, "message": UNKNOWN}
        return value


def _header(
    definitions: Definitions, inputs: Mapping[str, Json], event: dict[str, Any] | None
) -> RunHeader:
    header = RunHeader(
        format=definitions.run_format,
        run=_RUN,
        workflow=definitions.name,
        at=0.0,
        files={},
        inputs=dict(inputs),
        base=Base(ref=_BRANCH, commit="0" * 40),
        origin=RunOrigin(),
    )
    if event is None:
        return header
    header["event"] = event
    if pr := event["pr"]:  # as in a job, the run is on the pull request's head
        pr = pr | {"head": pr["head"] or _HEAD}
        header["event"] = event | {"pr": pr}
        header["base"]["ref"] = None if pr["fork"] else pr["head"]
        header["origin"] = RunOrigin(config="f" * 40, fork=bool(pr["fork"]))
    return header


def _failed(code: Code, assumed: Assumption) -> StepResult:
    cause = transitions.failure(assumed.code or code, assumed.message or "It is assumed to fail.")
    return StepResult(outcome="failed", failure=cause)


def _outputs(node: Node, given: Json) -> Json:
    """A field that the workflow reads and the case leaves out is unknown, and not null."""
    type = node.step.output
    if type and type.kind != "json":
        return with_unknown({}, type) if given is UNKNOWN and type.kind == "map" else given
    if isinstance(given, dict):
        return dict.fromkeys(node.fields_read, UNKNOWN) | given
    return {"text": UNKNOWN} if given is UNKNOWN and is_prompt(node.step) and not type else given
