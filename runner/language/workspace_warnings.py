"""Steps that are valid, but probably do not run where their writer thinks."""

from collections.abc import Mapping

from runner.language.diagnostics import Diagnostic, Problem
from runner.language.draft import Body, StepDraft
from runner.language.ordering import components


def workspace_warnings(bodies: Mapping[str, Body]) -> dict[str, list[Diagnostic]]:
    """The warnings of each file. One that another runs inside a copy has none."""
    survey = _Survey(bodies)
    warnings = {}
    for group in components(bodies, survey.runs):
        for name in group:
            warnings[name] = survey.file(name)
    for name in reversed(warnings):
        if name in survey.in_a_copy:
            survey.in_a_copy.update(survey.runs(name))
    return {name: found for name, found in warnings.items() if name not in survey.in_a_copy}


class _Survey:
    def __init__(self, bodies: Mapping[str, Body]) -> None:
        self.in_a_copy: set[str] = set()
        self._bodies = bodies
        self._writers: set[str] = set()  # files with a step that writes a branch
        self._blind: set[str] = set()  # files with an action that has no workspace
        self._name = ""
        self._found: list[Diagnostic] = []

    def runs(self, name: str) -> list[str]:
        return self._files_in(self._bodies[name])

    def file(self, name: str) -> list[Diagnostic]:
        self._name, self._found = name, []
        if self._walk(self._bodies[name], None):
            self._writers.add(name)
        return self._found

    def _files_in(self, body: Body) -> list[str]:
        children = (draft.step.workflow for draft, _ in body.all_steps())
        return [child for child in children if isinstance(child, str) and child in self._bodies]

    def _walk(self, body: Body, incoming: str | None) -> bool:
        """Whether a step writes a branch. `incoming` is a step whose work reaches the roots."""
        passes_on: dict[str, str | None] = {}
        writes = False
        for name in body.ancestry.order:
            draft = body.steps[name]
            needs = draft.step.needs
            work = next(filter(None, map(passes_on.get, needs)), None) if needs else incoming
            if self._step(draft, work):
                work, writes = name, True
            passes_on[name] = work
        return writes

    def _step(self, draft: StepDraft, work: str | None) -> bool:
        step = draft.step
        file = step.workflow if isinstance(step.workflow, str) else ""
        if step.workspace in ("new", "continue"):
            self.in_a_copy.update(self._files_in(draft.inline) if draft.inline else [file])
            return True
        if draft.inline:
            return self._walk(draft.inline, None if step.workspace else work)
        if "workspace" not in draft.spot.value and (
            step.command or step.prompt or file in self._blind
        ):
            self._blind.add(self._name)
            self._warn(draft, work)
        return file in self._writers

    def _warn(self, draft: StepDraft, work: str | None) -> None:
        step, spot = draft.step, draft.spot._replace(found=self._found)
        if work:
            message = (
                f'"{step.id}" runs in the checkout, so it does not see the branch that "{work}" '
                "writes; add `workspace: read-only` to see that work, or `workspace: checkout`"
            )
            spot.warn(Problem.UNSEEN_WORK, message)
        if step.prompt and not step.interactive and "output" not in spot.value:
            message = (
                f'the prompt "{step.id}" cannot edit files; add `workspace: new` to let it, '
                "or `workspace: checkout` or an `output` if it only reads"
            )
            spot.warn(Problem.CANNOT_EDIT, message)
