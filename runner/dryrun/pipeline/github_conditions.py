"""Works out on which events a GitHub `if` could hold, without knowing the events' data."""

import re

_COMMENTS = ("issue_comment", "pull_request_review_comment", "discussion_comment", "commit_comment")
_REQUESTS = (
    *("pull_request", "pull_request_target"),
    *("pull_request_review", "pull_request_review_comment"),
)
# The events whose payload has each field.
_FIELDS = {
    "comment": _COMMENTS,
    "issue": ("issues", "issue_comment"),
    "label": ("issues", "pull_request", "pull_request_target", "discussion", "label"),
    "pull_request": _REQUESTS,
    "review": ("pull_request_review",),
    "workflow_run": ("workflow_run",),
}
_TOKEN = r"'(?>[^']|'')*+'|&&|\|\||[=!<>]=|[\w.*-]+|\S"
_FIELD = r"github\.event\.(\w+)[\w.*-]*"
_TEXT = r"'[^']+'"
# These are false if the field is missing.
_NEEDS_FIELD = (
    _FIELD,
    rf"{_FIELD} == {_TEXT}",
    rf"(?:startswith|endswith|contains) \( {_FIELD} , {_TEXT} \)",
)
_YES, _NO, _MAYBE = "true", "false", "unknown"


def may_hold(condition: str, event: str) -> bool:
    """Return False only if the condition fails for every event of this name."""
    text = re.sub(r"\$\{\{|\}\}", " ", condition).lower()
    groups: list[list[str]] = [[]]
    for token in re.findall(_TOKEN, text):
        if token == "(":
            groups.append([])
        elif token == ")" and groups[1:]:
            inner, outer = groups.pop(), groups[-1]
            is_call = outer and outer[-1].isidentifier()
            flat = f"{outer.pop()} ( {' '.join(inner)} )" if is_call else ""
            outer.append(_test(flat, event) if is_call else _value(inner, event))
        else:
            groups[-1].append(token)
    return not event or _value(groups[0], event) != _NO


def _value(tokens: list[str], event: str) -> str:
    alternatives: list[list[list[str]]] = [[[]]]
    for token in tokens:
        if token == "||":
            alternatives.append([[]])
        elif token == "&&":
            alternatives[-1].append([])
        else:
            alternatives[-1][-1].append(token)
    results = set()
    for terms in alternatives:
        values = {_test(" ".join(term), event) for term in terms}
        results.add(_NO if _NO in values else _YES if values == {_YES} else _MAYBE)
    return _YES if _YES in results else _NO if results == {_NO} else _MAYBE


def _test(term: str, event: str) -> str:
    if term in (_YES, _NO):
        return term
    if re.fullmatch(r"! \S+", term):
        return {_YES: _NO, _NO: _YES}.get(_test(term[2:], event), _MAYBE)
    term = re.sub(rf"^({_TEXT}) ([=!]=) (\S+)$", r"\3 \2 \1", term)
    if named := re.fullmatch(r"github\.event_name ([=!])= '(\w+)'", term):
        return _YES if (named[2] == event) == (named[1] == "=") else _NO
    for pattern in _NEEDS_FIELD:
        if (found := re.fullmatch(pattern, term)) and event not in _FIELDS.get(found[1], [event]):
            return _MAYBE if event == "workflow_call" else _NO  # It has its caller's event.
    return _MAYBE
