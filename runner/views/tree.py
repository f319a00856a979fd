"""The rows of the live terminal tree. Drawing cost depends on the window's size, not the run's."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from rich.text import Text

from providers.sanitize import sanitize_text
from runner.engine.delivery import delivery_summary
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.teardown import pending_status
from runner.views.cost import in_a_cell, in_words
from runner.views.phrases import count, delivery_text, duration, limit_text, time_taken
from runner.views.progress import step_label

_MAX_WIDTH = 100
_FAILURES_SHOWN = 3
_BAR = 12
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {
    Status.PENDING: ("○", "dim"),
    Status.WAITING: ("?", "bold yellow"),
    Status.RUNNING: ("●", "cyan"),
    Status.DELIVERING: ("↑", "cyan"),
    Status.SUCCEEDED: ("✓", "green"),
    Status.FAILED: ("✗", "bold red"),
    Status.SKIPPED: ("-", "dim"),
    Status.CANCELLED: ("✗", "yellow"),
}


class LiveTree:
    def __init__(self, run: Callable[[], Run], began: float) -> None:
        self._current, self._began = run, began
        self._read(run())

    def update(self, node: Node) -> None:
        """Update the index of failed nodes. Call it for each node that changed."""
        if node.is_root:
            return
        if node.status is Status.FAILED:
            self._failed.setdefault(node.parent, {})[node.name] = node
        elif node.parent in self._failed:
            self._failed[node.parent].pop(node.name, None)

    def lines(self, width: int, height: int, now: float) -> list[Text]:
        if (run := self._current()) is not self._run:  # the run was reloaded
            self._read(run)
        width = min(width, _MAX_WIDTH)
        inside: dict[Node, list[Node]] = {}
        for node in sorted(self._chosen(max(height - 1, 0)), key=lambda node: node.order):
            inside.setdefault(node.parent, []).append(node)
        rows = list(_with_guides(run.root, inside, ""))
        names = [Text.assemble((guide, "dim"), _name(node, now)) for guide, node in rows]
        column = min(max((name.cell_len for name in names), default=0), width // 2)
        lines = [self._heading(now)]
        for name, (_, node) in zip(names, rows, strict=True):
            name.truncate(column, overflow="ellipsis", pad=True)
            tokens = f"{node.spent:,} tok" if node.spent else ""
            figures = f" {time_taken(node, now):>6}" + f" {tokens:>13}" * bool(run.root.spent)
            figures += f" {in_a_cell(node.estimate):>9}" * bool(run.root.cost)
            lines.append(Text.assemble(name, (figures, "dim"), "  ", self._state(node)))
        for line in lines:
            line.rstrip()
            line.truncate(width, overflow="ellipsis")
        return lines[:height]

    def _read(self, run: Run) -> None:
        self._run = run
        self._failed: dict[Node, dict[str | int, Node]] = {}  # by parent and name
        for node in run.root.descendants():
            self.update(node)

    def _chosen(self, limit: int) -> dict[Node, None]:
        """Choose the active, waiting and failed nodes with their ancestors, then nearby steps."""
        run = self._run
        chosen: dict[Node, None] = {}
        outline = run.root.children.values() if len(run.root.children) <= limit // 2 else ()
        urgent = (
            *islice(run.leased.values(), limit),
            *islice(run.gates, limit // 4 + 1),
            *islice(run.parked, limit // 4 + 1),
            *outline,
            *islice(self._failures(), _FAILURES_SHOWN),
        )
        for node in urgent:
            new = [each for each in node.lineage() if not (each.is_root or each in chosen)]
            if len(chosen) + len(new) <= limit:
                chosen |= dict.fromkeys(new)
        scopes = deque([run.root])
        while scopes:
            scope = scopes.popleft()
            for child in _around(scope, chosen, limit - len(chosen)):
                chosen[child] = None
            shown = (node for node in chosen if node.parent is scope)
            scopes.extend(node for node in shown if node.children and not node.settled)
        return chosen

    def _failures(self) -> Iterator[Node]:
        """Yield the latest failed leaf steps of the scopes that failed most recently."""
        for children in islice(reversed(self._failed.values()), 4 * _FAILURES_SHOWN):
            for node in islice(reversed(children.values()), _FAILURES_SHOWN):
                if not node.children and node.is_current:
                    yield node

    def _heading(self, now: float) -> Text:
        root = self._run.root
        facts = [
            self._run.id,
            f"{pending}, finally is left" if (pending := pending_status(self._run)) else "",
            f"{len(root.children) - root.open_children:,}/{count(len(root.children), 'step')}",
            duration(now - self._began),
            count(root.spent, "token") if root.spent else "",
            in_words(root.estimate) if root.spent or root.cost else "",
        ]
        name = sanitize_text(self._run.definitions.name)
        return Text.assemble((name, "bold"), ("  " + " · ".join(filter(None, facts)), "dim"))

    def _state(self, node: Node) -> Text:
        if node.skip == "refused":
            return Text("refused", "yellow")
        if node.is_fan_out and node.children:
            total, failed = len(node.children), len(self._failed.get(node, ()))
            done = total - node.open_children
            filled = _BAR * done // total
            bar = (("━" * filled, "green"), ("─" * (_BAR - filled), "dim"), " ")
            return Text.assemble(
                *(() if node.settled else bar),
                f"{done:,}/{total:,}",
                (f" {failed:,} failed" if failed else "", "red"),
            )
        if node.limit and not node.failure:
            return Text(limit_text(node.limit), "yellow")
        if delivered := delivery_summary(node):
            return Text(sanitize_text(delivery_text(delivered)), "green")
        if node.denied and not node.failure:
            return Text(f"{count(len(node.denied), 'call')} denied", "yellow")
        shown_by_mark = (Status.PENDING, Status.LEASED, Status.RUNNING, Status.SUCCEEDED)
        if node.status in shown_by_mark or self._failed.get(node):
            return Text()
        code = node.failure["code"] if node.failure else node.status
        style = _MARKS[node.status][1].removeprefix("bold ")
        if node.is_tolerated:
            code, style = f"{code}, tolerated", "yellow"
        return Text(" ".join(sanitize_text(code).split()), style)


def _around(scope: Node, chosen: dict[Node, None], limit: int) -> Iterable[Node]:
    """Return all of a scope's children if they fit, or else the top-level steps near the work."""
    shown = [node for node in chosen if node.parent is scope]
    if len(scope.children) - len(shown) <= limit:
        return scope.children.values()
    if not scope.is_root:
        return ()
    at = shown[0].step.position if shown else len(scope.children) - scope.open_children
    first = max(0, min(at - limit // 2, len(scope.children) - limit - len(shown)))
    near = islice(scope.children.values(), first, None)
    return list(islice((node for node in near if node not in chosen), limit))


def _with_guides(
    scope: Node, inside: dict[Node, list[Node]], stem: str
) -> Iterator[tuple[str, Node]]:
    children = inside.get(scope, [])
    for node in children:
        last = node is children[-1]
        yield stem + ("└─" if last else "├─"), node
        yield from _with_guides(node, inside, stem + ("  " if last else "│ "))


def _name(node: Node, now: float) -> Text:
    spinner = _SPINNER[int(now * 10) % len(_SPINNER)], "cyan"
    mark = spinner if node.open_attempt else _MARKS.get(node.status, spinner)
    name = step_label(node.step.id if node.index is None else f"[{node.index}]", node.number)
    idle = node.status in (Status.PENDING, Status.SKIPPED)
    return Text.assemble(mark, " ", (name, "dim" if idle else ""))
