"""Renders a run as one self-contained HTML page, without scripts."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any

from runner.engine.delivery import delivery_summary
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import changes_of
from runner.engine.summary import summarise
from runner.secrets.masker import Masker
from runner.views import cost, html, parked, phrases, priority, scores
from runner.views.diagram import diagram
from runner.views.excerpts import PassExcerpts, file_diffs
from runner.views.finally_text import stopped_text
from runner.views.layout import LINE_HEIGHT, lay_out
from runner.views.next_steps import next_commands
from runner.views.progress import step_label, why_skipped
from runner.views.question import reveal_hidden
from runner.views.timeline import Timeline

MAX_PASSES = 300
MAX_UNFOLDED = 12
MAX_NOTICES = 5
MAX_TOKEN_ROWS = 12
_MAX_VALUE_CHARS, _MAX_TOTAL_CHARS = 32 * 1024, 2**20  # for one value, and for all passes


def passes_to_show(run: Run) -> list[Node]:
    return priority.top_nodes(list(priority.passes_inside(run.root)), MAX_PASSES)


def page_html(
    run: Run,
    evidence: Mapping[Node, PassExcerpts],
    masker: Masker,
    *,
    driver_at_work: bool,
    has_origin: bool = True,
) -> str:
    """Render the page. `evidence` maps each pass to show to its masked log and diff."""
    templates = html.environment()
    room = min(_MAX_VALUE_CHARS, _MAX_TOTAL_CHARS // max(len(evidence), 1))

    def masked(text: str, limit: int = room) -> str:
        return _cut(masker.text(text), limit)

    templates.filters |= {
        "masked": masked,
        "question": lambda text: reveal_hidden(masker.text(text)),
        "data": lambda v: _cut(json.dumps(masker.json(v), ensure_ascii=False, indent=2), room),
        "name_list": phrases.name_list,
        "awaited": parked.awaited,
        "period": parked.period,
        "label": lambda node: step_label(node.path, node.number),
        "number": lambda number: f"{number:,}",
        "timestamp": lambda at: datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC"),
        "changes": lambda node: changes_of(run, node),
        "delivered": delivery_summary,
        "why_skipped": why_skipped,
        "file_diffs": file_diffs,
    }
    body = templates.get_template("page.html").render(
        _template_context(run, evidence, driver_at_work, has_origin),
        phrases=phrases,
        line_height=LINE_HEIGHT,
    )
    return html.document(templates, f"{run.definitions.name} · {run.id}", body, ["page.css"])


def _template_context(
    run: Run, evidence: Mapping[Node, PassExcerpts], driver_at_work: bool, has_origin: bool
) -> dict[str, Any]:
    summary = summarise(run, driver_at_work=driver_at_work)
    nodes = list(run.nodes.values())
    current = list(run.root.descendants())
    held = priority.held_paths(run)
    leaves = priority.leaves(run)
    status_of = partial(priority.shown_status, held=held)
    top_tokens: Counter[str] = Counter()
    for node in nodes[1:]:
        if node.spent and not node.children:
            top_tokens[_without_items(node)] += node.spent
    return {
        "run": run,
        "summary": summary,
        "next_commands": next_commands(summary, has_origin=has_origin),
        "step_count": len(leaves),
        "tally": priority.tally(map(status_of, leaves)),
        "cost": cost,
        "scores": scores,
        "scored": sorted(
            ((node, score) for node in nodes for score in node.scores),
            key=lambda each: not scores.needs_a_look(each[1]),
        ),
        "failures": sorted(priority.causes(run), key=lambda group: group[0].is_tolerated),
        "stopped_text": stopped_text,
        "at_limit": [node for node in current if node.limit and not node.failure],
        "refused": [node for node in current if node.skip == "refused"],
        "deliveries": [node for node in current if delivery_summary(node)],
        "with_denied_calls": [node for node in current if node.denied],
        "with_ignored_files": [node for node in nodes if node.ignored_files],
        "status_of": status_of,
        "graph": lay_out(diagram(run.definitions, run)),
        "timeline": Timeline(run),
        "top_tokens": top_tokens.most_common(MAX_TOKEN_ROWS),
        "more_token_rows": max(0, len(top_tokens) - MAX_TOKEN_ROWS),
        "evidence": evidence,
        "pass_groups": _pass_groups(evidence),
        "anchors": {node: f"pass-{at}" for at, node in enumerate(evidence, 1)},
        "more_passes": len(nodes) - 1 - len(evidence),
        "max_notices": MAX_NOTICES,
    }


def _pass_groups(nodes: Iterable[Node]) -> list[tuple[bool, list[Node]]]:
    """Group the passes as (is folded, passes). Long runs of uneventful items are folded."""

    def is_uneventful(node: Node) -> bool:
        item = next((each for each in node.lineage() if each.index is not None), None)
        quiet = ("succeeded", "skipped", "pending")
        return bool(item and item.status in quiet and item.skip != "refused")

    rows = ((quiet, list(row)) for quiet, row in groupby(nodes, is_uneventful))
    return [(quiet and len(row) > MAX_UNFOLDED, row) for quiet, row in rows]


def _without_items(node: Node) -> str:
    """Return the node's path with `[*]` for each item index."""
    steps = (each for each in node.lineage() if each.is_step)
    return ".".join(reversed([each.step.id + "[*]" * each.is_fan_out for each in steps]))


def _cut(text: str, limit: int) -> str:
    more = len(text) - limit
    return text if more <= 0 else f"{text[:limit]}… ({more:,} more characters are cut)"
