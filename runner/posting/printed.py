"""Describe a `post` step in words, for a local run that does not send it."""

from collections.abc import Iterator, Mapping
from typing import Any

from providers.provider import GENERIC
from runner.engine.node import Node
from runner.engine.repeats import earlier_effect
from runner.engine.run import Run
from runner.language.values import to_text
from runner.posting.context import BODY_BYTES, masked_body
from runner.posting.findings import listed_text
from runner.posting.labels import allowed
from runner.posting.values import Parts, PostValues, read_values
from runner.project.forge_client import thread_of
from runner.secrets.masker import Masker


def printed_post(run: Run, node: Node, masker: Masker, spec: Mapping[str, Any]) -> str:
    """Raise `post_refused` for a value of the wrong shape, as sending it would."""
    values, event = read_values(spec), thread_of(run)
    if not any(values):
        return "There is nothing to post."
    to = to_text(spec["to"]) or (event and event.number)
    where = f" on {to}" if to and values.needs_thread else ""
    why = "without --post"
    if effect := earlier_effect(run, node, "post"):
        command = f"baton rerun {run.id} --post --repeat '{node.step_path}'"
        why = f"since run {effect['run']} has posted. To send it too, run `{command}`"
    return "\n\n".join(
        filter(None, [f"Not sent, {why}. It would post{where}:", *_keys(values, masker)])
    )


def _keys(values: PostValues, masker: Masker) -> Iterator[str]:
    def body(parts: Parts) -> str:
        return masked_body(GENERIC, masker, parts)

    if issue := values.issue:
        labels = f" ({', '.join(issue.labels)})" if issue.labels else ""
        yield from (f"An issue: {issue.title}{labels}", body(issue.body))
    if review := values.review:
        yield from (
            f"A review{' that requests changes' * review.request_changes}:",
            body(review.body),
        )
        yield from (listed_text(GENERIC, masker, e, BODY_BYTES) for e in review.findings or ())
    if values.comment:
        yield from ("A comment:", body(values.comment.body))
    for reply in values.replies:
        yield f"A reply to thread {reply.thread}{', which resolves it' * reply.resolve}:"
        yield body(reply.body)
    if post := values.labels:
        add, remove = allowed(post.add, post.allow), allowed(post.remove, post.allow)
        refused = [name for name in (*post.add, *post.remove) if name not in {*add, *remove}]
        for what, names in (("to add", add), ("to remove", remove), ("not allowed", refused)):
            yield f"Labels {what}: {', '.join(names)}" if names else ""
    if values.close:
        yield f"Close it as {values.close}."
