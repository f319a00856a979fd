"""Play the jobs of generated pipelines as `baton ci` processes, on either fake forge."""

import json
from itertools import count

from tests.rigs.baton import workflow
from tests.rigs.repos import commit, git

STALE = "baton-events"


def named(name, body):
    [text] = workflow(body).values()
    return {f".baton/workflows/{name}.yaml": text.replace("flow", name, 1)}


class Pipeline:
    """One pipeline of a workflow. Each method runs a job, and returns what it printed."""

    def __init__(self, project, name, event=None, run=None, number=None):
        self.project, self.name, self.event, self.run = project, name, event, run
        self.record = project.running(number)
        self.jobs, self.given_run = [], run

    def job(self, role, attempt=1, **env):
        job = self.project.job(role, self.record.id, self.event, self.jobs, attempt, **env)
        self.jobs.append(job)
        return job

    def arguments(self, role):
        run = self.given_run if role == "start" else self.run
        return (self.name, "--role", role, *(["--run", run] if run else []))

    def play(self, role, *more, attempt=1, **env):
        job = self.job(role, attempt, **env)
        artifact = self.project.uploads and f"baton-{role}-{attempt}"
        done = job.run(*self.arguments(role), *more, *["--artifact", artifact] * bool(artifact))
        if not job.state.exists():
            self.jobs.remove(job)
        elif artifact:
            job.upload(artifact)
        if role == "start" and done.status == 0:
            self.run = job.outputs["run"]
        return done

    def publish(self, **options):
        done = self.play("publish", **options)
        self.record.status = "failed" if done.status else "success"
        return done

    def finish(self):
        """Run the work and publish jobs, and return what the latter printed."""
        self.play("work", "--best-effort")
        return self.publish()

    def play_all(self):
        started = self.play("start")
        assert started.status == 0, started
        return self.finish()


class Generated:
    """A project with generated pipelines. On GitLab its jobs check out an unrelated branch."""

    def __init__(self, ci):
        self.ci, self.forge, self.on_gitlab = ci, ci.forge, ci.platform == "gitlab"
        self.forge.origin = ci.origin
        self.uploads = False  # whether the forge keeps each job's handoff for later pipelines
        self._numbers, self._followed = count(5000), 0
        names = [path.stem for path in (ci.repo / ".baton/workflows").iterdir()]
        self.forge.workflow_files = {f"baton-{name}.yml": ["baton-run"] for name in names}
        if self.on_gitlab:
            empty = git(ci.repo, "hash-object", "-w", "-t", "tree", "/dev/null")
            stale = git(ci.repo, "commit-tree", "-m", "Events", empty)
            git(ci.repo, "push", "--quiet", "origin", f"{stale}:refs/heads/{STALE}")

    def running(self, number=None):
        known = next((each for each in self.forge.pipelines if each.id == number), None)
        fields = {"status": "running", "branch": STALE if self.on_gitlab else "main"}
        return known or self.forge.add_pipeline(id=number or next(self._numbers), **fields)

    def job(self, name, pipeline, event, given=(), attempt=1, **env):
        options = {"pipeline": pipeline, "given": given, "attempt": attempt} | env
        if not self.on_gitlab:
            kind, payload = event or ("workflow_dispatch", {})
            return self.ci.job(name, event=kind, payload=payload, **options)
        source = "trigger" if event else "web"
        job = self.ci.job(name, event=options.pop("source", source), branch=STALE, **options)
        if event:
            job.env["TRIGGER_PAYLOAD"] = job.folder / "hook.json"
            job.env["TRIGGER_PAYLOAD"].write_text(json.dumps(event[1]))
        return job

    def comment(self, thread, text, author="writer"):
        comment = self.forge.add_comment(thread.number, author, text, thread.kind)
        return self.forge.event_for("comment", comment)

    def shared_job(self, event, **env):
        """Run the job that all workflows share: `commands`, or `events` on GitLab."""
        role, record = "events" if self.on_gitlab else "commands", self.running()
        done = self.job(role, record.id, event, **env).run("--role", role)
        record.status = "success"
        return done

    def wake(self, event=None):
        """Run the job that wakes runs, for an event or else as the poll."""
        record = self.running()
        if self.on_gitlab:
            poll = {"source": "schedule", "CI_PIPELINE_SCHEDULE_DESCRIPTION": "baton poll"}
            job = self.job("events", record.id, event, **({} if event else poll))
            done = job.run("--role", "events")
        else:
            job = self.job("wake", record.id, event or ("schedule", {"schedule": "0 */6 * * *"}))
            done = job.run("--wake", "--role", "commands")
        record.status = "success"
        return done

    def pipeline(self, event, name="flow"):
        """Return the workflow's pipeline for an event that starts a run."""
        if not self.on_gitlab:
            return Pipeline(self, name, event)
        done = self.shared_job(event)
        assert (done.status, done.data["status"]) == (0, "waiting"), done
        return self.next_pipeline(name)

    def first_job(self, event, name="flow"):
        """Run only the job that decides whether an event starts a run."""
        if self.on_gitlab:
            return self.shared_job(event)
        return Pipeline(self, name, event).play("start")

    def next_pipeline(self, name="flow"):
        """Return the one pipeline that has been started since the last call, if any."""
        new = self.forge.started_pipelines[self._followed :]
        self._followed += len(new)
        if not new:
            return None
        [started] = new
        run = started.inputs.get("run") or started.inputs["baton-run"]
        return Pipeline(self, name, run=run, number=started.id)

    def push(self, branch, files, start=None):
        repo = self.ci.fetched()
        git(repo, "switch", "--quiet", "--detach", f"origin/{start or branch}")
        made = commit(repo, files)
        git(repo, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
        return made

    def pull_request(self, files, branch="topic", **fields):
        made = self.push(branch, files, fields.get("target", "main"))
        return self.forge.add_request(branch, commit=made, **fields)

    @property
    def runs(self):
        return list(self.ci.refs("refs/baton/runs/"))
