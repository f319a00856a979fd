"""Drafts: compiled workflows and steps, with the source locations that the checks need."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from runner.language.definition import Action, PromptAction, Step, Workflow, WorkflowAction
from runner.language.diagnostics import Diagnostic, SourceLocation
from runner.language.expressions import Expression
from runner.language.templates import Template
from runner.language.types import Type

Role = Literal["if", "for_each", "prompt", "template", "while", "after", "deliver"]
_BODY_FIELD = r"\]\.(?:deliver\.body|post\.comment|post\..*\.body)$"


class ExpressionUse(NamedTuple):
    """An expression, and the kind of field that holds it. "after" means `break` or an output."""

    expression: Expression
    location: SourceLocation
    role: Role
    wanted: Type | None = None  # the type that its field takes

    @property
    def is_in_body(self) -> bool:
        """Whether it is in the Markdown of a post or a pull request."""
        return bool(re.search(_BODY_FIELD, self.location.field))


class TemplateUse(NamedTuple):
    """A template, and the field that holds it. `file` is set if it came from a prompt file."""

    template: Template
    location: SourceLocation
    role: Role
    file: str = ""

    def at(self, line: int) -> SourceLocation:
        return self.location._replace(file=self.file, line=line + 1) if self.file else self.location


class StepDraft(NamedTuple):
    step: Step
    location: SourceLocation
    actions: list[Action]  # more than one is an error, but all are still checked
    uses: list[ExpressionUse]
    inline: WorkflowBody | None
    session_from: str | None  # checked even on a step that may not have it
    reads: frozenset[str]  # the steps that it reads, including from its inline sub-workflow
    texts: list[TemplateUse]
    in_fan_out: bool

    @property
    def prompt(self) -> PromptAction | None:
        return next((each for each in self.actions if isinstance(each, PromptAction)), None)

    @property
    def child(self) -> Workflow | str | None:
        """The sub-workflow that the step runs: an inline one, or a file's name."""
        children = (each.workflow for each in self.actions if isinstance(each, WorkflowAction))
        return next(children, None)


class Ancestry(NamedTuple):
    """The transitive needs of each step, as a bit set indexed by step position."""

    bits: dict[str, int]
    order: list[str]  # topological: each step comes after its needs

    def needs(self, step: Step, other: Step) -> bool:
        return bool(self.bits[step.id] >> other.position & 1)


class WorkflowBody(NamedTuple):
    """The draft of one workflow, either a file's or an inline one."""

    workflow: Workflow
    location: SourceLocation
    steps: dict[str, StepDraft]
    ancestry: Ancestry
    outputs: dict[str, ExpressionUse]
    condition: ExpressionUse | None  # its loop's `while`
    outer_reads: frozenset[str]

    def all_steps(self, depth: int = 0) -> Iterator[tuple[StepDraft, int]]:
        """Yield every step, including those of inline sub-workflows, with its nesting depth."""
        for draft in self.steps.values():
            yield draft, depth
            if draft.inline:
                yield from draft.inline.all_steps(depth + 1)


class WorkflowDraft(NamedTuple):
    body: WorkflowBody | None  # None if the file cannot be read at all
    files: dict[str, str]  # the workflow's file and its prompt files, or all of its folder
    found: list[Diagnostic]

    def all_steps(self) -> Iterator[tuple[StepDraft, int]]:
        return self.body.all_steps() if self.body else iter(())

    def runs(self) -> list[str]:
        """Return the names of the workflow files that this one calls."""
        children = (draft.child for draft, _ in self.all_steps())
        return sorted({child for child in children if isinstance(child, str)})
