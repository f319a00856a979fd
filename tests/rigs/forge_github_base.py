"""What the fake GitHub's routes share: who may do what, and the shapes of its objects."""

from tests.rigs.forge_server import Account, FakeForge, RefusedError, timestamp
from tests.rigs.forge_state import NO_COMMIT

REPO = "/repos/{owner}/{repo}"
JOB_ACCOUNT = "github-actions[bot]"
NO_PERMISSION = "Resource not accessible by integration"
PERMISSIONS = {"issue": "issues", "request": "pull-requests"}
CONCLUSIONS = {"failed": "failure", "canceled": "cancelled", "manual": "action_required"}
UNFINISHED = {"pending": "queued", "running": "in_progress", "waiting": "waiting"}


class GitHubBase(FakeForge):
    """The author "ghost" stands for a deleted account."""

    api_path = "/api/v3"
    head_refs = "refs/pull/{}/head"

    def _allow(self, call, repo=None, permission=None, write=None):
        """Return the caller's login. Of a tuple of permissions, any one is enough."""
        token = self.tokens.get(call.headers.get("authorization", "").partition(" ")[2])
        if token is None:
            raise RefusedError(401, "Bad credentials")
        if repo and "/".join(repo) != self.path:
            raise RefusedError(404, "Not Found")
        is_write = call.verb != "GET" if write is None else write
        enough = ("write",) if is_write else ("read", "write")
        names = (permission,) if isinstance(permission, str) else permission
        if names and not any(token.permissions.get(name) in enough for name in names):
            raise RefusedError(403, NO_PERMISSION)
        return token.login

    def _kind(self, number):
        return "request" if any(r.number == number for r in self.requests) else "issue"

    def _thread(self, number):
        return self._one(self.requests + self.issues, number=number)

    def _allow_thread(self, call, repo, number):
        login = self._allow(call, repo, PERMISSIONS[self._kind(number)])
        if self._kind(number) == "issue":
            gone = next((issue.gone for issue in self.issues if issue.number == number), "")
            if gone == "moved":
                rest = call.path.partition("/issues/")[2]
                error = RefusedError(301, "Moved Permanently")
                error.reply.headers["Location"] = f"{self.api_url}/repositories/2/issues/{rest}"
                raise error
            if gone:
                raise RefusedError(410, "This issue was deleted")
            self._need_issues()
        return login

    def _need_issues(self):
        if not self.issues_enabled:
            raise RefusedError(410, "Issues are disabled for this repo")

    def _need_unlocked(self, number, login):
        is_locked = any(t.locked for t in self.requests + self.issues if t.number == number)
        if is_locked and self._account(login).role != "write":
            raise RefusedError(403, "Unable to create comment because issue is locked.")

    def _has_push_access(self, login):
        return login.endswith("[bot]") or self._account(login).role == "write"

    def _need_push_access(self, login):
        if not self._has_push_access(login):
            raise RefusedError(403, "Must have push access to the repository")

    def _label_name(self, name):
        return next((each for each in self.labels if each.lower() == name.lower()), name)

    @staticmethod
    def _filtered(call, threads):
        """Apply the `state`, `sort` and `direction` of a list."""
        state, key = call.query.get("state", "open"), call.query.get("sort", "created")
        found = [t for t in threads if state in ("all", "open" if t.open else "closed")]
        found.sort(key=lambda thread: getattr(thread, key))
        return found if call.query.get("direction") == "asc" else found[::-1]

    def _account(self, login):
        return self.accounts.get(login) or Account(99, "none", login.endswith("[bot]"))

    def _user(self, login):
        account = self._account(login)
        user = {"login": login, "id": account.id, "type": "Bot" if account.bot else "User"}
        return None if login == "ghost" else user

    def _repository(self, fork=False):
        name = f"{self.path}-fork" if fork else self.path
        return {
            "id": 2 if fork else 1,
            "full_name": name,
            "url": f"{self.api_url}/repos/{name}",
            "default_branch": self.default_branch,
            "owner": {"login": name.partition("/")[0], "id": 9, "type": "User"},
            "has_issues": self.issues_enabled,
        }

    @staticmethod
    def _labels(names):
        return [{"name": name} for name in names]

    def _item(self, thread):
        folder = "pull" if thread.kind == "request" else "issues"
        return {
            "number": thread.number,
            "html_url": f"{self.url}/{self.path}/{folder}/{thread.number}",
            "state": "open" if thread.open else "closed",
            "title": thread.title,
            "body": thread.body or None,
            "locked": thread.locked,
            "user": self._user(thread.author),
            "labels": self._labels(thread.labels),
            "created_at": timestamp(thread.created),
            "updated_at": timestamp(thread.updated),
        }

    def _issue(self, thread):
        data = self._item(thread) | {"repository_url": self._repository()["url"]}
        if thread.kind == "request":
            data["pull_request"] = {"merged_at": _merged_at(thread)}
        return data

    def _pull(self, request):
        source, home = self._repository(request.fork), self._repository()
        base = self._refs.get(f"refs/heads/{request.target}", NO_COMMIT)
        return self._item(request) | {
            "merged_at": _merged_at(request),
            "draft": request.draft,
            "requested_reviewers": [self._user(n) for n in request.reviewers if "/" not in n],
            "head": {"ref": request.branch, "sha": request.commit, "repo": source},
            "base": {"ref": request.target, "sha": base, "repo": home},
        }

    def _text(self, comment, prefix, anchor):
        folder = "pull" if comment.kind == "request" else "issues"
        return {
            "id": comment.id,
            "node_id": f"{prefix}_{comment.id}",
            "body": comment.body,
            "user": self._user(comment.author),
            "html_url": f"{self.url}/{self.path}/{folder}/{comment.number}#{anchor}{comment.id}",
        }

    def _comment(self, comment):
        home = {"issue_url": f"{self.api_url}/repos/{self.path}/issues/{comment.number}"}
        return self._text(comment, "IC", "issuecomment-") | self._times(comment) | home

    def _review(self, review):
        data = self._text(review, "PRR", "pullrequestreview-") | {
            "state": review.state.upper(),
            "commit_id": review.commit,
            "pull_request_url": f"{self.api_url}/repos/{self.path}/pulls/{review.number}",
        }
        submitted = {} if review.state == "pending" else {"submitted_at": timestamp(review.posted)}
        return data | submitted

    def _inline(self, comment):
        home = {"pull_request_url": f"{self.api_url}/repos/{self.path}/pulls/{comment.number}"}
        return self._text(comment, "PRRC", "discussion_r") | self._times(comment) | home

    def _inline_comments(self):
        return [comment for thread in self.review_threads for comment in thread.comments]

    def _run(self, pipeline):
        return outcome(pipeline) | {
            "id": pipeline.id,
            "name": pipeline.name,
            "path": f".github/workflows/{pipeline.file}",
            "event": pipeline.event or ("pull_request" if pipeline.number else "push"),
            "run_attempt": pipeline.attempt,
            "html_url": f"{self.url}/{self.path}/actions/runs/{pipeline.id}",
            "head_branch": pipeline.branch,
            "head_sha": pipeline.commit,
            "repository": self._repository(),
            "head_repository": self._repository(pipeline.fork),
            "actor": self._user(pipeline.actor),
            "triggering_actor": self._user(pipeline.actor),
            "created_at": timestamp(pipeline.created),
            "updated_at": timestamp(pipeline.created),
        }


def outcome(work):
    """Return the status and conclusion of a pipeline or job."""
    if work.status in UNFINISHED:
        return {"status": UNFINISHED[work.status], "conclusion": None}
    return {"status": "completed", "conclusion": CONCLUSIONS.get(work.status, work.status)}


def invalid(**error):
    return RefusedError(422, "Validation Failed", errors=[{"resource": "PullRequest", **error}])


def within(text, limit):
    if len(text) > limit:
        raise invalid(code="custom", message=f"Text is too long (maximum is {limit} characters)")
    return text


def _merged_at(request):
    return "2026-01-01T00:00:00Z" if request.merged else None
