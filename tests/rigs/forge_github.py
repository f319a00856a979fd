"""A fake GitHub Enterprise Server on loopback. See forge_server.py for usage."""

import hashlib
import json

from tests.rigs.forge_github_actions import ActionsRoutes
from tests.rigs.forge_github_base import JOB_ACCOUNT, NO_PERMISSION, REPO, invalid, within
from tests.rigs.forge_github_checks import CheckRoutes
from tests.rigs.forge_github_events import EventPayloads
from tests.rigs.forge_github_graphql import GraphqlRoutes
from tests.rigs.forge_github_issues import IssueRoutes
from tests.rigs.forge_github_reviews import ReviewRoutes
from tests.rigs.forge_server import Account, RefusedError, Reply, Token, route, timestamp


class FakeGitHub(
    IssueRoutes, ReviewRoutes, ActionsRoutes, CheckRoutes, GraphqlRoutes, EventPayloads
):
    """With `described`, replies are completed from the OpenAPI description, and checked.

    `problems` then lists the violations in calls and replies. A dispatch needs its workflow in
    `workflow_files`, which maps file names to input names, or else on origin. With neither set,
    every dispatch is accepted.
    """

    def __init__(self, described=False, **options):
        super().__init__(**options)
        self.login = JOB_ACCOUNT
        self.accounts[JOB_ACCOUNT] = Account(5, "none", bot=True)
        self.permissions = {"issues": "write", "pull-requests": "write", "actions": "write"}
        self.permissions |= {"contents": "write", "checks": "read", "statuses": "read"}
        self.tokens[self.token] = Token(JOB_ACCOUNT, self.permissions)
        self.actions_may_open_requests = True
        self.workflow_files, self.organization_secrets, self.teams = None, {}, []
        self.check_runs, self.statuses = [], []  # Other services'.
        self.retention_days, self.disabled_workflows = 90, []
        self.reviews = []  # Of environments: (login, environment, state, comment).
        self.described, self.problems, self.checked_routes = described, [], set()

    def job_env(self, event="push", payload=None, folder=None, pipeline=7, actor="writer"):
        """Return a job's variables, including the token. A payload is saved in `folder`."""
        env = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_API_URL": self.api_url,
            "GITHUB_REPOSITORY": self.path,
            "GITHUB_RUN_ID": str(pipeline),
            "GITHUB_JOB": "work",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_ACTOR": actor,
            "GITHUB_TOKEN": self.token,
        }
        if payload is not None:
            (folder / "event.json").write_text(json.dumps(payload))
            env["GITHUB_EVENT_PATH"] = str(folder / "event.json")
        return env

    @route("GET", "/user")
    def user(self, call):
        login = self._allow(call)
        if login.endswith("[bot]"):
            raise RefusedError(403, NO_PERMISSION)
        return Reply(200, self._user(login) | {"user_view_type": "private"})

    @route("GET", REPO)
    def repository(self, call, *repo):
        self._allow(call, repo)
        return Reply(200, self._repository())

    @route("GET", REPO + "/collaborators/{username}/permission")
    def permission(self, call, owner, repo, login):
        self._allow(call, (owner, repo))
        if login not in self.accounts:
            raise RefusedError(404, f"{login} is not a user")
        role = self.accounts[login].role
        return Reply(200, {"permission": role, "role_name": role, "user": self._user(login)})

    @route("GET", REPO + "/pulls")
    def list_pulls(self, call, *repo):
        self._allow(call, repo, "pull-requests")
        # A fork that the same owner has also matches `head`.
        branch = call.query.get("head", "").partition(f"{repo[0]}:")[2]
        found = [r for r in self.requests if branch in ("", r.branch) and not r.gone]
        return self._page(call, self._filtered(call, found), 30, self._pull)

    @route("GET", REPO + "/pulls/{pull_number}")
    def get_pull(self, call, owner, repo, number):
        self._allow(call, (owner, repo), "pull-requests")
        request = self._one(self.requests, number=number, gone="")
        return Reply(200, self._pull(request) | {"mergeable": self._is_mergeable(request)})

    @route("POST", REPO + "/pulls")
    def create_pull(self, call, *repo):
        login, sent = self._allow(call, repo, "pull-requests"), dict(call.body)
        if login == JOB_ACCOUNT and not self.actions_may_open_requests:
            raise RefusedError(
                403, "GitHub Actions is not permitted to create or approve pull requests."
            )
        for name in "head", "base":
            if not self.has_branch(sent[name]):
                raise invalid(field=name, code="invalid")
        branch, target = sent.pop("head"), sent.pop("base")
        if self._is_taken(branch, target):
            raise invalid(code="custom", message=f"A pull request already exists for {branch}.")
        within(sent["title"], 256)
        within(sent.get("body", ""), 65536)
        return Reply(201, self._pull(self.add_request(branch, target=target, author=login, **sent)))

    @route("PATCH", REPO + "/pulls/{pull_number}")
    def edit_pull(self, call, owner, repo, number):
        self._allow(call, (owner, repo), "pull-requests")
        request, sent = self._one(self.requests, number=number), call.body
        if not self.has_branch(target := sent.get("base", request.target)):
            raise invalid(field="base", code="invalid")
        request.open = sent.get("state", "open" if request.open else "closed") == "open"
        request.title = within(sent.get("title", request.title), 256)
        request.body, request.target = within(sent.get("body", request.body), 65536), target
        return Reply(200, self._pull(request))

    @route("POST", REPO + "/issues/{issue_number}/labels")
    def add_labels(self, call, owner, repo, number):
        login, thread = self._allow_thread(call, (owner, repo), number), self._thread(number)
        self._need_push_access(login)
        for name in [self._label_name(within(n, 50)) for n in call.body["labels"]]:
            if name not in thread.labels:
                self.add_label(thread, name, login)
        return Reply(200, self._labels(thread.labels))

    @route("GET", REPO + "/issues/{issue_number}/comments")
    def list_comments(self, call, owner, repo, number):
        self._allow_thread(call, (owner, repo), number)
        return self._page(call, [c for c in self.comments if c.number == number], 30, self._comment)

    @route("POST", REPO + "/issues/{issue_number}/comments")
    def create_comment(self, call, owner, repo, number):
        login, body = self._allow_thread(call, (owner, repo), number), call.body["body"]
        self._need_unlocked(number, login)
        comment = self.add_comment(number, login, within(body, 65536), self._kind(number))
        return Reply(201, self._comment(comment))

    @route("GET", REPO + "/issues/comments/{comment_id}")
    def get_comment(self, call, *where):
        return Reply(200, self._comment(self._allowed_comment(call, *where)))

    @route("PATCH", REPO + "/issues/comments/{comment_id}")
    def edit_comment(self, call, *where):
        comment = self._allowed_comment(call, *where)
        comment.body, comment.edits = within(call.body["body"], 65536), comment.edits + 1
        return Reply(200, self._comment(comment))

    @route("DELETE", REPO + "/issues/comments/{comment_id}")
    def delete_comment(self, call, *where):
        self.comments.remove(self._allowed_comment(call, *where))
        return Reply(204)

    @route("GET", REPO + "/actions/runs/{run_id}/artifacts")
    def run_artifacts(self, call, owner, repo, pipeline):
        self._allow(call, (owner, repo), "actions")
        own = (a for a in self.artifacts[::-1] if a.pipeline == pipeline)
        found = [self._artifact(a) for a in own if call.query.get("name") in (None, a.name)]
        reply = self._page(call, found, 30)
        return Reply(200, {"total_count": len(found), "artifacts": reply.body}, reply.headers)

    @route("GET", REPO + "/actions/artifacts/{artifact_id}/{archive_format}")
    def download(self, call, owner, repo, artifact_id, _format):
        self._allow(call, (owner, repo), "actions")
        if (artifact := self._one(self.artifacts, id=artifact_id)).expired:
            raise RefusedError(410, "Artifact has expired")
        return self._redirect_to_store(artifact)

    @route("GET", REPO + "/actions/runs/{run_id}")
    def pipeline(self, call, owner, repo, pipeline):
        self._allow(call, (owner, repo), "actions")
        known = self.pipelines_created
        created = {"created_at": timestamp(known[pipeline])} if pipeline in known else {}
        if created and all(each.id != pipeline for each in self.pipelines):
            return Reply(200, created | {"status": "in_progress"})
        return Reply(200, self._run(self._one(self.pipelines, id=pipeline)) | created)

    @route("GET", REPO + "/actions/runs/{run_id}/approvals")
    def approvals(self, call, owner, repo, _pipeline):
        self._allow(call, (owner, repo), "actions")
        reviews = [
            {
                "user": self._user(login),
                "environments": [{"name": name}],
                "state": state,
                "comment": note,
            }
            for login, name, state, note in self.reviews
        ]
        return Reply(200, reviews)

    def _checked(self, call, template, reply):
        if self.described and template.startswith(("/repos/", "/search/", "/user")):
            from tests.rigs.forge_openapi import check

            self.problems += check(call, template, reply)
            self.checked_routes.add((call.verb, template))
        return reply

    def _is_mergeable(self, request):
        """GitHub works this out in the background. The fake does so only with an origin."""
        if (target := f"refs/heads/{request.target}") not in self._refs or not request.heads:
            return None
        return self.git("merge-tree", "--write-tree", target, request.commit) is not None

    def _allowed_comment(self, call, owner, repo, comment_id):
        comment = self._one(self.comments, id=comment_id)
        self._allow_thread(call, (owner, repo), comment.number)
        return comment

    def _artifact(self, artifact):
        source = 2 if artifact.fork else 1
        return {
            "id": artifact.id,
            "name": artifact.name,
            "size_in_bytes": len(artifact.data),
            "expired": artifact.expired,
            "digest": f"sha256:{hashlib.sha256(artifact.data).hexdigest()}",
            "workflow_run": {
                "id": artifact.pipeline,
                "repository_id": 1,
                "head_repository_id": source,
            },
        }
