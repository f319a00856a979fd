"""A fake self-managed GitLab on loopback. See forge_server.py for usage."""

import re
import time

from tests.rigs.forge_server import Account, FakeForge, RefusedError, Reply, Token, route, timestamp

PROJECT = "/projects/{id}"
NOTES = PROJECT + "/{threads}/{iid}/notes"
LEVELS = {"write": 30, "read": 20}
KINDS = {"issues": "issue", "merge_requests": "request"}


class FakeGitLab(FakeForge):
    """`quick_actions` lists each posted line that GitLab could have run as a quick action.

    A branch becomes known only `branch_lag` seconds after the first attempt to open a merge request
    from it. `reactions` has the ids of the notes that someone has reacted to.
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
        self.job_pipeline = 7
        self.quick_actions = []
        self.branch_lag, self.clock, self._first_asked = 0, time.monotonic, {}
        self.reactions = set()

    def use_personal_token(self, login="writer"):
        """Make the token a person's, as on GitLab.com's free plan."""
        self.login = self.tokens[self.token].login = login

    def job_env(self, event="push", pipeline=7, actor="writer"):
        """Return a job's variables, including the tokens."""
        self.job_user, self.job_pipeline = actor, pipeline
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
        pipeline = {"id": self.job_pipeline}
        if self.job_pipeline in self.pipelines_created:
            pipeline["created_at"] = timestamp(self.pipelines_created[self.job_pipeline])
        user = self._full_user(self.job_user)
        return Reply(200, {"id": 70, "name": "work", "user": user, "pipeline": pipeline})

    @route("POST", "/graphql")
    def graphql(self, call):
        self._allow(call)
        assert "lastEditedBy" in call.body["query"]
        wanted = call.body["variables"]["id"]
        notes = [note for note in self.comments if f"gid://gitlab/Note/{note.id}" == wanted]
        editor = {"id": "gid://gitlab/User/1"} if notes and notes[0].edits else None
        return Reply(200, {"data": {"note": {"lastEditedBy": editor} if notes else None}})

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
        return Reply(200, {"id": 1, "path_with_namespace": self.path})

    @route("GET", PROJECT + "/members/all/{user_id}")
    def member(self, call, project, user_id):
        self._allow(call, project)
        login = self._login_of(user_id)
        if self.accounts[login].role not in LEVELS:
            raise RefusedError(404, "404 Not found")
        return Reply(200, self._user(login) | {"access_level": LEVELS[self.accounts[login].role]})

    @route("GET", PROJECT + "/merge_requests")
    def list_requests(self, call, project):
        self._allow(call, project)
        found = [
            self._request(r)
            for r in self.requests
            if (r.open or call.query.get("state") != "opened")
            and call.query.get("source_branch", r.branch) == r.branch
            and call.query.get("author_username", r.author) == r.author
        ]
        return self._sorted_page(call, found)

    @route("GET", PROJECT + "/merge_requests/{iid}")
    def get_request(self, call, project, number):
        self._allow(call, project)
        return Reply(200, self._request(self._one(self.requests, number=number)))

    @route("POST", PROJECT + "/merge_requests")
    def create_request(self, call, project):
        login, sent = self._allow(call, project, "write"), call.body
        branch, target, title = sent["source_branch"], sent["target_branch"], sent["title"]
        if not self._knows_branch(branch):
            raise RefusedError(400, {"source_branch": ["does not exist"]})
        if self._is_taken(branch, target):
            raise RefusedError(
                409, ["Another open merge request already exists for this source branch"]
            )
        if len(title) > 255:
            raise RefusedError(400, {"title": ["is too long (maximum is 255 characters)"]})
        request = self.add_request(branch, target=target, title=title, author=login)
        request.body, request.draft = self._text(sent["description"]), title.startswith("Draft:")
        request.labels = list(filter(None, sent.get("labels", "").split(",")))
        return Reply(201, self._request(request))

    @route("PUT", PROJECT + "/merge_requests/{iid}")
    def update_pull_request(self, call, project, number):
        self._allow(call, project, "write")
        request, sent = self._one(self.requests, number=number), call.body
        added = filter(None, sent.get("add_labels", "").split(","))
        request.labels = list(dict.fromkeys([*request.labels, *added]))
        request.title = sent.get("title", request.title)
        request.target = sent.get("target_branch", request.target)
        request.draft = request.title.startswith("Draft:")
        if "description" in sent:
            request.body = self._text(sent["description"])
        return Reply(200, self._request(request))

    @route("GET", NOTES)
    def list_notes(self, call, project, threads, number):
        self._allow(call, project)
        notes = [c for c in self.comments if (c.kind, c.number) == (KINDS[threads], number)]
        return self._sorted_page(call, list(map(self._note, notes)))

    @route("POST", NOTES)
    def create_note(self, call, project, threads, number):
        login, body = self._allow(call, project), self._text(call.body["body"])
        return Reply(201, self._note(self.add_comment(number, login, body, KINDS[threads])))

    @route("GET", NOTES + "/{note_id}")
    def get_note(self, call, *where):
        return Reply(200, self._note(self._allowed_note(call, *where)))

    @route("PUT", NOTES + "/{note_id}")
    def edit_note(self, call, *where):
        note = self._allowed_note(call, *where)
        note.body, note.edits = self._text(call.body["body"]), note.edits + 1
        return Reply(200, self._note(note))

    @route("DELETE", NOTES + "/{note_id}")
    def delete_note(self, call, *where):
        self.comments.remove(self._allowed_note(call, *where))
        return Reply(204)

    @route("GET", PROJECT + "/pipelines/{pipeline_id}/jobs")
    def pipeline_jobs(self, call, project, pipeline):
        self._allow(call, project)
        jobs = [a for a in self.artifacts if a.pipeline == pipeline]
        if call.query.get("include_retried") != "true":
            jobs = list({job.name: job for job in jobs}.values())
        return self._page(call, list(map(self._job, jobs[::-1])), 20)

    @route("GET", PROJECT + "/jobs/{job_id}/artifacts")
    def download(self, call, project, job_id):
        self._allow(call, project)
        return self._redirect_to_store(self._one(self.artifacts, id=job_id, expired=False))

    def _allow(self, call, project=None, role=None):
        token = self.tokens.get(call.headers.get("private-token"))
        if token is None:
            raise RefusedError(401, "401 Unauthorized")
        if token.permissions.get("scope") not in (
            "api",
            "read_api" if call.verb == "GET" or call.path == "/api/graphql" else "api",
        ):
            raise RefusedError(403, None, error="insufficient_scope")
        held = self.accounts[token.login].role
        if project is not None and (project not in (self.path, 1) or held == "none"):
            raise RefusedError(404, "404 Project Not Found")
        if role not in (None, held):
            raise RefusedError(403, "403 Forbidden")
        return token.login

    def _knows_branch(self, name):
        was_asked = name in self._first_asked
        since = self._first_asked.setdefault(name, self.clock())
        return self.has_branch(name) and was_asked and self.clock() - since >= self.branch_lag

    def _allowed_note(self, call, project, threads, number, note_id):
        login = self._allow(call, project)
        note = self._one(self.comments, id=note_id, kind=KINDS[threads], number=number)
        if call.verb != "GET" and note.author != login:
            raise RefusedError(403, "403 Forbidden")
        return note

    def _sorted_page(self, call, entries):
        return self._page(call, entries if call.query.get("sort") == "asc" else entries[::-1], 20)

    def _text(self, body):
        if len(body.encode()) > 1_000_000:
            raise RefusedError(400, {"note": ["is too long"]})
        self.quick_actions += re.findall(r"(?m)^/\w+.*", body.replace("\r", ""))
        return body.rstrip()

    def _login_of(self, user_id):
        account = self._one(self.accounts.values(), id=user_id)
        return next(login for login, other in self.accounts.items() if other is account)

    def _user(self, login):
        return {"id": self.accounts[login].id, "username": login, "state": "active"}

    def _full_user(self, login):
        return self._user(login) | {"bot": self.accounts[login].bot}

    def _request(self, request):
        return {
            "iid": request.number,
            "web_url": f"{self.url}/{self.path}/-/merge_requests/{request.number}",
            "state": "opened" if request.open else "merged" if request.merged else "closed",
            "title": request.title,
            "description": request.body or None,
            "draft": request.draft,
            "author": self._user(request.author),
            "labels": request.labels,
            "source_branch": request.branch,
            "target_branch": request.target,
            "source_project_id": 2 if request.fork else 1,
            "target_project_id": 1,
            "sha": request.commit,
        }

    def _note(self, note):
        author = self._user(note.author)
        times = self._times(note)
        if note.id in self.reactions:
            times["updated_at"] = timestamp(note.posted + note.edits + 1)
        return times | {
            "id": note.id,
            "body": note.body,
            "author": author,
            "system": note.system,
        }

    def _job(self, artifact):
        ref = "main"
        if artifact.fork:
            forks = [request for request in self.requests if request.fork]
            request = forks[0] if forks else self.add_request("patch", author="stranger", fork=True)
            ref = f"refs/merge-requests/{request.number}/head"
        job = {"id": artifact.id, "name": artifact.name, "ref": ref}
        job["pipeline"] = {"id": artifact.pipeline, "project_id": 1, "ref": ref}
        if not artifact.expired:
            job["artifacts_file"] = {"filename": "artifacts.zip", "size": len(artifact.data)}
        return job
