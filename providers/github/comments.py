"""Fetch and read comments, wherever they are: in the conversation, in a review, or on a line."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from providers.github import api, queries
from providers.github.payloads import GHOST, author, dig, optional_time
from providers.job import Thread
from providers.threads import ThreadComment
from providers.times import unix_time
from providers.triggers import CommentRef


class PostedComment(NamedTuple):
    node_id: str
    author: str
    body: str
    posted: str  # In ISO 8601.
    edited: float | None
    hidden: bool


def comment_path(client: api.GitHubApi, thread: Thread, ref: CommentRef) -> str:
    folder = {
        "conversation": "issues/comments",
        "review": f"pulls/{thread.number}/reviews",
        "review_comment": "pulls/comments",
    }[ref.place]
    return f"{client.root}/{folder}/{ref.id}"


def fetch_comment(client: api.GitHubApi, thread: Thread, ref: CommentRef) -> PostedComment | None:
    """Return the comment, or None if it is not published in this thread."""
    permission = api.READ_COMMENTS[thread.kind]
    data = client.find(permission, comment_path(client, thread, ref)) or {}
    home = data.get("issue_url") or data.get("pull_request_url") or ""
    posted = data.get("submitted_at") or data.get("created_at")
    if not (posted and home.endswith(f"/{thread.number}")):
        return None
    # A review has no `updated_at`, and submitting one changes that of its comments.
    state = client.graphql(permission, queries.COMMENT_STATE, id=data["node_id"])["node"]
    edited, body = optional_time(state["lastEditedAt"]), data.get("body") or ""
    return PostedComment(data["node_id"], author(data), body, posted, edited, state["isMinimized"])


def is_shown(node: Any) -> bool:
    return not node["isMinimized"] and node.get("state") != "PENDING"


def shown_comments(nodes: Iterable[Any]) -> Iterator[ThreadComment]:
    for node in filter(is_shown, nodes):
        login = dig(node, "author", "login") or GHOST
        if dig(node, "author", "__typename") == "Bot":  # Only REST adds the suffix.
            login = login.removesuffix("[bot]") + "[bot]"
        # Nobody could see a review's text before it was submitted.
        submitted = node.get("submittedAt") or dig(node, "pullRequestReview", "submittedAt")
        created = max(unix_time(node["createdAt"]), optional_time(submitted) or 0)
        edited = optional_time(node["lastEditedAt"])
        comment_id = int(node["fullDatabaseId"])
        yield ThreadComment(comment_id, login, node["body"], node["url"], created, edited)
