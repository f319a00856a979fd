"""The keys of `read` and `post`, and how to compile them."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NotRequired

from runner.language import fields
from runner.language.definition import PostAction, ReadAction
from runner.language.diagnostics import DiagnosticCode, SourceLocation, listed
from runner.language.draft import StepDraft
from runner.language.fields import AnyText, Closed, Flag, Text
from runner.language.templates import Template, ValueTemplate
from runner.language.types import BOOLEAN, JSON, NUMBER, STRING, Type
from runner.language.values import Json, Scalar

if TYPE_CHECKING:
    from runner.language.compiler import StepCompiler


def _list_or_text(element: Any) -> Any:
    """Return a type that accepts a list, or a text such as a template that gives one."""
    return fields.text_or(list[element])


_Texts: Any = _list_or_text(Text)
_CloseReason: Any = fields.one_of("completed", "not_planned", "duplicate")


class ListFilters(Closed, total=False):
    state: Text
    labels: _Texts
    since: Text
    search: Text
    limit: Text


class Read(Closed, total=False):
    thread: Text
    issues: ListFilters
    pulls: ListFilters


class PostComment(Closed):
    body: Text
    update: NotRequired[Flag]


class PostFinding(Closed):
    path: Text
    line: Text
    body: Text
    end_line: NotRequired[Text]
    suggestion: NotRequired[AnyText]


class PostReply(Closed):
    thread: Text
    body: Text
    resolve: NotRequired[Text]


_Comment: Any = fields.text_or(PostComment)
_Findings: Any = _list_or_text(PostFinding)
_Replies: Any = _list_or_text(PostReply)


class PostReview(Closed, total=False):
    body: Text
    comments: _Findings
    request_changes: Text


class PostLabels(Closed, total=False):
    add: _Texts
    remove: _Texts
    allow: _Texts


class PostIssue(Closed):
    title: Text
    body: NotRequired[Text]
    labels: NotRequired[_Texts]
    key: NotRequired[Text]


class Post(Closed, total=False):
    comment: _Comment
    review: PostReview
    replies: _Replies
    labels: PostLabels
    issue: PostIssue
    close: _CloseReason
    to: Text


def _map(optional: Collection[str] = (), **types: Type) -> Type:
    own = {name: each._replace(nullable=name in optional) for name, each in types.items()}
    return Type("map", fields=own)


_LABELS = Type("list", element=STRING)
_FINDING = _map(
    ("end_line", "suggestion"),
    path=STRING,
    line=NUMBER,
    body=STRING,
    end_line=NUMBER,
    suggestion=STRING,
)
POST_TYPES = {
    "comment": _map(body=STRING, update=BOOLEAN),
    "review": _map(body=STRING, comments=Type("list", element=_FINDING), request_changes=BOOLEAN),
    "replies": Type("list", element=_map(["resolve"], thread=STRING, body=STRING, resolve=BOOLEAN)),
    "labels": _map(add=_LABELS, remove=_LABELS, allow=_LABELS),
    "issue": _map(title=STRING, body=STRING, labels=_LABELS, key=STRING),
    "close": STRING,
}
LIST_STATES = {"issues": ("open", "closed", "all"), "pulls": ("open", "closed", "merged", "all")}


def compile_read(step: StepCompiler) -> ReadAction | None:
    location = step.location.at("read")
    if len(step.given["read"]) != 1:
        message = f"takes exactly one of {listed(Read.__annotations__)}"
        location.error(DiagnosticCode.INVALID_ACTION, message)
        return None
    [what] = step.given["read"]
    if what == "thread":
        return ReadAction(what, _thread_number(step, location.at(what)))
    state = Type("words", LIST_STATES[what])
    filters = _map(state=state, labels=_LABELS, since=STRING, search=STRING, limit=NUMBER)
    return ReadAction(what, step.typed_value(location.at(what), filters))


def compile_post(step: StepCompiler) -> PostAction | None:
    location, posts = step.location.at("post"), {}
    for key, type in POST_TYPES.items():
        if key == "comment" and isinstance(location.at(key).value, str):
            posts[key] = ValueTemplate(
                {"body": step.template(location.value[key], location.at(key))}
            )
        elif key in location.value:
            posts[key] = step.typed_value(location.at(key), type)
    if not posts:
        location.error(DiagnosticCode.INVALID_ACTION, f"posts nothing; add {listed(POST_TYPES)}")
    to = _thread_number(step, location.at("to")) if "to" in location.value else None
    return PostAction(posts, to)


def _thread_number(step: StepCompiler, location: SourceLocation) -> ValueTemplate:
    """Compile a number. `#N` and `!N` also say the kind, for a forge that counts each apart."""
    value = step.typed_value(location, JSON)
    template = value.tree if isinstance(value.tree, Template) else None
    digits = location.value.removeprefix("#").removeprefix("!")
    is_number = digits.isascii() and digits.isdecimal() and digits.strip("0")
    if not (is_number or (template and (template.placeholders or template.errors))):
        message = "must be the number of an issue or pull request, or a template that gives one"
        location.error(DiagnosticCode.INVALID_VALUE, message)
    return value


def check_post(draft: StepDraft) -> None:
    action, location = draft.step.action, draft.location.at("post")
    if not isinstance(action, PostAction):
        return
    for key, needed in {"labels": ("add", "remove"), "review": ("body", "comments")}.items():
        if key in action.posts and location.value[key].keys().isdisjoint(needed):
            message = f"posts nothing; give it `{needed[0]}` or `{needed[1]}`"
            location.at(key).error(DiagnosticCode.MISSING_KEY, message)
    if action.to and action.posts.keys() == {"issue"}:
        message = "has no effect, since `issue` makes a thread of its own; remove it"
        location.at("to").error(DiagnosticCode.MISPLACED_KEY, message)
    if "labels" in action.posts:
        _check_labels(action.posts["labels"].tree, location.at("labels"))
    if "issue" in action.posts and _has_template(action.posts["issue"].tree.get("labels")):
        message = "takes no template; to choose labels, add a step with `labels` and `allow`"
        location.at("issue").at("labels").error(DiagnosticCode.INVALID_TEMPLATE, message)


def _check_labels(tree: dict[str, Json], location: SourceLocation) -> None:
    if _has_template(tree.get("allow")):
        message = "takes no template, since it limits what a template may give; list the labels"
        location.at("allow").error(DiagnosticCode.INVALID_TEMPLATE, message)
    elif "allow" not in tree and any(map(_has_template, tree.values())):
        message = (
            'is required when a label is a template; list labels or globs, as in [bug, "area/*"]'
        )
        location.at("allow").error(DiagnosticCode.MISSING_KEY, message)


def _has_template(tree: Json) -> bool:
    if isinstance(tree, list):
        return any(map(_has_template, tree))
    return not isinstance(tree, Scalar) and bool(tree and tree.placeholders)
