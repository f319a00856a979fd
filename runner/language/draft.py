"""A compiled workflow file, with the places in the text that the checks need."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from runner.language.definition import Action, PromptAction, Step, Workflow, WorkflowAction
from runner.language.diagnostics import Diagnostic, SourceLocation
from runner.language.expressions import Expression
from runner.language.templates import Template

Role = Literal["if", "for_each", "prompt", "template", "while", "after", "deliver"]


class Use(NamedTuple):
    """An expression, and the kind of field that holds it. "after" is a `break` or an output."""

    expression: Expression
    location: SourceLocation
    role: Role


class Text(NamedTuple):
    """A template, and the field that holds it or names its file."""

    template: Template
    location: SourceLocation
    role: Role
    file: str = ""

    def at(self, line: int) -> SourceLocation:
        return self.location._replace(file=self.file, line=line + 1) if self.file else self.location


class StepDraft(NamedTuple):
    step: Step
    location: SourceLocation
    actions: list[Action]  # several are a mistake, but each is checked, so that it hides no other
    uses: list[Use]
    inline: Body | None
    session_from: str | None  # checked even where it is misplaced
    reads: frozenset[str]  # with those of its inline child that reach outside it
    texts: list[Text]
    in_fan_out: bool

    @property
    def prompt(self) -> PromptAction | None:
        return next((each for each in self.actions if isinstance(each, PromptAction)), None)

    @property
    def child(self) -> Workflow | str | None:
        """The workflow that it runs: an inline one, or a file's name."""
        children = (each.workflow for each in self.actions if isinstance(each, WorkflowAction))
        return next(children, None)


class Ancestry(NamedTuple):
    """Which steps each step needs, directly or not, as one bit for each step's position."""

    bits: dict[str, int]
    order: list[str]  # each step after its needs

    def needs(self, step: Step, other: Step) -> bool:
        return bool(self.bits[step.id] >> other.position & 1)


class Body(NamedTuple):
    """The steps of a file or of an inline workflow."""

    workflow: Workflow
    location: SourceLocation
    steps: dict[str, StepDraft]
    ancestry: Ancestry
    outputs: dict[str, Use]
    condition: Use | None  # its loop's `while`
    outer_reads: frozenset[str]

    def all_steps(self, depth: int = 0) -> Iterator[tuple[StepDraft, int]]:
        """Its steps and its inline children's, each with its level of sub-workflow."""
        for draft in self.steps.values():
            yield draft, depth
            if draft.inline:
                yield from draft.inline.all_steps(depth + 1)


class WorkflowDraft(NamedTuple):
    body: Body | None  # None if the file cannot be read at all
    files: dict[str, str]  # the workflow's file and its prompt files
    found: list[Diagnostic]

    def all_steps(self) -> Iterator[tuple[StepDraft, int]]:
        return self.body.all_steps() if self.body else iter(())

    def runs(self) -> list[str]:
        """The names of the workflow files that it runs."""
        children = (draft.child for draft, _ in self.all_steps())
        return sorted({child for child in children if isinstance(child, str)})
