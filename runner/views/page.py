"""A run as one HTML page, with no script and nothing to fetch."""

import json
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from importlib.resources import files
from itertools import groupby
from typing import Any

from runner.engine.delivery import delivery_summary
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import changes_of
from runner.engine.summary import summarise
from runner.secrets.masker import Masker
from runner.views import phrases
from runner.views.diagram import diagram
from runner.views.excerpts import Evidence, file_diffs
from runner.views.layout import LINE, lay_out
from runner.views.next_steps import next_commands
from runner.views.priority import (
    causes,
    held_paths,
    leaves,
    passes_inside,
    standing,
    tally,
    telling_nodes,
)
from runner.views.progress import label, why_skipped
from runner.views.question import revealed
from runner.views.timeline import Timeline

MOST_PASSES = 300
MOST_UNFOLDED = 12
MOST_NOTICES = 5
MOST_SPENDERS = 12
_VALUE_ROOM = 32 * 1024, 2**20  # characters: for one value, and for those of all passes

_STYLING = r"\x1b\[[ -?]*[@-~]"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# The page may be printed in a job's log. A browser shows these the same as character references.
_RUNNER_COMMAND = r":(?=:)|#(?=#)|(?<=section)_"


def passes_to_show(run: Run) -> list[Node]:
    return telling_nodes(list(passes_inside(run.root)), MOST_PASSES)


def page_html(
    run: Run,
    evidence: Mapping[Node, Evidence],
    masker: Masker,
    *,
    driver_at_work: bool,
    has_origin: bool = True,
) -> str:
    """`evidence` has the passes to show, and is already masked."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("runner.views"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    room = min(_VALUE_ROOM[0], _VALUE_ROOM[1] // max(len(evidence), 1))

    def said(text: str, most: int = room) -> str:
        return _cut(masker.text(text), most)

    templates.filters |= {
        "said": said,
        "asked": lambda text: revealed(masker.text(text)),
        "data": lambda value: _cut(
            json.dumps(masker.json(value), ensure_ascii=False, indent=2), room
        ),
        "label": lambda node: label(node.path, node.number),
        "number": lambda number: f"{number:,}",
        "moment": lambda at: datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC"),
        "changes": lambda node: changes_of(run, node),
        "delivered": delivery_summary,
        "why_skipped": why_skipped,
        "file_diffs": file_diffs,
    }
    style = (files("runner.views") / "templates/page.css").read_text("utf-8")
    body = templates.get_template("page.html").render(
        _facts(run, evidence, driver_at_work, has_origin), words=phrases, line_height=LINE
    )
    body = re.sub(_RUNNER_COMMAND, lambda match: f"&#{ord(match[0])};", body)
    digest = b64encode(sha256(style.encode()).digest()).decode()
    title = _printable(f"{run.definitions.name} · {run.id}")
    head = templates.get_template("head.html").render(title=title, style=style, digest=digest)
    return f"{head}\n{body}\n"


def _facts(
    run: Run, evidence: Mapping[Node, Evidence], driver_at_work: bool, has_origin: bool
) -> dict[str, Any]:
    summary = summarise(run, driver_at_work=driver_at_work)
    nodes = list(run.nodes.values())
    current = list(run.root.descendants())
    held = held_paths(run)
    actions = leaves(run)
    spenders: Counter[str] = Counter()
    for node in nodes[1:]:
        if node.spent and not node.children:
            spenders[_without_items(node)] += node.spent
    return {
        "run": run,
        "summary": summary,
        "advice": next_commands(summary, has_origin=has_origin),
        "step_count": len(actions),
        "tally": tally(standing(node, held) for node in actions),
        "cost": sum(node.usage.get("cost_usd", 0) for node in nodes if node.usage),
        "failures": sorted(causes(run), key=lambda group: group[0].is_tolerated),
        "refused": [node for node in current if node.skip == "refused"],
        "deliveries": [node for node in current if delivery_summary(node)],
        "with_denied_calls": [node for node in current if node.denied],
        "with_ignored_files": [node for node in nodes if node.ignored_files],
        "standing": partial(standing, held=held),
        "graph": lay_out(diagram(run.definitions, run)),
        "timeline": Timeline(run),
        "spenders": spenders.most_common(MOST_SPENDERS),
        "more_spenders": max(0, len(spenders) - MOST_SPENDERS),
        "evidence": evidence,
        "stretches": _stretches(evidence),
        "anchors": {node: f"pass-{at}" for at, node in enumerate(evidence, 1)},
        "more_passes": len(nodes) - 1 - len(evidence),
        "most_notices": MOST_NOTICES,
    }


def _stretches(nodes: Iterable[Node]) -> list[tuple[bool, list[Node]]]:
    """Whether each is folded: a long row of uneventful items would bury the steps after it."""

    def is_uneventful(node: Node) -> bool:
        item = next((each for each in node.lineage() if each.index is not None), None)
        return bool(
            item and item.status in ("succeeded", "skipped", "pending") and item.skip != "refused"
        )

    rows = ((quiet, list(row)) for quiet, row in groupby(nodes, is_uneventful))
    return [(quiet and len(row) > MOST_UNFOLDED, row) for quiet, row in rows]


def _without_items(node: Node) -> str:
    """The path that all of a fan-out's items share."""
    steps = (each for each in node.lineage() if each.is_step)
    return ".".join(reversed([each.step.id + "[*]" * each.is_fan_out for each in steps]))


def _cut(text: str, most: int) -> str:
    more = len(text) - most
    return text if more <= 0 else f"{text[:most]}… ({more:,} more characters are cut)"


def _printable(value: Any) -> Any:
    if type(value) is not str:  # such as a macro's markup
        return value
    text = re.sub(_STYLING, "", value).replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(_CONTROL, "\ufffd", text)
