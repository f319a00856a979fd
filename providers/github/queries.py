"""The GraphQL documents, for what REST lacks: edit times, hidden comments and review threads."""

from collections.abc import Iterable

from providers.github.api import OPTIONAL

_TEXT = "fullDatabaseId author { __typename login } body url createdAt lastEditedAt isMinimized"
_PAGE = "pageInfo { hasNextPage endCursor }"
_INLINE = f"{_PAGE} nodes {{ {_TEXT} state pullRequestReview {{ state submittedAt }} }}"
_REVIEW = f"{_TEXT} state submittedAt"
_FIELDS = {"issue": "issue", "request": "pullRequest"}


def _of_thread(name: str, kind: str, fields: str) -> str:
    cursor = ", $after: String" if "$after" in fields else ""
    return f"""query {name}($owner: String!, $name: String!, $number: Int!{cursor}) {{
      repository(owner: $owner, name: $name) {{
        thread: {_FIELDS[kind]}(number: $number) {{ {fields} }}
      }}
    }}"""


_RENAMES = """renames: timelineItems(itemTypes: [RENAMED_TITLE_EVENT], last: 1) {
  nodes { ... on RenamedTitleEvent { createdAt } }
}"""
EDITS = {kind: _of_thread("Edits", kind, f"lastEditedAt {_RENAMES}") for kind in _FIELDS}

_COMMENTS = f"page: comments(first: 100, after: $after) {{ {_PAGE} nodes {{ {_TEXT} }} }}"
COMMENTS = {kind: _of_thread("Comments", kind, _COMMENTS) for kind in _FIELDS}

REVIEWS = _of_thread(
    "Reviews",
    "request",
    f"page: reviews(first: 100, after: $after) {{ {_PAGE} nodes {{ {_REVIEW} }} }}",
)
REVIEW_THREADS = _of_thread(
    "ReviewThreads",
    "request",
    f"""page: reviewThreads(first: 100, after: $after) {{
      {_PAGE}
      nodes {{
        id path line diffSide subjectType isResolved isOutdated comments(first: 30) {{ {_INLINE} }}
      }}
    }}""",
)
REPLIES = f"""query Replies($id: ID!, $after: String) {{
  thread: node(id: $id) {{
    ... on PullRequestReviewThread {{ page: comments(first: 100, after: $after) {{ {_INLINE} }} }}
  }}
}}"""
COMMENT_STATE = """query CommentState($id: ID!) {
  node(id: $id) { ... on Comment { lastEditedAt } ... on Minimizable { isMinimized } }
}"""
RESOLVE = """mutation Resolve($id: ID!) {
  resolveReviewThread(input: { threadId: $id }) { clientMutationId }
}"""
REACT = """mutation React($id: ID!) {
  addReaction(input: { subjectId: $id, content: EYES }) { clientMutationId }
}"""


def states(numbers: Iterable[int]) -> str:
    """No list can be filtered by number, so each pull request is a field of its own."""
    fields = (f"{OPTIONAL}{n}: pullRequest(number: {n}) {{ number state }}" for n in numbers)
    return f"""query States($owner: String!, $name: String!) {{
      repository(owner: $owner, name: $name) {{ {" ".join(fields)} }}
    }}"""
