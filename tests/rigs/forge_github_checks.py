"""The fake GitHub's checks: a commit's workflow runs, check runs and statuses."""

from dataclasses import dataclass, field

from tests.rigs.forge_github_base import REPO, GitHubBase, outcome
from tests.rigs.forge_server import Reply, route

ACTIONS_APP = "github-actions"


@dataclass
class CheckRun:
    id: int
    commit: str
    name: str
    status: str  # As for a pipeline, or "neutral".
    summary: str | None = None
    annotations: list = field(default_factory=list)  # Each is (path, line, message).
    app: str = "linter"


@dataclass
class CommitStatus:
    id: int
    commit: str
    context: str
    state: str  # "pending", "success", "failure" or "error"
    description: str | None = None


class CheckRoutes(GitHubBase):
    def add_check_run(self, commit, name, status, **fields):
        """Add a check that is not a job."""
        self.check_runs.append(CheckRun(next(self._ids), commit, name, status, **fields))
        return self.check_runs[-1]

    def add_status(self, commit, context, state, description=None):
        self.statuses.append(CommitStatus(next(self._ids), commit, context, state, description))
        return self.statuses[-1]

    @route("GET", REPO + "/actions/runs")
    def list_runs(self, call, *repo):
        self._allow(call, repo, "actions")
        found = [p for p in self.pipelines[::-1] if call.query.get("head_sha") in (None, p.commit)]
        return self._counted(call, "workflow_runs", found, self._run)

    @route("GET", REPO + "/commits/{ref}/check-runs")
    def list_check_runs(self, call, owner, repo, commit):
        self._allow(call, (owner, repo), "checks")
        jobs = [
            CheckRun(job.id, pipeline.commit, job.name, job.status, app=ACTIONS_APP)
            for pipeline in self.pipelines
            for job in pipeline.jobs
            if not job.retried
        ]
        found = [check for check in jobs + self.check_runs if check.commit == commit]
        return self._counted(call, "check_runs", found[::-1], self._check_run)

    @route("GET", REPO + "/check-runs/{check_run_id}/annotations")
    def list_annotations(self, call, owner, repo, check_id):
        self._allow(call, (owner, repo), "checks")
        notes = [
            {"path": path, "start_line": line, "annotation_level": "failure", "message": message}
            for path, line, message in self._one(self.check_runs, id=check_id).annotations
        ]
        return self._page(call, notes, 30)

    @route("GET", REPO + "/commits/{ref}/status")
    def combined_status(self, call, owner, repo, commit):
        self._allow(call, (owner, repo), "statuses")
        latest = {each.context: each for each in self.statuses if each.commit == commit}
        return self._counted(call, "statuses", list(latest.values()), _status)

    def _counted(self, call, name, entries, show):
        reply = self._page(call, entries, 30, show)
        return Reply(200, {"total_count": len(entries), name: reply.body}, reply.headers)

    def _check_run(self, check):
        title = check.summary and f"Report of {check.name}"
        output = {"title": title, "summary": check.summary, "text": None}
        app = {"id": 15368 if check.app == ACTIONS_APP else 7, "slug": check.app}
        return outcome(check) | {
            "id": check.id,
            "name": check.name,
            "html_url": f"{self.url}/{self.path}/runs/{check.id}",
            "output": output | {"annotations_count": len(check.annotations)},
            "app": app | {"owner": self._user("robot")},
        }


def _status(status):
    fields = {name: getattr(status, name) for name in ("id", "context", "state", "description")}
    return fields | {"target_url": f"https://ci.example.com/{status.id}"}
