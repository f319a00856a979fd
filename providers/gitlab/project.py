"""What the reader, the writer and the triggers share: a project's paths, threads and notes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from providers.errors import ForgeErrorKind, ProviderError
from providers.gitlab import api
from providers.job import Revision, Thread
from providers.records import State
from providers.threads import ThreadComment, ThreadInfo
from providers.times import unix_time

LISTS = {"issue": "issues", "request": "merge_requests"}
READ = {"issue": api.READ_ISSUES, "request": api.READ_PULL_REQUESTS}
ENDED = ("success", "failed", "canceled", "skipped", "manual")  # Of a pipeline or a job.

_DEVELOPER = 30
# A merge request is locked while it is being merged.
_STATES: dict[str, State] = {"opened": "open", "merged": "merged", "locked": "merged"}
_LAST_EDITOR = "query($id: NoteID!) { note(id: $id) { lastEditedBy { id } } }"
_NOTES = """query($path: ID!, $iid: String!, $after: String) {
  project(fullPath: $path) {
    thread: %s(iid: $iid) {
      notes(filter: %s, first: 100, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes { %s }
      }
    }
  }
}"""
_REQUEST_STATES = """query($path: ID!, $iids: [String!]) {
  project(fullPath: $path) { mergeRequests(iids: $iids, first: 100) { nodes { iid state } } }
}"""


class SystemNote(NamedTuple):
    """GitLab's own record of a change to a thread. Nobody can edit or delete one."""

    id: int
    action: str
    body: str
    author: str
    at: float


class GitLabProject:
    def __init__(self, client: api.GitLabApi) -> None:
        self.api = client
        self.root = f"/projects/{quote(client.repository.path, safe='')}"

    @cached_property
    def account(self) -> Any:
        return self.api.get(api.READ_ACCOUNTS, "/user")

    @property
    def login(self) -> str:
        return str(self.account["username"])

    def path(self, thread: Thread) -> str:
        return f"{self.root}/{LISTS[thread.kind]}/{thread.number}"

    def pipeline_path(self, pipeline: str) -> str:
        return f"{self.root}/pipelines/{quote(pipeline, safe='')}"

    def thread(self, thread: Thread) -> Any:
        """Fetch a thread. Raise NOT_FOUND unless it is here, and is not confidential."""
        data = self.api.find(READ[thread.kind], self.path(thread))
        if data is None:
            self.api.get(READ[thread.kind], self.root)  # Raises if the token cannot see it.
            cause, hint = "does not exist, or was deleted", "Check its number."
        elif data.get("confidential"):
            cause, hint = "is confidential", "Baton never reads those. Use an ordinary issue."
        elif data.get("moved_to_id"):
            cause, hint = "was moved to another project", "Start the run in that project."
        else:
            return data
        name = "Issue #" if thread.kind == "issue" else "Merge request !"
        reason = f"{name}{thread.number} of {self.api.repository.path} {cause}"
        raise ProviderError(reason, hint, 404, ForgeErrorKind.NOT_FOUND)

    def comment(self, thread: Thread, note: Any, edited: float | None = None) -> ThreadComment:
        page = f"{self.api.repository.url}/-/{LISTS[thread.kind]}/{thread.number}"
        return ThreadComment(
            id=note["id"],
            author=note["author"]["username"],
            body=note["body"],
            url=f"{page}#note_{note['id']}",
            created=unix_time(note["created_at"]),
            edited=edited,
        )

    def version(self, number: int, commit: str) -> Any:
        """Return the merge request's newest diff with this head, or None."""
        path = f"{self.path(Thread('request', number))}/versions"
        versions = self.api.each(api.READ_PULL_REQUESTS, path)
        return next((each for each in versions if each["head_commit_sha"] == commit), None)

    def merges(self, commit: str, head: str) -> bool:
        """Return whether `commit` is the test merge of `head`, as in a merged results pipeline."""
        data = self.api.find(api.READ_PUSHES, f"{self.root}/repository/commits/{commit}")
        return bool(data) and head in data["parent_ids"][1:]

    def merge_request_states(self, numbers: Sequence[int]) -> dict[int, State]:
        """Ask about at most 100. REST would send each one's whole description too."""
        path, iids = self.api.repository.path, [str(number) for number in numbers]
        data = self.api.graphql(api.READ_PULL_REQUESTS, _REQUEST_STATES, path=path, iids=iids)
        if not (found := (data["project"] or {}).get("mergeRequests")):
            reason = f"Could not read merge requests: GitLab does not show those of {path}"
            raise ProviderError(reason, api.READ_PULL_REQUESTS.hint, 404, ForgeErrorKind.NOT_FOUND)
        return {int(each["iid"]): state_of(each) for each in found["nodes"] if each}

    def was_edited(self, note_id: int) -> bool:
        data = self.api.graphql(api.READ_COMMENTS, _LAST_EDITOR, id=f"gid://gitlab/Note/{note_id}")
        return not data["note"] or bool(data["note"]["lastEditedBy"])

    def edit_times(self, thread: Thread) -> dict[int, float | None]:
        """Map each comment's id to when its text last changed, which REST does not report."""
        notes = self._notes(thread, "ONLY_COMMENTS", "id lastEditedAt lastEditedBy { id }")
        # Without an editor, lastEditedAt may just repeat updated_at.
        return {
            _id(note): unix_time(note["lastEditedAt"]) if note["lastEditedBy"] else None
            for note in notes
        }

    def system_notes(self, thread: Thread) -> list[SystemNote]:
        """List a thread's changes, oldest first. Only GraphQL says what kind each one is."""
        fields = "id body createdAt author { username } systemNoteMetadata { action }"
        return sorted(
            SystemNote(
                id=_id(note),
                action=note["systemNoteMetadata"]["action"],
                body=note["body"],
                author=(note["author"] or {}).get("username", ""),
                at=unix_time(note["createdAt"]),
            )
            for note in self._notes(thread, "ONLY_ACTIVITY", fields)
            if note["systemNoteMetadata"]
        )

    def _notes(self, thread: Thread, only: str, fields: str) -> Iterator[Any]:
        query = _NOTES % ("issue" if thread.kind == "issue" else "mergeRequest", only, fields)
        where, after = {"path": self.api.repository.path, "iid": str(thread.number)}, None
        while True:
            data = self.api.graphql(api.READ_COMMENTS, query, after=after, **where)
            if not (found := (data["project"] or {}).get("thread")):
                reason = f"Could not read comments: GitLab does not show number {thread.number}"
                raise ProviderError(reason, api.READ_COMMENTS.hint, 404, ForgeErrorKind.NOT_FOUND)
            yield from filter(None, found["notes"]["nodes"])
            if not found["notes"]["pageInfo"]["hasNextPage"]:
                return
            after = found["notes"]["pageInfo"]["endCursor"]


def thread_info(thread: Thread, data: Any) -> ThreadInfo:
    return ThreadInfo(
        thread=thread,
        title=data["title"],
        body=data["description"] or "",
        author=data["author"]["username"],
        labels=tuple(data["labels"]),
        url=data["web_url"],
        state=state_of(data),
        created=unix_time(data["created_at"]),
        updated=unix_time(data["updated_at"]),
    )


def state_of(thread: Any) -> State:
    return _STATES.get(thread["state"], "closed")


def head_of(mr: Any) -> Revision:
    return Revision(mr["source_branch"], mr["sha"], fork=is_fork(mr))


def is_fork(mr: Any) -> bool:
    return bool(mr["source_project_id"] != mr["target_project_id"])


def is_public_comment(note: Any) -> bool:
    """Return False for a system note or an internal one, which GitLab used to call confidential."""
    return not (note["system"] or note.get("internal") or note.get("confidential"))


def is_writer(member: Any) -> bool:
    is_active = member["state"] == member.get("membership_state", "active") == "active"
    return bool(is_active and member["access_level"] >= _DEVELOPER)


def _id(note: Any) -> int:
    return int(note["id"].rpartition("/")[2])


def members_only(details: Any, *, logs: bool) -> str:
    """Name what a run may read, and fewer people can see than the project's repository."""
    if "private" in (details.get("visibility", "private"), details.get("repository_access_level")):
        return ""
    features = {"issues": "issues", "merge requests": "merge_requests"}
    hidden = [n for n, key in features.items() if details.get(f"{key}_access_level") == "private"]
    is_private = details.get("builds_access_level") == "private"
    if logs and (is_private or details.get("public_jobs") is False):
        hidden.append("failed jobs' logs")
    return " and ".join(hidden)
