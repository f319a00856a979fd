"""Add up records one at a time, in any order, and keep none of them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

from runner.engine.spending import Cost
from runner.records.record import RunRecord
from runner.stats.counting import CountedRun, opened_in
from runner.stats.figures import By, Figures, Group
from runner.stats.tally import Spending, Tally


class Point(NamedTuple):
    """What the charts need of one run."""

    started: float
    version: str
    status: str
    seconds: float | None  # None if it says nothing of how long the workflow takes
    cost: Cost
    judged: tuple[tuple[str, bool, int], ...]  # (scorer, whether they passed, passes)


@dataclass
class Version:
    first: float
    last: float
    commit: str | None  # of its first run


class Statistics:
    """Records from before `since` add no figures. They keep versions' numbers the same in every
    period, and say who opened a pull request and what became of it.
    """

    def __init__(self, groupings: Collection[By], since: float, workflow: str | None) -> None:
        self.since, self.workflow = since, workflow
        self.workflows: set[str] = set()  # of all records
        self.points: defaultdict[str, list[Point]] = defaultdict(list)  # by workflow
        self.states: dict[str, str] = {}  # by a pull request's address
        self.unfinished, self.unfinished_spending = 0, Spending()
        self.from_ci = 0  # of the counted runs
        self._total = Tally()
        self._tallies: dict[By, defaultdict[tuple[Any, ...], Tally]] = {
            by: defaultdict(Tally) for by in groupings
        }
        self._versions: defaultdict[str, dict[str, Version]] = defaultdict(dict)
        self._openers: dict[str, str] = {}
        self._opened_at: dict[str, tuple[float, str]] = {}

    def add(self, record: RunRecord) -> None:
        self.workflows.add(record["workflow"])
        self._note_pull_requests(record)
        if self.workflow not in (None, record["workflow"]):
            return
        self._note_version(record)
        run = CountedRun(record)
        if record["ended"] is None:
            if record["updated"] >= self.since:
                self.unfinished += 1
                self.unfinished_spending.add(record["tokens"], run.cost)
        elif (record["ended"] or record["updated"]) >= self.since:
            self._count(run)

    def undecided(self) -> list[str]:
        """Return the counted pull requests that may have been merged since anyone looked."""
        opened = self._total.opened_by_it(self._openers)
        return sorted(url for url in opened if self.states.get(url) != "merged")

    def total(self) -> Figures:
        return self._total.figures(self._openers, self.states)

    def groups(self, by: By) -> list[Group]:
        numbers = {name: self.version_numbers(name) for name in self._versions}
        found = []
        for (workflow, *key), tally in self._tallies[by].items():
            figures = tally.figures(self._openers, self.states)
            names: dict[str, Any] = {"workflow": workflow}
            if by == "step":
                names |= {"step": key[0], "skipped": tally.outcomes["skipped"]}
                figures["cost_per_merged_usd"] = None  # the step that delivers is rarely the work
            elif by == "model":
                names |= {"model": key[0], "tool": key[1]}
            elif by == "version":
                version = self._versions[workflow][key[0]]
                names |= {
                    "version": key[0],
                    "version_number": numbers[workflow][key[0]],
                    "first_run": iso_time(version.first),
                    "last_run": iso_time(version.last),
                    "commit": version.commit,
                }
            scores = [each.figures(*scorer) for scorer, each in sorted(tally.scores.items())]
            lists = {"failures": tally.commonest_failures(), "scores": scores}
            found.append(cast(Group, {**names, **figures, **lists}))
        return sorted(found, key=_order)

    def version_numbers(self, workflow: str) -> dict[str, int]:
        versions = self._versions[workflow]
        oldest_first = sorted(versions, key=lambda digest: (versions[digest].first, digest))
        return {digest: number for number, digest in enumerate(oldest_first, 1)}

    def _count(self, run: CountedRun) -> None:
        record, tallies = run.record, self._tallies
        workflow = record["workflow"]
        run.add_run(self._total)
        self.from_ci += record["ci"]
        if "workflow" in tallies:
            run.add_run(tallies["workflow"][workflow,])
        if "version" in tallies:
            run.add_run(tallies["version"][workflow, record["version"]])
        if "step" in tallies:
            run.add_steps(lambda step: tallies["step"][workflow, step])
        if "model" in tallies:
            run.add_models(lambda model: tallies["model"][workflow, *model])
        judged = tuple(
            (score["scorer"], bool(score["passed"]), score["passes"])
            for row in record["steps"]
            for score in row["scores"]
            if score["label"] is not None and score["passes"]
        )
        started, version, status = record["started"], record["version"], record["status"]
        seconds = record["seconds"] if run.is_timed else None
        point = Point(started, version, status, seconds, run.cost, judged)
        self.points[workflow].append(point)

    def _note_version(self, record: RunRecord) -> None:
        at, commit = record["started"], record.get("commit")
        versions = self._versions[record["workflow"]]
        version = versions.setdefault(record["version"], Version(at, at, commit))
        if at < version.first:
            version.first, version.commit = at, commit
        version.last = max(version.last, at)

    def _note_pull_requests(self, record: RunRecord) -> None:
        for url, state in record.get("seen", {}).items():
            if state in ("merged", "closed") and self.states.get(url) != "merged":
                self.states[url] = state
        # Several runs may say that they opened one, if their driver did not tell the difference.
        claim = record["started"], record["run"]
        for url in (url for row in record["steps"] for url in opened_in(row)):
            self._opened_at[url] = min(self._opened_at.get(url, claim), claim)
            self._openers[url] = self._opened_at[url][1]


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _order(group: Group) -> tuple[Any, ...]:
    """Versions go from old to new. Steps that fail most lead, and then whatever costs most."""
    failures = sum(each["count"] for each in group["failures"]) if "step" in group else 0
    name = group.get("step") or group.get("model") or ""
    rank = group.get("version_number", 0), -failures, -(group["cost_usd"] or 0)
    return group["workflow"], *rank, name, group.get("tool") or ""
