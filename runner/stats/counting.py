"""Which figures of a record go to a run's groups, a step's group and a model's group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from runner.engine.spending import Cost
from runner.records.record import RunRecord, StepRecord
from runner.stats.tally import StepAndCode, Tally

Model = tuple[str | None, str | None]  # and its tool

_OUTCOMES = {"success": "succeeded", "timeout": "failed"}
_TIMED = ("succeeded", "failed")  # what was cancelled would have taken longer


class CountedRun:
    def __init__(self, record: RunRecord) -> None:
        self.record, self._rows = record, record["steps"]
        self._failed_by = {(step, code) for step, code in record.get("failed_by", ())}

    @cached_property
    def cost(self) -> Cost:
        is_unmeasured = any(row.get("unmeasured") for row in self._rows)
        return Cost(self.record["cost_usd"], self.record["cost_complete"] and not is_unmeasured)

    @property
    def is_timed(self) -> bool:
        return self.record["status"] in _TIMED and not self.record.get("is_partial")

    def add_run(self, tally: Tally) -> None:
        record = self.record
        tally.outcomes[record["status"]] += 1
        is_refused = record["status"] == "succeeded" and record.get("was_refused", False)
        if record.get("is_partial"):  # it would make its version look quick and cheap
            tally.partial += 1
        else:
            tally.of_whole_runs.add(record["tokens"], self.cost)
        if self.is_timed:
            tally.times[record["seconds"]] += 1
            tally.rated[record["status"] == "succeeded" and not is_refused] += 1
        tally.refused += is_refused
        tally.ends.update(filter(None, [record["end"]]))
        tally.spending.add(record["tokens"], self.cost)
        self._add_failures(tally, self._failures)
        self._add_pull_requests(tally, self._rows)
        _add_scores(tally, self._rows)

    def add_steps(self, tally_of: Callable[[str], Tally]) -> None:
        for row in self._rows:
            tally = tally_of(row["step"])
            _add_passes(tally, row)
            self._add_pull_requests(tally, [row])
            _add_scores(tally, [row])
        for (step, code), count in self._failures.items():
            if step is not None:
                self._add_failures(tally_of(step), {(step, code): count})

    def add_models(self, tally_of: Callable[[Model], Tally]) -> None:
        by_model: defaultdict[Model, list[StepRecord]] = defaultdict(list)
        for row in self._rows:
            if row["model"] or row["tool"] or row["tokens"] or row["cost_usd"] != 0:
                by_model[row["model"], row["tool"]].append(row)
        judged = [row for row in self._rows if row["scores"] and row["kind"] == "workflow"]
        for model, rows in by_model.items():
            tally = tally_of(model)
            for row in rows:
                _add_passes(tally, row)
            self._add_failures(tally, _count_failures(rows))
            _add_scores(tally, (row for row in rows if row["kind"] != "workflow"))
            if worked := [row["step"] for row in rows if row["passes"]]:
                around = {outer for step in worked for outer in _enclosing(step)}
                _add_scores(tally, (row for row in judged if row["step"] in around))
                self._add_pull_requests(tally, self._rows)

    @cached_property
    def _failures(self) -> Counter[StepAndCode]:
        """Count failed passes. A step that only took on the failure of one inside it has none."""
        counts = _count_failures(self._rows)
        for step, code in list(counts):
            for outer in _enclosing(step or ""):
                counts.pop((outer, code), None)
        return counts | Counter(self._failed_by)

    def _add_failures(self, tally: Tally, counts: dict[StepAndCode, int]) -> None:
        if counts:
            tally.failures.update(counts)
            tally.failed_runs.update(self._failed_by.intersection(counts))

    def _add_pull_requests(self, tally: Tally, rows: list[StepRecord]) -> None:
        for row in rows:
            if row["pull_requests"]:
                tally.delivered.update(row["pull_requests"])
                tally.opened.update((url, self.record["run"]) for url in opened_in(row))


def opened_in(row: StepRecord) -> list[str]:
    return row.get("opened", row["pull_requests"])


def _outcome(row: StepRecord) -> str:
    outcome = row["outcome"] or "open"
    if row["kind"] == "for_each" and outcome == "success":  # it had no items
        return "skipped"
    return _OUTCOMES.get(outcome, outcome)


def _add_passes(tally: Tally, row: StepRecord) -> None:
    outcome = _outcome(row)
    tally.outcomes[outcome] += row["passes"]
    if outcome in _TIMED:
        tally.rated[outcome == "succeeded"] += row["passes"]
    for seconds, passes in row["times"] if outcome in _TIMED else ():
        tally.times[seconds] += passes
    is_complete = row["cost_complete"] and not row.get("unmeasured")
    tally.spending.add(row["tokens"], Cost(row["cost_usd"], is_complete))


def _add_scores(tally: Tally, rows: Iterable[StepRecord]) -> None:
    for row in rows:
        for score in row["scores"]:
            tally.add_score(score)


def _count_failures(rows: Iterable[StepRecord]) -> Counter[StepAndCode]:
    counts: Counter[StepAndCode] = Counter()
    for row in rows:
        if row["passes"] and _outcome(row) == "failed":
            counts[row["step"], row["code"]] += row["passes"]
    return counts


def _enclosing(step: str) -> Iterator[str]:
    while step := step.rpartition(".")[0]:
        yield step
