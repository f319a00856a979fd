"""Finds the steps that must set `workspace`, because no default is safe for them.

By default a step sees the commits (the "work") of the steps that it needs. That could expose a
secret to code that an agent wrote, or merge a fan-out's branches, which often must stay apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runner.language.definition import Mode, step_mode
from runner.language.diagnostics import Diagnostic, DiagnosticCode
from runner.language.draft import StepDraft, WorkflowBody


class _Work(NamedTuple):
    writer: str  # the step that committed it; empty if it comes from the file's caller
    of_fan_out: bool = False


class _Inherited(NamedTuple):
    work: _Work | None = None
    secret: str | None = None
    mode: Mode | None = None


class _Finding(NamedTuple):
    draft: StepDraft  # where to report it: the step itself, or the step that calls its file
    path: str
    work: _Work
    reason: str  # with {} in place of the writer


class _TraceResult(NamedTuple):
    work: _Work | None  # what later steps see
    findings: list[_Finding]


class WorkTrace:
    """Traces whose work each step sees, through one file and the files that it calls."""

    def __init__(self, body: WorkflowBody, children: Mapping[str, WorkTrace]) -> None:
        self._body, self._children = body, children
        self._known: dict[tuple[int, _Inherited], _TraceResult] = {}

    def check(self, found: list[Diagnostic]) -> None:
        given = _Inherited(mode="new" if self._body.workflow.opens_branch else None)
        for draft, path, work, reason in self._workflow(self._body, given).findings:
            message = f'"{path}" {reason.format(work.writer)}'
            location = draft.location._replace(found=found)
            location.error(DiagnosticCode.MISSING_WORKSPACE, message, since=2)

    def _workflow(self, body: WorkflowBody, given: _Inherited) -> _TraceResult:
        """Trace a workflow until its loops carry back nothing new. The result is cached."""
        if (id(body), given) not in self._known:
            inside = given._replace(
                secret=given.secret or next(iter(body.workflow.requires.env), None)
            )
            carried: dict[str, _Work | None] = {}
            while True:  # ends, since the rank of what a step carries can rise only twice
                outcome, again = self._steps(body, inside, carried)
                if all(_rank(work) <= _rank(carried.get(name)) for name, work in again.items()):
                    break
                carried = {name: _merged([carried.get(name), again[name]]) for name in again}
            self._known[id(body), given] = outcome
        return self._known[id(body), given]

    def _steps(
        self, body: WorkflowBody, given: _Inherited, carried: Mapping[str, _Work | None]
    ) -> tuple[_TraceResult, dict[str, _Work | None]]:
        """Trace one pass. Also return the work that loops carry into the next, by step."""
        passed_on: dict[str, _Work | None] = {}
        findings: list[_Finding] = []
        for name in body.ancestry.order:
            draft = body.steps[name]
            before = [passed_on[need] for need in draft.step.needs] or [given.work]
            work = _merged([*before, carried.get(name)])
            passed_on[name], found = self._step(draft, given._replace(work=work))
            findings += found
        steps = body.workflow.steps.values()
        needed = {need for step in steps for need in step.needs}
        last = _merged(work for name, work in passed_on.items() if name not in needed)
        again = {s.loop.back_to: passed_on[s.id] for s in steps if s.loop and s.loop.back_to}
        if body.workflow.loop:
            again = {step.id: last for step in steps if not step.needs}
        return _TraceResult(last, findings), again

    def _step(self, draft: StepDraft, outer: _Inherited) -> _TraceResult:
        step = draft.step
        child = self._children[draft.child]._body.workflow if isinstance(draft.child, str) else None
        if step_mode(step, outer.mode, child) == "new":
            step = step._replace(workspace="new")
        given = _Inherited(
            work=None if step.workspace == "checkout" else outer.work,
            secret=outer.secret or next(iter(step.requires.env), None),
            mode=step.workspace or outer.mode,
        )
        work, findings = given.work, list[_Finding]()
        if draft.inline:
            work, findings = self._workflow(draft.inline, given)
        elif isinstance(draft.child, str):
            work, findings = self._children[draft.child]._as_child(draft, given)
        elif not (step.action.is_leased and step.action.uses_workspace):
            return _TraceResult(outer.work, [])
        elif work and (reason := _reason(draft, given)):
            findings = [_Finding(draft, step.id, work, reason)]
        if step.workspace == "new":
            work = _Work(step.id)
        if work is None or work == given.work:
            return _TraceResult(outer.work, findings)
        return _TraceResult(_Work(step.id, True) if step.for_each else work, findings)

    def _as_child(self, caller: StepDraft, given: _Inherited) -> _TraceResult:
        # Dropping the writer's name lets all callers share one cached trace of this file.
        incoming = given.work and given.work._replace(writer="")
        outcome = self._workflow(self._body, given._replace(work=incoming))

        def named(work: _Work) -> _Work:
            if given.work and not work.writer:
                return given.work
            return work._replace(writer=f"{caller.step.id}.{work.writer}")

        findings = [
            _Finding(caller, f"{caller.step.id}.{path}", named(work), reason)
            for _, path, work, reason in outcome.findings[:1]
        ]
        return _TraceResult(outcome.work and named(outcome.work), findings)


def _reason(draft: StepDraft, given: _Inherited) -> str | None:
    """Return why the step must set `workspace`, or None if the default is safe."""
    assert given.work
    if given.mode == "checkout":
        cause, effect = 'inherits `checkout`, and follows the work of "{}"', "to see that work"
    elif given.mode:
        return None
    elif given.secret:
        cause = f'requires {given.secret}, and follows the work of "{{}}"'
        effect = "to run on that work, which can then read the key"
    elif given.work.of_fan_out:
        cause, effect = 'follows the fan-out "{}"', "to see its branches merged"
    elif draft.step.is_interactive:
        cause, effect = 'is interactive, and follows the work of "{}"', "to see that work"
    else:
        return None
    return f"{cause}; add `workspace: read-only` {effect}, or `workspace: checkout` to go without"


def _merged(works: Iterable[_Work | None]) -> _Work | None:
    return max(works, key=_rank, default=None)


def _rank(work: _Work | None) -> int:
    """Rank work by how much it restricts later steps: none, one branch, or a fan-out's."""
    return 0 if work is None else 1 + work.of_fan_out
