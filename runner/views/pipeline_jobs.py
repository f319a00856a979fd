"""The text of a dry run with --pipeline: which job takes which steps, and the lint findings."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from runner.language.diagnostics import Diagnostic, listed
from runner.views.phrases import clipped, count
from runner.views.summary_text import wrap_text

_OUTCOMES = {
    "over": "",
    "handed off": "hands off",
    "parked": "parks the run for a person",
    "unfinished": "FAILS, with the run unfinished",
}


def jobs_text(plan: Mapping[str, Any]) -> str:
    """Render the pipeline's part of a plan, which the caller has masked."""
    found = [Diagnostic(**each) for each in plan["diagnostics"]]
    errors = sum(each.severity == "error" for each in found)
    verdict = f"The pipeline has {count(errors, 'error')}." if errors else "The pipeline fits."
    parts = [[*_jobs(plan["jobs"]), *_other_steps(plan)], list(map(str, found)), [verdict]]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _jobs(jobs: list[dict[str, Any]]) -> Iterator[str]:
    pipeline, seen = None, set()
    for _, group in groupby(jobs, lambda job: {**job, "name": None}):  # collapses idle shards
        job, *alike = group
        if job["pipeline"] != pipeline:
            pipeline = job["pipeline"]
            yield f"{'Jobs' if pipeline == 1 else 'In a later pipeline'}, from {job['file']}:"
        name = job["name"] + (f" and {len(alike):,} more" if alike else "")
        does = filter(None, (_steps(job["took"]) or "no step", _OUTCOMES[job["leaves"]]))
        first, *rest = wrap_text(f"{name}: {'; '.join(does)}", "    ")
        yield from (first[2:], *rest)
        for each in job["not_literal"]:
            if (job["file"], job["line"], each["input"]) not in seen:
                seen.add((job["file"], job["line"], each["input"]))
                written = clipped(" ".join(each["written"].split()), 40)
                note = f"{each['input']} is not literal (`{written}`); assumed: {each['assumed']}"
                yield from wrap_text(note, "    ")


def _steps(paths: Iterable[str]) -> str:
    """List step paths, collapsing the items of a fan-out into a count."""
    alike: dict[str, list[str]] = {}
    for path in paths:
        alike.setdefault(re.sub(r"\[\d+\]", "[*]", path), []).append(path)
    return listed([f"{k} ({count(len(v), 'item')})" if v[1:] else v[0] for k, v in alike.items()])


def _other_steps(plan: Mapping[str, Any]) -> Iterator[str]:
    names = {job["name"] for job in plan["jobs"]}
    others: dict[str, dict[str, None]] = {}
    for step in plan["steps"]:
        for who in filter(None, map(step.get, ("answered", "job", "delivered"))):
            if who not in names:
                others.setdefault(who.strip("()"), {})[step["path"]] = None
    for who, paths in others.items():
        yield from wrap_text(f"Left to {who}: {_steps(paths)}", "")
    if plan["not_played"]:
        yield from wrap_text(f"Not part of this plan: {listed(plan['not_played'])}", "")
