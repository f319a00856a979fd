"""The parts of teamai's format that Baton refuses, each with its reason and the nearest thing."""

import re

from runner.language.diagnostics import DiagnosticCode, SourceLocation

_ROLE = (
    "Baton has no roles: every worktree gets the same assets and the base's agent settings; "
    "give the prompt an `agent`, whose file sets its instructions, model and tools"
)
_PRIVATE = (
    "Baton cannot keep that promise, since a handoff carries outputs and sessions to the next "
    "job; set BATON_STATE_KEY to encrypt them"
)
_WORKSPACE_MAPS = {
    "confined": "no step is limited to one folder; use `workspace: read-only` with "
    "`requires: {isolation: sandbox, network: false, strict: true}`",
    "clone": "every worktree is of this repository, at the run's base; use `workspace: new`, and "
    "check out that commit before you start the run",
    "team": "there is no team repository beside this one; run the workflow in that repository, "
    "with `workspace: new` and `deliver: pr`",
}
_PUBLISH = (
    "Baton has no team data branches to publish to; use `deliver: pr` or `deliver: push`, or a "
    "`post` step for a report"
)
# By field, with its step left out, and by value.
_SCORING = {
    ("scorers.batch", "true"): "each scorer has a judge, a budget and a cost of its own; remove "
    "this, and to save tokens, lower `samplingRate` or merge the rubrics",
    ("scorers.start", "workflow"): "a label never steers a run; remove this, or to branch on a "
    "review, add a prompt with an `output`",
    ("sessions", "true"): "Baton judges only the steps of its runs; remove this",
    ("stages", "ci"): "Baton does not wait for a pull request's CI to give a label; remove it, "
    "and run the same tests in `check`",
}
GENERATED = (
    "Baton runs no generated workflows, since an agent that writes one could ask for any secret; "
    "let the step output a list, and run a fixed workflow over it with `for_each`"
)


def _scoring_message(location: SourceLocation) -> str | None:
    field = re.sub(r"^.*\.(?=scorers\.)|\[\d+\]$", "", location.field)
    is_there = field.startswith("scorers.") or location.file.endswith(".md")
    return _SCORING.get((field, str(location.value).lower())) if is_there else None


def report_unsupported(location: SourceLocation) -> bool:
    """Report a key or value that was rejected, if it is one of these. Return whether it was."""
    key, value = location.field.rpartition(".")[2], location.value
    holder = location.field.removesuffix(key).removesuffix(".")
    is_in_step = holder.endswith("]")
    if key == "role" and (is_in_step or holder == "defaults"):
        message = _ROLE
    elif location.field == "private":
        message = _PRIVATE
    elif key == "workspace" and isinstance(value, dict) and value.keys() & _WORKSPACE_MAPS.keys():
        name = next(each for each in value if each in _WORKSPACE_MAPS)
        message = f"Baton has no `{name}` workspace: {_WORKSPACE_MAPS[name]}"
    elif key == "deliver" and value == "publish":
        message = _PUBLISH
    elif scoring := _scoring_message(location):
        message = scoring
    else:
        return False
    location.error(DiagnosticCode.UNSUPPORTED, message)
    return True
