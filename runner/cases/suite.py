"""A project's cases: read them all, choose among them, and play them."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from runner.cases.case import Case, CaseFile, read_cases
from runner.cases.case_files import FOLDER, find_case_files, has_key
from runner.cases.coverage import Coverage
from runner.cases.results import CaseResult, run_case
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, suggest
from runner.language.folder import FileError
from runner.language.pull import CheckedFolder
from runner.project.project import Project


class Played(NamedTuple):
    file: CaseFile
    case: Case
    result: CaseResult


class SuiteResult(NamedTuple):
    files: list[CaseFile]
    played: list[Played]
    unreached: dict[str, list[str]]
    untested: list[str]  # workflows that no case runs

    @property
    def has_failed(self) -> bool:
        has_errors = any(e.severity == "error" for file in self.files for e in file.errors)
        return has_errors or any(each.result.status != "passed" for each in self.played)


def read_suite(project: Project, pulled: CheckedFolder) -> list[CaseFile]:
    """Return every file of cases. One that is unreadable or misplaced has only its error."""
    texts, misplaced = find_case_files(project.folder)
    shown, files = project.files.shown, []

    @cache
    def pin(name: str) -> Definitions:
        return pulled.pin(pulled.name_for(name))

    for path, entry in texts.items():
        if isinstance(entry, FileError):
            file = CaseFile(shown(path), None, None, [], [])
            SourceLocation(file.errors, file.path, line=entry.line).error(entry.code, entry.message)
        else:
            file = read_cases(entry, shown(path), pin)
        files.append(file)
    for path, place in misplaced.items():
        files.append(file := CaseFile(shown(path), None, None, [], []))
        fix = "merge it into" if place in texts else "move it to"
        message = f"has cases, which are not read under this name or here; {fix} {shown(place)}"
        SourceLocation(file.errors, file.path).error(DiagnosticCode.MISPLACED_FILE, message)
    return files


def check_suite(project: Project, pulled: CheckedFolder) -> list[Diagnostic]:
    """Return what `baton check` says of the cases."""
    found: list[Diagnostic] = []
    texts = {project.files.shown(p): t for p, t in find_case_files(project.folder)[0].items()}
    for file in read_suite(project, pulled):
        if file.definitions is None and file.workflow in pulled.workflows:
            continue  # the workflow's own errors say it
        # Before there were cases, a script could keep its data in this folder.
        is_data = file.path in texts and not has_key(texts[file.path], "workflow|cases|expect")
        if is_data:
            message = "has no cases, so `baton test` fails on it; add them, or move the file"
            SourceLocation(found, file.path).warn(DiagnosticCode.MISPLACED_FILE, message)
        else:
            found += file.diagnostics
    return found


def choose(
    project: Project, pulled: CheckedFolder, files: list[CaseFile], names: Sequence[str]
) -> list[CaseFile]:
    """Return the files that are named, or whose workflow is. With no name, return all."""
    if not files:
        raise BatonError(Code.INVALID_USAGE, f"There are no cases. {_how_to_add(project)}")
    chosen: set[str] = set()
    for name in names:
        path = os.path.realpath(name)
        own = {f.path for f in files if os.path.realpath(project.root / f.path) == path}
        if not own:
            flow = pulled.name_for(name)
            own = {f.path for f in files if f.workflow == flow}
            own = own or {f.path for f in files if name in (Path(f.path).name, Path(f.path).stem)}
            if not own:
                raise _no_cases(project, pulled, files, flow)
            # A file that is too broken to name its workflow may be this one's.
            own |= {f.path for f in files if f.workflow not in pulled.workflows}
        chosen |= own
    return [file for file in files if file.path in chosen or not names]


def run_suite(
    files: list[CaseFile], words: Sequence[str], workflows: Sequence[str] = ()
) -> SuiteResult:
    """Play the cases whose names hold one of `words`, or all. `workflows` should all have cases."""
    coverage, played = Coverage(), []
    for file in files:
        for case in file.cases:
            if words and not any(word.casefold() in case.name.casefold() for word in words):
                continue
            assert file.definitions
            result = run_case(case, file.definitions)
            if result.run:
                coverage.add(result.run)
            played.append(Played(file, case, result._replace(run=None)))
    if words and not played and not any(file.errors for file in files):
        names = [case.name for file in files for case in file.cases]
        message = f'No case has "{words[0]}" in its name{suggest(words[0], names)}'
        raise BatonError(Code.INVALID_USAGE, message)
    tested = [file.definitions for file in files if file.definitions]
    named = {file.workflow for file in files} | {n for each in tested for n in each.workflows}
    untested = [name for name in workflows if name not in named]
    return SuiteResult(files, played, {} if words else coverage.unreached(tested), untested)


def _no_cases(
    project: Project, pulled: CheckedFolder, files: list[CaseFile], name: str
) -> BatonError:
    if name in pulled.workflows:
        errors = [str(e) for f in files if f.workflow not in pulled.workflows for e in f.errors]
        message = f'The workflow "{name}" has no cases. {_how_to_add(project)}'
        return BatonError(Code.INVALID_USAGE, "\n".join([message, *errors]))
    hint = suggest(name, [*pulled.workflows, *(file.path for file in files)])
    message = f'"{name}" is neither a workflow nor a file in {project.files.shown(FOLDER)}{hint}'
    return BatonError(Code.WORKFLOW_NOT_FOUND, message)


def _how_to_add(project: Project) -> str:
    place = project.files.shown(f"{FOLDER}/NAME.yaml")
    return f"Put them in {place}, or make one from a run with `baton test --from RUN`."
