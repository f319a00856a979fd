"""What both fake forges hold, and the helpers with which a test fills it.

Times are Unix times. `kind` is "issue" or "request". `labels` has the names that exist, and
`secrets` maps names to values. Set `origin` to a bare repository, and pull requests' heads and
diffs come from it. A fork's head is its `commit`, or whatever a test pushes to `head_ref(request)`.
"""

import itertools
import os
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

NO_COMMIT = "c" * 40


@dataclass
class Account:
    id: int
    role: str  # "write", "read" or "none"
    bot: bool = False


@dataclass
class Token:
    login: str
    permissions: dict


@dataclass(kw_only=True)
class _Thread:
    body: str = ""
    author: str = "writer"
    labels: list = field(default_factory=list)
    open: bool = True
    close_reason: str | None = None
    locked: bool = False
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    title_edited: float | None = None
    body_edited: float | None = None
    gone: str = ""  # "deleted", or "moved" for an issue


@dataclass
class Issue(_Thread):
    kind = "issue"

    number: int
    title: str = "A problem"
    confidential: bool = False  # Only on GitLab.


@dataclass
class Request(_Thread):
    """A pull request, or a merge request on GitLab."""

    kind = "request"

    number: int
    branch: str
    target: str = "main"
    title: str = "A change"
    draft: bool = False
    fork: bool = False
    merged: bool = False
    commit: str = NO_COMMIT
    reviewers: list = field(default_factory=list)
    heads: list = field(default_factory=list)  # Each commit that was its head on origin, in order.


@dataclass
class Comment:
    id: int
    kind: str
    number: int
    author: str
    body: str
    edits: int = 0  # It was last edited this many seconds after it was posted.
    system: bool = False
    posted: float = field(default_factory=time.time)
    hidden: bool = False  # Minimized on GitHub, internal on GitLab.
    review: int | None = None  # The review that an inline comment came with.


@dataclass
class Review(Comment):
    """A review's body. Its inline comments are in `review_threads`."""

    state: str = "commented"  # or "changes_requested", "approved", "pending", "dismissed"
    commit: str = NO_COMMIT


@dataclass
class ReviewThread:
    id: int
    number: int
    path: str
    line: int | None  # The last line, on the new side. None if it is outdated.
    comments: list
    start_line: int | None = None  # Only for a range.
    resolved: bool = False
    commit: str = NO_COMMIT


@dataclass(frozen=True)
class Reaction:
    comment: int
    author: str
    name: str = "eyes"


@dataclass
class LabelEvent:
    id: int
    kind: str
    number: int
    label: str
    actor: str
    at: float = field(default_factory=time.time)


@dataclass
class PipelineJob:
    id: int
    name: str
    status: str = "failed"  # As for a pipeline.
    log: str = ""  # Plain lines. The fake adds its runner's timestamps or section markers.
    step: str = "Run tests"
    allow_failure: bool = False
    retried: bool = False


@dataclass
class Pipeline:
    id: int
    name: str = "CI"
    # Or "pending" (queued), "running", "success", "canceled", "skipped", "timed_out", or "manual"
    # (it waits for a person's approval).
    status: str = "failed"
    branch: str = "main"
    commit: str = NO_COMMIT
    number: int | None = None  # The pull request that it tests.
    fork: bool = False
    actor: str = "writer"
    attempt: int = 1
    jobs: list = field(default_factory=list)
    created: float = field(default_factory=time.time)
    file: str = "ci.yml"  # Its workflow file on GitHub.
    event: str = ""  # What started it, in the forge's word, if not a push or its pull request.


@dataclass
class StartedPipeline:
    """A pipeline that was started through the API."""

    id: int
    workflow: str  # The file's name on GitHub. Empty on GitLab.
    ref: str
    inputs: dict
    actor: str


@dataclass
class Artifact:
    id: int
    name: str
    pipeline: int
    data: bytes
    fork: bool = False
    expired: bool = False


class ForgeState:
    head_refs: str  # The ref of a pull request's head, with {} for its number.

    def __init__(self):
        self.accounts = {"writer": Account(1, "write"), "reader": Account(2, "read")}
        self.accounts |= {"stranger": Account(3, "none"), "robot": Account(4, "write", bot=True)}
        self.tokens, self.secrets, self.project_settings = {}, {}, {}
        self.issues, self.requests, self.comments, self.artifacts = [], [], [], []
        self.labels, self.label_events, self.reactions = [], [], []
        self.request_reviews, self.review_threads = [], []
        self.pipelines, self.started_pipelines = [], []
        self.pipelines_created = {}  # Times by id, for the pipelines that a test lists.
        self.origin, self.default_branch, self.issues_enabled = None, "main", True
        self.has_branch = lambda name: not self.origin or self.tip(name) is not None
        self._refs = {}  # Those of origin, as of the last call.
        self._ids, self._numbers = itertools.count(1000), itertools.count(101)

    def add_account(self, login, role="none", bot=False):
        self.accounts[login] = Account(next(self._ids), role, bot)

    def add_issue(self, title="A problem", number=None, **fields):
        self.issues.append(Issue(number or next(self._numbers), title, **fields))
        return self.issues[-1]

    def add_request(self, branch, number=None, **fields):
        self.requests.append(Request(number or next(self._numbers), branch, **fields))
        self.sync_heads()
        return self.requests[-1]

    def add_comment(self, number, author, body, kind="issue", **fields):
        self.comments.append(Comment(next(self._ids), kind, number, author, body, **fields))
        return self.comments[-1]

    def add_review(self, request, actor, state="commented", body="", comments=(), **fields):
        """Submit a review. Each of `comments` is (path, line, body), and starts a thread."""
        self.sync_heads()
        fields = {"state": state, "commit": request.commit} | fields
        review = Review(next(self._ids), "request", request.number, actor, body, **fields)
        self.request_reviews.append(review)
        for path, line, text in comments:
            place = {"path": path, "line": line, "commit": review.commit}
            [first] = self.add_review_thread(request.number, actor, text, **place).comments
            first.review, first.posted = review.id, review.posted
        return review

    def add_review_thread(self, number, author, body, path="a.py", line=1, **fields):
        self.review_threads.append(ReviewThread(next(self._ids), number, path, line, [], **fields))
        self.add_reply(self.review_threads[-1], author, body)
        return self.review_threads[-1]

    def add_reply(self, thread, author, body, **fields):
        reply = Comment(next(self._ids), "request", thread.number, author, body, **fields)
        thread.comments.append(reply)
        return reply

    def add_label(self, thread, label, actor="writer"):
        """Label an issue or pull request, and create the label if it is new, as both forges do."""
        for names in self.labels, thread.labels:
            if label not in names:
                names.append(label)
        event = LabelEvent(next(self._ids), thread.kind, thread.number, label, actor)
        thread.updated = event.at
        self.label_events.append(event)
        return event

    def add_pipeline(self, name="CI", jobs=None, request=None, id=None, **fields):
        """`jobs` maps names to logs. They have the pipeline's `status`, by default "failed"."""
        self.sync_heads()
        if request:
            head = {"branch": request.branch, "commit": request.commit, "fork": request.fork}
            fields = head | {"number": request.number} | fields
        elif self.origin:
            fields = {"commit": self.tip(fields.get("branch", self.default_branch))} | fields
        self.pipelines.append(pipeline := Pipeline(id or next(self._ids), name, **fields))
        for job, log in (jobs or {}).items():
            self.add_job(pipeline, job, log=log, status=pipeline.status)
        return pipeline

    def add_job(self, pipeline, name, **fields):
        pipeline.jobs.append(PipelineJob(next(self._ids), name, **fields))
        return pipeline.jobs[-1]

    def edit(self, thread, at=None, **texts):
        """Change a `title` or `body`, as a person would."""
        thread.updated = at or time.time()
        for name, text in texts.items():
            if getattr(thread, name) != text:
                setattr(thread, name, text)
                setattr(thread, f"{name}_edited", thread.updated)

    def merge(self, request):
        """Merge a pull request into its target, with a merge commit if there is an origin."""
        self.sync_heads()
        if self.origin:
            target = self.tip(request.target)
            tree = self.git("merge-tree", "--write-tree", target, request.commit)
            assert tree, f"{request.branch} conflicts with {request.target}"
            merged = self.git(
                *("-c", "user.name=Forge", "-c", "user.email=forge@example.com", "commit-tree"),
                *(tree, "-p", target, "-p", request.commit, "-m", f"Merge {request.branch}"),
            )
            self.git("update-ref", f"refs/heads/{request.target}", merged, target)
        request.merged = True
        self.close(request)

    def close(self, thread):
        self.sync_heads()
        thread.open, thread.updated = False, time.time()

    def delete(self, thread):
        thread.open, thread.gone = False, "deleted"

    def event_for(self, kind, subject, **options):
        """Return the name and payload of the webhook that the forge would send.

        kind              subject                    options
        "comment"         a Comment
        "review"          a Review
        "review_comment"  a ReviewThread's Comment
        "label"           what `add_label` returned
        "issue"           an Issue                   action: "opened", "closed" or "deleted"; actor
        "pull_request"    a Request                  action: "opened", "updated", "ready",
                                                     "reopened", "closed" or "merged"; actor
        "checks_failed"   a Pipeline
        "checks"          a Pipeline, in any state
        """
        raise NotImplementedError

    def head_ref(self, request):
        return self.head_refs.format(request.number)

    def git(self, *args):
        """Run git in `origin`. Return its output, or None if it fails."""
        command = ["git", "--git-dir", str(self.origin), "-c", "core.quotePath=false", *args]
        done = subprocess.run(command, capture_output=True, check=False)
        return None if done.returncode else done.stdout.decode(errors="replace").rstrip("\n")

    def tip(self, branch):
        return self.git("rev-parse", "--verify", "-q", f"refs/heads/{branch}")

    def sync_heads(self):
        """Move each open pull request to its branch's tip on origin. Each API call does this."""
        if not (self.origin and self.requests):
            return
        refs = self._refs = self._list_refs()
        for request in self.requests:
            ref = self.head_ref(request)
            if not request.fork and (request.open or not request.heads):
                request.commit = refs.get(f"refs/heads/{request.branch}", request.commit)
            elif request.commit in (NO_COMMIT, *request.heads[-1:]):
                request.commit = refs.get(ref, request.commit)
            if request.commit != NO_COMMIT and request.heads[-1:] != [request.commit]:
                request.updated = time.time() if request.heads else request.updated
                request.heads.append(request.commit)
                self.git("update-ref", ref, request.commit)

    def _list_refs(self):
        """Return origin's refs. Where each is a file, reading them is cheaper than starting git."""
        origin = str(self.origin)
        if not Path(origin, "refs/heads").is_dir() or Path(origin, "packed-refs").exists():
            listed = self.git("for-each-ref", "--format=%(refname) %(objectname)") or ""
            return dict(line.split() for line in listed.splitlines())
        refs = {}
        for folder, _, names in os.walk(f"{origin}/refs"):
            for path in (f"{folder}/{name}" for name in names if not name.endswith(".lock")):
                with suppress(FileNotFoundError):  # A push has just deleted it.
                    refs[path.removeprefix(f"{origin}/")] = Path(path).read_text().strip()
        return refs

    def merge_base(self, request, commit=None):
        target = f"refs/heads/{request.target}"
        return self.git("merge-base", target, commit or request.commit) if self.origin else None

    def hunks(self, request, commit=None):
        """Map each changed file to its hunks, each {new line: old line, or None if added}."""
        commit, files, hunk = commit or request.commit, {}, None
        diff = self.git("diff", "-M", "-U3", self.merge_base(request, commit) or commit, commit)
        for line in (diff or "").split("\n"):
            if line.startswith("diff --git "):
                hunk = None
            elif hunk is None and line.startswith("+++ "):
                hunks = files.setdefault(line[6:].rstrip("\t"), [])
            elif found := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
                old, new = map(int, found.groups())
                hunks.append(hunk := {})
            elif hunk is not None and line[:1] in (" ", "+", "-"):
                if line[0] != "-":
                    hunk[new] = old if line[0] == " " else None
                old, new = old + (line[0] != "+"), new + (line[0] != "-")
        return files
