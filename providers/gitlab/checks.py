"""Sum up the pipelines of a merge request's head, job by job, so that Baton's own are left out."""

from collections.abc import Iterable, Iterator
from typing import Any

from providers.errors import ignoring_not_found
from providers.gitlab import api
from providers.gitlab.events import EVENTS_BRANCH, WAKE_JOB
from providers.gitlab.project import ENDED, GitLabProject
from providers.job import Thread
from providers.threads import Checks, FailedJob

_NEVER_RAN = ("ci_quota_exceeded", "no_matching_runner")  # No change to the code cures these.
_FIRST_WINS = ("running", "failed", "blocked", "passed", "none")
_WITHOUT_TRACE = "status"  # Starts the id of a failure that has a message instead of a log.


class HeadChecks:
    def __init__(self, project: GitLabProject, own_job: str) -> None:
        self._project, self._api, self._own_job = project, project.api, own_job

    def of(self, number: int, commit: str) -> Checks:
        if pipelines := self._newest(number, commit):
            return _combined(self._pipeline(each, "") for each in pipelines)
        return Checks("none", hint=self._why_none())

    def message_of(self, job: FailedJob) -> str | None:
        """Return what stands for the log of an external status, or of a pipeline with no jobs."""
        kind, _, rest = job.id.partition(":")
        if kind != _WITHOUT_TRACE:
            return None
        pipeline_id, _, status_id = rest.partition(":")
        pipeline = self._api.get(api.READ_PIPELINES, self._project.pipeline_path(pipeline_id))
        if not status_id:
            return f"GitLab could not create the pipeline: {pipeline['yaml_errors']}"
        said = (s["description"] for s in self._statuses(pipeline) if str(s["id"]) == status_id)
        return next(said, None) or "Another service ran this check, and GitLab has no log of it."

    def _newest(self, number: int, commit: str) -> list[Any]:
        """Return the head's newest branch pipeline, merge request pipeline and external one."""
        path = f"{self._project.path(Thread('request', number))}/pipelines"
        listed = sorted(self._api.each(api.READ_PIPELINES, path), key=lambda each: -each["id"])
        own_ref, found, has_seen_merge = f"refs/merge-requests/{number}/", {}, False
        for each in listed:
            ref = each["ref"]
            kind = "request" if ref.startswith(own_ref) else each.get("source") == "external"
            # A merge train also tests other people's changes.
            if kind in found or ref in (f"{own_ref}train", EVENTS_BRANCH):
                continue
            is_current = each["sha"] == commit
            if ref == f"{own_ref}merge" and not has_seen_merge:
                has_seen_merge, is_current = True, self._project.merges(each["sha"], commit)
            if is_current:
                found[kind] = each
        return list(found.values())

    def _pipeline(self, pipeline: Any, prefix: str) -> Checks:
        status, url = pipeline["status"], pipeline["web_url"]
        if status == "canceled":
            return Checks("blocked", hint=f"The pipeline was cancelled. Run it again: {url}")
        if status == "skipped":
            return Checks("none", hint=f"GitLab skipped the pipeline. Start it by hand: {url}")
        with ignoring_not_found():
            return _combined(self._jobs(pipeline, prefix))
        # It ran in a fork, whose jobs this project's API does not show.
        return self._job({**pipeline, "name": "pipeline", "allow_failure": False}, pipeline, prefix)

    def _jobs(self, pipeline: Any, prefix: str) -> Iterator[Checks]:
        path = self._project.pipeline_path(str(pipeline["id"]))
        jobs = list(self._api.each(api.READ_PIPELINES, f"{path}/jobs"))
        checked = [job for job in jobs if not self._is_own(job)]
        yield from (self._job(job, pipeline, prefix) for job in checked)
        bridges = list(self._api.each(api.READ_PIPELINES, f"{path}/bridges"))
        yield from (self._bridge(job, pipeline, prefix) for job in bridges)
        if pipeline["status"] == "success" and (checked or bridges):
            return
        # Other services' statuses count as jobs of the pipeline, but are not listed with them.
        known = {job["id"] for job in (*jobs, *bridges)}
        external = [each for each in self._statuses(pipeline) if each["id"] not in known]
        for each in external:
            name = f"{_WITHOUT_TRACE}:{pipeline['id']}:{each['id']}"
            url = each["target_url"] or pipeline["web_url"]
            yield self._job({**each, "id": name, "web_url": url}, pipeline, prefix)
        if not (known or external):
            yield self._without_jobs(pipeline, prefix)

    def _job(self, job: Any, pipeline: Any, prefix: str) -> Checks:
        status, name, url = job["status"], prefix + job["name"], job["web_url"]
        if status == "skipped" or (status == "created" and pipeline["status"] == "manual"):
            return Checks("none")
        if status not in ENDED:
            return Checks("running")
        if status == "success" or job["allow_failure"]:
            return Checks("passed" if status in ("success", "failed") else "none")
        if status == "manual":
            return Checks("blocked", hint=f"The pipeline waits for a manual job. Run it: {url}")
        if status == "canceled":
            return Checks("blocked", hint=f"A job was cancelled. Run it again: {url}")
        if job.get("failure_reason") in _NEVER_RAN:
            hint = f"A job got no runner. Add a runner or compute minutes, and run it again: {url}"
            return Checks("blocked", hint=hint)
        return Checks("failed", (FailedJob(str(job["id"]), name, url),))

    def _bridge(self, job: Any, pipeline: Any, prefix: str) -> Checks:
        """A trigger job may pass without waiting for its child, so read the child too."""
        child = job["downstream_pipeline"]
        own = self._job({**job, "web_url": (child or job)["web_url"]}, pipeline, prefix)
        if job["allow_failure"] or not child or child["project_id"] != pipeline["project_id"]:
            return own  # Another project's pipeline may be private.
        inner = self._pipeline(child, f"{prefix}{job['name']} / ")
        return own if inner.state == "none" else inner

    def _without_jobs(self, pipeline: Any, prefix: str) -> Checks:
        if pipeline["status"] != "failed":
            return self._job({**pipeline, "name": "", "allow_failure": False}, pipeline, prefix)
        url, path = pipeline["web_url"], self._project.pipeline_path(str(pipeline["id"]))
        if not self._api.get(api.READ_PIPELINES, path).get("yaml_errors"):
            return Checks("blocked", hint=f"GitLab did not run the pipeline. See why at {url}")
        failed = FailedJob(f"{_WITHOUT_TRACE}:{pipeline['id']}", f"{prefix}pipeline file", url)
        return Checks("failed", (failed,))

    def _statuses(self, pipeline: Any) -> Iterator[Any]:
        path = f"{self._project.root}/repository/commits/{pipeline['sha']}/statuses"
        listed = self._api.each(api.READ_PIPELINES, path, pipeline_id=pipeline["id"])
        return (each for each in listed if each.get("pipeline_id") in (None, pipeline["id"]))

    def _is_own(self, job: Any) -> bool:
        """A hand-written job may have any name, but the template names its artifact."""
        archive = (job.get("artifacts_file") or {}).get("filename")
        is_from_template = archive == f"baton-{job['id']}.zip"
        return is_from_template or job["name"] == WAKE_JOB or str(job["id"]) == self._own_job

    def _why_none(self) -> str:
        details = self._api.get(api.READ_PIPELINES, self._project.root)
        if details.get("builds_access_level") == "disabled":
            return "The project has CI/CD turned off. Turn it on in Settings > General."
        if details.get("ci_push_repository_for_job_token_allowed"):
            return (
                "Jobs here may push with their own token, and such a push starts no pipeline. "
                "If none starts, push with an access token that has the scope write_repository."
            )
        return ""


def _combined(parts: Iterable[Checks]) -> Checks:
    """Stop at the first part that is running, which spares the calls for the rest."""
    seen = [Checks("none")]
    for part in parts:
        if part.state == "running":
            return part
        seen.append(part)
    first = min(seen, key=lambda part: (_FIRST_WINS.index(part.state), not part.hint))
    # A branch pipeline and a merge request pipeline often run the same job.
    failed = {job.name: job for part in reversed(seen) for job in part.failed}
    return first._replace(failed=tuple(sorted(failed.values(), key=lambda job: job.name)))
