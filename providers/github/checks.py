"""Sum up a commit's checks: its workflow runs, other services' check runs, and its statuses."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

from providers.errors import ignoring_not_found
from providers.github import api
from providers.github.payloads import FAILED, JOB_ACCOUNT, author, dig, is_generated
from providers.threads import Checks, FailedJob

MAX_ANNOTATIONS = 50

_USE_AN_APP = "To have checks start by themselves, set `ci.github.app`, and run `baton sync`."
# A run's status, or its conclusion once it has completed. Any other word means "running".
_STATES = {
    **dict.fromkeys((*FAILED, "startup_failure", "error"), "failed"),
    **dict.fromkeys(("action_required", "waiting"), "blocked"),
    **dict.fromkeys(("cancelled", "stale"), "cancelled"),
    **dict.fromkeys(("success", "neutral"), "passed"),
    "skipped": "skipped",
}


class _Check(NamedTuple):
    state: str
    job: FailedJob
    hint: str  # If it is blocked.
    text: str = ""  # What it reports in place of a log.
    run: str = ""  # Its id, if it is a workflow run.


class CommitChecks:
    def __init__(self, client: api.GitHubApi, own_pipeline: str) -> None:
        self._api, self._own_pipeline = client, own_pipeline
        self._texts: dict[str, str] = {}

    def read(self, number: int, commit: str) -> Checks:
        """It takes one call while a workflow runs, and usually three after that."""
        found = list(self._workflow_runs(number, commit))
        for source in self._check_runs, self._statuses:
            if all(each.state != "running" for each in found):
                found += source(f"{self._api.root}/commits/{quote(commit, safe='')}")
        by_state = {each.state: each for each in found}
        if "running" in by_state:
            return Checks("running")
        if failed := [each for each in found if each.state == "failed"]:
            return Checks("failed", tuple(job for each in failed for job in self._jobs(each)))
        if "blocked" in by_state:
            return Checks("blocked", hint=by_state["blocked"].hint)
        if "cancelled" in by_state:
            name = by_state["cancelled"].job.name
            hint = f"{name} was cancelled, or reached a job's time limit. Run it again."
            return Checks("blocked", hint=hint)
        if "passed" in by_state:
            return Checks("passed")
        return Checks("none", hint="" if found else self._why_none(number, commit))

    def failed_jobs(self, pipeline: str) -> Iterator[FailedJob]:
        path = f"{self._api.run_path(pipeline)}/jobs"
        for job in self._api.each(api.READ_JOBS, path, "jobs", filter="latest"):
            if job["conclusion"] in FAILED:
                steps = (s["name"] for s in job.get("steps") or () if s["conclusion"] in FAILED)
                yield FailedJob(str(job["id"]), job["name"], job["html_url"] or "", next(steps, ""))

    def report(self, job: FailedJob) -> list[str] | None:
        """Return what a failed check says of itself. None means that it is a job, with a log."""
        if job.id not in self._texts:
            return None
        kind, _, check = job.id.partition("/")
        notes = self._annotations(check) if kind == "check" else []
        text = "\n".join(filter(None, (self._texts[job.id], *notes)))
        return (text or "The check gave no details.").splitlines()

    def _jobs(self, check: _Check) -> list[FailedJob]:
        if jobs := list(self.failed_jobs(check.run) if check.run else ()):
            return jobs
        self._texts[check.job.id] = check.text
        return [check.job]

    def _workflow_runs(self, number: int, commit: str) -> Iterator[_Check]:
        """A run is listed, with its latest attempt, before any of its jobs has a check."""
        path = f"{self._api.root}/actions/runs"
        listed = self._api.each(api.READ_RUN, path, "workflow_runs", head_sha=commit)
        runs = [r for r in listed if not is_generated(r) and str(r["id"]) != self._own_pipeline]
        # Anyone can open another pull request for the same commit, from a fork.
        if any(_source(run) != dig(run, "repository", "id") for run in runs):
            head = dig(self._pull_request(number), "head", "repo", "id")
            runs = [run for run in runs if _source(run) in (head, dig(run, "repository", "id"))]
        for run in _latest(runs):
            name = run.get("name") or run["path"]
            hint = f"{name} waits for a writer to approve it. {_USE_AN_APP}"
            if run["status"] == "waiting":
                hint = f"{name} waits for an environment's reviewers or timer."
            elif _source(run) != dig(run, "repository", "id"):
                hint = f"{name} waits for a writer to approve it."
            text = f"{run['path']} failed before any job ran. The file may be invalid."
            job = FailedJob(f"run/{run['id']}", name, run["html_url"])
            yield _Check(_state(run), job, hint, text, str(run["id"]))

    def _check_runs(self, commit_path: str) -> Iterator[_Check]:
        path, latest = f"{commit_path}/check-runs", {}
        listed = self._api.each(api.READ_CHECKS, path, "check_runs", filter="latest")
        for check in sorted(listed, key=_id):
            # A job counts with its workflow run. Unlike a check that a step adds, it has no title.
            if dig(check, "app", "slug") != "github-actions" or check["output"]["title"]:
                latest[dig(check, "app", "id"), check["name"]] = check
        for check in latest.values():
            texts = (check["output"][key] for key in ("title", "summary", "text"))
            job = FailedJob(f"check/{check['id']}", check["name"], check["html_url"] or "")
            hint = f"{job.name} asks for a person's action. Open that check."
            yield _Check(_state(check), job, hint, "\n".join(filter(None, texts)))

    def _statuses(self, commit_path: str) -> Iterator[_Check]:
        """Only the list is of use: the combined state is "pending" when it is empty."""
        for each in self._api.each(api.READ_STATUSES, f"{commit_path}/status", "statuses"):
            job = FailedJob(f"status/{each['id']}", each["context"], each["target_url"] or "")
            yield _Check(_STATES.get(each["state"], "running"), job, "", each["description"] or "")

    def _annotations(self, check: str) -> list[str]:
        listed = self._api.each(api.READ_CHECKS, f"{self._api.root}/check-runs/{check}/annotations")
        with ignoring_not_found():
            return [
                f"{note['path']}:{note['start_line']}: {note['annotation_level']}: "
                f"{note['message'] or note['title'] or ''}"
                for note in islice(listed, MAX_ANNOTATIONS)
            ]
        return []

    def _why_none(self, number: int, commit: str) -> str:
        pr = self._pull_request(number)
        if pr["head"]["sha"] == commit and pr.get("mergeable") is False:
            return "GitHub runs no `pull_request` workflow while there are conflicts. Resolve them."
        if author(pr) == JOB_ACCOUNT:
            why = "After a push with the job's own token, a writer must approve them."
            return f"{why} {_USE_AN_APP}"
        return ""

    def _pull_request(self, number: int) -> Any:
        return self._api.get(api.READ_PULL_REQUESTS, f"{self._api.root}/pulls/{number}")


def _latest(runs: list[Any]) -> Iterable[Any]:
    """Keep each workflow's newest run for each event, as GitHub's own list of checks does.

    One that was skipped or cancelled gives way to any other, as when a label or a concurrency
    group has doubled a run.
    """
    rank = {"skipped": 0, "cancelled": 1}
    best: dict[str, int] = {}
    for run in runs:
        best[run["path"]] = max(best.get(run["path"], 0), rank.get(_state(run), 2))
    kept = (run for run in runs if rank.get(_state(run), 2) == best[run["path"]])
    return {(run["path"], run["event"]): run for run in sorted(kept, key=_id)}.values()


def _state(run: Any) -> str:
    word = run["conclusion"] if run["status"] == "completed" else run["status"]
    return _STATES.get(word, "running")


def _source(run: Any) -> Any:
    return dig(run, "head_repository", "id")


def _id(item: Any) -> int:
    return int(item["id"])
