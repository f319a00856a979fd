"""The statistics as one self-contained HTML page, without scripts."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from runner.stats import wording
from runner.stats.charts import Charts
from runner.stats.figures import By, Group
from runner.stats.statistics import Statistics
from runner.stats.tables import TEXT_COLUMNS, Table, tables
from runner.views import html, phrases

GROUPINGS: tuple[By, ...] = ("workflow", "version", "step", "model")
MAX_SECTIONS = 12
MAX_WORKFLOWS = 100
MAX_GROUPS = 20  # of one workflow, in each grouping


class Card(NamedTuple):
    by: By
    tables: list[Table]
    left_out: str


class Section(NamedTuple):
    workflow: str | None
    charts: Charts
    cards: list[Card]


def stats_html(statistics: Statistics, scope: str, notes: list[str], now: float) -> str:
    points, total = statistics.points, statistics.total()
    groups: dict[By, defaultdict[str, list[Group]]] = {by: defaultdict(list) for by in GROUPINGS}
    for by, of_workflow in groups.items():
        for group in statistics.groups(by):
            of_workflow[group["workflow"]].append(group)
    busiest = sorted(points, key=lambda workflow: (-len(points[workflow]), workflow))
    sections = []
    if len(busiest) > 1:
        overview = _card("workflow", [groups["workflow"][workflow][0] for workflow in busiest])
        everything = Charts([point for each in points.values() for point in each])
        sections.append(Section(None, everything, [overview]))
    for workflow in busiest[:MAX_SECTIONS]:
        charts = Charts(points[workflow], statistics.version_numbers(workflow))
        cards = [_card(by, groups[by][workflow]) for by in GROUPINGS[1:] if groups[by][workflow]]
        sections.append(Section(workflow, charts, cards))
    templates = html.environment()
    body = templates.get_template("stats.html").render(
        total=total,
        scope=scope,
        notes=notes,
        now=now,
        sections=sections,
        more_workflows=len(busiest[MAX_SECTIONS:]),
        text_columns=TEXT_COLUMNS,
        pairwise=pairwise,
        phrases=phrases,
        wording=wording,
    )
    return html.document(templates, "Baton statistics", body, ("page.css", "stats.css"))


def _card(by: By, groups: list[Group]) -> Card:
    limit = MAX_WORKFLOWS if by == "workflow" else MAX_GROUPS
    shown = groups[-limit:] if by == "version" else groups[:limit]
    found = tables(by, shown, with_workflow=by == "workflow")
    # Each is shown where it says most, and not once for every grouping.
    repeated = {"step": ("requests", "scores"), "model": ("failures",), "version": ("failures",)}
    kept = [table for kind, table in found.items() if kind not in repeated.get(by, ())]
    more = len(groups) - len(shown)
    left_out = phrases.count(more, f"{'older' if by == 'version' else 'more'} {by}") if more else ""
    return Card(by, kept, left_out)
