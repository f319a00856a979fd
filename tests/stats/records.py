"""Records written by hand, for figures that real runs would take too long to reach."""

import random
from itertools import count

from runner.stats.page import GROUPINGS
from runner.stats.statistics import Statistics

DAY = 86400
START = 1_772_409_600  # Monday, 2 March 2026
_ids = count(1)


def row(step, outcome="success", seconds=1.0, **fields):
    usual = {"step": step, "kind": "prompt" if fields.get("model") else "command", "code": None}
    usual |= {"outcome": outcome, "tool": None, "model": None, "passes": 1, "tokens": 0}
    usual |= {"cost_usd": 0.0, "cost_complete": True, "pull_requests": [], "scores": []}
    times = [(seconds, fields.get("passes", 1))] if outcome != "skipped" else []
    return usual | {"seconds": seconds, "times": times} | fields


def score(label, points=None, passed=None, **fields):
    usual = {"scorer": "quality", "version": "aaaaaaaaaaaa", "code": None, "passes": 1, "tokens": 0}
    usual |= {"cost_usd": 0.0, "cost_complete": True}
    return usual | {"label": label, "score": points, "passed": passed} | fields


def record(*rows, day=0, status="succeeded", **fields):
    started, seconds = START + day * DAY, sum(each["seconds"] for each in rows)
    usd, is_complete = sum(r["cost_usd"] or 0 for r in rows), all(r["cost_complete"] for r in rows)
    failed = [(each["step"], each["code"]) for each in rows if each["outcome"] == "failed"]
    return {
        "format": 1,
        "run": f"r{next(_ids):012x}",
        "revision": 1,
        "workflow": "flow",
        "version": "111111111111",
        "ci": True,
        "status": status,
        "end": None,
        "code": None,
        "started": started,
        "ended": started + seconds,
        "updated": started + seconds,
        "seconds": seconds,
        "tokens": sum(each["tokens"] for each in rows),
        "spending": [],
        "cost_usd": usd if usd or is_complete else None,
        "cost_complete": is_complete,
        "steps": list(rows),
        "failed_by": failed[-1:] if status == "failed" else [],
        **fields,
    }


def added_up(records, since=0, workflow=None):
    statistics = Statistics(GROUPINGS, since, workflow)
    for each in records:
        statistics.add(each)
    return statistics


def season(runs, workflow="implement", days=60):
    """Yield the runs of a workflow whose prompt and model are changed twice, for the better."""
    dice = random.Random(workflow)
    for number in range(runs):
        day = days * dice.random()
        era = int(3 * day / days)
        is_good, has_failed = (dice.random() < odds for odds in (0.5 + era / 6, 0.3 - era / 9))
        judged = score(*(("good", 1, True) if is_good else ("poor", 0, False)), cost_usd=0.02)
        judged = score(None, code="timeout") if number % 50 == 7 else judged
        size = dice.uniform(0.5, 1.5)
        work = {"tool": "mine", "model": "large-2" if era == 2 else "large-1", "scores": [judged]}
        work |= {"tokens": round(40_000 * size), "cost_usd": round(size * (0.9 - era / 5), 4)}
        url = [f"https://forge.example/acme/{workflow}/pull/{number}"]
        rows = [
            row("plan", seconds=20 * size, tool="mine", model="small", tokens=900, cost_usd=0.01),
            row("write", seconds=(300 - 60 * era) * size, **work),
            row("test", "failed", code="command_failed") if has_failed else row("test", seconds=40),
            row("open", "skipped") if has_failed else row("open", pull_requests=url),
        ]
        status = "cancelled" if number % 40 == 39 else "failed" if has_failed else "succeeded"
        yield record(
            *rows,
            day=day,
            status=status,
            workflow=workflow,
            version=("9d41c07be2f5", "31aa8e5c90d7", "c27f04b6d1e8")[era],
            commit=("4be19c02aa", "e07d3b51c9", "72c8fa460d")[era] * 4,
            seen={url[0]: "merged" if is_good else "closed"},
        )
