"""Finds, parses and checks the files under `scorers/`."""

import re
from collections.abc import Collection
from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, BeforeValidator, with_config
from typing_extensions import TypedDict

from runner.language import fields, shapes
from runner.language.actions import model_of
from runner.language.agent_files import LEADING_COMMENTS
from runner.language.definition import Aliases, Budget, Label, Scorer
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import WorkflowDraft
from runner.language.fields import Closed
from runner.language.folder import ALIASES, Folder
from runner.language.layout import SCORER, SCORER_VARIABLES, holder_of
from runner.language.models import resolve
from runner.language.scorer_keys import Off
from runner.language.validation import check_globs, validate_map
from runner.language.values import Scalar
from runner.language.workflow_folder import digest

SAMPLING_RATE, SECONDS = 25.0, 600.0
RUN_BUDGET = Budget(tokens=3_000_000)
MAX_LABELS, MAX_LABEL_LENGTH, MAX_SCORE = 20, 64, 10**9
_SETTINGS = "scorers/scoring.yaml"  # teamai's
_TEMPLATE = r"\{\{\s*(inputs|steps|item|event|with|run)\b"
_START = "start the file with a line of ---, then `labels` and `passingScore`, and another ---"


def _number(value: Any) -> float:
    number: Any = value.value if isinstance(value, Scalar) else None
    if type(number) not in (int, float) or abs(number) > MAX_SCORE:
        raise ValueError("must be a number, as in 1 or 0.5, with no quotes, unit or separators")
    return float(number)


def _percent(number: float) -> float:
    if not 0 <= number <= 100:
        raise ValueError("must be a percentage, from 0 to 100")
    return number


def _label_value(text: str) -> str:
    if len(text) > MAX_LABEL_LENGTH:
        raise ValueError(f"is past the limit of {MAX_LABEL_LENGTH} characters; shorten it")
    if text in ("string", "number", "boolean"):
        raise ValueError(f'"{text}" is the name of a type; choose another word')
    return str(text)


_Number = Annotated[float, BeforeValidator(_number)]
_Isolation: Any = fields.one_of("sandbox", "worktree")
_Stage: Any = fields.one_of("check", "protected")


class _Label(Closed):
    value: Annotated[fields.Word, AfterValidator(_label_value)]
    score: _Number
    description: NotRequired[fields.Text]


class _Check(Closed):
    run: fields.Text
    protect: NotRequired[list[fields.Glob]]


_CheckOrCommand: Any = fields.shorthand(fields.Text, lambda run: {"run": run}, _Check)


@with_config(shapes.requiring("labels", "passingScore"))
class ScorerFile(TypedDict, total=False):
    labels: list[_Label]
    passingScore: _Number
    samplingRate: Annotated[_Number, AfterValidator(_percent)]
    tool: fields.Name
    model: shapes.ModelChoice
    isolation: _Isolation
    check: _CheckOrCommand
    stages: list[_Stage]
    budget: shapes.Budget
    runBudget: shapes.Budget
    timeout: fields.Duration
    sessions: Off


def scorer_paths(folder: Folder) -> dict[str, list[str]]:
    """Return each scorer's files by name. More than one is an error."""
    paths: dict[str, list[str]] = {}
    for path in sorted(each for each in folder.files if each.startswith("scorers/")):
        holder, file = holder_of(path, folder.files), path.rpartition("/")[2]
        if holder and path == f"{holder}/{SCORER}":
            paths.setdefault(holder.rpartition("/")[2], []).append(path)
        elif not holder and file.endswith(".md") and file.lower() != "readme.md":
            paths.setdefault(file.removesuffix(".md"), []).append(path)
    return paths


def read_scorers(
    folder: Folder, names: Collection[str], found: list[Diagnostic]
) -> dict[str, Scorer]:
    """Return those of the named scorers that exist and are valid."""
    paths = scorer_paths(folder)
    read = (_read(folder, name, paths[name], found) for name in sorted(names) if name in paths)
    return {scorer.name: scorer for scorer, _ in filter(None, read)}


def check_names(folder: Folder, draft: WorkflowDraft, found: list[Diagnostic]) -> None:
    """Report each scorer that a step names, and that has no file."""
    paths = scorer_paths(folder)
    for each, _ in draft.all_steps():
        location = each.location._replace(found=found).at("scorers")
        for name in (name for name in each.step.scorers if name not in paths):
            hint = f"create {folder.shown(f'scorers/{name}.md')}"
            for path in (f"scorers/{name}/{SCORER}", *_misnamed(folder, name)):
                at, entry = folder.find(path)
                if entry is not None and not isinstance(entry, str):
                    hint = f"{folder.shown(at)} {entry.message}"
                elif path in folder.unread or path in folder.files:
                    hint = f"{folder.shown(path)} is not read under that name; {hint}"
            message = f'there is no scorer "{name}"{location.suggest(name, paths, hint)}'
            location.error(DiagnosticCode.MISSING_SCORER, message)


def check_scorers(
    folder: Folder,
    names: Collection[str] | None,
    tools: Collection[str],
    aliases: Aliases,
    found: list[Diagnostic],
) -> None:
    """Check the named scorers or, with None, everything under `scorers/`."""
    for name, paths in scorer_paths(folder).items():
        if (names is None or name in names) and (read := _read(folder, name, paths, found)):
            _check_judge(*read, tools, aliases)
    if names is None and _SETTINGS in folder.unread:
        message = "is not read: a scorer's own file has all its settings; move them there"
        SourceLocation(found, folder.shown(_SETTINGS)).error(DiagnosticCode.UNSUPPORTED, message)


def _misnamed(folder: Folder, name: str) -> list[str]:
    pattern = re.compile(rf"(?i)scorers/{re.escape(name)}(/scorer)?(\.\w+)*")
    return [path for path in (*folder.files, *folder.unread) if pattern.fullmatch(path)][:1]


def _read(
    folder: Folder, name: str, paths: list[str], found: list[Diagnostic]
) -> tuple[Scorer, SourceLocation] | None:
    (path, *duplicates), errors_before = paths, _count_errors(found)
    for duplicate in duplicates:
        message = f"has the same name as {folder.shown(path)}; rename or remove one of the two"
        SourceLocation(found, folder.shown(duplicate)).error(DiagnosticCode.DUPLICATE_FILE, message)
    holder = holder_of(path, folder.files)
    own = folder.inside(holder) if holder else [path]
    files = {each: text for each in own if (text := folder.text(each, found)) is not None}
    if path not in files or not (parts := _split(folder, path, files[path], found)):
        return None
    keys, body = parts
    given = validate_map(ScorerFile, keys)
    _check_labels(given, keys)
    _check_stages(given, keys)
    _check_rubric(body, name, in_folder=bool(holder))
    if _count_errors(found) > errors_before:
        return None
    check = given.get("check", {})
    prefix = f"{holder}/" if holder else path
    scorer = Scorer(
        name=name,
        version=digest({each.removeprefix(prefix): files[each] for each in files})[:12],
        files=files,
        folder=holder,
        rubric=body.value.strip(),
        labels=tuple(Label(**each) for each in given["labels"]),
        passing_score=given["passingScore"],
        sampling_rate=given.get("samplingRate", SAMPLING_RATE),
        tool=given.get("tool"),
        model=model_of(given),
        isolation=given.get("isolation", "sandbox"),
        check=check.get("run"),
        protect=tuple(check.get("protect", ())),
        minds_protected="protected" in given.get("stages", ["protected"]),
        budget=Budget(**given["budget"]) if "budget" in given else None,
        run_budget=Budget(**given["runBudget"]) if "runBudget" in given else RUN_BUDGET,
        timeout=given.get("timeout", SECONDS),
    )
    return scorer, keys


def _count_errors(found: list[Diagnostic]) -> int:
    return sum(each.severity == "error" for each in found)


def _split(
    folder: Folder, path: str, text: str, found: list[Diagnostic]
) -> tuple[SourceLocation, SourceLocation] | None:
    """Return the front matter and the rubric."""
    file = SourceLocation(found, folder.shown(path))
    if not (opening := re.match(rf"(?ms){LEADING_COMMENTS}\s*^---[ \t]*\n", text)):
        file.error(DiagnosticCode.MISSING_KEY, f"has no front matter; {_START}")
        return None
    head, *body = re.split(r"(?m)^---[ \t]*$", text[opening.end() :], maxsplit=1)
    if not body:
        message = "the front matter is never closed; add a line of --- after it"
        file.error(DiagnosticCode.YAML_SYNTAX, message)
        return None
    line = opening[0].count("\n") + 1
    if not (keys := folder.parse_yaml(path, head, found, line)):
        return None
    if not isinstance(keys.value, dict):
        keys.error(DiagnosticCode.INVALID_VALUE, f"the front matter is not a map; {_START}")
        return None
    return keys, file._replace(value=body[0], line=line + head.count("\n"))


def _check_labels(given: dict[str, Any], keys: SourceLocation) -> None:
    if "labels" not in given:
        return
    labels, location, seen = given["labels"], keys.at("labels"), set()
    if not 2 <= len(labels) <= MAX_LABELS:
        message = f"must list 2 to {MAX_LABELS} labels, as in {{value: good, score: 1}}"
        location.error(DiagnosticCode.INVALID_VALUE, message)
        return
    for index, value in enumerate(each["value"] for each in labels):
        if value in seen:
            message = f'"{value}" is an earlier label too; rename one'
            location.at(index).at("value").error(DiagnosticCode.INVALID_VALUE, message)
        seen.add(value)
    low, *_, high = sorted(each["score"] for each in labels)
    if low == high:
        message = "all have the same score; one must pass, and one must not"
        location.error(DiagnosticCode.INVALID_VALUE, message)
    elif not low < given.get("passingScore", high) <= high:
        which = "no" if given["passingScore"] > high else "every"
        message = f"lets {which} label pass; make it more than {low:g}, and at most {high:g}"
        keys.at("passingScore").error(DiagnosticCode.INVALID_VALUE, message)


def _check_stages(given: dict[str, Any], keys: SourceLocation) -> None:
    if check := given.get("check"):
        check_globs(check.get("protect", ()), keys.at("check"), "protect")
        if re.search(_TEMPLATE, check["run"]):
            message = "takes no template; write the command itself"
            keys.at("check").error(DiagnosticCode.INVALID_TEMPLATE, message)
    if "stages" in given and ("check" in given["stages"]) != ("check" in keys.value):
        message = "lists check, but the scorer has no `check`; add one, or remove that stage"
        if "check" in keys.value:
            message = "leaves out check, so `check` would never run; list it, or remove `check`"
        keys.at("stages").error(DiagnosticCode.INVALID_VALUE, message)


def _check_rubric(body: SourceLocation, name: str, *, in_folder: bool) -> None:
    def where(pattern: str) -> SourceLocation | None:
        match = re.search(pattern, body.value)
        return match and body._replace(line=body.line + body.value.count("\n", 0, match.start()))

    if not body.value.strip():
        message = "has no rubric; after the front matter, tell the judge what to look for"
        body.error(DiagnosticCode.MISSING_KEY, message)
    if not in_folder and (location := where(rf"\$\{{?({'|'.join(SCORER_VARIABLES)})\b")):
        message = f"names the scorer's folder, and has none; move it to scorers/{name}/{SCORER}"
        location.error(DiagnosticCode.INVALID_VALUE, message)
    if location := where(_TEMPLATE):
        message = "a rubric takes no template; the judge is given the step's prompt and outputs"
        location.warn(DiagnosticCode.UNFILLED_BRACES, message)


def _check_judge(
    scorer: Scorer, keys: SourceLocation, tools: Collection[str], aliases: Aliases
) -> None:
    """Only Baton's own driver judges, so an unknown tool cannot be an external driver's."""
    tool, model = scorer.tool, scorer.model
    if tool and tool not in tools:
        message = f'there is no tool "{tool}"{keys.suggest(tool, tools)}'
        keys.at("tool").error(DiagnosticCode.INVALID_VALUE, message)
    elif tool and model and not resolve(model, aliases, tool):
        message = f'the alias "{model}" has no model for {tool}; add one in {ALIASES}'
        keys.at("model").error(DiagnosticCode.MISSING_MODEL, message)
    if "{{" in str(model or ""):
        message = "takes no template; write the model's name, or an alias"
        keys.at("model").error(DiagnosticCode.INVALID_TEMPLATE, message)
