"""Finds the jobs of a GitHub workflow that use Baton's Action."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

from providers.github import PROVIDER
from providers.github.workflow_file import ACTION_PATTERN
from providers.plan import Sandbox
from runner.dryrun.pipeline.findings import Finding, error, warn
from runner.dryrun.pipeline.github_conditions import may_hold
from runner.dryrun.pipeline.job import COMPUTED, Input, PipelineJob, check_need, in_running_order
from runner.dryrun.pipeline.yaml_file import elements, entries, text_of
from runner.language.diagnostics import SourceLocation

MAX_MATRIX = 256  # GitHub's own limit
IS_LENIENT = False  # It refuses a repeated key.

_EXPRESSION = r"\$\{\{((?:(?!\$\{\{).)*?)\}\}"
_OWN_TOKEN = r"\$\{\{\s*(github\.token|secrets\.GITHUB_TOKEN)\s*\}\}|"


def recognizes(top: SourceLocation) -> bool:
    jobs = top.at("jobs").value
    return isinstance(jobs, dict) and "script" not in jobs  # a GitLab job may be named `jobs`


def read_jobs(top: SourceLocation, root: Path) -> list[PipelineJob]:
    written = entries(top.at("jobs"))
    needs = {
        name: [text_of(need.value) for need in elements(job.at("needs"))]
        for name, job in written.items()
    }
    for need in (need for job in written.values() for need in elements(job.at("needs"))):
        check_need(need, text_of(need.value), written)
    jobs = [each for name, job in written.items() for each in _uses(top, name, job)]
    return in_running_order(top.file, needs, jobs)


def _uses(top: SourceLocation, name: str, job: SourceLocation) -> Iterator[PipelineJob]:
    """Yield a job for each step that uses the Action, in each entry of the job's matrix."""
    steps = elements(job.at("steps"))
    if job.at("uses").value:
        warn(job.at("uses"), Finding.NOT_FOLLOWED, "a reusable workflow is not followed")
    for step in steps:
        if re.search(r"\b(baton|runner) ci\b", text_of(step.at("run").value)):
            warn(step.at("run"), Finding.NOT_FOLLOWED, "`baton ci` in a script is not followed")
    indexes = [at for at, step in enumerate(steps) if _is_baton(step)]
    copies = _matrix(job.at("strategy").at("matrix")) if indexes else []
    for index, matrix in enumerate(copies):
        known = {f"matrix.{key}": value for key, value in _flat(matrix or {})}
        label = f"{name} ({', '.join(known.values())})" if known else name
        if matrix is not None:
            known |= {"strategy.job-index": str(index), "strategy.job-total": str(len(copies))}
        for count, at in enumerate(indexes):
            use = _use(top, job, steps[: at + 1], known)
            yield use._replace(
                name=f"{label}, step {at + 1}" if indexes[1:] else label,
                group=name,
                after=frozenset([name] if count else []),
            )


def _use(
    top: SourceLocation, job: SourceLocation, steps: list[SourceLocation], known: Mapping[str, str]
) -> PipelineJob:
    *before, step = steps
    known, variables = dict(known), {"GITHUB_TOKEN"}
    for holder in (top, job, step):
        for name, location in entries(holder.at("env")).items():
            known[f"env.{name}".lower()] = value = _interpolated(location, known)
            variables.update([name] if value else [])
    inputs = {}
    for name, location in entries(step.at("with")).items():
        if isinstance(location.value, dict | list):
            message = "GitHub takes only text here; quote it, or use |"
            error(location, Finding.INVALID_INPUT, message)
            location = location._replace(value=COMPUTED)
        inputs[name.lower()] = Input(_interpolated(location, known), location)
    conditions = [text_of(each.at("if").value) for each in (job, step)]
    actions = [text_of(each.at("uses").value) for each in before if not _is_baton(each)]
    is_hosted = re.match(r"\W*(ubuntu|macos)-", str(job.at("runs-on").value))
    computed_env = any(text_of(holder.at("env").value) for holder in (top, job, step))
    return PipelineJob(
        provider=PROVIDER,
        name="",
        location=step._replace(field=job.field),
        group="",
        inputs=inputs,
        events=_events(top.at("on"), conditions),
        condition=" && ".join(conditions),
        variables=None if computed_env else frozenset(variables),
        preparation="\n".join(text_of(each.at("run").value) for each in before),
        has_setup_actions=any(name and not name.startswith("actions/") for name in actions),
        has_own_machine=bool(job.at("container").value) or not is_hosted,
        permissions=_permissions(top, job, steps),
        stores_credentials=next(filter(_stores_credentials, before), None),
        may_await_a_person=bool(job.at("environment").value),
        sandbox=_sandbox(job, step, is_hosted=bool(is_hosted)),
    )


def _sandbox(job: SourceLocation, step: SourceLocation, *, is_hosted: bool) -> Sandbox:
    if re.match(r"\W*macos-", str(job.at("runs-on").value)):
        return Sandbox.NONE
    is_off = text_of(step.at("with").at("sandbox").value).lower() == "false"
    has_namespaces = not (job.at("container").value or (is_hosted and is_off))
    return Sandbox.BUBBLEWRAP if has_namespaces else Sandbox.LANDLOCK


def _stores_credentials(step: SourceLocation) -> bool:
    is_checkout = text_of(step.at("uses").value).lower().startswith("actions/checkout@")
    persists = text_of(step.at("with").at("persist-credentials").value)
    return is_checkout and persists.lower() != "false"


def _is_baton(step: SourceLocation) -> bool:
    return bool(re.fullmatch(ACTION_PATTERN, text_of(step.at("uses").value).strip()))


def _interpolated(location: SourceLocation, known: Mapping[str, str]) -> str:
    def fill(match: re.Match[str]) -> str:
        read = match[1].strip().lower()
        absent = read.startswith("matrix.") and "strategy.job-total" in known
        return known.get(read, "" if absent and re.fullmatch(r"[\w.-]+", read) else COMPUTED)

    return re.sub(_EXPRESSION, fill, text_of(location.value), flags=re.S)


def _events(on: SourceLocation, conditions: Sequence[str]) -> tuple[str, ...]:
    """Return the file's events, except those that one of the conditions rules out."""
    events = list(entries(on)) or [text_of(each.value) for each in elements(on)] or [""]
    return tuple(event for event in events if all(may_hold(each, event) for each in conditions))


def _matrix(location: SourceLocation) -> Sequence[dict[str, Any] | None]:
    """Return each matrix entry's values. A computed matrix gives the single entry None."""
    if not location.value:
        return [{}]
    lists = {name: each.value for name, each in entries(location).items()}
    if not lists or not all(isinstance(each, list) for each in lists.values()):
        return [None]
    added, dropped = (
        [each for each in lists.pop(name, ()) if isinstance(each, dict)]
        for name in ("include", "exclude")
    )
    combinations = islice(product(*lists.values()), 16 * MAX_MATRIX) if lists else ()
    copies = [dict(zip(lists, values, strict=True)) for values in combinations]
    copies = [c for c in copies if not any(d.items() <= c.items() for d in dropped[:MAX_MATRIX])]
    alone = []
    for extra in added[:MAX_MATRIX]:
        fitting = [c for c in copies if all(c[key] == extra[key] for key in lists.keys() & extra)]
        for copy in fitting:
            copy.update(extra)
        alone += [] if fitting else [extra]
    return [*copies, *alone][:MAX_MATRIX] if copies or alone else [None]


def _flat(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{key.lower()}.{inner}", each) for inner, each in _flat(value))
        else:
            text = text_of(value)
            yield key.lower(), COMPUTED if isinstance(value, list) or "${{" in text else text


def _permissions(
    top: SourceLocation, job: SourceLocation, steps: list[SourceLocation]
) -> Mapping[str, str] | None:
    """Return the token's permissions, or None if the file does not limit the job's access."""
    for step in steps:
        tokens = [step.at("with").at("token"), step.at("with").at("ssh-key")]
        tokens += (holder.at("env").at("GH_TOKEN") for holder in (top, job, step))
        if not all(re.fullmatch(_OWN_TOKEN, text_of(each.value).strip()) for each in tokens):
            return None  # the job has another token, or an SSH key
    location = (top if job.at("permissions").value is None else job).at("permissions")
    if location.value is None or location.value == "write-all":
        return None
    if location.value == "read-all":
        return dict.fromkeys(("actions", "contents", "issues", "pull-requests"), "read")
    return defaultdict(str, {name: text_of(each.value) for name, each in entries(location).items()})
