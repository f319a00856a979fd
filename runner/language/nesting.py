"""Checks the keys that depend on what encloses a step, in its file and in the callers'."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from runner.language.confinement import Confined
from runner.language.definition import CommandAction, Mode, NoAction, WaitAction, step_mode
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import StepDraft, WorkflowBody

_WRITABLE = ("new", "continue")
_AFTER_A_WAIT = (
    "opens a worktree that delivers after a `wait` inside it, which would undo what people "
    "rewrite meanwhile; put the `wait` outside, and give the step after it `workspace: new`"
)


class _Place(NamedTuple):
    """A step, with what it has or inherits within its file."""

    draft: StepDraft
    mode: Mode | None  # None if the file's caller decides
    outer_mode: Mode | None
    confined: Confined


class _Sharing(NamedTuple):
    """What a workflow's steps do in the worktree that they share, if they share one."""

    waits: bool = False
    delivers: bool = False
    delivers_after_wait: bool = False


class Nesting:
    """What one file, with the files that it calls, needs of the step that runs it."""

    def __init__(
        self, body: WorkflowBody, children: Mapping[str, Nesting], credentials: Collection[str]
    ) -> None:
        """`credentials` are the variables that a strict sandbox never has."""
        self._body, self._children, self._credentials = body, children, credentials
        self._confined = Confined().inside(body.workflow.requires)

    def check(self, found: list[Diagnostic]) -> None:
        flow, location = self._body.workflow, self._body.location._replace(found=found)
        if self._confined.is_strict_sandbox:
            self._check_secrets(flow.requires.env, location.at("defaults").at("requires"))
            self._check_secrets(flow.setup.env if flow.setup else (), location.at("setup"))
        if flow.opens_branch and self._sharing.delivers_after_wait:
            location.at("workspace").error(DiagnosticCode.INVALID_DELIVERY, _AFTER_A_WAIT)
        for place in self._places:
            draft = place.draft._replace(location=place.draft.location._replace(found=found))
            place = place._replace(draft=draft)
            _check_delivery(place)
            _check_writes(place)
            self._check_call(place)
            if place.mode == "new":
                self._check_opened(draft)
            if place.confined.is_strict_sandbox:
                self._check_secrets(draft.step.requires.env, draft.location.at("requires"))

    def _check_call(self, place: _Place) -> None:
        child, location = self._child_of(place.draft), place.draft.location.at("workflow")
        if not child:
            return
        if child._body.workflow.finally_step:
            message = (
                f'"{place.draft.child}" has `finally`, so it can only be started as a run; move '
                "those steps to this file's `finally`"
            )
            location.error(DiagnosticCode.MISPLACED_KEY, message)
        if place.mode and place.mode not in _WRITABLE and (name := child._opens_branch):
            message = (
                f'"{name}" has `workspace: new`, but this step runs it as `{place.mode}`; '
                "give the step `workspace: new`"
            )
            location.error(DiagnosticCode.BAD_WORKSPACE, message)
        if place.confined.is_strict_sandbox:
            self._check_secrets(child._secrets, location)

    def _check_opened(self, draft: StepDraft) -> None:
        inside = self._inside(draft)
        if inside.delivers_after_wait or (draft.step.deliver and inside.waits and inside.delivers):
            draft.location.at("workspace").error(DiagnosticCode.INVALID_DELIVERY, _AFTER_A_WAIT)

    def _check_secrets(self, names: Collection[str], location: SourceLocation) -> None:
        for name in sorted(name for name in names if name in self._credentials)[:1]:
            message = (
                f"requires {name}, which a strict sandbox never has; move what needs it to a step "
                "outside, or use `deliver`, `read` or `post`"
            )
            location.error(DiagnosticCode.STRICT_CONFLICT, message)

    @cached_property
    def _places(self) -> list[_Place]:
        mode: Mode | None = "new" if self._body.workflow.opens_branch else None
        return list(self._walk(self._body, mode, self._confined))

    def _walk(self, body: WorkflowBody, outer: Mode | None, confined: Confined) -> Iterator[_Place]:
        for draft in body.steps.values():
            child = self._child_of(draft)
            mode = step_mode(draft.step, outer, child._body.workflow if child else None)
            yield (place := _Place(draft, mode, outer, confined.inside(draft.step.requires)))
            if draft.inline:
                yield from self._walk(draft.inline, mode, place.confined)

    @cached_property
    def _opens_branch(self) -> str | None:
        """The file with `workspace: new` that would inherit the mode of this one's caller."""
        if self._body.workflow.opens_branch:
            return self._body.workflow.name
        inheriting = (p for p in self._places if not (p.outer_mode or p.draft.step.workspace))
        children = filter(None, (self._child_of(place.draft) for place in inheriting))
        return next(filter(None, (child._opens_branch for child in children)), None)

    @cached_property
    def _secrets(self) -> frozenset[str]:
        flow = self._body.workflow
        of_steps = (place.draft.step.requires.env for place in self._places)
        return frozenset(flow.requires.env).union(
            flow.setup.env if flow.setup else (),
            *of_steps,
            *(child._secrets for child in self._children.values()),
        )

    @cached_property
    def _sharing(self) -> _Sharing:
        return self._sharing_of(self._body)

    def _inside(self, draft: StepDraft) -> _Sharing:
        if draft.inline:
            return self._sharing_of(draft.inline)
        child = self._child_of(draft)
        return (
            child._sharing if child else _Sharing(waits=isinstance(draft.step.action, WaitAction))
        )

    def _sharing_of(self, body: WorkflowBody) -> _Sharing:
        own = [draft for draft in body.steps.values() if draft.step.workspace != "new"]
        inside = {draft.step.id: self._inside(draft) for draft in own}
        waits = [draft.step for draft in own if inside[draft.step.id].waits]
        delivers = [d.step for d in own if d.step.deliver or inside[d.step.id].delivers]
        loops = body.workflow.graph.loop_owner
        follows = any(
            body.workflow.loop
            or body.ancestry.needs(step, wait)
            or (step is wait and step.deliver)
            or (wait.id in loops and loops[wait.id] == loops.get(step.id))
            for wait in waits
            for step in delivers
        )
        follows = follows or any(each.delivers_after_wait for each in inside.values())
        return _Sharing(bool(waits), bool(delivers), follows)

    def _child_of(self, draft: StepDraft) -> Nesting | None:
        return self._children.get(draft.child) if isinstance(draft.child, str) else None


def _check_delivery(place: _Place) -> None:
    draft = place.draft
    writes = place.mode in _WRITABLE and not isinstance(draft.step.action, NoAction)
    has_bad_workspace = "workspace" in draft.location.value and not draft.step.workspace
    if draft.step.deliver and not (writes or has_bad_workspace):
        message = (
            "goes only on a step that writes a branch: an action with `workspace: new` or "
            "`continue`, or a prompt or workflow inside one"
        )
        draft.location.at("deliver").error(DiagnosticCode.INVALID_DELIVERY, message)


def _check_writes(place: _Place) -> None:
    draft, written = place.draft, place.draft.location.value.get("workspace")
    if not (isinstance(draft.step.action, CommandAction) and draft.step.action.writes):
        return
    if written in _WRITABLE or (place.outer_mode in _WRITABLE and written != "checkout"):
        message = (
            "names paths in your checkout, but this step is in a worktree; to change the "
            "worktree use `workspace: continue` alone, or else add `workspace: checkout`"
        )
        draft.location.at("writes").error(DiagnosticCode.BAD_WORKSPACE, message)
