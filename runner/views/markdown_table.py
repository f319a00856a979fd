"""The Markdown table of steps in the job summary, the status comment and pull requests."""

from collections.abc import Sequence

from providers.markdown import inline
from providers.repository import HostedRepository
from runner.engine.delivery import delivery_summary
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import changes_of
from runner.secrets.masker import Masker
from runner.views.cost import in_a_cell
from runner.views.markdown_parts import code, link, masked, step_name
from runner.views.markdown_results import pull_request_link
from runner.views.parked import how_it_ended
from runner.views.phrases import delivery_text, limit_text, short_range, time_taken
from runner.views.priority import held_paths, shown_status, tally, top_nodes

MAX_ROWS = 100
ICONS = {
    "succeeded": "✅",
    "failed": "❌",
    "repaired": "🔧",
    "retried": "🔁",
    "waiting": "✋",
    "held": "⏸️",
    "running": "🔄",
    "delivering": "📦",
    "pending": "⏳",
    "skipped": "⏭️",
    "cancelled": "🚫",
    "refused": "⛔",
}


def step_table(
    run: Run,
    passes: Sequence[Node],
    masker: Masker,
    repository: HostedRepository | None,
    limit: int,
    delivered: Node | None = None,
) -> str:
    """Render at most `limit` bytes. `delivered` is the node that a pull request is for."""
    held = set() if delivered else held_paths(run)
    most = MAX_ROWS
    while True:
        shown = top_nodes(passes, most)
        rows = [_row(run, node, masker, repository, held, delivered) for node in shown]
        if sum(len(" | ".join(row).encode()) + 4 for row in rows) < limit - 300:
            break
        most = most * 3 // 4
    headers = ("Step", "Outcome", "Time", "Tokens", "Cost", "Changes", "Pull request")
    rules = (":--", ":--", "--:", "--:", "--:", ":--", ":--")
    used = [at for at in range(len(headers)) if at < 2 or any(row[at] for row in rows)]
    lines = [f"| {' | '.join(row[at] for at in used)} |" for row in (headers, rules, *rows)]
    if more := len(passes) - len(shown):
        lines.append(f"\n… and {more:,} more. {code(f'baton status {run.id} --json')} has all.")
    return "\n".join(lines)


def row_counts(run: Run, passes: Sequence[Node], delivered: Node | None = None) -> str:
    """Count the rows of `step_table` by their outcome."""
    held = set() if delivered else held_paths(run)
    return tally(_row_status(node, held, delivered) for node in passes)


def _row_status(node: Node, held: set[str], delivered: Node | None) -> str:
    if node.skip == "refused":
        return "refused"
    return "succeeded" if node is delivered else shown_status(node, held)


def _row(
    run: Run,
    node: Node,
    masker: Masker,
    repository: HostedRepository | None,
    held: set[str],
    delivered: Node | None,
) -> tuple[str, ...]:
    status = _row_status(node, held, delivered)
    outcome = f"{'💤' if node in run.parked else ICONS[status]} {status}"
    if node.failure and status in ("repaired", "retried"):
        outcome += f" after {masked(node.failure['code'], masker)}"
    elif node.failure and node.failure["code"] != status:
        outcome += f": {masked(node.failure['code'], masker)}"
    elif node.answer:
        outcome += f", {answer_text(node, masker)}"
    if ended := how_it_ended(node):
        outcome += f": {ended}"
    if node.limit:
        outcome += f", {limit_text(node.limit)}"
    if summary := delivery_summary(node):
        outcome += f", {masked(delivery_text(summary), masker)}"
    if node.unenforced:
        outcome += f", without {masked(', '.join(node.unenforced), masker)}"
    changes = changes_of(run, node) or {}
    span = short_range(changes)
    if ".." in span:
        span = code(span)
        if repository and changes["branch"] not in (run.root.unpushed or {}):
            span = link(span, repository.range_url(changes["from"], changes["to"]))
    return (
        step_name(node.path, node.number),
        outcome,
        time_taken(node),
        f"{node.spent:,}" if node.spent else "",
        inline(in_a_cell(node.estimate)) if run.root.cost else "",
        span,
        pull_request_link(node, masker, repository),
    )


def answer_text(node: Node, masker: Masker) -> str:
    answer = node.answer
    assert answer
    by = f" by {answer['by']}" if answer["by"] else ""
    note = f": {answer['note']}" if answer["note"] else ""
    return masked(f"answered {answer['choice']}{by}{note}", masker)
