"""Pick the comments and reviews that may ask for something, from their GraphQL nodes."""

from collections.abc import Iterable, Iterator
from typing import Any

from providers.comment_command import parse_command
from providers.github.comments import shown_comments
from providers.github.events import Place
from providers.github.payloads import dig
from providers.threads import Feedback
from providers.triggers import CommentRef


def in_conversation(comments: Iterable[Any]) -> Iterator[Feedback]:
    for node in comments:
        yield from _feedback(node, "conversation", asks=False)


def in_reviews(reviews: Iterable[Any]) -> Iterator[Feedback]:
    """A reviewer's approval withdraws their earlier requests for changes."""
    approvers = set()
    submitted = (each for each in reviews if each["submittedAt"] and each["state"] != "DISMISSED")
    for node in sorted(submitted, key=lambda each: each["submittedAt"])[::-1]:
        login = dig(node, "author", "login")
        asks = node["state"] == "CHANGES_REQUESTED" and login not in approvers
        if node["state"] == "APPROVED":
            approvers.add(login)
        yield from _feedback(node, "review", asks=asks)


def in_review_thread(thread: Any, comments: Iterable[Any]) -> Iterator[Feedback]:
    for node in comments:
        if (state := dig(node, "pullRequestReview", "state")) != "DISMISSED":
            asks = not thread["isResolved"] and state != "APPROVED"
            yield from _feedback(node, "review_comment", asks=asks, thread=thread["id"])


def _feedback(
    node: Any, place: Place, *, asks: bool, thread: str | None = None
) -> Iterator[Feedback]:
    for each in shown_comments([node]):
        if asks or parse_command(each.id, each.body):
            edited = (each.edited or 0) > each.created  # A draft's edits do not count.
            ref = CommentRef(each.id, place)
            yield Feedback(ref, each.author, each.body, each.created, edited, asks, thread)
