"""Lay groups out as tables of text, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runner.stats.figures import By, Group, Scores
from runner.stats.wording import (
    NONE,
    cost_per_merged,
    merged,
    money,
    name,
    number,
    percent,
    seconds,
)

MAX_FAILURES = 3  # for each group
TEXT_COLUMNS = frozenset(
    {"Workflow", "Step", "Model", "Tool", "Version", "Code", "Scorer", "Labels", "Not judged"}
    | {"End", "Digest", "Commit", "First run", "Last run"}
)

_Row = dict[str, str]


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]


def tables(by: By, groups: Sequence[Group], *, with_workflow: bool = True) -> dict[str, Table]:
    """Return the tables that have rows, by kind."""
    named = [(_names(group, with_workflow), group) for group in groups]
    rubrics = {(each["scorer"], each["version"]) for group in groups for each in group["scores"]}
    versions = Counter(scorer for scorer, _ in rubrics)
    found = {
        "figures": _table("", (names | _figures(group) for names, group in named)),
        "versions": _table(
            "Versions, with times in UTC",
            (names | _version(group) for names, group in named if by == "version"),
        ),
        "ends": _table(
            "Ends",
            (
                names | {"End": name(end), "Runs": f"{runs:,}"}
                for names, group in named
                for end, runs in group["ends"].items()
            ),
        ),
        "failures": _table(
            "Commonest failures",
            (names | row for names, group in named for row in _failures(group)),
        ),
        "requests": _table(
            "Pull requests",
            (names | _requests(group) for names, group in named if _has_requests(group)),
        ),
        "scores": _table(
            "Scores",
            (
                names | _scores(scores, is_edited=versions[scores["scorer"]] > 1)
                for names, group in named
                for scores in group["scores"]
            ),
        ),
    }
    return {kind: table for kind, table in found.items() if table.rows}


def _table(title: str, cells: Iterable[_Row]) -> Table:
    rows = list(cells)
    headers = [header for header in (rows[0] if rows else ()) if any(row[header] for row in rows)]
    return Table(title, headers, [[row[header] or NONE for header in headers] for row in rows])


def _names(group: Group, with_workflow: bool) -> _Row:
    names = {"Workflow": name(group["workflow"])} if with_workflow else {}
    if "step" in group:
        names["Step"] = name(group["step"])
    if "model" in group:
        names |= {"Model": name(group["model"] or "(not named)"), "Tool": name(group["tool"] or "")}
    if "version" in group:
        names["Version"] = f"v{group['version_number']}"
    return names


def _figures(group: Group) -> _Row:
    per_run = (
        money(group["cost_per_run_usd"], group["cost_complete"])
        if group["runs"] > group["reruns"]
        else ""
    )
    return {
        "Runs": f"{group['runs']:,}",
        "Reruns": number(group["reruns"]),
        "Failed": f"{group['failed']:,}",
        "Refused": number(group["refused"]),
        "Cancelled": number(group["cancelled"]),
        "Skipped": number(group.get("skipped", 0)),
        "Success": percent(group["success_rate"]),
        "Median": seconds(group["median_seconds"]),
        "Worst": seconds(group["worst_seconds"]),
        "Tokens": number(group["tokens"]),
        "Cost": money(group["cost_usd"], group["cost_complete"]),
        "Per run": per_run,
    }


def _version(group: Group) -> _Row:
    return {
        "First run": group["first_run"][:16].replace("T", " "),
        "Last run": group["last_run"][:16].replace("T", " "),
        "Commit": name((group["commit"] or "")[:10]),
        "Digest": name(group["version"]),
    }


def _failures(group: Group) -> list[_Row]:
    return [
        {
            "Step": name(failure["step"] or "(the run)"),
            "Code": name(failure["code"] or ""),
            "Times": f"{failure['count']:,}",
            "Runs it failed": f"{failure['failed_runs']:,}",
        }
        for failure in group["failures"][:MAX_FAILURES]
    ]


def _has_requests(group: Group) -> bool:
    return bool(group["pull_requests"]["opened"] or group["pull_requests"]["updated"])


def _requests(group: Group) -> _Row:
    requests = group["pull_requests"]
    ratio = "Its cost per merged" if "model" in group else "Cost per merged"
    return {
        "Opened": f"{requests['opened']:,}",
        "Merged": merged(group),
        "Closed": number(requests["closed"]),
        "Still open": number(requests["open"]),
        "Unknown": number(requests["unknown"]),
        "Only updated": number(requests["updated"]),
        ratio: "" if "step" in group else cost_per_merged(group),
    }


def _scores(scores: Scores, *, is_edited: bool) -> _Row:
    labels = (f"{name(each['label'], 20)} {each['count']:,}" for each in scores["labels"])
    codes = scores["not_judged_codes"]
    mean = scores["mean_score"]
    return {
        "Scorer": name(scores["scorer"]) + f"@{name(scores['version'][:6])}" * is_edited,
        "Judged": f"{scores['judged']:,}",
        "Passed": percent(scores["pass_rate"]),
        "Mean": NONE if mean is None else f"{mean:,.2f}",
        "Judge's cost": money(scores["cost_usd"], scores["cost_complete"]),
        "Labels": ", ".join(labels),
        "Not judged": ", ".join(f"{name(c['code'] or 'other')} {c['count']:,}" for c in codes),
    }
