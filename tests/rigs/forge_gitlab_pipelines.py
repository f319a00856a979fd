"""The fake GitLab's pipelines, jobs, logs, artifacts, branches and pushes."""

from tests.rigs.forge_gitlab_threads import PROJECT, exact_time, since
from tests.rigs.forge_server import RefusedError, Reply, route
from tests.rigs.forge_state import StartedPipeline

PIPELINE = PROJECT + "/pipelines/{pipeline_id}"
STAMP = "2026-01-02T03:04:05.678901Z"


class PipelineRoutes:
    def add_child_pipeline(self, parent, name, jobs=None, **fields):
        """Add a trigger job to `parent`, and return the pipeline that it started."""
        child = self.add_pipeline(name, jobs, branch=parent.branch, commit=parent.commit)
        self.child_pipelines[self.add_job(parent, name, **fields).id] = child
        return child

    def add_external_job(self, pipeline, name, description="", **fields):
        """Add another service's commit status to a pipeline."""
        job = self.add_job(pipeline, name, log=description, **fields)
        self.external_jobs.add(job.id)
        return job

    @route("GET", PROJECT + "/merge_requests/{iid}/pipelines")
    def request_pipelines(self, call, project, number):
        self._allow(call, project)
        request = self._thread("request", number)
        children = {child.id for child in self.child_pipelines.values()}
        found = [
            each
            for each in self.pipelines[::-1]
            if each.id not in children
            and (each.number or (each.branch, each.fork))
            in (number, (request.branch, request.fork))
        ]
        return self._page(call, sorted(found, key=lambda p: not p.number), 20, self._pipeline)

    @route("GET", PROJECT + "/repository/commits/{sha}/statuses")
    def commit_statuses(self, call, project, sha):
        self._allow(call, project)
        found = [
            {"id": job.id, "name": job.name, "status": _status(job), "pipeline_id": pipeline.id}
            | {"allow_failure": job.allow_failure, "target_url": None}
            | {"description": job.log if job.id in self.external_jobs else None}
            for pipeline in self.pipelines
            if pipeline.commit == sha and call.query.get("pipeline_id") in (None, str(pipeline.id))
            for job in pipeline.jobs
            if not job.retried
        ]
        return self._page(call, found, 20)

    @route("GET", PROJECT + "/pipelines")
    def list_pipelines(self, call, project):
        self._allow(call, project)
        children = {child.id for child in self.child_pipelines.values()}
        found = [
            each
            for each in self.pipelines
            if each.id not in children
            and call.query.get("status") in (None, _status(each))
            and each.created >= since(call, "updated_after")
        ]
        found = found if call.query.get("sort") == "asc" else found[::-1]
        return self._page(call, found, 20, self._pipeline)

    @route("GET", PIPELINE)
    def get_pipeline(self, call, project, pipeline_id):
        self._allow(call, project)
        pipeline = self._one(self.pipelines, id=pipeline_id)
        finished = None if pipeline.status == "running" else exact_time(pipeline.created)
        more = {"user": self._user(pipeline.actor), "finished_at": finished, "tag": False}
        more["yaml_errors"] = self.yaml_errors.get(pipeline.id)
        return Reply(200, self._pipeline(pipeline) | more)

    @route("POST", PIPELINE + "/cancel")
    def cancel_pipeline(self, call, project, pipeline_id):
        self._allow(call, project, "write")
        pipeline = self._one(self.pipelines, id=pipeline_id)
        if pipeline.status == "running":
            pipeline.status = "canceled"
        return Reply(200, self._pipeline(pipeline))

    @route("POST", PROJECT + "/trigger/pipeline")
    def trigger_pipeline(self, call, project):
        if call.body.get("token") != self.job_token or project not in (self.path, 1):
            raise RefusedError(404, "404 Not Found")
        return self._start_pipeline(call.body, self.job_user)

    @route("POST", PROJECT + "/pipeline")
    def create_pipeline(self, call, project):
        return self._start_pipeline(call.body, self._allow(call, project, "write"))

    @route("GET", PIPELINE + "/jobs")
    def pipeline_jobs(self, call, project, pipeline_id):
        self._allow(call, project)
        uploads = [a for a in self.artifacts if a.pipeline == pipeline_id]
        if call.query.get("include_retried") != "true":
            uploads = list({job.name: job for job in uploads}.values())
        jobs = [] if "scope" in call.query else list(map(self._job_of_artifact, uploads))
        jobs += self._jobs(call, pipeline_id, bridges=False)
        return self._page(call, jobs[::-1], 20)

    @route("GET", PIPELINE + "/bridges")
    def pipeline_bridges(self, call, project, pipeline_id):
        self._allow(call, project)
        self._one(self.pipelines, id=pipeline_id)
        jobs = self._jobs(call, pipeline_id, bridges=True)
        for job in jobs:
            job["downstream_pipeline"] = self._pipeline(self.child_pipelines[job["id"]])
        return self._page(call, jobs[::-1], 20)

    @route("GET", PROJECT + "/jobs/{job_id}/trace")
    def trace(self, call, project, job_id):
        self._allow(call, project)
        jobs = [j for p in self.pipelines for j in p.jobs if j.id not in self.child_pipelines]
        log = self._one(jobs, id=job_id).log
        lines = [f"{STAMP} 00O section_start:1767323045:step_script[collapsed=true]\r\x1b[0K"]
        lines += [f"{STAMP} 01O {line}" for line in log.removesuffix("\n").split("\n") if log]
        lines += [f"{STAMP} 00O section_end:1767323046:step_script\r\x1b[0K", ""]
        return Reply(200, "\n".join(lines).encode())

    @route("GET", PROJECT + "/jobs/{job_id}/artifacts")
    def download(self, call, project, job_id):
        self._allow(call, project)
        return self._redirect_to_store(self._one(self.artifacts, id=job_id, expired=False))

    @route("GET", PROJECT + "/repository/branches/{branch}")
    def get_branch(self, call, project, name):
        """Without an origin, a branch is at the commit of its newest pipeline."""
        self._allow(call, project)
        name = str(name)
        tested = {each.branch: each.commit for each in self.pipelines}
        if not (tip := self.tip(name) if self.origin else tested.get(name)):
            raise RefusedError(404, "404 Branch Not Found")
        is_default = name == self.default_branch
        return Reply(200, {"name": name, "commit": {"id": tip}, "default": is_default})

    @route("GET", PROJECT + "/repository/commits/{sha}")
    def get_commit(self, call, project, sha):
        self._allow(call, project)
        if not (listed := self.origin and self.git("rev-list", "--parents", "-1", str(sha))):
            raise RefusedError(404, "404 Commit Not Found")
        commit, *parents = listed.split()
        return Reply(200, {"id": commit, "parent_ids": parents})

    @route("GET", PROJECT + "/events")
    def list_events(self, call, project):
        self._allow(call, project)

        def show(push):
            return {
                "id": push.id,
                "action_name": "pushed to",
                "author_username": push.actor,
                "created_at": exact_time(push.at),
                "push_data": {"ref_type": "branch", "ref": push.branch, "commit_to": push.commit},
            }

        return self._page(call, self.pushes[::-1], 20, show)

    def _start_pipeline(self, sent, login):
        ref = sent["ref"]
        if not self.has_branch(ref):
            raise RefusedError(400, {"base": ["Reference not found"]})
        if not self.may_start_pipeline(login, ref):
            denied = f"You do not have sufficient permission to run a pipeline on '{ref}'."
            raise RefusedError(400, {"base": [denied]})
        if self.throttled_pipelines:
            self.throttled_pipelines -= 1
            denied = "Too many pipelines created in the last minute. Try again later."
            raise RefusedError(400, {"base": [denied]})
        if sent.get("variables"):
            denied = "Insufficient permissions to set pipeline variables"
            raise RefusedError(400, {"base": [denied]})
        pipeline = self.add_pipeline("", status="running", branch=ref, actor=login)
        started = StartedPipeline(pipeline.id, "", ref, sent.get("inputs", {}), login)
        self.started_pipelines.append(started)
        return Reply(201, self._pipeline(pipeline))

    def _pipeline(self, pipeline):
        request = pipeline.number and f"refs/merge-requests/{pipeline.number}/head"
        return {
            "id": pipeline.id,
            "project_id": 1,
            "name": pipeline.name or None,
            "status": _status(pipeline),
            "source": pipeline.event or ("merge_request_event" if request else "push"),
            "ref": self.pipeline_refs.get(pipeline.id) or request or pipeline.branch,
            "sha": pipeline.commit,
            "created_at": exact_time(pipeline.created),
            "updated_at": exact_time(pipeline.created),
            "web_url": f"{self.url}/{self.path}/-/pipelines/{pipeline.id}",
        }

    def _jobs(self, call, pipeline_id, bridges):
        return [
            {
                "id": job.id,
                "name": job.name,
                "status": _status(job),
                "allow_failure": job.allow_failure,
                "web_url": f"{self.url}/{self.path}/-/jobs/{job.id}",
                "pipeline": self._pipeline(pipeline),
                **self.job_fields.get(job.id, {}),
            }
            for pipeline in self.pipelines
            for job in (pipeline.jobs if pipeline.id == pipeline_id else ())
            if (job.id in self.child_pipelines) == bridges
            and job.id not in self.external_jobs
            and call.query.get("scope") in (None, _status(job))
            and (not job.retried or call.query.get("include_retried") == "true")
        ]

    def _job_of_artifact(self, artifact):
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


def _status(pipeline_or_job):
    return "failed" if pipeline_or_job.status == "timed_out" else pipeline_or_job.status
