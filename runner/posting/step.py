"""The `post` step: check every key, count what is new against `max_posts`, and only then write."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from runner.engine import bookkeeping
from runner.posting.comments import plan_comment, plan_replies
from runner.posting.context import PlannedWrite, Posting
from runner.posting.issues import plan_issue
from runner.posting.labels import plan_close, plan_labels
from runner.posting.review import plan_review
from runner.posting.target import find_target
from runner.posting.trust import Trust
from runner.posting.values import read_values, refused
from runner.store.database import Store


async def post(
    posting: Posting,
    spec: Mapping[str, Any],
    store: Store,
    trust: Trust,
    before_writing: Callable[[], Awaitable[None]],
) -> dict[str, Any]:
    """Post a lease's `post`, and return the step's outputs. `before_writing` saves the history."""
    values, number = read_values(spec), None
    planned = [await plan_issue(posting, values.issue)] if values.issue else []
    if values.needs_thread:
        thread = await find_target(posting, trust, spec["to"], values)
        info, number = await posting.call(lambda api: api.reader.info(thread)), thread.number
        if values.review:
            commit = await trust.reviewed_commit(posting.node, thread)
            planned.append(await plan_review(posting, thread, commit, values.review))
        if values.comment:
            planned.append(await plan_comment(posting, thread, values.comment))
        if values.replies:
            planned.append(await plan_replies(posting, number, values.replies))
        if values.labels:
            planned.append(await plan_labels(posting, info, values.labels))
        if values.close:
            planned.append(plan_close(posting, info, values.close))
    _count(posting, store, trust, planned)
    await before_writing()
    results = [await each.write() for each in planned]
    first = next((each for each in results if each.url), None)
    return {"url": first and first.url, "number": (first and first.number) or number}


def _count(posting: Posting, store: Store, trust: Trust, planned: list[PlannedWrite]) -> None:
    """Record the new posts before they exist, so that a killed job's still count."""
    names, limit = {name for each in planned for name in each.new}, posting.run.root.flow.max_posts
    names -= {name for each in planned for name in each.free}
    if names and (total := len(trust.post_names() | names)) > limit:
        raise refused(
            f"The run would make {total} new comments, reviews and issues, and `max_posts` is "
            f"{limit}. Raise it in {posting.workflow}, or post less."
        )
    with store.change("post") as run:
        bookkeeping.record_posts(run, posting.node.key, names)
