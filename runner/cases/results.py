"""Play a case, and compare what it expects with what happened."""

import time
from typing import Literal, NamedTuple

from runner.cases.assumptions import AssumptionFinder, Entry
from runner.cases.case import Case
from runner.cases.compared import compared_values
from runner.cases.expectations import Expectation
from runner.cases.player import Player
from runner.cases.step_values import CaseScope
from runner.engine.run import Run
from runner.errors import BatonError
from runner.language.definition import Definitions
from runner.language.expressions import ELEMENT, evaluate, format_path
from runner.language.values import UNKNOWN, Json, truthy


class Mismatch(NamedTuple):
    line: int
    expect: str | None  # None if the case failed before anything was compared
    message: str
    values: dict[str, Json]


class CaseResult(NamedTuple):
    status: Literal["passed", "failed", "error"]
    failures: list[Mismatch]
    notes: list[str]
    run: Run | None  # None unless it was played to its end
    seconds: float = 0


def run_case(case: Case, definitions: Definitions) -> CaseResult:
    if case.errors:
        return CaseResult("error", [], [], None)
    began, finder = time.monotonic(), AssumptionFinder(case.assume)
    try:
        player = Player(definitions, case.inputs, case.event, finder.take)
        problems = player.play_case()
    except BatonError as error:
        problems = [error.message]
    if problems:
        failures = [Mismatch(case.line, None, problem, {}) for problem in problems]
        return CaseResult("failed", failures, [], None, time.monotonic() - began)
    scope, run = CaseScope(player), player.run
    failures = list(filter(None, (compare(each, scope) for each in case.expect)))
    notes = []
    for entry, used in finder.unused():
        if problem := None if used else _missing_item(run, entry):
            failures.append(Mismatch(entry.location.line, None, problem, {}))
        elif used:
            notes.append(f"Only {used} of the {len(entry.passes)} passes of {entry.written} ran.")
        else:
            notes.append(f"What it assumes of {entry.written} was not used.")
    if failures and run.root.failure:
        notes.append(f"The run stopped: {run.root.failure['message']}")
    status: Literal["passed", "failed"] = "failed" if failures else "passed"
    return CaseResult(status, failures, notes, run, time.monotonic() - began)


def compare(expectation: Expectation, scope: CaseScope) -> Mismatch | None:
    """Return how the expectation fails, if it does. No unknown or absent value lets it pass."""
    line, source, tree = expectation
    reads = [n for n in tree.walk() if n.op == "read" and n.value[0] != ELEMENT][::-1]
    for read in reads:
        if problem := scope.missing_element(read.value):
            return Mismatch(line, source, problem, {})
    scope.unknown_reads.clear()
    value = evaluate(tree, scope)
    inside = list(scope.unknown_reads)
    unknown = [read.value for read in reads if evaluate(read, scope) is UNKNOWN]
    if value is UNKNOWN or unknown:
        advice = [text for path in unknown for text in scope.advice(path)]
        advice = advice or [text for step, field in inside for text in step.advice(field)]
        advice = advice or [text for read in reads for text in scope.advice(read.value)]
        head = f"It reads {format_path(unknown[0])}, which is" if unknown else "A value in it is"
        return Mismatch(line, source, "\n".join([f"{head} unknown.", *dict.fromkeys(advice)]), {})
    if truthy(value):
        return None
    values = compared_values(tree, scope)
    if "items" not in source:  # show an item's index as it was written
        values = {name.replace(".items[", "["): each for name, each in values.items()}
    return Mismatch(line, source, "It is false.", values)


def _missing_item(run: Run, entry: Entry) -> str | None:
    """An assumption about an item that its fan-out does not have is a mistake."""
    written = entry.written
    for end in (at + 1 for at, char in enumerate(written) if char == "]"):
        fan_out = run.latest.get(written[:end].rpartition("[")[0])
        if fan_out and fan_out.children and written[:end] not in run.latest:
            last = len(fan_out.children) - 1
            return f"It assumes {written}, but the last item is {fan_out.path}[{last}]. Correct it."
    return None
