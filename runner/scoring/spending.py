"""Holds each scorer to its `runBudget`, since a fan-out may give it any number of passes."""

from collections import Counter

from runner.engine.events import Score
from runner.engine.messages import Failure
from runner.engine.run import Run
from runner.engine.spending import to_units
from runner.engine.transitions import failure
from runner.errors import Code
from runner.language.definition import Scorer


class Spending:
    def __init__(self, run: Run) -> None:
        self._tokens, self._cost = Counter[str](), Counter[str]()
        self._unpriced: set[str] = set()
        for node in run.nodes.values():
            for score in () if node.reused else node.scores:
                self.add(score)

    def add(self, score: Score) -> None:
        self._tokens[score["scorer"]] += score.get("tokens", 0)
        self._cost[score["scorer"]] += to_units(score.get("cost_usd", 0))
        if "tokens" in score and "cost_usd" not in score:
            self._unpriced.add(score["scorer"])

    def excess(self, scorer: Scorer) -> Failure | None:
        """Return why no more of its judges may start, if that is so."""
        (tokens, usd), name = scorer.run_budget, scorer.name
        if (tokens and self._tokens[name] >= tokens) or (usd and self._cost[name] >= to_units(usd)):
            message = "The scorer has used up its `runBudget`. Raise it, or lower `samplingRate`."
            return failure(Code.BUDGET_EXCEEDED, message)
        if usd and name in self._unpriced:
            message = "The judge's cost is unknown. Give the scorer's `runBudget` in `tokens`."
            return failure(Code.BUDGET_UNMEASURED, message)
        return None
