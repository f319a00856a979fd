"""The statistics as terminal text."""

from runner.engine.spending import Cost
from runner.stats.figures import By, Figures, Group
from runner.stats.tables import tables
from runner.stats.wording import WHAT_IS_A_RUN, outcomes
from runner.views import cost, phrases
from runner.views.table import table


def stats_text(by: By, total: Figures, groups: list[Group], scope: str, notes: list[str]) -> str:
    parts = [_headline(total, scope)]
    for each in tables(by, groups).values():
        lines = table([header.upper() for header in each.headers], each.rows)
        parts.append("\n".join([f"{each.title}:", *lines] if each.title else lines))
    if total["runs"] and not groups:
        parts.append(f"None of them has a {by} to show.")
    elif groups and by in WHAT_IS_A_RUN:
        notes = [WHAT_IS_A_RUN[by], *notes]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def _headline(total: Figures, scope: str) -> str:
    if not total["runs"]:
        return f"There is no run {scope} to count."
    spent = phrases.using(total["tokens"], Cost(total["cost_usd"], total["cost_complete"]))
    if not (spent or total["cost_complete"]):
        spent = ", at an unknown cost"
    line = f"{phrases.count(total['runs'], 'run')} {scope}: {outcomes(total)}{spent}."
    scoring = cost.in_words(Cost(total["scoring_cost_usd"], total["scoring_cost_complete"]))
    return f"{line}\nScorers, in addition: {scoring}." if scoring else line
