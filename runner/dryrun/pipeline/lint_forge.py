"""Lints a job's `permissions` against the `read`, `post` and `wait` steps that it takes."""

from collections.abc import Iterator

from runner.dryrun.pipeline.findings import Finding, warn
from runner.dryrun.pipeline.lint_safety import steps_of
from runner.dryrun.pipeline.simulate import PipelineSimulator, SimulatedJob
from runner.language.definition import Action, PostAction, ReadAction, WaitAction

Scopes = tuple[str, ...]  # Any one of them is enough.

_ISSUES, _PULLS, _EITHER = ("issues",), ("pull-requests",), ("issues", "pull-requests")
_SCOPES = {"issue": _ISSUES, "issues": _ISSUES} | dict.fromkeys(
    ("pulls", "review", "replies"), _PULLS
)


def check_forge_permissions(simulation: PipelineSimulator, result: SimulatedJob) -> None:
    job = result.declared.job
    if job.permissions is None:
        return
    lacking: dict[tuple[Scopes, str], str] = {}
    for node in steps_of(simulation, [result]):
        for scopes, level in _needs(node.step.action, _threads(job.events)):
            if not any(job.permissions.get(scope) in (level, "write") for scope in scopes):
                lacking.setdefault((scopes, level), node.path)
    for (scopes, level), path in lacking.items():
        wanted = " or ".join(f"`{scope}: {level}`" for scope in scopes)
        warn(job.location, Finding.NO_PERMISSION, f"needs the permission {wanted}, for {path}")


def _threads(events: tuple[str, ...]) -> list[Scopes]:
    """Return what it takes to reach the threads of these events."""
    needs: list[Scopes] = [_ISSUES] * ("issues" in events)
    needs += [_PULLS] * any(event.startswith("pull_request") for event in events)
    return needs or [_EITHER]


def _needs(action: Action, threads: list[Scopes]) -> Iterator[tuple[Scopes, str]]:
    if isinstance(action, ReadAction):
        yield _SCOPES.get(action.what, _EITHER), "read"
    elif isinstance(action, WaitAction):
        yield _PULLS if {*action.conditions} - {"feedback"} else _EITHER, "read"
        if {"checks_passed", "checks_failed"}.intersection(action.conditions):
            yield from (((scope,), "read") for scope in ("checks", "statuses", "actions"))
    elif isinstance(action, PostAction):
        for key in action.posts:
            needs = [_SCOPES[key]] if key in _SCOPES else [_EITHER] if action.to else threads
            yield from ((scopes, "write") for scopes in needs)
