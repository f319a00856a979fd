"""The types of `event` and of the outputs of `read`, `post` and `wait`. Any field may be null."""

from collections.abc import Container

from runner.language.types import BOOLEAN, NUMBER, STRING, Type
from runner.language.values import Json

KINDS = ("comment", "label", "issue", "pull_request", "checks_failed", "push", "schedule", "manual")
CONDITIONS = ("checks_passed", "checks_failed", "feedback", "conflict")


def _words(*words: str) -> Type:
    return Type("words", words)


def _map(**fields: Type) -> Type:
    return Type("map", fields={name: each._replace(nullable=True) for name, each in fields.items()})


def _list(element: Type) -> Type:
    return Type("list", element=element)


_COMMENTS = _list(_map(author=STRING, body=STRING, writer=BOOLEAN))

ITEM = _map(
    number=NUMBER,
    kind=_words("issue", "pr"),
    title=STRING,
    body=STRING,
    author=STRING,
    labels=_list(STRING),
    url=STRING,
    state=_words("open", "closed", "merged"),
)
THREAD = _map(**ITEM.fields, comments=_COMMENTS)
PR = _map(
    head=STRING,
    base=STRING,
    commit=STRING,
    fork=BOOLEAN,
    own=BOOLEAN,
    files=_list(STRING),
    diff=STRING,
    since=STRING,
    new_diff=STRING,
    threads=_list(
        _map(id=STRING, path=STRING, line=NUMBER, resolved=BOOLEAN, own=BOOLEAN, comments=_COMMENTS)
    ),
)
EVENT = _map(
    kind=_words(*KINDS),
    actor=STRING,
    text=STRING,
    thread=THREAD,
    pr=PR,
    failures=_list(_map(name=STRING, url=STRING, log=STRING)),
)

THREAD_OUTPUTS = _map(thread=THREAD, pr=PR)
LIST_OUTPUTS = _map(items=_list(ITEM))
POST_OUTPUTS = _map(url=STRING, number=NUMBER)
WAIT_OUTPUTS = _map(
    reason=_words(*CONDITIONS, "merged", "closed", "expired", "nothing"),
    number=NUMBER,
    failures=EVENT.fields["failures"],
    threads=PR.fields["threads"],
    comments=_COMMENTS,
)


def reads_last_look(paths: Container[tuple[str | int, ...]]) -> bool:
    """Only by name: a prompt with the whole of `event.pr` must not get its diff twice."""
    return ("pr", "since") in paths or ("pr", "new_diff") in paths


def complete(value: Json, type: Type) -> Json:
    """Return the value with null for each field of the type that it lacks."""
    if type.kind == "map" and isinstance(value, dict):
        return value | {name: complete(value.get(name), each) for name, each in type.fields.items()}
    if type.element and isinstance(value, list):
        return [complete(each, type.element) for each in value]
    return value


NO_EVENT: Json = complete({"kind": "manual"}, EVENT)
