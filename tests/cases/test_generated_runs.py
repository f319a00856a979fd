"""A case that is written from a random run of a random workflow passes, and says what happened.

For more seeds: `python -m tests.cases.test_generated_runs RUNS`.
"""

import sys
from collections import Counter
from itertools import count, islice
from unittest.mock import patch

import pytest

from runner.cases.case import read_cases
from runner.cases.from_run import case_from_run
from runner.cases.results import run_case
from runner.engine.transitions import stop
from runner.errors import BatonError, Code
from runner.language.default_workspace import WorkTrace
from runner.secrets.masker import Masker
from tests.engine.compare import Trial
from tests.engine.harness import Harness

KINDS = {
    "plain": {},
    "gated": {"gated": True},
    "limits": {"ends": True},
    "everything": {"gated": True, "ends": True, "extras": True},
}


def finished_runs(options):
    for seed in count():
        try:
            trial = Trial(seed, **options)
        except BatonError as error:
            assert error.code == Code.WORKFLOW_INVALID
            continue
        trial.play()
        yield seed, trial.harness


def replay(harness):
    """Return how closely the written case follows the run."""
    try:
        with patch.object(WorkTrace, "check"):
            text, notes = case_from_run(harness.lines, Masker([]))
    except BatonError as error:
        assert error.code == Code.INVALID_STATE
        return "refused", error.message
    definitions = harness.run.definitions
    [case] = read_cases(text, "case.yaml", lambda _: definitions).cases
    result = run_case(case, definitions)
    assert result.status == "passed", (text, case.errors, result.failures)
    if any("up to the first retry" in note for note in notes):
        return "until a retry", text
    assert (result.run.root.status, result.run.root.end) == (
        harness[""].status,
        harness[""].end,
    ) or notes
    return (
        ("in part", notes[-1] + text) if any("leaves out" in n for n in notes) else ("exact", text)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_case_from_a_generated_run_passes(kind):
    found = Counter(replay(harness)[0] for _, harness in islice(finished_runs(KINDS[kind]), 25))
    assert found["exact"] >= 20, found
    assert found["refused"] <= 1  # it cancelled a step that would have been skipped


def test_a_run_that_baton_itself_stopped():
    harness = Harness("[{id: a, command: x}, {id: b, needs: a, command: x}]")
    harness.take()
    harness.do(lambda run: stop(run, run.root, Code.INTERRUPTED, "Its jobs were lost."))
    how, text = replay(harness)
    assert how == "exact" and "run.failure.code == 'interrupted'" in text


if __name__ == "__main__":
    for kind, options in KINDS.items():
        seeds = {}
        for seed, harness in islice(finished_runs(options), int(sys.argv[1])):
            seeds.setdefault(replay(harness)[0], []).append(seed)
        print(kind, {how: (len(own), own[:8]) for how, own in seeds.items()})
