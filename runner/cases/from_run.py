"""`baton test --from`: write a case from a stored run, and prove it on that run's own workflow."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from runner.cases.assumptions import AssumptionFinder, codes_in
from runner.cases.case import read_cases
from runner.cases.case_files import FOLDER
from runner.cases.case_text import as_yaml, written_assumptions
from runner.cases.expectations import read_expectation
from runner.cases.facts import Fact, facts_of
from runner.cases.past_run import PastRun
from runner.cases.player import Player
from runner.cases.recorder import Recorder, declared_part
from runner.cases.results import compare
from runner.cases.step_types import Types
from runner.cases.step_values import CaseScope
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.diagnostics import SourceLocation
from runner.language.event import EVENT, NO_EVENT, complete
from runner.language.folder import MAX_FILE_BYTES, read_file
from runner.language.values import Json
from runner.project.project import Project
from runner.secrets.masker import Masker

_MAX_TEXT = 1000  # characters that are kept of a diff, a log or an answer


class _Draft(NamedTuple):
    text: str
    left_out: list[str]  # what the run did, and the case does not


class _Unfit(Exception):
    """The case does not end as the run did. The argument says why."""


def case_from_run(lines: Sequence[str], masker: Masker) -> tuple[str, list[str]]:
    """Return the text of a file with one case that passes, and notes for the user."""
    past, causes = PastRun(lines), list[str]()
    notes = ["The case has each retried step do at once what it did in the end."]
    versions = [(past, notes if past.first_retry else [])]
    if past.first_retry:
        note = "The case goes up to the first retry, after which the run did what no new run could."
        versions.append((PastRun(lines[: past.first_retry]), [note]))
    for version, notes in versions:
        drafts = []
        for draft in _drafts(version, masker.for_logs, causes):
            drafts.append(draft)
            if not draft.left_out:
                break
        if drafts:
            text, left_out = min(drafts, key=lambda each: len(each.left_out))
            why = "It leaves out what depended on timing or on a retry"
            return text, notes + [f"{why}: {'; '.join(left_out[:5])}."] * bool(left_out)
    message = f"No case ends as run {past.run.id} did, so nothing was written. {causes[0]}"
    raise BatonError(Code.INVALID_STATE, message)


def _drafts(past: PastRun, masker: Masker, causes: list[str]) -> Iterator[_Draft]:
    """Yield cases that pass, the simplest first. Add to `causes` why others do not."""
    run = past.run
    event = _event_of(run)
    for keeps_order in (False, True):
        recorder = Recorder(past, keeps_order=keeps_order)
        Player(run.definitions, run.header["inputs"], event, recorder.assume).play_case()
        inputs = run.root.flow.inputs
        given = {
            "inputs": {k: declared_part(v, inputs[k]) for k, v in run.header["inputs"].items()},
            "event": event and _without_nulls(event),
            "assume": written_assumptions(recorder.given, run.definitions),
        }
        # Mask before shortening, which could leave the start of a secret.
        whole = masker.json({key: value for key, value in given.items() if value})
        short = _shortened(whole)
        for case in [short] if short == whole else [short, whole]:
            try:
                yield _draft(past, case, masker)
            except _Unfit as error:
                causes.append(str(error))


def _draft(past: PastRun, given: dict[str, Json], masker: Masker) -> _Draft:
    def text_with(expect: list[str]) -> str:
        case = {"name": f"as run {past.run.id} went", **given, "expect": expect}
        text = as_yaml({"workflow": past.run.definitions.name, "cases": [case]})
        if len(text.encode()) > MAX_FILE_BYTES:
            raise _Unfit("Its inputs and outputs are past the limit of 2 MiB for a file of cases.")
        if secret := masker.find(text.encode()):
            raise _Unfit(f"It would hold the secret {secret}.")
        return text

    status, *facts = facts_of(past)
    holds = _judge(text_with([status.expect]), past.run)
    if not holds(status.expect):
        raise _Unfit(f"With the same results of its steps, {status.expect} is false.")
    kept, left_out = [status.expect], []
    for fact in facts:
        if true := next(filter(holds, _forms(fact, masker)), None):
            kept.append(true)
        elif not fact.is_optional:
            left_out.append(fact.expect)
    return _Draft(text_with(kept), left_out)


def _forms(fact: Fact, masker: Masker) -> Iterator[str]:
    return (each for each in (fact.expect, fact.weaker) if each and not masker.find_in(each))


def _judge(text: str, run: Run) -> Callable[[str], bool]:
    """Play the case as it is written, and return a function that tests an expectation on it."""
    file = read_cases(text, "the case", lambda _: run.definitions)
    if file.diagnostics:
        raise _Unfit(f"{file.diagnostics[0].field}: {file.diagnostics[0].message}.")
    [case] = file.cases
    try:
        finder = AssumptionFinder(case.assume)
        player = Player(run.definitions, case.inputs, case.event, finder.take)
    except BatonError as error:
        raise _Unfit(error.message) from None
    if problems := player.play_case():
        raise _Unfit(problems[0])
    scope, types = CaseScope(player), Types(run.definitions, codes_in(case.assume))

    def holds(source: str) -> bool:
        expectation = read_expectation(SourceLocation([], "", source), types)
        return expectation is not None and compare(expectation, scope) is None

    return holds


def _event_of(run: Run) -> Json:
    if "event" in run.header:
        return complete(declared_part(run.header["event"], EVENT), EVENT)
    is_read = any(flow.event_paths for flow in run.definitions.workflows.values())
    return NO_EVENT if is_read else None


def _without_nulls(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _shortened(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _shortened(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return f"{value[:_MAX_TEXT]}…" if isinstance(value, str) and len(value) > _MAX_TEXT else value


def save_case(project: Project, run: Run, text: str) -> str:
    """Write the case to a new file, unless one has that text. Return its path in Baton's folder."""
    folder = project.folder / FOLDER
    if folder.is_symlink() or folder.is_file():
        message = f"{project.files.shown(FOLDER)} is a file or a symlink. Move it away."
        raise BatonError(Code.INVALID_STATE, message)
    folder.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        name = f"{run.definitions.name}-{run.id}{f'-{number}' * (number > 1)}.yaml"
        try:
            with (folder / name).open("xb") as file:
                file.write(text.encode())
        except FileExistsError:
            if read_file(folder / name) != text:
                continue
        break
    return f"{FOLDER}/{name}"
