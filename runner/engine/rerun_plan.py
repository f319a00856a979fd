"""Choose what a rerun keeps, by playing the new workflow with the earlier run's results."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from runner.engine import controls, parking, transitions
from runner.engine.advance import advance, open_workflow
from runner.engine.earlier_results import EarlierRun
from runner.engine.events import EarlierResult, EffectKind, GateAnswer, Rerun, RunHeader
from runner.engine.fingerprints import Fingerprints, filled_lease
from runner.engine.messages import Identity
from runner.engine.node import Node
from runner.engine.once import record_lost_job
from runner.engine.repeats import (
    add_effects,
    earlier_effect,
    name_effects,
    possible_effects,
    was_posted,
)
from runner.engine.retry import dependents_of
from runner.engine.reuse import Reuser
from runner.engine.run import Run
from runner.engine.scope import log_tail
from runner.engine.states import Status
from runner.language.definition import CommandAction, Definitions, PostAction


class Files(Protocol):
    """What this machine has of the earlier run, besides its history."""

    def has_commits(self, node: Node) -> bool: ...

    def log_of(self, node: Node) -> str | None: ...

    def lost_writers(self, run: Run) -> Iterable[Node]:
        """Yield the steps whose files the run folder should have, and cannot be given."""


class Plan(NamedTuple):
    """The nodes are those of the play, and of no stored run."""

    rerun: Rerun
    kept: list[Node]
    if_answered: list[Node]  # kept if the gates before them are answered as they were
    again: list[Node]  # they run, but do not make later steps run
    first: list[Node]  # the first steps that have to run
    new_effects: list[tuple[str, EffectKind]]  # those that nothing holds back
    lost: list[str]  # the paths of steps that would be kept, if their files or commits were here


class Request(NamedTuple):
    header: RunHeader  # of the new run
    definitions: Definitions
    driver: Identity
    start_from: Collection[str] = ()  # paths of steps or items
    repeat: Collection[str] = ()
    checkout: str | None = None  # the commit that the workflow files come from


def plan_rerun(request: Request, earlier: EarlierRun, others: Sequence[Run], files: Files) -> Plan:
    """`others` are the other runs that go back to the same first run, oldest first."""
    old = earlier.run
    rerun = Rerun(
        run=old.id,
        first=first_run(old.header),
        driver=request.driver,
        is_from_ci="pipeline" in old.header["origin"]
        or ("rerun" in old.header and old.header["rerun"]["is_from_ci"]),
        checkout=request.checkout,
        results={},
        effects={},
        items={},
        ends={scope.path: _ending(scope) for scope in old.nodes.values() if scope.ended_by},
    )
    for other in others:
        add_effects(rerun, other, {})
    add_effects(rerun, old, earlier.order)
    name_effects(rerun, (*request.start_from, *request.repeat))
    left_out: set[str | None] = set()
    lost: dict[str, None] = {}
    while True:  # each round leaves out more, and few rounds are needed
        run = Run({**request.header, "rerun": rerun}, request.definitions)
        play = run.schedule.reuser = _Play(run, request, earlier, files, left_out)
        play.to_the_end()
        unusable = list(files.lost_writers(run))
        lost |= dict.fromkeys(node.path for node in (*play.lost, *unusable))
        dropped = {each.fingerprint for each in (*unusable, *_needless_failures(play.taken))}
        if dropped <= left_out:
            break
        left_out |= dropped
    rerun["results"] = {node.fingerprint or "": result for node, result in play.taken.items()}
    again = [node for node, result in play.taken.items() if result.get("runs_again")]
    kept = [node for node, result in play.taken.items() if not result.get("runs_again")]
    sure = [node for node in kept if node not in play.after_gate]
    unsure = [node for node in kept if node in play.after_gate]
    held = {(e["step"], e["kind"]) for e in rerun["effects"].values() if not e.get("is_named")}
    effects = [each for each in possible_effects(request.definitions) if each not in held]
    return Plan(rerun, sure, unsure, again, list(play.first), effects, list(lost))


def carry_over(old: Run, run: Run) -> None:
    """Give a rerun that has just started what the earlier run knew of other runs and jobs."""
    if old.root.memory:
        run.update(run.root, memory=old.root.memory)
    jobs = {job["id"]: job for node in old.nodes.values() for job in node.lost_jobs}
    for job in jobs.values():
        record_lost_job(run, [run.root], job)


def first_run(header: RunHeader) -> str:
    return header["rerun"]["first"] if "rerun" in header else header["run"]


def _ending(scope: Node) -> tuple[str, list[str]]:
    before = (each for each in scope.children.values() if not (each.cut or each.is_finally))
    worked = (each for each in before if any(n.attempts for n in (each, *each.descendants())))
    return scope.ended_by or "", [each.step.id for each in worked]


class _Play(Reuser):
    """Keeps what it can, answers gates as they were answered, and leaves the rest unfinished."""

    def __init__(
        self,
        run: Run,
        request: Request,
        earlier: EarlierRun,
        files: Files,
        left_out: Collection[str | None],
    ) -> None:
        super().__init__(run)
        self.fingerprints = Fingerprints(run, is_changed=self._starts_over)
        self._request, self._earlier = request, earlier
        self._files, self._left_out = files, left_out
        self.taken: dict[Node, EarlierResult] = {}
        self.after_gate: set[Node] = set()
        self.first: dict[Node, None] = {}
        self.lost: list[Node] = []
        self._has_answered = False
        self._is_from_ci = "pipeline" in earlier.run.header["origin"]
        self._answers: dict[str, list[GateAnswer]] = {}
        for node in earlier.run.nodes.values():
            if node.answer and node not in earlier.retried:
                self._answers.setdefault(node.path, []).append(node.answer)

    def to_the_end(self) -> None:
        run = self.run
        open_workflow(run, run.root)
        advance(run)
        moves = self._pass_over_ready, self._end_pauses, self._answer_gates, self._release_ends
        while any(move() for move in moves):
            advance(run)

    def look_up(self, node: Node, fingerprint: str) -> EarlierResult | None:
        if fingerprint in self._left_out or fingerprint not in self._earlier.results:
            return None
        old, result = self._earlier.results[fingerprint]
        is_post = isinstance(node.step.action, PostAction)
        if (is_post and not was_posted(old)) or self._sets_up(node, old):
            return result | {"runs_again": True}
        has_effect = is_post or node.step.once
        if has_effect and not earlier_effect(self.run, node, "post" if is_post else "once"):
            return None  # it was named
        if node.is_log_read and not old.is_log_read:
            if (log := self._files.log_of(old)) is None:
                return None
            result = result | {"facts": result["facts"] | {"log": log_tail(log)}}
        if not self._files.has_commits(old):
            self.lost.append(node)
            return None
        return result if _has_what_is_read(node, old) else None

    def take(self, node: Node, fingerprint: str, result: EarlierResult) -> bool:
        self.taken[node] = result
        if self._has_answered:
            self.after_gate.add(node)
        self.run.update(node, fingerprint=fingerprint)
        facts = result["facts"].copy()
        if result.get("runs_again"):
            facts.pop("run_files", None)
        self.finish(node, facts, result["order"])
        return True

    def _starts_over(self, node: Node) -> bool:
        names = self._request.start_from
        return bool(names) and (node.path in names or node.step_path in names)

    def _sets_up(self, node: Node, old: Node) -> bool:
        """Whether what it made may be gone, or may be named after the earlier run."""
        is_plain = isinstance(node.step.action, CommandAction) and not node.step.once
        if not is_plain or node.branch_node or node.incoming or old.failure:
            return False
        lease = filled_lease(self.run, node)
        is_gone = self.run.root.flow.finally_step or (self._is_from_ci and "writes" in lease)
        return bool(is_gone) or any(self.run.id in each for each in lease["env"].values())

    def _pass_over_ready(self) -> bool:
        """Leave the steps that have to run unfinished, but let nothing else wait for them."""
        run = self.run
        ready = sorted(run.schedule.ready.members, key=lambda node: node.order)
        for node in ready:
            run.schedule.ready.discard(node)
            if node.status is Status.DELIVERING:
                transitions.succeed(run, node)
                continue
            if not node.parent.is_finally:
                self.first[node] = None
            if node.writes and node.branch_node:
                run.update(node.branch_node, tip="unknown")
            for each in node.lineage():
                transitions.release_slot(run, each)
        return bool(ready)

    def _end_pauses(self) -> bool:
        run, parked = self.run, list(self.run.parked)
        run.now = max([run.now, *(node.parked["until"] for node in parked if node.parked)])
        parking.wake(run, parked)
        return bool(parked)

    def _release_ends(self) -> bool:
        """The steps that they wait for will not finish in this play."""
        enders, self.enders = self.enders, {}
        for node in enders:
            self.ends.pop(node.parent.path, None)
            self.run.schedule.agenda.append(node)
        return bool(enders)

    def _answer_gates(self) -> bool:
        gates = [node for node in self.run.gates if self._answers.get(node.path)]
        for node in sorted(gates, key=lambda each: each.order):
            answer, gate = self._answers[node.path].pop(0), node.step.gate
            if gate and answer["choice"] in gate.options and node in self.run.gates:
                self._has_answered = True
                response = controls.Response(answer["choice"], "assumed", note=answer["note"])
                controls.respond(self.run, node.path, response)
        return bool(gates)


def _has_what_is_read(node: Node, old: Node) -> bool:
    """A command that does not give the outputs that are read of it fails, so it has to run."""
    if not isinstance(node.step.action, CommandAction) or old.failure:
        return True
    newly_read = set(node.fields_read).difference(old.fields_read)
    if node.are_outputs_read and not old.are_outputs_read and old.outputs is None:
        return False
    return not newly_read or (isinstance(old.outputs, dict) and newly_read <= old.outputs.keys())


def _needless_failures(taken: dict[Node, EarlierResult]) -> Iterator[Node]:
    """Yield the failed commands from which no kept work has gone on. Those get another try."""
    latest: dict[str, int] = {}  # by path: when the last kept work in it was done
    for node, result in taken.items():
        if "failure" not in result["facts"] and not result.get("runs_again"):
            latest.update((each.path, result["order"]) for each in node.lineage())
    followers: dict[Node, float] = {}

    def last_after(node: Node) -> float:
        if node not in followers:
            scope = node.parent
            later = dependents_of(scope, [node]) if node.is_step else set()
            if node.is_step and (owner := scope.flow.graph.loop_owner.get(node.step.id)):
                loop = scope.flow.steps[owner].loop
                later.update(scope.children[name] for name in (loop.range if loop else ()))
            if node.is_step and scope.flow.loop:
                later.update(scope.children.values())
            orders = (latest[each.path] for each in later if each.path in latest)
            followers[node] = max(orders, default=float("-inf"))
        return followers[node]

    for node, result in taken.items():
        around = (each for each in node.lineage() if not each.is_root)
        if "failure" in result["facts"] and max(map(last_after, around)) < result["order"]:
            yield node
