"""Read from a run's history the results that a rerun could keep, by their fingerprints."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from runner.engine import history
from runner.engine.events import EarlierResult, NodeChanges, Reused
from runner.engine.fingerprints import Fingerprints
from runner.engine.node import Node
from runner.engine.repeats import has_finished
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import Code

_KEPT_FACTS = (
    *("outputs", "changes", "session", "replaces", "limit", "log", "masked", "unenforced"),
    *("ignored_files", "artifacts", "built_on", "run_files", "assets", "watched"),
)


class EarlierRun(NamedTuple):
    run: Run
    results: dict[str, tuple[Node, EarlierResult]]
    order: dict[str, int]  # of its attempts: negative, so that they sort before a new run's
    retried: set[Node]  # the passes that a retry replaced, and all inside them


def read_earlier(run: Run, lines: Sequence[str]) -> EarlierRun:
    """`run` has been loaded from `lines`. Fingerprints need each step's moment, so replay them."""
    copy = Run(run.header, run.definitions)
    retried: set[Node] = set()
    fingerprints, began = Fingerprints(copy, retried), dict[str, Node]()
    for event in history.parse_events(lines[1:]):
        copy.replay(event)
        if history.is_retry(event):
            created = (copy.nodes[key] for key, creation, _ in event["nodes"] if creation)
            retried.update(node.previous for node in created if node.previous)
            fingerprints = Fingerprints(copy, retried)
        nodes = (copy.nodes[key] for key, _, facts in event["nodes"] if "attempts" in facts)
        new = [(each, node) for node in nodes for each in node.attempts if each["id"] not in began]
        for attempt, node in sorted(new, key=lambda pair: pair[0]["revision"]):
            began[attempt["id"]] = node
            # A merge of shards is one event, by whose end a loop has replaced its earlier passes.
            if node.has_action and not node.fingerprint and node.is_current:
                copy.update(node, fingerprint=fingerprints.of(node))
        copy.end_operation("")
        copy.revision = event["n"] + 1
    retried |= {node for node in copy.nodes.values() if not retried.isdisjoint(node.lineage())}
    order = {name: number - len(began) for number, name in enumerate(began)}
    return EarlierRun(copy, _results(copy, began, order, retried), order, retried)


def _results(
    run: Run, began: dict[str, Node], order: dict[str, int], retried: set[Node]
) -> dict[str, tuple[Node, EarlierResult]]:
    results: dict[str, tuple[Node, EarlierResult]] = {}
    tips: dict[Node | None, str] = {}
    seen: set[Node] = set()
    for attempt, node in began.items():
        if node in seen:
            continue
        seen.add(node)
        tip = tips.get(node.branch_node)
        if node.changes:
            tips[node.branch_node] = node.changes["to"]
        if node.fingerprint and node not in retried and (has_finished(node) or _has_exited(node)):
            result = EarlierResult(order=order[attempt], tip=tip, facts=_facts(run, node))
            results[node.fingerprint] = node, result
    return results


def _has_exited(node: Node) -> bool:
    """Whether it is a command that failed by itself. Later steps may have gone on from that."""
    code = node.failure and node.failure["code"]
    return node.status is Status.FAILED and code == Code.COMMAND_FAILED


def _facts(run: Run, node: Node) -> NodeChanges:
    own = vars(node)
    facts = cast(NodeChanges, {name: own[name] for name in _KEPT_FACTS if name in own})
    facts["reused"] = node.reused or Reused(run=run.id, number=node.number)
    if not has_finished(node):
        facts["failure"] = node.failure
    return facts
