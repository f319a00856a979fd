"""A team that uses generated pipelines: a project, its origin, a fake forge and the real runner.

    def test_it(team):                       # Once for each forge. See `team` in conftest.py.
        team.create(workflow("on: {comment: hi} ..."))   # Commits, runs `baton sync`, pushes.
        team.model.on("Say hello", Say("Hello"))
        issue = team.forge.add_issue()
        played = team.comment(issue, "/baton hi")
        assert played.ok, played.log

Each event's method changes the forge's state, runs every generated pipeline that the forge would,
and then those that they start. `team.forge.add_*` changes the state and runs nothing. A job's token
may do only what its pipeline grants.
"""

from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager
from importlib import import_module

from tests.rigs import repos
from tests.rigs.forked import Forked
from tests.rigs.model_server import KEY, ModelServer
from tests.rigs.npm_registry import NpmRegistry
from tests.rigs.tools import need

MAX_PIPELINES = 12  # For one event. More than that is a loop.


class Played(list):
    """The pipelines in which a job ran, in order. `subject` is what the event made or changed."""

    subject = None

    @property
    def ok(self):
        return all(pipeline.ok for pipeline in self)

    @property
    def log(self):
        return "\n\n".join(pipeline.log for pipeline in self)

    @property
    def jobs(self):
        return [name for pipeline in self for name in pipeline.jobs]


@contextmanager
def open_team(kind, runner, folder):
    """`runner` is the fixture `act` or `gitlab`. Each team_KIND.py sets `TEAM`."""
    team = import_module(f"tests.rigs.team_{kind}").TEAM
    with ExitStack() as stack:
        servers = map(stack.enter_context, (team.fake(), ModelServer(), NpmRegistry()))
        yield team(runner, folder, *servers)


class ForgeTeam(ABC):
    kind: str
    fake: type
    source: str  # A `ci.source` that the runner maps to this checkout.

    def __init__(self, runner, folder, forge, model, npm):
        self.folder, self.forge, self.model, self.npm = folder, forge, model, npm
        self.origin = forge.origin = repos.bare_origin(folder / "origin.git")
        self.clone = folder / "clone"
        self.baton = Forked(self.clone)
        self.runner = runner(self.origin)
        self.secrets = {"ANTHROPIC_API_KEY": KEY}  # The project's, for jobs that ask for them.
        self.env = {"ANTHROPIC_BASE_URL": model.env["ANTHROPIC_BASE_URL"], **npm.env}  # For all.
        self._followed = 0
        npm.publish_agent("claude")
        # The installed package starts this binary, which a sandbox exposes only if it is on PATH.
        (self.runner.bin / "claude-for-the-package").symlink_to(need("claude"))

    def create(self, files, *recipes):
        """Commit a project, run `baton add` for each recipe or else `baton sync`, and push."""
        repos.seeded_repo(self.clone, {"README.md": "A project.\n"} | files, self.origin)
        config = self.clone / ".baton/config.yaml"
        if recipes and not config.exists():
            repos.write(self.clone, {".baton/config.yaml": f"ci:\n  source: {self.source}\n"})
        commands = [("add", name) for name in recipes] or [("sync", "--source", self.source)]
        for command in commands:
            done = self.baton(*command, f"--{self.kind}")
            assert done.status == 0, done
        self.commit({})
        self._set_up()

    def commit(self, files, branch="main", message="Change files"):
        """Commit and push, and run no pipeline. A new branch starts from main."""
        repos.git(self.clone, "fetch", "--quiet", "origin")
        start = branch if branch in self.branches() else "main"
        repos.git(self.clone, "checkout", "--quiet", "-B", branch, f"origin/{start}")
        commit = repos.commit(self.clone, files, message)
        repos.git(self.clone, "push", "--quiet", "origin", branch)
        repos.git(self.clone, "checkout", "--quiet", "main")
        self.forge.sync_heads()
        return commit

    def add_pull_request(self, files, branch="change", fork=False, **fields):
        """Make a pull request with these changes, and run no pipeline."""
        commit = self.commit(files, branch)
        request = self.forge.add_request(branch, fork=fork, commit=commit, **fields)
        if fork:
            self.git("update-ref", "-d", f"refs/heads/{branch}")
        return request

    def git(self, *arguments):
        """Run git in origin."""
        return repos.git(self.origin, *arguments)

    def branches(self):
        return self.git("branch", "--format=%(refname:short)").splitlines()

    def comments_on(self, thread):
        """Return the bodies of the comments in an issue's or pull request's conversation."""
        place = (thread.kind, thread.number)
        return [each.body for each in self.forge.comments if (each.kind, each.number) == place]

    def comment(self, thread, text, actor="writer"):
        comment = self.forge.add_comment(thread.number, actor, text, thread.kind)
        return self.event("comment", comment, actor)

    def open_issue(self, title="A problem", body="", actor="writer", **fields):
        issue = self.forge.add_issue(title, body=body, author=actor, **fields)
        return self.event("issue", issue, actor)

    def label(self, thread, name, actor="writer"):
        return self.event("label", self.forge.add_label(thread, name, actor), actor)

    def open_pull_request(self, files, branch="change", actor="writer", **fields):
        request = self.add_pull_request(files, branch, author=actor, **fields)
        return self.event("pull_request", request, actor, action="opened")

    def push_to(self, branch, files, actor="writer"):
        """Push a commit. That also updates the branch's open pull request, if it has one."""
        self.commit(files, branch)
        pipelines = list(self._on_push(branch, actor))
        for request in list(self.forge.requests):
            if request.open and not request.fork and request.branch == branch:
                pipelines += self.event("pull_request", request, actor, action="updated")
        return self._follow(pipelines)

    def fail_pipeline(self, name="CI", jobs=None, request=None, **fields):
        """Fail one of the project's own pipelines. `jobs` maps failed jobs to their logs."""
        failed = self.forge.add_pipeline(name, jobs, request, **fields)
        return self._follow(self._on_failure(failed), failed)

    def run_checks(self, request):
        """Run the project's own CI file on a pull request's head, and deliver its end.

        The result has only Baton's pipelines. Its `subject` is the forge's record of the checks.
        """
        self.forge.sync_heads()
        ended = self._run_checks(request)
        return self._follow(self._on_checks(ended), ended)

    def end_checks(self, request, status="success", jobs=None, **fields):
        """Do the same without running them. `jobs` maps names to logs."""
        jobs = jobs or {"test": ""}
        ended = self.forge.add_pipeline(jobs=jobs, request=request, status=status, **fields)
        return self._follow(self._on_checks(ended), ended)

    def review(self, request, state="changes_requested", body="", comments=(), actor="writer"):
        """Submit a review. Each of `comments` is (path, line, body)."""
        return self.deliver_review(self.forge.add_review(request, actor, state, body, comments))

    def deliver_review(self, review):
        return self._follow(self._on_review(review), review)

    def merge(self, request, actor="writer"):
        self.forge.merge(request)
        pipelines = self.event("pull_request", request, actor, action="merged")
        return self._follow([*pipelines, *self._on_push(request.target, actor)], request)

    def close(self, thread, actor="writer"):
        self.forge.close(thread)
        kind = "issue" if thread.kind == "issue" else "pull_request"
        return self.event(kind, thread, actor, action="closed")

    def poll(self):
        """Run the schedule that looks at parked runs."""
        return self._follow(self._on_poll())

    def schedule(self, workflow):
        return self._follow(self._on_schedule(workflow))

    def start_by_hand(self, workflow, inputs=None, actor="writer"):
        return self._follow(self._by_hand(workflow, inputs or {}, actor))

    def event(self, kind, subject, actor="writer", **options):
        """Deliver the webhook for something in the forge's state: see `event_for`."""
        options |= {"actor": actor} if kind == "pull_request" or "action" in options else {}
        name, payload = self.forge.event_for(kind, subject, **options)
        return self._follow(self._on_webhook(name, payload, actor), subject)

    def _record_end(self, record, pipeline):
        """Tell the forge how a pipeline ended, and upload its artifacts for later ones."""
        record.status = "success" if pipeline.ok else "failed"
        for name, folder in pipeline.artifacts.items():
            files = (path for path in folder.rglob("*") if path.is_file())
            contents = {str(path.relative_to(folder)): path.read_bytes() for path in files}
            self.forge.add_artifact(name, record.id, contents)

    def _follow(self, pipelines, subject=None):
        played = Played(pipelines)
        while self._followed < len(self.forge.started_pipelines):
            self._followed += 1
            played += self._on_started(self.forge.started_pipelines[self._followed - 1])
            assert len(played) <= MAX_PIPELINES, played.log
        played[:] = [each for each in played if each.jobs or not each.ok]
        played.subject = subject
        assert "internal_error" not in played.log, played.log
        return played

    # What each forge does. Those that run pipelines return or yield them.

    @abstractmethod
    def _set_up(self):
        """Do on the forge what `baton sync` left to do."""

    @abstractmethod
    def _on_webhook(self, name, payload, actor): ...

    @abstractmethod
    def _on_push(self, branch, actor): ...

    @abstractmethod
    def _on_failure(self, pipeline): ...

    def _run_checks(self, request):
        """Run the project's own pipeline, record it with its logs, and return that record."""
        raise NotImplementedError

    def _on_checks(self, pipeline):
        """One of the project's own pipelines has ended, in any way."""
        return self._on_failure(pipeline)

    def _on_review(self, review):
        return self._on_webhook(*self.forge.event_for("review", review), review.author)

    def _on_poll(self):
        return self._on_schedule(None)

    @abstractmethod
    def _on_schedule(self, workflow): ...

    @abstractmethod
    def _by_hand(self, workflow, inputs, actor): ...

    @abstractmethod
    def _on_started(self, started):
        """Run a StartedPipeline."""
