"""A fake self-managed GitLab on loopback. See forge_server.py for usage."""

import time

from tests.rigs.forge_gitlab_graphql import GraphqlRoutes
from tests.rigs.forge_gitlab_notes import NoteRoutes
from tests.rigs.forge_gitlab_pipelines import PipelineRoutes
from tests.rigs.forge_gitlab_threads import PROJECT, ThreadRoutes
from tests.rigs.forge_gitlab_webhooks import Webhooks
from tests.rigs.forge_server import Account, FakeForge, RefusedError, Reply, Token, route, timestamp

LEVELS = {"write": 30, "read": 20}


class FakeGitLab(ThreadRoutes, NoteRoutes, GraphqlRoutes, PipelineRoutes, Webhooks, FakeForge):
    """`quick_actions` lists each posted line that GitLab could have run as a quick action.

    The common ones take effect: `/approve` adds to `request_reviews`. A review that is posted here
    is its discussions, a plain note in `comments`, and perhaps an entry in `requested_changes`.
    A branch becomes known only `branch_lag` seconds after the first attempt to open a merge request
    from it. `premium` gives scoped labels and several reviewers.
    """

    api_path = "/api/v4"
    job_token = "job-token-for-tests"

    def __init__(self, **options):
        super().__init__(**options)
        self.login = "project_1_bot_baton"
        self.accounts[self.login] = Account(5, "write", bot=True)
        self.permissions = {"scope": "api"}
        self.tokens[self.token] = Token(self.login, self.permissions)
        self.job_user = "writer"  # Who really started or played the job.
        self.job_pipeline, self.job_source = 7, "push"
        self.quick_actions, self.reopenings = [], []
        self.throttled_pipelines = 0  # How many more are refused, as past the limit for a minute.
        self.branch_lag, self.clock, self._first_asked = 0, time.monotonic, {}
        self.premium, self.group_labels = True, []
        self.requested_changes = []  # (number, login). None, as before GitLab 17.10.
        self.may_start_pipeline = lambda login, ref: self.accounts[login].role == "write"
        self.pushes, self.child_pipelines = [], {}  # The second by the id of the trigger job.
        self.yaml_errors, self.pipeline_refs = {}, {}  # By pipeline id. A ref replaces the usual.
        self.external_jobs = set()  # The ids of those that are another service's statuses.
        self.job_fields = {}  # More of what the API shows, by job id.
        self._system_notes, self._versions = {}, {}

    def use_personal_token(self, login="writer"):
        """Make the token a person's, as on GitLab.com's free plan."""
        self.login = self.tokens[self.token].login = login

    def job_env(self, event="push", pipeline=7, actor="writer"):
        """Return a job's variables, including the tokens."""
        self.job_user, self.job_pipeline, self.job_source = actor, pipeline, event
        return {
            "GITLAB_CI": "true",
            "CI_SERVER_URL": self.url,
            "CI_API_V4_URL": self.api_url,
            "CI_PROJECT_PATH": self.path,
            "CI_PROJECT_ID": "1",
            "CI_PIPELINE_ID": str(pipeline),
            "CI_PIPELINE_SOURCE": event,
            "CI_JOB_NAME": "work",
            "CI_JOB_ID": "70",
            "CI_JOB_TOKEN": self.job_token,
            "GITLAB_USER_LOGIN": actor,
            "GITLAB_TOKEN": self.token,
        }

    @route("GET", "/job")
    def job(self, call):
        if call.headers.get("job-token") != self.job_token:
            raise RefusedError(401, "401 Unauthorized")
        pipeline = {"id": self.job_pipeline, "source": self.job_source}
        if self.job_pipeline in self.pipelines_created:
            pipeline["created_at"] = timestamp(self.pipelines_created[self.job_pipeline])
        user = self._full_user(self.job_user)
        return Reply(200, {"id": 70, "name": "work", "user": user, "pipeline": pipeline})

    @route("GET", "/user")
    def user(self, call):
        return Reply(200, self._full_user(self._allow(call)))

    @route("GET", "/users")
    def users(self, call):
        self._allow(call)
        wanted = call.query.get("username", "").lower()
        return self._page(call, [self._user(n) for n in self.accounts if wanted in ("", n)], 20)

    @route("GET", "/users/{id}")
    def one_user(self, call, user_id):
        self._allow(call)
        return Reply(200, self._full_user(self._login_of(user_id)))

    @route("GET", PROJECT)
    def project(self, call, project):
        self._allow(call, project)
        names = {"path_with_namespace": self.path, "default_branch": self.default_branch}
        return Reply(200, {"id": 1, **names, **self.project_settings})

    @route("GET", PROJECT + "/members/all")
    def members(self, call, project):
        self._allow(call, project)
        wanted = call.query.get("user_ids", "").split(",") if "user_ids" in call.query else None
        found = [
            self._user(login) | {"access_level": LEVELS[account.role]}
            for login, account in self.accounts.items()
            if account.role in LEVELS and (not wanted or str(account.id) in wanted)
        ]
        return self._page(call, found, 20)

    @route("GET", PROJECT + "/members/all/{user_id}")
    def member(self, call, project, user_id):
        self._allow(call, project)
        login = self._login_of(user_id)
        if self.accounts[login].role not in LEVELS:
            raise RefusedError(404, "404 Not found")
        return Reply(200, self._user(login) | {"access_level": LEVELS[self.accounts[login].role]})

    def _allow(self, call, project=None, role=None):
        token = self.tokens.get(call.headers.get("private-token"))
        if token is None:
            raise RefusedError(401, "401 Unauthorized")
        reads = call.verb == "GET" or call.path == "/api/graphql"
        if token.permissions.get("scope") not in ("api", "read_api" if reads else "api"):
            raise RefusedError(403, None, error="insufficient_scope")
        held = self.accounts[token.login].role
        if project is not None and (project not in (self.path, 1) or held == "none"):
            raise RefusedError(404, "404 Project Not Found")
        if role not in (None, held):
            raise RefusedError(403, "403 Forbidden")
        return token.login

    def _login_of(self, user_id):
        account = self._one(self.accounts.values(), id=user_id)
        return next(login for login, other in self.accounts.items() if other is account)

    def _user(self, login):
        if login not in self.accounts:
            self.add_account(login)
        return {"id": self.accounts[login].id, "username": login, "state": "active"}

    def _full_user(self, login):
        return self._user(login) | {"bot": self.accounts[login].bot}
