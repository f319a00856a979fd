"""Find the thread that a `post` step writes to."""

import re

from providers.job import Thread
from runner.engine.node import Node
from runner.engine.scope import NodeScope
from runner.engine.waits import wait_of
from runner.errors import BatonError, Code
from runner.language.definition import PostAction
from runner.language.expressions import Expression
from runner.language.templates import Template, ValueTemplate
from runner.language.values import Json, to_text
from runner.posting.context import Posting
from runner.posting.trust import Trust
from runner.posting.values import PostValues, refused
from runner.posting.waits import feedback_wait, thread_watched, waits_before
from runner.project.forge_client import thread_of
from runner.reading.step import THREAD_NUMBER, find_thread


async def find_target(posting: Posting, trust: Trust, given: Json, values: PostValues) -> Thread:
    """Return the step's thread. `given` is its `to` by the history, which may be forged."""
    action, event = posting.node.step.action, thread_of(posting.run)
    assert isinstance(action, PostAction)
    needs_pr = bool(values.review or values.replies)
    # A wait's number is null on a loop's first pass, and if it had nothing to watch.
    if action.to and (to_text(given) or not _reads_a_wait(posting, action.to)):
        thread: Thread | None = await _named(posting, trust, action.to, given, needs_pr)
    elif wait := _wait_to_follow(posting, values, event):
        if not (thread := await trust.watched_thread(wait)):
            raise refused(f"The forge does not confirm what {wait.title} watched. Start a new run.")
    else:
        thread = event
    if not thread:
        raise refused(
            "No issue or pull request started this run, so there is nowhere to post. Give the "
            "step `to`, or skip it with `if: event.thread`."
        )
    if needs_pr and thread.kind != "request":
        raise refused(
            f"`review` and `replies` need a pull request, and {thread.number} is an issue. Skip "
            "the step with `if: event.pr`."
        )
    return thread


def _wait_to_follow(posting: Posting, values: PostValues, event: Thread | None) -> Node | None:
    """Return the wait whose thread a step with no `to` posts to, in place of the event's."""
    waits = waits_before(posting.run, posting.node)
    if values.review or values.replies:
        if event and event.kind == "request":
            return None
    elif event:
        is_only_a_comment = not (values.labels or values.close)
        return feedback_wait(posting.run, posting.node) if is_only_a_comment else None
    return next(iter(waits), None)


def _reads_a_wait(posting: Posting, to: ValueTemplate) -> bool:
    """Whether `to` names a wait, even one that has had no pass yet."""
    names = _steps_read(to)
    scopes = (each for each in posting.node.lineage() if each.workflow)
    return any(wait_of(s.children[n]) for s in scopes for n in names if n in s.children)


def _steps_read(to: ValueTemplate) -> list[str]:
    placeholders = to.tree.placeholders if isinstance(to.tree, Template) else ()
    return sorted({name for each in placeholders for name in each.expression.steps_read})


async def _named(
    posting: Posting, trust: Trust, to: ValueTemplate, given: Json, needs_pr: bool
) -> Thread:
    if not (written := re.fullmatch(THREAD_NUMBER, to_text(given).strip())):
        raise refused(
            '`to` is not a number, as in 12, "#12" or "!12". Correct what gives it, or skip the '
            "step with `if`."
        )
    derived, kind = await trust.derive(posting.node, lambda e: (to.render(e), _kind(to, e)))
    if derived != given:
        raise refused(
            f"`to` is {written[0]} by another job's word, and this job cannot confirm that. Take "
            "it from `event`, `inputs` or a `read` that still finds it, and start a new run."
        )
    sign, number, event = written[1], int(written[2]), thread_of(posting.run)
    for wait in filter(None, map(NodeScope(posting.run, posting.node).resolve, _steps_read(to))):
        if not sign and (watched := thread_watched(wait)) and watched.number == number:
            return watched
    if not sign and kind in ("issue", "pr"):
        return Thread("issue" if kind == "issue" else "request", number)
    if not sign and not needs_pr and event and event.number == number:
        return event
    try:
        return await find_thread(posting.forge, f"{sign or '!' * needs_pr}{number}")
    except BatonError as error:
        raise BatonError(Code.POST_FAILED, error.message, cause=error) from error


def _kind(to: ValueTemplate, scope: NodeScope) -> Json:
    """For `{{ x.number }}`, return the kind of `x`: on some forges, two threads share a number."""
    parts = to.tree.parts if isinstance(to.tree, Template) else []
    if len(parts) != 1 or isinstance(parts[0], str):
        return None
    source = parts[0].expression.source
    if found := re.fullmatch(r"steps\.([\w-]+)\.outputs\.number", source):
        action = (node := scope.resolve(found[1])) and node.step.action
        if isinstance(action, PostAction) and "issue" in action.posts:
            return "issue"
    if not (found := re.fullmatch(r"([\w.\[\]-]+)\.number", source)):
        return None
    return Expression(f"{found[1]}.kind").evaluate(scope)
