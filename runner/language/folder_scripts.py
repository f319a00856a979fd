"""Reports a command that starts a file of its workflow's folder which could not be run."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from runner.language.definition import CommandAction
from runner.language.diagnostics import DiagnosticCode, SourceLocation
from runner.language.draft import WorkflowBody
from runner.language.layout import VARIABLES
from runner.language.shell_syntax import scan_script
from runner.language.workflow_folder import EXECUTABLE, modes_in

_NAMES = "|".join(VARIABLES)
# The variable, and the path after it if that is plain text.
_USE = re.compile(rf"\$(?:({_NAMES})\b|\{{({_NAMES})\}})(?:/([\w./@+-]+)(?![^\s;&|<>()`]))?")


def check_folder_scripts(body: WorkflowBody, listing: str, shown_folder: str) -> None:
    """`listing` is the folder's entry MODES."""
    modes = modes_in(listing)
    for script, env, location in _scripts(body) if modes else ():
        for path in _started(script, env) if "_WORKFLOW_DIR" in script else ():
            if problem := _problem(path, modes, f"{shown_folder}/{path}", location):
                location.error(DiagnosticCode.INVALID_VALUE, f"starts {problem}", since=2)


def _scripts(body: WorkflowBody) -> Iterator[tuple[str, Collection[str], SourceLocation]]:
    if setup := body.workflow.setup:
        yield setup.command, (), body.location.at("setup").at("command")
    for draft, _ in body.all_steps():
        if isinstance(action := draft.step.action, CommandAction):
            yield action.script, draft.step.env, draft.location.at("command")


def _started(script: str, env: Collection[str]) -> list[str]:
    """Return the files that the script starts, unless it may create, mend or test them first."""
    info = scan_script(script)
    started = Counter[str]()
    for word in info.programs:
        use = _USE.fullmatch(word.replace('"', ""))
        if use and use[3] and (name := use[1] or use[2]) in info.needs and name not in env:
            started[use[3]] += 1
    code = re.sub(r'(?m)^\s*#.*|"', "", script)
    named = Counter(use[3] for use in _USE.finditer(code))
    if None in named or re.search(r"\bchmod\b", code):  # as in `make -C $BATON_WORKFLOW_DIR`
        return []
    return [posixpath.normpath(path) for path, times in started.items() if times >= named[path]]


def _problem(path: str, modes: Mapping[str, str], shown: str, at: SourceLocation) -> str | None:
    if path not in modes:
        hint = at.suggest(path, modes, "add it, and see that git does not ignore it")
        return f"{path}, which is not among the files that a run pins from its folder{hint}"
    if modes[path] != EXECUTABLE:
        fix = f"chmod +x {shown} && git add --chmod=+x {shown}"
        return f"{path}, which is not executable; run `{fix}`"
    return None
