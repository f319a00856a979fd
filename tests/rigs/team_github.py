"""A team on GitHub: act runs the generated workflows. See team.py.

act evaluates each job's `if`. This file does what GitHub does before that: it picks the workflows
whose `on` matches, checks a dispatch's inputs, and gives each job a token with its `permissions`.
"""

import re
from fnmatch import fnmatchcase

import yaml

from providers.plan import GENERATED
from tests.rigs import repos
from tests.rigs.forge_github import JOB_ACCOUNT, FakeGitHub
from tests.rigs.forge_state import Token
from tests.rigs.pipelines import REPOSITORY
from tests.rigs.team import ForgeTeam

FOLDER = ".github/workflows"
APP_ACCOUNT = "baton-app[bot]"

# act gives all jobs one token. Bash reads this as the Action starts Baton, to make one per job.
TOKEN_OF_THE_JOB = """
case ${BATON_INPUT_TOKEN:-} in *-of-job) BATON_INPUT_TOKEN+="-$GITHUB_RUN_ID-$GITHUB_JOB" ;; esac
"""
ONLY_WRITERS_PUSH = """#!/bin/sh
[ -z "$GITHUB_JOB" ] || [ -e "writers/$GITHUB_RUN_ID-$GITHUB_JOB" ] && exit
echo "403: the job $GITHUB_JOB may not push"; exit 1
"""


class GitHubTeam(ForgeTeam):
    kind = "github"
    fake = FakeGitHub
    source = "https://github.com/OWNER/baton#v2"
    allows_target = False  # A public repository's default policy blocks pull_request_target.

    def _set_up(self):
        self.forge.add_account(APP_ACCOUNT, bot=True)
        repos.write(self.origin, {"hooks/pre-receive": ONLY_WRITERS_PUSH})
        repos.write(self.folder, {"job-token.sh": TOKEN_OF_THE_JOB})

    def _on_webhook(self, name, payload, actor, branch="main"):
        targets = name == "pull_request" and self.allows_target
        for file, workflow in self._workflows(branch).items():
            for each in [name, *["pull_request_target"] * targets]:
                if each in workflow["on"] and _matches(workflow["on"][each] or {}, payload, branch):
                    yield self._run(file, each, payload, actor, branch)

    def _on_push(self, branch, actor):
        commit, email = self.git("log", "-1", "--format=%H %ce", branch, "--").split()
        payload = {"ref": f"refs/heads/{branch}", "after": commit}
        payload["head_commit"] = {"id": commit, "committer": {"email": email}}
        return self._on_webhook("push", payload, actor, branch)

    def _on_failure(self, pipeline):
        return self._on_webhook(*self.forge.event_for("checks_failed", pipeline), pipeline.actor)

    def _run_checks(self, request):
        """Run each of the head's own workflows that a push or a pull request starts."""
        _, payload = self.forge.event_for("pull_request", request, action="updated")
        records = []
        for file, workflow in self._workflows(request.branch, generated=False).items():
            events = [workflow["on"]] if isinstance(workflow["on"], str) else workflow["on"]
            if event := next((name for name in ("pull_request", "push") if name in events), None):
                name = workflow.get("name", f"{FOLDER}/{file}")
                fields = {"request": request, "status": "running", "file": file, "event": event}
                records.append(record := self.forge.add_pipeline(name, **fields))
                pipeline = self.runner.run(
                    f"{FOLDER}/{file}",
                    event=event,
                    payload=payload if event == "pull_request" else None,
                    branch=request.branch,
                    run_id=record.id,
                )
                assert pipeline.jobs, pipeline.log
                record.status = "success" if pipeline.ok else "failed"
                for name, job in pipeline.jobs.items():
                    self.forge.add_job(record, name, **_as_recorded(job))
        assert records, "The project has no workflow of its own for a pull request."
        return next((each for each in records if each.status == "failed"), records[-1])

    def _on_poll(self):
        return self._on_cron("baton_wake.yml")

    def _on_schedule(self, workflow):
        return self._on_cron(f"baton-{workflow}.yml")

    def _on_cron(self, file):
        cron = self._workflows()[file]["on"]["schedule"][0]["cron"]
        yield self._run(file, "schedule", {"schedule": cron}, "writer")

    def _by_hand(self, workflow, inputs, actor):
        yield self._dispatch(f"baton-{workflow}.yml", inputs, actor)

    def _on_started(self, started):
        yield self._dispatch(started.workflow, started.inputs, started.actor, started.id)

    def _dispatch(self, file, inputs, actor, run_id=None):
        declared = self._workflows()[file]["on"]["workflow_dispatch"]["inputs"]
        assert set(inputs) <= set(declared), f"Unexpected inputs provided: {inputs}"
        texts = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in inputs.items()}
        return self._run(file, "workflow_dispatch", {"inputs": texts}, actor, run_id=run_id)

    def _workflows(self, branch="main", generated=True):
        names = self.git("ls-tree", "--name-only", f"{branch}:{FOLDER}").splitlines()
        texts = {name: self.git("show", f"{branch}:{FOLDER}/{name}") for name in names}
        chosen = (name for name in names if texts[name].startswith(GENERATED) == generated)
        return {name: yaml.load(texts[name], yaml.BaseLoader) for name in chosen}

    def _run(self, file, event, payload, actor, branch="main", run_id=None):
        workflow = self._workflows(branch)[file]
        record = next((each for each in self.forge.pipelines if each.id == run_id), None)
        record = record or self.forge.add_pipeline(workflow["name"], id=run_id, actor=actor)
        record.status, record.name = "running", workflow["name"]
        record.file, record.event, record.branch = file, event, branch
        record.commit = self.git("rev-parse", branch)
        if about := payload.get("pull_request"):  # Such a run is among the checks of its head.
            record.branch, record.commit = about["head"]["ref"], about["head"]["sha"]
        for name, job in workflow["jobs"].items():
            token = Token(JOB_ACCOUNT, job["permissions"])
            self.forge.tokens[f"token-of-job-{record.id}-{name}"] = token
            if asked := _asked_of_the_app(job):
                token = Token(APP_ACCOUNT, asked)
                self.forge.tokens[f"token-of-app-{record.id}-{name}"] = token
            if token.permissions.get("contents") == "write":
                repos.write(self.origin, {f"writers/{record.id}-{name}": ""})
        ref = f"refs/heads/{branch}"
        if event.startswith("pull_request") and event != "pull_request_target":
            ref = f"refs/pull/{payload['pull_request']['number']}/merge"
        repository = {"full_name": REPOSITORY, "default_branch": "main"}
        pipeline = self.runner.run(
            f"{FOLDER}/{file}",
            event=event,
            payload={**payload, "repository": repository | payload.get("repository", {})},
            actor=actor,
            branch=branch,
            run_id=record.id,
            api_url=self.forge.api_url,
            secrets={**self.secrets, "GITHUB_TOKEN": "token-of-job"},
            env={
                **self.env,
                "BASH_ENV": str(self.folder / "job-token.sh"),
                "GITHUB_REF": ref,
                "GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{FOLDER}/{file}@{ref}",
                "GITHUB_WORKFLOW_SHA": self.git("rev-parse", branch),
            },
        )
        self._record_end(record, pipeline)
        return pipeline


def _as_recorded(job):
    failed = re.search(r"Failure - Main (.*?)(?: \[[\d.]+\w+\])?$", job.log, re.MULTILINE)
    step = failed[1] if failed else ""
    return {"status": "success" if job.ok else "failed", "log": job.log, "step": step}


def _asked_of_the_app(job):
    inputs = next((step["with"] for step in job["steps"] if step.get("id") == "app"), {})
    prefix = "permission-"
    return {key.removeprefix(prefix): inputs[key] for key in inputs if key.startswith(prefix)}


def _matches(filters, payload, branch):
    if "types" in filters and payload["action"] not in filters["types"]:
        return False
    if "workflows" in filters:
        names = [re.sub(r"\\(.)", r"\1", glob) for glob in filters["workflows"]]
        return "**" in names or payload["workflow_run"]["name"] in names
    if any(fnmatchcase(branch, glob) for glob in filters.get("branches-ignore", ())):
        return False
    return any(fnmatchcase(branch, glob) for glob in filters.get("branches", ["*"]))


TEAM = GitHubTeam
