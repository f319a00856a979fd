"""A workflow's `alias`: a second name for the command line."""

from collections import defaultdict
from collections.abc import Mapping

from runner.errors import BatonError, Code
from runner.language.diagnostics import Diagnostic, DiagnosticCode, listed
from runner.language.draft import WorkflowBody


class WorkflowAliases:
    def __init__(self, bodies: Mapping[str, WorkflowBody | None]) -> None:
        """`bodies` has every workflow, with None for one that cannot be read."""
        self._names = bodies.keys()
        self._claims: defaultdict[str, dict[str, WorkflowBody]] = defaultdict(dict)
        for name, body in sorted(bodies.items()):
            if body and body.workflow.alias and body.workflow.alias != name:
                self._claims[body.workflow.alias][name] = body

    @property
    def by_workflow(self) -> dict[str, str]:
        """The alias of each workflow that its alias really starts."""
        usable = (each for each in self._claims.items() if each[0] not in self._names)
        return {next(iter(names)): alias for alias, names in usable if len(names) == 1}

    def resolve(self, word: str) -> str:
        """Return the name of the workflow that has this alias, or else the word itself."""
        names = () if word in self._names else self._claims.get(word, ())
        if len(names) > 1:
            raise BatonError(
                Code.ALIAS_CONFLICT,
                f'The alias "{word}" starts nothing, since several workflows have it: '
                f"{listed(names)}. Use one of those names, and change the other aliases.",
            )
        return next(iter(names), word)

    def warnings(self) -> list[Diagnostic]:
        found: list[Diagnostic] = []
        for alias, bodies in self._claims.items():
            for name, body in bodies.items():
                if alias in self._names:
                    cause = "is another workflow's name, so it starts that one"
                elif others := [each for each in bodies if each != name]:
                    cause = f"is also the alias of {listed(others)}, so it starts nothing"
                else:
                    continue
                location = body.location._replace(found=found).at("alias")
                location.warn(DiagnosticCode.ALIAS_CONFLICT, f'"{alias}" {cause}; choose another')
        return found
