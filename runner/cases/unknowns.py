"""Trace an unknown value to where it comes from, and say what the case must give."""

from collections.abc import Iterable, Iterator, Mapping

from runner.cases.assumptions import STOPS, Assumption
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.language.expressions import ELEMENT, Expression, ReadPath, evaluate
from runner.language.templates import Template
from runner.language.values import UNKNOWN, Json, has_unknown

Assumed = Mapping[Node, Assumption | None]

GIVE_EVENT = "Give `event`. For a run that is started by hand, that is `event: {}`."


class Unknowns:
    def __init__(self, run: Run, assumed: Assumed) -> None:
        self.run, self._assumed = run, assumed

    @staticmethod
    def without(assumed: Assumed, node: Node, key: str) -> Iterator[Node]:
        """Yield the steps at or in the node whose `log` or `message` the case lacks."""
        inside = [each for each in (node, *node.descendants()) if each in assumed]
        if key == "message":
            for each in inside:
                own = assumed[each]
                if own and own.message is None and {own.outcome, own.delivery} & set(STOPS):
                    yield each
            return
        ran = [each for each in inside if each.has_action and each.attempts]
        for each in [each for each in ran if each.stopped] or ran:
            if (assumed[each] or Assumption()).log is None:
                yield each

    def undecided(self) -> list[str]:
        """Say which unknown value decided the run's path, if one did."""
        for node in self.run.nodes.values():
            if node.index is not None and _is_unknown_item(node.item):
                assert node.step.for_each
                items = node.step.for_each.items
                advice = self.in_expression(items, node.parent, NodeScope(self.run, node.parent))
                if node.item is not UNKNOWN or _is_unknown(items, self.run, node.parent):
                    return [_undecided("for_each", node.parent, items, advice)]
        firsts = (
            next(iter(d.items()), None) for d in (self.run.assumed_true, self.run.assumed_false)
        )
        return [self._condition(*first) for first in firsts if first]

    def _condition(self, node: Node, source: str) -> str:
        step, own = node.step, node.workflow and node.workflow.loop
        conditions = [
            ("if", step.condition if node in self.run.assumed_true else None, False),
            ("while", own and own.condition, True),
            ("break", step.break_if, False),
            ("while", step.loop and step.loop.condition, False),
        ]
        key, expression, inside = next(c for c in conditions if c[1] and c[1].source == source)
        assert expression
        scope = NodeScope(self.run, node, inside=inside)
        advice = self.in_expression(expression, node, scope, inside=inside)
        return _undecided(key, node, expression, advice)

    def in_templates(
        self, templates: Iterable[Template], node: Node, scope: NodeScope
    ) -> list[str]:
        read = (each.expression for template in templates for each in template.placeholders)
        unknown = (each for each in read if has_unknown(each.evaluate(scope)))
        return _distinct(line for each in unknown for line in self.in_expression(each, node, scope))

    def in_expression(
        self, expression: Expression, node: Node, scope: NodeScope, *, inside: bool = False
    ) -> list[str]:
        """`scope` is the node's own or, with `inside`, its workflow's."""
        lines: list[str] = []
        for read in reversed(list(expression.tree.walk())):
            if (
                read.op == "read"
                and read.value[0] != ELEMENT
                and has_unknown(evaluate(read, scope))
            ):
                lines += self._in_read(read.value, node, scope, inside)
        return _distinct(lines) or ["Assume the values that it reads."]

    def _in_read(self, path: ReadPath, node: Node, scope: NodeScope, inside: bool) -> list[str]:
        if path[0] == "event":
            return [GIVE_EVENT]
        if path[0] == "steps":
            source = scope.resolve(str(path[1]))
            return self.in_field(source, str(path[2]), path[3:]) if source else []
        if path[0] == "with":
            return self._in_arguments(node, path[1:])
        around = list(node.lineage())
        if path[0] == "item":
            return self._in_item(next(each for each in around if each.index is not None))
        files = (n for n in around[0 if inside else 1 :] if n.workflow and n.flow.name is not None)
        return self.in_field(next(files), "inputs", path[1:])

    def in_field(self, node: Node, field: str, rest: ReadPath = ()) -> list[str]:
        """Say what to give so that a node's field is known, or that part of it."""
        if field == "inputs" and node.is_root:
            names = [n for n, value in (node.inputs or {}).items() if has_unknown(value)]
            return [f"Give `inputs: {{ {n}: … }}`." for n in names if n in (rest[:1] or names)]
        if field == "inputs":
            return self._in_arguments(node, rest)
        if field == "item":
            return self._in_item(node)
        if field in ("log", "failure"):
            key = "log" if field == "log" else "message"
            lacking = self.without(self._assumed, node, key)
            return [f"Add `{key}: …` to what it assumes of {each.path}." for each in lacking]
        if field == "choice":
            options = node.step.gate.options if node.step.gate and has_unknown(node.answer) else ()
            answers = " or ".join(f"`{node.path}: {option}`" for option in options)
            return [f"Assume {answers}."] if answers else []
        if field in ("passes", "results"):
            return self._in_list(
                node.passes() if field == "passes" else node.children.values(), rest
            )
        return self._in_outputs(node, rest) if field == "outputs" else []

    def _in_list(self, nodes: Iterable[Node], rest: ReadPath) -> list[str]:
        chosen = [each for each in nodes if each.settled]
        if rest and isinstance(rest[0], int):
            chosen = chosen[rest[0] :][:1]
        fields = rest[1:2] or ("outputs", "choice", "item", "results")
        return _distinct(
            line
            for each in chosen
            for field in map(str, fields)
            if (field != "item" or has_unknown(each.item))
            and (field != "results" or each.is_fan_out)
            for line in self.in_field(each, field, rest[2:])
        )

    def _in_outputs(self, node: Node, rest: ReadPath) -> list[str]:
        if not has_unknown(node.outputs):
            return []
        if not node.workflow:
            return [f"Assume `{node.path}: {_outline(node.outputs, rest)}`."]
        scope = NodeScope(self.run, node, inside=True)
        return _distinct(
            line
            for name, expression in node.flow.outputs.items()
            if name in (rest[:1] or [name]) and has_unknown(node.outputs[name])
            for line in self.in_expression(expression, node, scope, inside=True)
        )

    def _in_arguments(self, node: Node, rest: ReadPath) -> list[str]:
        given = (v.tree for name, v in node.step.arguments.items() if name in (rest[:1] or [name]))
        return self.in_templates(templates_in(list(given)), node, NodeScope(self.run, node))

    def _in_item(self, item: Node) -> list[str]:
        assert item.step.for_each
        fan_out = item.parent
        return self.in_expression(item.step.for_each.items, fan_out, NodeScope(self.run, fan_out))


def templates_in(tree: Json) -> Iterator[Template]:
    if isinstance(tree, Template):
        yield tree
    elif isinstance(tree, list | dict):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from templates_in(each)


def _is_unknown_item(item: Json) -> bool:
    return item is UNKNOWN or (isinstance(item, dict) and has_unknown(item.get("after")))


def _is_unknown(expression: Expression, run: Run, node: Node) -> bool:
    return expression.evaluate(NodeScope(run, node)) is UNKNOWN


def _undecided(key: str, node: Node, expression: Expression, advice: list[str]) -> str:
    head = f"The `{key}` of {node.title} reads an unknown value: {expression.source}"
    return "\n".join([head, *advice])


def _outline(value: Json, path: ReadPath) -> str:
    """Write the unknown parts of a value as YAML with gaps, keeping to `path` as far as it goes."""
    if path and isinstance(path[0], str):
        inner = value.get(path[0]) if isinstance(value, dict) else UNKNOWN
        return f"{{ {path[0]}: {_outline(inner, path[1:])} }}"
    if isinstance(value, list):
        return f"[{_outline(next(filter(has_unknown, value), UNKNOWN), path[1:])}]"
    if isinstance(value, dict):
        fields = (
            f"{key}: {_outline(each, ())}" for key, each in value.items() if has_unknown(each)
        )
        return f"{{ {', '.join(fields)} }}"
    return "…"


def _distinct(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))
