"""Running sums for one group of runs or passes."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from runner.engine.spending import Cost, to_dollars, to_units
from runner.records.record import ScoreRecord
from runner.stats.figures import Failure, Figures, Label, NotJudged, PullRequests, Scores

StepAndCode = tuple[str | None, str | None]


@dataclass(slots=True)
class Spending:
    tokens: int = 0
    units: int = 0  # whole units, so that the order of the records cannot change a sum
    is_complete: bool = True

    def add(self, tokens: int, cost: Cost) -> None:
        self.tokens += tokens
        self.units += to_units(cost.usd or 0)
        self.is_complete &= cost.is_complete and cost.usd is not None

    @property
    def cost(self) -> Cost:
        is_known = self.units or self.is_complete
        return Cost(to_dollars(self.units) if is_known else None, self.is_complete)

    def per(self, count: int | None) -> float | None:
        if not count or self.cost.usd is None:
            return None
        return to_dollars(round(self.units / count))


@dataclass(slots=True)
class ScoreTally:
    """What one version of one scorer made of a group's passes."""

    labels: Counter[tuple[str, float]] = field(default_factory=Counter)
    passed: int = 0
    not_judged: Counter[str | None] = field(default_factory=Counter)
    spending: Spending = field(default_factory=Spending)

    def add(self, score: ScoreRecord) -> None:
        self.spending.add(score["tokens"], Cost(score["cost_usd"], score["cost_complete"]))
        if score["label"] is None:
            self.not_judged[score["code"]] += score["passes"]
        else:
            self.labels[score["label"], score["score"] or 0] += score["passes"]
            self.passed += score["passes"] * bool(score["passed"])

    def figures(self, scorer: str, version: str) -> Scores:
        judged, cost = self.labels.total(), self.spending.cost
        best_first = sorted(self.labels.items(), key=lambda each: (-each[0][1], each[0][0]))
        points = sum(score * count for (_, score), count in best_first)
        codes = sorted(self.not_judged.items(), key=lambda each: (-each[1], each[0] or ""))
        return Scores(
            scorer=scorer,
            version=version,
            judged=judged,
            passed=self.passed,
            pass_rate=self.passed / judged if judged else None,
            mean_score=round(points / judged, 10) if judged else None,
            labels=[Label(label=label, count=count) for (label, _), count in best_first],
            not_judged=self.not_judged.total(),
            not_judged_codes=[NotJudged(code=code, count=count) for code, count in codes],
            tokens=self.spending.tokens,
            cost_usd=cost.usd,
            cost_complete=cost.is_complete,
        )


class Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()  # succeeded, failed, cancelled or skipped
        self.times: Counter[float] = Counter()
        self.spending, self.scoring = Spending(), Spending()
        self.partial, self.of_whole_runs = 0, Spending()  # reruns that kept steps, and the rest
        self.rated: Counter[bool] = Counter()  # for the success rate
        self.refused, self.ends = 0, Counter[str]()
        self.failures: Counter[StepAndCode] = Counter()
        self.failed_runs: Counter[StepAndCode] = Counter()
        self.scores: defaultdict[tuple[str, str], ScoreTally] = defaultdict(ScoreTally)
        self.delivered: set[str] = set()  # the addresses of pull requests
        self.opened: set[tuple[str, str]] = set()  # (address, a run that says it opened it)

    def add_score(self, score: ScoreRecord) -> None:
        self.scores[score["scorer"], score["version"]].add(score)
        self.scoring.add(score["tokens"], Cost(score["cost_usd"], score["cost_complete"]))

    def opened_by_it(self, openers: Mapping[str, str]) -> set[str]:
        return {url for url, run in self.opened if openers[url] == run}

    def figures(self, openers: Mapping[str, str], states: Mapping[str, str]) -> Figures:
        """`openers` and `states` map a pull request's address to its run, and to its state."""
        succeeded, failed = self.outcomes["succeeded"], self.outcomes["failed"]
        runs = succeeded + failed + self.outcomes["cancelled"]
        cost, requests = self.spending.cost, self._pull_requests(openers, states)
        # With an unknown part both above and below the line, the ratio is not even a bound.
        is_bounded = cost.is_complete or not requests["unknown"]
        whole = self.of_whole_runs if self.partial else self.spending
        return Figures(
            runs=runs,
            succeeded=succeeded,
            failed=failed,
            cancelled=self.outcomes["cancelled"],
            reruns=self.partial,
            refused=self.refused,
            ends=dict(sorted(self.ends.items())),
            success_rate=self.rated[True] / self.rated.total() if self.rated.total() else None,
            median_seconds=median(self.times),
            worst_seconds=max(self.times, default=None),
            tokens=self.spending.tokens,
            cost_usd=cost.usd,
            cost_complete=cost.is_complete,
            cost_per_run_usd=whole.per(runs - self.partial),
            pull_requests=requests,
            cost_per_merged_usd=self.spending.per(requests["merged"]) if is_bounded else None,
            cost_per_merged_complete=cost.is_complete and not requests["unknown"],
            scoring_cost_usd=self.scoring.cost.usd,
            scoring_cost_complete=self.scoring.is_complete,
        )

    def commonest_failures(self) -> list[Failure]:
        found = [
            Failure(step=step, code=code, count=count, failed_runs=self.failed_runs[step, code])
            for (step, code), count in self.failures.items()
        ]
        return sorted(
            found, key=lambda f: (-f["failed_runs"], -f["count"], f["step"] or "", f["code"] or "")
        )

    def _pull_requests(self, openers: Mapping[str, str], states: Mapping[str, str]) -> PullRequests:
        opened = self.opened_by_it(openers)
        counts = Counter(map(states.get, opened))
        return PullRequests(
            opened=len(opened),
            updated=len(self.delivered - opened),
            merged=counts["merged"] or (None if counts[None] else 0),
            closed=counts["closed"],
            open=counts["open"],
            unknown=counts[None],
        )


def median(counts: Mapping[float, int]) -> float | None:
    """Return the median of values that each occur a number of times."""
    values = sorted(counts)
    reached = list(accumulate(counts[value] for value in values))
    if not (reached and reached[-1]):
        return None
    low, high = (values[bisect_right(reached, n // 2)] for n in (reached[-1] - 1, reached[-1]))
    return round((low + high) / 2, 4)
