"""A run as text: its steps, branches and ranges, what went wrong or waits, and what to type."""

from collections.abc import Iterator, Sequence
from shlex import quote

from runner.engine.summary import RunSummary, StepSummary
from runner.language.values import to_text
from runner.views.progress import label
from runner.views.table import table

MOST_ROWS = 100
MOST_REMARKS = 20
_HEADS = ("STEP", "STATUS", "TOKENS", "BRANCH", "RANGE", "REQUEST")


def closing_text(run: RunSummary) -> str:
    """`run` is already masked."""
    passes = [each for step in run["steps"] for each in (*step["passes"], step)]
    shown = most_telling(passes, MOST_ROWS)
    lines = [headline(run), "", *table(_HEADS, [_row(step) for step in shown])]
    if len(shown) < len(passes):
        more = len(passes) - len(shown)
        lines.append(f"… and {more:,} more; `baton status {run['run']} --json` has them all.")
    if run["outputs"]:
        lines += ["", f"Outputs: {to_text(run['outputs'])[:2000]}"]
    remarks = [*_problems(run), *_waits(run)]
    return "\n".join([*lines, *([""] if remarks else []), *remarks, *_next_commands(run)])


def headline(run: RunSummary) -> str:
    state = f"is {run['status']}" if run["status"] in ("running", "waiting") else run["status"]
    state = "was cancelled" if state == "cancelled" else state
    end = f' at the end "{run["end"]}"' if run["end"] else ""
    tokens = f", using {run['tokens']:,} tokens" if run["tokens"] else ""
    return f"Run {run['run']} of {run['workflow']} {state}{end}{tokens}."


def most_telling(steps: list[StepSummary], most: int) -> list[StepSummary]:
    """At most so many, in their order. What went wrong or is unfinished stays longest."""
    if len(steps) <= most:
        return steps
    ranks = {"failed": 0, "waiting": 0, "leased": 1, "running": 1, "delivering": 1, "cancelled": 2}
    by_rank = sorted(
        range(len(steps)),
        key=lambda at: ranks.get(steps[at]["status"], 3 + ("[" in steps[at]["path"])),
    )
    return [steps[at] for at in sorted(by_rank[:most])]


def short_range(step: StepSummary) -> str:
    changes = step["changes"]
    if not changes:
        return ""
    if changes["from"] == changes["to"]:
        return "no change"
    return f"{changes['from'][:10]}..{changes['to'][:10]}"


def _row(step: StepSummary) -> tuple[str, ...]:
    changes = step["changes"] or {}
    return (
        label(step["path"], step["pass"]),
        step["status"]
        + (f" ({step['code']})" if step["code"] not in (None, step["status"]) else ""),
        f"{step['tokens']:,}" if step["tokens"] else "",
        changes.get("branch", ""),
        short_range(step),
        changes.get("pr_url", ""),
    )


def _problems(run: RunSummary) -> Iterator[str]:
    failure = run["failure"]
    failed = [step for step in run["steps"] if step["status"] == "failed"]
    causes = [step["message"] or "" for step in failed if step["driver"]][:MOST_REMARKS]
    # A workflow or fan-out repeats the message of the step that stopped it.
    own = [s for s in failed if s["driver"] or not any(c in (s["message"] or "") for c in causes)]
    yield from _some([f"{step['path']} failed: {step['message']}" for step in own])
    if failure and not any((step["message"] or "") in failure["message"] for step in own):
        yield f"{failure['code']}: {failure['message']}"
    kept = {step["worktree"]: step["path"] for step in run["steps"] if step["worktree"]}
    yield from _some([f"The copy of {path} is kept at {place}" for place, path in kept.items()])
    gaps = [step for step in run["steps"] if step["unenforced"]]
    yield from _some([f"{s['path']} ran without: {', '.join(s['unenforced'])}" for s in gaps])


def _waits(run: RunSummary) -> Iterator[str]:
    yield from _some(
        [
            f"{h['step']} is held, missing {', '.join(h['missing'])}. {h['reason']}"
            for h in run["held"]
        ]
    )
    yield from _some([f"{gate['step']} asks: {gate['message']}" for gate in run["gates"]])
    by_reason: dict[str, list[str]] = {}
    for unpushed in run["unpushed"]:
        by_reason.setdefault(unpushed["reason"], []).append(unpushed["branch"])
    yield from _some([f"Not on origin: {_branches(b)}. {why}" for why, b in by_reason.items()])


def _branches(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names):,} branches"


def _next_commands(run: RunSummary) -> Iterator[str]:
    name = run["run"]
    commands = [
        f"baton respond {name} {quote(gate['step'])} {quote(gate['options'][0])}"
        f"    # or {', '.join(gate['options'][1:])}"
        for gate in run["gates"][:MOST_REMARKS]
    ]
    if run["status"] in ("failed", "cancelled"):
        failed = (s for s in run["steps"] if s["status"] == "failed" and s["driver"])
        commands += [f"baton logs {name} {quote(step['path'])}" for step in list(failed)[:1]]
        if not run["end"]:
            commands.append(f"baton retry {name} && baton resume {name}")
    elif run["status"] == "waiting":
        missing = {word for held in run["held"] for word in held["missing"]}
        labels = ",".join(
            sorted(w.removeprefix("label.") for w in missing if w.startswith("label."))
        )
        commands.append(f"baton resume {name}" + (f" --labels {quote(labels)}" if labels else ""))
    if commands:
        yield from ("", "Next:", *(f"  {command}" for command in commands))


def _some(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:MOST_REMARKS]
    if len(lines) > MOST_REMARKS:
        yield f"… and {len(lines) - MOST_REMARKS:,} more like these."
