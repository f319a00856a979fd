"""What a rerun will keep, run and not repeat, as JSON and as text."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from runner.engine.node import Node
from runner.engine.rerun_plan import Plan
from runner.views.summary_text import wrap_text

_MAX_NAMES = 30
_HELD = {"once": "`once`", "post": "a post, which is only printed", "delivery": "a delivery"}
_NEW = {"once": "`once`", "post": "a post, with --post", "delivery": "a delivery, unless --no-push"}


def plan_data(plan: Plan, other_base: str | None) -> dict[str, Any]:
    """`other_base` is the run's base, if the checkout is at another commit."""

    def passes(nodes: Iterable[Node]) -> list[dict[str, Any]]:
        return [{"step": node.path, "pass": node.number, "name": node.step_path} for node in nodes]

    kept = {path for n in (*plan.kept, *plan.if_answered) for path in (n.path, n.step_path)}
    scored = (node for node in (*plan.kept, *plan.if_answered) if node.step.scorers)
    held = {
        (effect["step"], effect["kind"]): effect["run"]
        for effect in plan.rerun["effects"].values()
        if not effect.get("is_named")
        and (effect["kind"] == "delivery" or effect["path"] not in kept)
    }
    return {
        "rerun_of": plan.rerun["run"],
        "keeps": passes(plan.kept),
        "keeps_if_answered": passes(plan.if_answered),
        "keeps_failed": passes(node for node in (*plan.kept, *plan.if_answered) if node.failure),
        "runs_again": passes(plan.again),
        "runs_from": passes(plan.first),
        "not_repeated": [{"step": s, "kind": k, "run": run} for (s, k), run in held.items()],
        "may_do": [{"step": step, "kind": kind} for step, kind in plan.new_effects],
        "not_judged": list(dict.fromkeys(node.step_path for node in scored)),
        "lost": plan.lost,
        "other_base": other_base,
    }


def plan_text(plan: dict[str, Any]) -> str:
    def names(key: str) -> str:
        counts = Counter(each["name"] for each in plan[key])
        return _listed([name if n == 1 else f"{name} ({n:,} times)" for name, n in counts.items()])

    held = [f"{each['step']} ({_HELD[each['kind']]})" for each in plan["not_repeated"]]
    new = [f"{each['step']} ({_NEW[each['kind']]})" for each in plan["may_do"]]
    lines = {
        "keeps": f"Keeps: {names('keeps')}.",
        "keeps_if_answered": f"Keeps, if you answer as before: {names('keeps_if_answered')}.",
        "keeps_failed": f"Kept work went on from the failure of {names('keeps_failed')}, so "
        "that is kept too.",
        "runs_again": f"Runs again, though unchanged: {names('runs_again')}.",
        "runs_from": f"Runs: {names('runs_from')}, and what follows.",
        "lost": f"Cannot keep {_listed(plan['lost'])}, whose commits or files are gone.",
        "not_repeated": f"Does not repeat, without --repeat STEP: {_listed(held)}.",
        "may_do": f"Does, if the run gets there: {_listed(new)}.",
        "not_judged": f"Scorers do not judge the kept {_listed(plan['not_judged'])}. Use --from.",
        "other_base": f"Steps and agents see the same base, {plan['other_base']!s:.10}, and not "
        "the files of your checkout's commit.",
    }
    keeps = "" if plan["keeps"] or plan["keeps_if_answered"] else " Nothing can be kept."
    is_same = not (plan["runs_from"] or plan["runs_again"] or keeps)
    title = f"Rerun of {plan['rerun_of']}.{keeps}{' No step has changed.' * is_same}"
    shown = (text for key, text in lines.items() if plan[key])
    return "\n".join([title, *(line for text in shown for line in wrap_text(text, "  "))])


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else ""
    return ", ".join(names[:_MAX_NAMES]) + more
