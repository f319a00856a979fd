"""State what happened in a stored run, as the expectations of a case."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.cases.compared import literal
from runner.cases.past_run import PastRun
from runner.cases.step_types import FIELDS
from runner.engine.delivery import delivery_summary
from runner.engine.node import Node
from runner.engine.states import Status
from runner.engine.summary import run_status
from runner.language.expressions import NAME
from runner.language.values import Json, is_number, to_text

_MAX_ITEMS = 20  # of each fan-out; the others are counted
_MAX_OUTPUTS = 30
_MAX_TEXT = 200


class Fact(NamedTuple):
    expect: str
    weaker: str | None = None  # for what depends on which of two steps was faster
    is_optional: bool = False  # it may hold a commit or an address, which a case makes up


def facts_of(past: PastRun) -> list[Fact]:
    run, root = past.run, past.run.root
    facts = [_is("run.status", run_status(run, driver_at_work=False))]
    if root.flow.ends:
        facts.append(_is("run.end", root.end))
    if root.failure and root.status is Status.FAILED:
        facts.append(_is("run.failure.code", root.failure["code"]))
    outputs = list(_of_value("run.outputs", root.outputs or {}))
    return [*facts, *outputs[:_MAX_OUTPUTS], *_of_workflow(past, root, "steps")]


def _of_workflow(past: PastRun, scope: Node, prefix: str) -> Iterator[Fact]:
    """`scope` may be an earlier pass, if the last one was skipped."""
    for node in scope.children.values():
        is_field = node.step.id in FIELDS and not scope.is_root
        yield from _of_node(past, node, f"{prefix}{'.steps' * is_field}.{node.step.id}")


def _of_node(past: PastRun, node: Node, name: str) -> Iterator[Fact]:
    passes = [each for each in past.passes.get(node.path, []) if each.settled]
    if node.is_current:
        yield from _of_pass(node, name)
    if len(passes) > 1 or (passes and not (node.is_current and node.settled)):
        yield _is(f"length({name}.passes)", len(passes))
        for index, each in enumerate(passes[:_MAX_ITEMS]):
            if not (each is node and node.is_current):
                yield from _of_pass(each, f"{name}.passes[{index}]")
    if node.is_fan_out:
        yield from _of_items(past, node, name) if node.is_current else ()
    elif opened := [each for each in (*passes, node) if each.children]:
        yield from _of_workflow(past, opened[-1], name)


def _of_items(past: PastRun, fan_out: Node, name: str) -> Iterator[Fact]:
    items = list(fan_out.children.values())
    if fan_out.skip is None and (items or fan_out.settled):
        yield _is(f"length({name}.items)", len(items))
    if len(items) > _MAX_ITEMS:
        good = sum(item.status is Status.SUCCEEDED for item in items)
        yield _is(f"length(filter({name}.items, .outcome == 'success'))", good)
    unusual_first = sorted(items, key=lambda item: item.status is Status.SUCCEEDED)
    for item in sorted(unusual_first[:_MAX_ITEMS], key=lambda item: item.order):
        yield from _of_node(past, item, f"{name}[{item.index}]")


def _of_pass(node: Node, name: str) -> Iterator[Fact]:
    was_cut = any(each.cut for each in node.lineage())
    weaker = f"{name}.outcome != 'success'" if was_cut and node.outcome != "success" else None
    yield _is(f"{name}.outcome", node.outcome)._replace(weaker=weaker)
    if node.outcome == "failed" and node.failure and not node.children:
        yield _is(f"{name}.code", node.failure["code"])
    if node.end:
        yield _is(f"{name}.end", node.end)
    if node.answer:
        yield _is(f"{name}.choice", node.answer["choice"])
    if node.limit:
        yield _is(f"{name}.limit", node.limit)
    if delivered := delivery_summary(node):
        if not any(attempt.get("delivery") for attempt in node.attempts):
            yield _is(f"{name}.deliver", None)._replace(is_optional=True)
        elif delivered["result"] != "nothing":
            was_delivered = f"{name}.deliver != null"
            kind = {"opened": "pr", "pushed": "push"}.get(delivered["result"])
            yield Fact(f"{name}.deliver.kind == '{kind}'" if kind else was_delivered, was_delivered)


def _of_value(name: str, value: Json) -> Iterator[Fact]:
    if isinstance(value, dict):
        for key in (key for key in value if re.fullmatch(f"{NAME}+", key)):
            yield from _of_value(f"{name}.{key}", value[key])
    elif isinstance(value, list):
        yield _is(f"length({name})", len(value))._replace(is_optional=True)
        for index, each in enumerate(value[:3]):
            yield from _of_value(f"{name}[{index}]", each)
    elif len(text := to_text(value)) <= _MAX_TEXT and not (is_number(value) and "e" in text):
        yield _is(name, value)._replace(is_optional=True)


def _is(name: str, value: Json) -> Fact:
    return Fact(f"{name} == {literal(value)}")
