"""The fake GitHub's Actions: jobs and logs, dispatch, cancelling, secrets and settings."""

from pathlib import Path

from tests.rigs.forge_github_base import REPO, UNFINISHED, GitHubBase, outcome
from tests.rigs.forge_server import RefusedError, Reply, route
from tests.rigs.forge_state import StartedPipeline

ACTIONS = REPO + "/actions"


class ActionsRoutes(GitHubBase):
    @route("GET", ACTIONS + "/runs/{run_id}/jobs")
    def list_jobs(self, call, owner, repo, pipeline_id):
        self._allow(call, (owner, repo), "actions")
        pipeline = self._one(self.pipelines, id=pipeline_id)
        jobs = [j for j in pipeline.jobs if not j.retried or call.query.get("filter") == "all"]
        reply = self._page(call, jobs, 30, lambda job: self._job(pipeline, job))
        return Reply(200, {"total_count": len(jobs), "jobs": reply.body}, reply.headers)

    @route("GET", ACTIONS + "/jobs/{job_id}/logs")
    def job_log(self, call, owner, repo, job_id):
        self._allow(call, (owner, repo), "actions")
        if (job := self._one(self._jobs(), id=job_id)).log is None:
            raise RefusedError(410, "Gone")
        return self._redirect_to_store(job)

    @route("POST", ACTIONS + "/runs/{run_id}/cancel")
    def cancel(self, call, owner, repo, pipeline_id):
        self._allow(call, (owner, repo), "actions")
        if (pipeline := self._one(self.pipelines, id=pipeline_id)).status not in UNFINISHED:
            raise RefusedError(409, "Cannot cancel a workflow run that is completed.")
        pipeline.status = "canceled"
        return Reply(202, {})

    @route("POST", ACTIONS + "/workflows/{workflow_id}/dispatches")
    def dispatch(self, call, owner, repo, file):
        login = self._allow(call, (owner, repo), "actions")
        ref, inputs = call.body["ref"], call.body.get("inputs", {})
        if not self.has_branch(ref):
            raise RefusedError(422, f"No ref found for: {ref}")
        declared = self._dispatch_inputs(file, ref)
        if declared is not None:
            if unknown := sorted(set(inputs) - set(declared)):
                raise RefusedError(422, f"Unexpected inputs provided: {unknown}")
            for name, spec in declared.items():
                if spec and spec.get("required") and "default" not in spec and name not in inputs:
                    raise RefusedError(422, f"Required input '{name}' not provided")
        fields = {"file": file, "event": "workflow_dispatch", "branch": ref, "actor": login}
        run = self.add_pipeline(file, status="pending", **fields)
        self.started_pipelines.append(StartedPipeline(run.id, file, ref, inputs, login))
        if call.body.get("return_run_details"):
            return Reply(200, {"workflow_run_id": run.id})
        return Reply(204)

    @route("GET", ACTIONS + "/workflows/{workflow_id}")
    def get_workflow(self, call, owner, repo, file):
        self._allow(call, (owner, repo), "actions")
        state = "disabled_inactivity" if file in self.disabled_workflows else "active"
        return Reply(200, {"path": f".github/workflows/{file}", "state": state})

    @route("GET", ACTIONS + "/permissions/artifact-and-log-retention")
    def retention(self, call, *repo):
        self._allow(call, repo, "administration")
        return Reply(200, {"days": self.retention_days, "maximum_allowed_days": 400})

    @route("GET", ACTIONS + "/secrets")
    def list_secrets(self, call, *repo):
        return self._secret_names(call, repo, self.secrets)

    @route("GET", ACTIONS + "/organization-secrets")
    def list_organization_secrets(self, call, *repo):
        return self._secret_names(call, repo, self.organization_secrets)

    @route("GET", ACTIONS + "/permissions/workflow")
    def workflow_permissions(self, call, *repo):
        self._allow(call, repo, "administration")
        may_open = {"can_approve_pull_request_reviews": self.actions_may_open_requests}
        return Reply(200, {"default_workflow_permissions": "read"} | may_open)

    def _secret_names(self, call, repo, secrets):
        self._allow(call, repo, "secrets")
        reply = self._page(call, [{"name": name} for name in secrets], 30)
        return Reply(200, {"total_count": len(secrets), "secrets": reply.body}, reply.headers)

    def _dispatch_inputs(self, file, ref):
        if self.workflow_files is not None:
            if file not in self.workflow_files:
                raise RefusedError(404, "Not Found")
            return dict.fromkeys(self.workflow_files[file])
        if not self.origin:
            return None
        text = self.git("show", f"refs/heads/{ref}:.github/workflows/{Path(file).name}")
        if text is None:
            raise RefusedError(404, "Not Found")
        from ruamel.yaml import YAML  # The rest of the fake needs only the standard library.

        events = YAML(typ="safe").load(text)["on"]
        if "workflow_dispatch" not in events:
            raise RefusedError(422, "Workflow does not have 'workflow_dispatch' trigger")
        trigger = events["workflow_dispatch"] if isinstance(events, dict) else None
        return (trigger or {}).get("inputs") or {}

    def _jobs(self):
        return [job for pipeline in self.pipelines for job in pipeline.jobs]

    def _job(self, pipeline, job):
        # As with `continue-on-error` on the step.
        result = outcome(job) | ({"conclusion": "success"} if job.allow_failure else {})
        setup = {"name": "Set up job", "status": "completed", "conclusion": "success"}
        return result | {
            "id": job.id,
            "name": job.name,
            "html_url": f"{self.url}/{self.path}/actions/runs/{pipeline.id}/job/{job.id}",
            "steps": [setup, result | {"name": job.step}],
        }

    def _stored(self, file_id):
        for job in self._jobs():
            if job.id == file_id:
                lines = [*job.log.removesuffix("\n").split("\n"), "##[endgroup]"]
                text = "".join(f"2026-01-01T00:00:00.1234567Z {line}\n" for line in lines)
                return text.encode("utf-8-sig", "surrogateescape")
        return super()._stored(file_id)
