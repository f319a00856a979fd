"""Sum a run up as its record. This is pure, and copies only what it names."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, cast

from runner.engine.choice import model_for
from runner.engine.events import Attempt, Score
from runner.engine.node import Node
from runner.engine.refusals import refused_gates
from runner.engine.run import COMMIT, Run
from runner.engine.spending import cost_in, has_unknown_cost, to_dollars, to_units
from runner.engine.summary import run_status
from runner.errors import Code
from runner.language.definition import PromptAction
from runner.language.templates import Template
from runner.records.names import Names, code_name, is_pull_request
from runner.records.outcomes import (
    delivery_result,
    failed_by,
    is_priced,
    is_unmeasured,
    seen_to_end,
)
from runner.records.record import DAY, FORMAT, MAX_NAME, OTHER, RunRecord, ScoreRecord, StepRecord

MAX_EXACT_TIMES = 100  # of one row
MAX_PULL_REQUESTS = 1000  # of one run
MAX_MODELS = 50  # of one run, counting each once for each tool
_SPENDING_SECONDS = 300  # what is spent within this time is one entry


class _Row(NamedTuple):
    step: str
    kind: str
    outcome: str | None
    code: str | None
    tool: str | None = None
    model: str | None = None


class _Label(NamedTuple):
    scorer: str
    version: str
    label: str | None
    score: float | None
    passed: bool | None
    code: str | None


@dataclass
class _Sum:
    passes: int = 0
    tokens: int = 0
    cost: int = 0  # in the units of spending.py
    is_complete: bool = True

    def figures(self) -> dict[str, Any]:
        return {
            "passes": self.passes,
            "tokens": self.tokens,
            "cost_usd": to_dollars(self.cost) if self.cost or self.is_complete else None,
            "cost_complete": self.is_complete,
        }


@dataclass
class _StepSum(_Sum):
    times: Counter[int] = field(default_factory=Counter)  # in milliseconds
    pull_requests: dict[str, None] = field(default_factory=dict)
    opened: dict[str, None] = field(default_factory=dict)
    is_unmeasured: bool = False
    scores: defaultdict[_Label, _Sum] = field(default_factory=lambda: defaultdict(_Sum))


def record_of(run: Run, *, driver_at_work: bool = False) -> RunRecord:
    """Return the record of a run, which need not have ended."""
    root = run.root
    commit = _commit_of_files(run) or ""
    return RunRecord(
        format=FORMAT,
        run=run.id,
        revision=run.revision,
        workflow=_shortened(run.definitions.name),
        version=version_of(run.header["files"]),
        ci="pipeline" in run.header["origin"],
        status=cast(Any, run_status(run, driver_at_work=driver_at_work)),
        end=root.end and (_shortened(root.end) if root.end in root.flow.ends else OTHER),
        code=code_name(root.failure and root.failure["code"]),
        started=run.header["at"],
        ended=run.ended_at,
        updated=run.now,
        seconds=round(run.elapsed, 3),
        tokens=root.spent,
        cost_usd=root.estimate.usd,
        cost_complete=root.estimate.is_complete,
        spending=_spending(run),
        steps=_Steps(run).records(),
        commit=commit if COMMIT.fullmatch(commit) else None,
        failed_by=list(dict.fromkeys(map(_step_and_code, failed_by(run)))),
        was_refused=bool(refused_gates(run)),
        is_partial=any(node.reused for node in run.nodes.values()),
        seen=dict(islice(seen_to_end(run), MAX_PULL_REQUESTS)),
    )


def _commit_of_files(run: Run) -> str | None:
    origin = run.header["origin"]
    if "rerun" in run.header:
        return run.header["rerun"]["checkout"]
    own = origin.get("config") if "pipeline" in origin else origin.get("checkout")
    return own or run.base["commit"]


def _step_and_code(node: Node) -> tuple[str | None, str | None]:
    step = _shortened(node.step_path)
    return step or None, code_name(node.failure and node.failure["code"])


def version_of(files: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:12]


class _Steps:
    """Adds up the passes of a run."""

    def __init__(self, run: Run) -> None:
        self._run, self._names = run, Names(run)
        self._sums: defaultdict[_Row, _StepSum] = defaultdict(_StepSum)
        self._spans = _spans(run)
        self._with_kept = {each for n in run.nodes.values() if n.reused for each in n.lineage()}
        worked = (n for n in run.nodes.values() if self._with_kept and not n.reused)
        self._with_work = {e for n in worked if n.has_action and n.attempts for e in n.lineage()}
        self._models: set[tuple[str | None, str | None]] = set()
        self._pull_requests = 0

    def records(self) -> list[StepRecord]:
        for node in sorted(self._run.nodes.values(), key=lambda each: each.order):
            if node.is_root or (node.is_fan_out and node.children):
                continue
            if not (node.reused or self._is_all_kept(node)):
                self._add(node)
            elif node.pr_url and "earlier_run" not in (node.delivery or {}):  # but delivered here
                self._add_pull_request(node, self._add_spending(node, self._row(node)))
        return [_step_record(row, total) for row, total in self._sums.items()]

    def _is_all_kept(self, node: Node) -> bool:
        return node in self._with_kept and node not in self._with_work

    def _row(self, node: Node) -> _Row:
        kind = "for_each" if node.is_fan_out else node.step.action.kind
        code = code_name(node.failure and node.failure["code"])
        if code == Code.LOOP_EXHAUSTED and node.has_action and not node.attempts:
            return _Row(_shortened(node.step_path), kind, "skipped", None)  # one pass too many
        return _Row(_shortened(node.step_path), kind, node.outcome, code)

    def _add(self, node: Node) -> None:
        total = self._add_spending(node, self._row(node))
        total.passes += 1
        if (seconds := self._seconds(node)) is not None:
            total.times[round(seconds * 1000)] += 1
        total.is_unmeasured |= is_unmeasured(node)
        self._add_pull_request(node, total)
        for score in node.scores:
            judged = total.scores[_label(self._run, score)]
            judged.passes += 1
            judged.tokens += max(score.get("tokens", 0), 0)
            judged.cost += to_units(score.get("cost_usd", 0))
            judged.is_complete &= is_priced(score)

    def _add_pull_request(self, node: Node, total: _StepSum) -> None:
        url = node.pr_url if delivery_result(node) != "nothing" else None
        is_new = url and url not in total.pull_requests and is_pull_request(url)
        if url and is_new and self._pull_requests < MAX_PULL_REQUESTS:
            total.pull_requests[url] = None
            self._pull_requests += 1
        if url in total.pull_requests and delivery_result(node) == "opened":
            total.opened[url] = None

    def _add_spending(self, node: Node, row: _Row) -> _StepSum:
        """Add each attempt to its model's row. Return the row of the last one that did the work."""
        worked = [each for each in node.attempts if not each.get("delivery")]
        own = [each for each in worked if "rebuild" not in each]
        last = self._sums[self._with_model(row, node, own[-1]) if own else row]
        rest = cost_in(node.usage)  # release 1.0 stored usage on the step alone
        is_unknown = has_unknown_cost(node.usage, node.attempts)
        for attempt in node.attempts:
            usage, tokens = attempt.get("usage", {}), attempt.get("tokens", 0)
            if tokens or usage:
                total = self._sums[self._with_model(row, node, attempt)]
                total.tokens += tokens
                total.cost += cost_in(usage)
                rest -= cost_in(usage)
                if is_unknown and has_unknown_cost(usage, [attempt]):
                    total.is_complete = False
        last.cost += max(rest, 0)
        if is_unknown and len(worked) < 2:
            last.is_complete = False
        return last

    def _with_model(self, row: _Row, node: Node, attempt: Attempt) -> _Row:
        action = self._run.nodes.get(attempt.get("rebuild", node.key), node).step.action
        usage = attempt.get("usage") or (node.usage if self._is_format_1 else None) or {}
        tool = attempt.get("tool") or (node.session["tool"] if node.session else None)
        model = usage.get("model")
        is_fixed = isinstance(action, PromptAction) and not isinstance(action.model, Template)
        if not model and is_fixed and "rebuild" not in attempt:
            model = model_for(self._run, node, tool, attempt.get("fallback", 0)).model
        pair = self._names.tool(tool), self._names.model(model)
        if pair not in self._models and len(self._models) >= MAX_MODELS:
            pair = OTHER, OTHER
        self._models.add(pair)
        return row._replace(tool=pair[0], model=pair[1])

    @property
    def _is_format_1(self) -> bool:
        return self._run.header["format"] == 1

    def _seconds(self, node: Node) -> float | None:
        if node.is_container:
            span = self._spans.get(node)
            return None if span is None or node in self._with_kept else _covered(span)
        return _covered(list(_periods(self._run, node))) if node.attempts else None


def _periods(run: Run, node: Node) -> Iterator[tuple[float, float]]:
    return ((each["began"], each.get("ended", run.now)) for each in node.attempts)


def _spans(run: Run) -> dict[Node, list[tuple[float, float]]]:
    """Return, for each step with steps inside, the periods in which any of them was at work."""
    spans: defaultdict[Node, list[tuple[float, float]]] = defaultdict(list)
    for node in run.nodes.values():
        if node.attempts:
            periods = list(_periods(run, node))
            for each in node.lineage():
                if each.workflow and not each.is_root:
                    spans[each] += periods
    return spans


def _covered(periods: list[tuple[float, float]]) -> float:
    """Return the length of the periods, counting an overlap once."""
    total, reached = 0.0, 0.0
    for began, ended in sorted(periods):
        total += max(ended - max(began, reached), 0)
        reached = max(reached, ended)
    return total if 0 <= total < 1e11 else 0


def _label(run: Run, score: Score) -> _Label:
    """Take the names and numbers from the scorer's pinned file: a handoff may hold any."""
    if not (scorer := run.definitions.scorers.get(score["scorer"])):
        return _Label(OTHER, OTHER, None, None, None, OTHER)
    name = _shortened(scorer.name)
    for label in scorer.labels:
        if label.value == score.get("label"):
            value = _shortened(label.value)
            return _Label(name, scorer.version, value, label.score, score.get("passed"), None)
    return _Label(name, scorer.version, None, None, None, code_name(score.get("code")) or OTHER)


def _step_record(row: _Row, total: _StepSum) -> StepRecord:
    scores = [
        cast(ScoreRecord, label._asdict() | judged.figures())
        for label, judged in total.scores.items()
    ]
    details = {
        "seconds": sum(time * count for time, count in total.times.items()) / 1000,
        "times": _times(total.times),
        "pull_requests": list(total.pull_requests),
        "scores": scores,
        "opened": list(total.opened),
        "unmeasured": total.is_unmeasured,
    }
    return cast(StepRecord, row._asdict() | total.figures() | details)


def _times(exact: Counter[int]) -> list[tuple[float, int]]:
    times = exact
    if len(exact) > MAX_EXACT_TIMES:
        times, longest = Counter(), max(exact)
        for time, count in exact.items():
            rounded = min(round(time, min(2 - len(str(time)), 0)), longest)
            times[longest if time == longest else rounded] += count
    return [(time / 1000, count) for time, count in sorted(times.items())]


def _spending(run: Run) -> list[tuple[float, float]]:
    latest: dict[int, float] = {}
    amounts: Counter[int] = Counter()
    for node in run.nodes.values():
        for at, units in _charges(run, node):
            if units > 0:
                at = min(max(at, 0), run.now)
                slot = -1 if at < run.now - DAY else int(at // _SPENDING_SECONDS)
                latest[slot] = max(latest.get(slot, 0), at)
                amounts[slot] += units
    return [(latest[slot], to_dollars(units)) for slot, units in sorted(amounts.items())]


def _charges(run: Run, node: Node) -> Iterator[tuple[float, int]]:
    """Yield what a pass has cost, each amount at the end of the attempt that spent it."""
    rest, ended = cost_in(node.usage), run.now
    for attempt in node.attempts:
        ended, units = attempt.get("ended", run.now), cost_in(attempt.get("usage"))
        rest -= units
        yield ended, units
    yield ended, rest
    for score in node.scores:
        yield run.scored_at[node, score["scorer"]], to_units(score.get("cost_usd", 0))


def _shortened(name: str) -> str:
    return name[:MAX_NAME]
