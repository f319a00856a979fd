"""Words a pass's scores, for every view."""

from collections.abc import Iterable

from runner.engine.events import Score
from runner.language.definition import Scorer
from runner.views.cost import dollars
from runner.views.phrases import count

_DECIDERS = {"check": ", by its check", "protected": ", by a protected path", "judge": ""}


def verdict(score: Score) -> str:
    if "code" in score:
        return f"no label ({score['code']})"
    result = "passes" if score["passed"] else "fails"
    return f"{score['label']} ({score['score']:g}, {result}{_DECIDERS[score['decided_by']]})"


def score_text(score: Score, *, why: bool = False) -> str:
    """With `why`, a score with no label ends with the cause."""
    cause = f": {score['reason']}" if why and "code" in score and "reason" in score else ""
    return f"{score['scorer']}: {verdict(score)}{cause}"


def judge_text(score: Score) -> str:
    """Name the judge, and what it used."""
    return ", ".join(filter(None, (score.get("tool"), score.get("model"), spent_on([score]))))


def spent_on(scores: Iterable[Score]) -> str:
    paid = [each for each in scores if each.get("tokens") or each.get("cost_usd")]
    tokens = sum(each.get("tokens", 0) for each in paid)
    parts = [count(tokens, "token")] if tokens else []
    if usd := sum(each.get("cost_usd", 0) for each in paid):
        is_complete = all("cost_usd" in each for each in paid)
        parts.append(f"{'about' if is_complete else 'over'} {dollars(usd)}")
    return ", ".join(parts)


def needs_a_look(score: Score) -> bool:
    return not score.get("passed")


def planned_scorer(scorer: Scorer, *, scores_all: bool) -> str:
    rate = 100 if scores_all else scorer.sampling_rate
    judge = " ".join(str(each) for each in (scorer.tool, scorer.model) if each)
    sample = "every pass" if rate == 100 else f"{rate:g}% of passes"
    facts = (sample, judge, scorer.check and "with a check")
    return f"{scorer.name} ({'; '.join(filter(None, facts))})"
