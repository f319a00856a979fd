"""Steps that must name a workspace, since neither default is safe for them.

A step with none sees the work of its needs. That would hand a key to code that an agent wrote,
or merge a fan-out's branches, which are often meant to stay apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runner.language.definition import Mode
from runner.language.diagnostics import Diagnostic, DiagnosticCode
from runner.language.draft import Body, StepDraft


class _Work(NamedTuple):
    writer: str  # empty for the work that a file's caller passes in
    of_fan_out: bool = False


class _Inherited(NamedTuple):
    work: _Work | None = None
    key: str | None = None
    mode: Mode | None = None


class _Finding(NamedTuple):
    draft: StepDraft  # where it is reported: the step, or the one that runs its file
    path: str
    work: _Work
    reason: str  # with {} in place of the writer


class _Outcome(NamedTuple):
    work: _Work | None  # what is passed on
    findings: list[_Finding]


class WorkTrace:
    """Follows work through one file's steps, and those of the files that it runs."""

    def __init__(self, body: Body, children: Mapping[str, WorkTrace]) -> None:
        self._body, self._children = body, children
        self._known: dict[tuple[int, _Inherited], _Outcome] = {}

    def check(self, found: list[Diagnostic]) -> None:
        for draft, path, work, reason in self._workflow(self._body, _Inherited()).findings:
            message = f'"{path}" {reason.format(work.writer)}'
            draft.location._replace(found=found).error(
                DiagnosticCode.MISSING_WORKSPACE, message, since=2
            )

    def _workflow(self, body: Body, given: _Inherited) -> _Outcome:
        if (id(body), given) not in self._known:
            inside = given._replace(key=given.key or next(iter(body.workflow.requires.env), None))
            carried: dict[str, _Work | None] = {}
            while True:  # a loop carries work back, which can change what it carries, at most twice
                outcome, again = self._steps(body, inside, carried)
                if all(_rank(work) <= _rank(carried.get(name)) for name, work in again.items()):
                    break
                carried = {name: _merged([carried.get(name), again[name]]) for name in again}
            self._known[id(body), given] = outcome
        return self._known[id(body), given]

    def _steps(
        self, body: Body, given: _Inherited, carried: Mapping[str, _Work | None]
    ) -> tuple[_Outcome, dict[str, _Work | None]]:
        """One pass over the steps, and what its loops carry into the next."""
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
        return _Outcome(last, findings), again

    def _step(self, draft: StepDraft, around: _Inherited) -> _Outcome:
        step = draft.step
        given = _Inherited(
            work=None if step.workspace == "checkout" else around.work,
            key=around.key or next(iter(step.requires.env), None),
            mode=step.workspace or around.mode,
        )
        work, findings = given.work, list[_Finding]()
        if draft.inline:
            work, findings = self._workflow(draft.inline, given)
        elif isinstance(draft.child, str):
            work, findings = self._children[draft.child]._as_child(draft, given)
        elif not (step.action.is_leased and step.action.uses_workspace):
            return _Outcome(around.work, [])
        elif work and (reason := _reason(draft, given)):
            findings = [_Finding(draft, step.id, work, reason)]
        if step.workspace == "new":
            work = _Work(step.id)
        if work is None or work == given.work:
            return _Outcome(around.work, findings)
        return _Outcome(_Work(step.id, True) if step.for_each else work, findings)

    def _as_child(self, caller: StepDraft, given: _Inherited) -> _Outcome:
        # Without the writer's name, every caller shares one walk through this file.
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
        return _Outcome(outcome.work and named(outcome.work), findings)


def _reason(draft: StepDraft, given: _Inherited) -> str | None:
    assert given.work
    if given.mode == "checkout":
        cause, effect = 'inherits `checkout`, and follows the work of "{}"', "to see that work"
    elif given.mode:
        return None
    elif given.key:
        cause = f'requires {given.key}, and follows the work of "{{}}"'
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
    return 0 if work is None else 1 + work.of_fan_out
