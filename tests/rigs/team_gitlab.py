"""A team on GitLab: see team.py. Its pipelines run under gitlab-ci-local.

The real `baton sync --webhook` sets the project up, and an event reaches only the webhook that it
made. As on GitLab, Baton's own comments, issues, labels, merge requests and pushes are events too.
Their `events` job runs in a fork, without the runner. It is in `own_events`, and in a result
only if it fails. So are all but the first of the events of one review.

The end of the project's own pipeline is an event only if its job `baton-wake` runs.
"""

import json
import re
from fnmatch import fnmatchcase
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.rigs import repos
from tests.rigs.forge_server import Token
from tests.rigs.forked import Forked
from tests.rigs.gitlab_local import HOST
from tests.rigs.gitlab_setup_routes import GitLabWithSettings
from tests.rigs.pipelines import Job, Pipeline
from tests.rigs.team import ForgeTeam

BRANCH = "baton-events"
WAKE_FILE, WAKE_JOB = ".gitlab/ci/baton/_wake.yml", "baton-wake"
HOOK_SETTINGS = {"note": "note", "issue": "issues", "merge_request": "merge_requests"}
MAX_OWN_EVENTS = 40


class GitLabTeam(ForgeTeam):
    kind = "gitlab"
    fake = GitLabWithSettings
    source = f"https://{HOST}/GROUP/baton.git#2.0.0"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.own_events, self._really_run = [], set()

    def maintain(self, *arguments):
        """Run a `baton` command as a Maintainer, in a clone whose origin is on the fake."""
        url, origin = f"{self.forge.url}/{self.forge.path}.git", repos.url(self.origin)
        repos.git(self.clone, "remote", "set-url", "origin", url)
        env = {"GITLAB_HOST": self.forge.url, "GITLAB_TOKEN": self.forge.maintainer_token}
        try:
            return self.baton(*arguments, **env)
        finally:
            repos.git(self.clone, "remote", "set-url", "origin", origin)

    def add_read_token(self):
        self.forge.tokens["read-token-for-tests"] = Token(self.forge.login, {"scope": "read_api"})
        self.forge.add_variable("BATON_READ_TOKEN", "read-token-for-tests", "baton-agent")

    def _set_up(self):
        if (self.clone / WAKE_FILE).exists():
            own = self.clone / ".gitlab-ci.yml"
            text = own.read_text() if own.exists() else ""
            self.commit({own.name: _with_wake_job(text)})
        done = self.maintain("sync", "--webhook")
        assert done.status == 0, done
        self.forge.add_variable("BATON_WRITE_TOKEN", self.forge.token, "baton-write")

    def _on_webhook(self, name, payload, actor, run=None):
        for hook in self.forge.hooks:
            if _is_sent(hook, payload):
                url = hook["url"].format(**{v["key"]: v["value"] for v in hook["url_variables"]})
                assert parse_qs(urlsplit(url).query)["token"][0] in (
                    trigger["token"] for trigger in self.forge.triggers
                )
                assert f"/ref/{BRANCH}/trigger/pipeline" in url
                yield from (run or self._run)("trigger", "maintainer", payload=payload)

    def _on_push(self, branch, actor):
        return self._on_webhook(*self.forge.event_for("push", branch, actor=actor), actor)

    def _on_failure(self, pipeline):
        return self._on_schedule(None)

    def _run_checks(self, request):
        """Run the branch's pipeline, or the merge request's if the project has only that kind."""
        record = self.forge.add_pipeline("", request=request, status="running", number=None)
        ran = self._run_project_pipeline(record, {})
        if not ran.jobs.keys() - {WAKE_JOB} and ran.ok:
            record.number = request.number
            variables = {"CI_MERGE_REQUEST_IID": str(request.number), "CI_COMMIT_BRANCH": ""}
            ran = self._run_project_pipeline(record, variables)
        allowed = re.findall(r"(?m)^ WARN  (.+?) *(?:pre_script|after_script)?$", ran.log)
        for name, job in ran.jobs.items():
            status, may_fail = "success" if job.ok else "failed", name in (*allowed, WAKE_JOB)
            self.forge.add_job(record, name, status=status, log=job.log, allow_failure=may_fail)
        record.status = "success" if ran.ok else "failed"
        if not ran.jobs:
            assert not ran.ok, f"the project's pipeline has no job\n{ran.log}"
            self.forge.yaml_errors[record.id] = ran.log.strip()
        self._really_run.add(record.id)
        return record

    def _run_project_pipeline(self, record, variables):
        return self.runner.run(
            variables=self.env | {"CI_DEFAULT_BRANCH": self.forge.default_branch} | variables,
            branch=record.branch,
            source="merge_request_event" if record.number else "push",
            pipeline_id=record.id,
        )

    def _on_checks(self, pipeline):
        if pipeline.id not in self._really_run:
            merged = self.forge.merged_pipeline_file(pipeline.commit)
            job = merged.partition(f"\n{WAKE_JOB}:")[2]
            ends = ("failed", "timed_out", *["success"] * ("when: always" in job))
            if job and pipeline.status in ends:
                self.forge.add_job(pipeline, WAKE_JOB, status="success", allow_failure=True)
        if any(job.name == WAKE_JOB for job in pipeline.jobs):
            yield from self._on_webhook(*self.forge.event_for("checks", pipeline), pipeline.actor)

    def _on_review(self, review):
        inline = (c for t in self.forge.review_threads for c in t.comments if c.review == review.id)
        hooks = [self.forge.event_for("review_comment", comment) for comment in inline]
        for at, hook in enumerate([*hooks, self.forge.event_for("review", review)]):
            yield from self._on_webhook(*hook, review.author, self._run_events_job if at else None)

    def _on_schedule(self, workflow):
        wanted = f"baton: {workflow}" if workflow else "baton poll"
        for schedule in self.forge.schedules:
            description = schedule["description"]
            if (description.split(" every ")[0], schedule["ref"]) == (
                wanted,
                f"refs/heads/{BRANCH}",
            ):
                variables = {"CI_PIPELINE_SCHEDULE_DESCRIPTION": description}
                return self._run("schedule", "maintainer", variables=variables)
        return []

    def _by_hand(self, workflow, inputs, actor):
        given = {"workflow": workflow} | ({"inputs": json.dumps(inputs)} if inputs else {})
        return self._run("web", actor, inputs=given)

    def _on_started(self, started):
        assert started.ref == BRANCH
        payload = {"id": "1", "ref": BRANCH, "inputs": started.inputs}
        return self._run("pipeline", started.actor, started.id, started.inputs, payload)

    def _run(self, source, actor, number=None, inputs=None, payload=None, variables=None):
        before = self._activity()
        record, context = self._begin(source, actor, number, payload)
        pipeline = self.runner.run(
            variables=self.env | context | (variables or {}),
            scoped=self._scoped(),
            inputs=inputs,
            branch=BRANCH,
            source=source,
            actor=actor,
            pipeline_id=record.id,
        )
        self._record_end(record, pipeline)
        return [pipeline, *self._deliver_own_events(before)]

    def _run_events_job(self, source, actor, payload):
        before = self._activity()
        record, context = self._begin(source, actor, None, payload)
        clone = repos.shallow_clone(self.origin, self.folder / f"events-{record.id}", BRANCH)
        context |= {"CI_COMMIT_REF_NAME": BRANCH, "CI_COMMIT_SHA": self.forge.tip(BRANCH)}
        context |= {"CI_JOB_NAME": "events", "CI_PROJECT_DIR": clone, "BATON_HOME": f"{clone}-home"}
        inputs = {"BATON_INPUT_ROLE": "events", "BATON_INPUT_TOKEN": self.forge.token}
        done = Forked(clone)("ci", **context, **inputs)
        ok, log = done.status == 0, done.out + done.err
        record.status = "success" if ok else "failed"
        self.own_events.append(Pipeline(ok, log, {"events": Job(ok, log, {})}, {}))
        assert len(self.own_events) <= MAX_OWN_EVENTS, log
        return [*self.own_events[-1:] * (not ok), *self._deliver_own_events(before)]

    def _begin(self, source, actor, number, payload):
        """Record a running pipeline, and return it with its jobs' predefined variables."""
        known = [each for each in self.forge.pipelines if each.id == number]
        fields = {"status": "running", "branch": BRANCH, "actor": actor}
        record = known[0] if known else self.forge.add_pipeline("baton", id=number, **fields)
        context = self.forge.job_env(source, record.id, actor)
        for name in "GITLAB_TOKEN", "CI_JOB_NAME", "CI_JOB_ID":
            del context[name]
        context["CI_DEFAULT_BRANCH"] = self.forge.default_branch
        if payload:
            file = self.folder / f"payload-{record.id}.json"
            file.write_text(json.dumps(payload))
            context["TRIGGER_PAYLOAD"] = str(file)
        return record, context

    def _scoped(self):
        """Return the project's variables. Each of `secrets` is where `baton doctor` asks for it."""
        scoped = {}
        for name, value in self.secrets.items():
            is_agents = name.endswith("_API_KEY")
            scoped[name] = {"baton-agent*" if is_agents else f"baton-agent*-{name.lower()}*": value}
        for each in self.forge.variables:
            scoped.setdefault(each["key"], {})[each["environment_scope"]] = each["value"]
        return scoped

    def _activity(self):
        """Return what has happened on the forge, as arguments of `event_for` by a unique key."""
        forge, found = self.forge, {}
        forge.sync_heads()
        for line in self.git("branch", "--format=%(refname:short) %(objectname)").splitlines():
            found[line] = "push", line.split()[0], {"actor": forge.login}
        for request in forge.requests:
            for at, head in enumerate(request.heads or [None]):
                options = {"action": "updated" if at else "opened", "actor": forge.login}
                found["request", request.number, head] = "pull_request", request, options
        inline = [comment for thread in forge.review_threads for comment in thread.comments]
        kinds = {"issue": forge.issues, "comment": forge.comments, "review_comment": inline}
        for kind, subjects in (kinds | {"label": forge.label_events}).items():
            for each in subjects:
                if not getattr(each, "system", False):
                    found[kind, id(each)] = kind, each, {}
        return found

    def _deliver_own_events(self, before):
        new = [event for key, event in self._activity().items() if key not in before]
        hooks = [self.forge.event_for(kind, subject, **options) for kind, subject, options in new]
        return [p for hook in hooks for p in self._on_webhook(*hook, None, self._run_events_job)]


def _with_wake_job(text):
    """Add the line that `baton sync` asks for to a .gitlab-ci.yml."""
    if WAKE_FILE in text:
        return text
    if not re.search(r"(?m)^include:", text):
        return f"{text}\ninclude: [{{ local: {WAKE_FILE} }}]\n"
    document = yaml.safe_load(text)
    given = document["include"]
    document["include"] = [*(given if isinstance(given, list) else [given]), {"local": WAKE_FILE}]
    return yaml.safe_dump(document, sort_keys=False)


def _is_sent(hook, payload):
    kind = payload["object_kind"]
    if kind == "deployment":
        return hook["deployment_events"]
    if kind == "push":
        branch, pattern = payload["ref"].removeprefix("refs/heads/"), "push_events_branch_filter"
        if hook.get("branch_filter_strategy") == "regex":
            return hook["push_events"] and re.search(hook[pattern], branch)
        return hook["push_events"] and fnmatchcase(branch, hook.get(pattern) or "*")
    subject = payload.get("issue", {}) | payload["object_attributes"]
    prefix = "confidential_" if subject.get("confidential") or subject.get("internal") else ""
    return kind in HOOK_SETTINGS and hook.get(f"{prefix}{HOOK_SETTINGS[kind]}_events")


TEAM = GitLabTeam
