"""The event queue, which loses, doubles and delays events, and the pipelines that they start.

An event starts the jobs that the files of `baton sync` would start for it.
"""

import asyncio
import json
import shutil
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from tests.living.jobs import SimulatedJob
from tests.living.scenario import MINUTE
from tests.rigs.forge_server import Token
from tests.rigs.forge_state import Pipeline

if TYPE_CHECKING:
    from tests.living.world import LivingWorld

EVENTS_BRANCH = "baton-events"
APP = "baton-app[bot]"  # unlike with a job's own token, what an App does is an event too
MAX_JOBS = 400  # several times what any trial needs


class Webhook(NamedTuple):
    name: str
    payload: dict


class Pipelines:
    def __init__(self, world: "LivingWorld") -> None:
        self._world, self._forge = world, world.forge
        self._on_gitlab = world.scenario.forge == "gitlab"
        self._numbers, self._announced = count(1), set()
        self.after_pipeline = lambda: None
        if not self._on_gitlab:
            forge, names = world.forge, ("flow", *world.scenario.pushers)
            forge.add_account(APP, bot=True)
            forge.login, forge.tokens[forge.token] = APP, Token(APP, forge.permissions)
            forge.permissions |= {"checks": "read", "statuses": "read"}
            forge.workflow_files = {f"baton-{name}.yml": ["baton-run"] for name in names}
        if world.scenario.is_personal:
            self._forge.add_account("maintainer", "write")
            self._forge.login = self._forge.tokens[self._forge.token].login = "maintainer"

    def announce(self, kind: str, subject, *, sure: bool = False, **options) -> None:
        """Queue the event for something on the forge. A `sure` one is never dropped."""
        if kind == "push" and not self._on_gitlab:
            after = self._world.origin.tip(subject)
            payload = {"ref": f"refs/heads/{subject}", "after": after}
            self.send(Webhook("push", payload | {"repository": {"default_branch": "main"}}))
        else:
            self.send(Webhook(*self._forge.event_for(kind, subject, **options)), sure=sure)

    def send(self, event: Webhook, *, sure: bool = False) -> None:
        world = self._world
        if not self._first_jobs(event):
            return
        world.counts["events"] += 1
        if not sure and world.happens("drop"):
            world.note(f"dropped: {event.name}")
            return
        for _ in range(1 + world.happens("double")):
            longest = world.random.choice((2, 20)) * MINUTE if world.happens("delay") else 3
            world.spawn(self._deliver(event, world.random.uniform(0, longest)))

    def poll(self) -> None:
        self.send(Webhook("schedule", {"schedule": "0 */6 * * *"}))

    def announce_own_acts(self, actor: str | None = None) -> None:
        """Queue the events for what jobs have done since the last call, or for `actor`'s push."""
        forge = self._forge
        forge.sync_heads()
        for started in filter(self._is_new, forge.started_pipelines):
            run = started.inputs.get("run") or started.inputs["baton-run"]
            name = started.inputs.get("workflow") or started.workflow[len("baton-") : -len(".yml")]
            event = Webhook("pipeline" if self._on_gitlab else "workflow_dispatch", {})
            self._world.spawn(self._workflow(self._record(name, started.id), name, event, run))
        for request in forge.requests:
            if self._is_new((request.number, len(request.heads))):
                action = "opened" if self._is_new(request) else "updated"
                self.announce("pull_request", request, action=action, actor=actor or forge.login)
        inline = [each for thread in forge.review_threads for each in thread.comments]
        for kind, comments in ("comment", forge.comments), ("review_comment", inline):
            for comment in comments:
                if comment.author == forge.login and not comment.system and self._is_new(comment):
                    self.announce(kind, comment)

    def _is_new(self, subject) -> bool:
        key = subject if isinstance(subject, tuple) else id(subject)
        is_new = key not in self._announced
        self._announced.add(key)
        return is_new

    def _first_jobs(self, event: Webhook) -> list[str]:
        """Name the shared jobs and the workflows that an event starts."""
        name, payload = event
        if self._on_gitlab:
            return ["events"]
        about = payload.get("comment") or payload.get("review") or {}
        text, jobs = about.get("body") or "", []
        if text.startswith("/baton"):
            jobs += ["commands"] if text.startswith("/baton retry") else ["commands", "flow"]
        if name == "pull_request" and payload["action"] != "closed":
            jobs += self._world.scenario.pushers
        elif name == "pull_request_review":
            jobs += ["wake"] * (about["state"] != "approved" and payload["sender"]["login"] != APP)
        elif not about:
            jobs.append("wake")
        return jobs

    async def _deliver(self, event: Webhook, after: float) -> None:
        await asyncio.sleep(after)
        for name in self._first_jobs(event):
            record = self._record(name)
            if name in ("events", "commands", "wake"):
                self._world.spawn(self._shared(record, name, event))
            else:
                self._world.spawn(self._workflow(record, name, event, None))

    def _record(self, name: str, number: int | None = None) -> Pipeline:
        known = [each for each in self._forge.pipelines if each.id == number]
        fields = {"status": "running", "file": f"baton-{name}.yml"}
        fields["branch"] = EVENTS_BRANCH if self._on_gitlab else "main"
        return known[0] if known else self._forge.add_pipeline(f"Baton {name}", id=number, **fields)

    async def _shared(self, record: Pipeline, name: str, event: Webhook) -> None:
        arguments = ["--wake"] if name == "wake" else ["--role", name]
        job = await self._job(record, name, event, arguments)
        self._end(record, job)

    async def _workflow(self, record: Pipeline, name: str, event: Webhook, run: str | None) -> None:
        def arguments(role: str) -> list[str]:
            return [name, "--role", role, *(["--run", run] if run else [])]

        jobs = [await self._job(record, "start", event, arguments("start"))]
        if run := jobs[0].run:
            for role in "work", "publish":
                if record.status != "canceled":
                    jobs.append(await self._job(record, role, event, arguments(role), jobs))
        self._end(record, jobs[-1])

    def _end(self, record: Pipeline, last: SimulatedJob) -> None:
        if record.status != "canceled":
            record.status = "success" if last.status == 0 else "failed"
        self.after_pipeline()

    async def _job(self, record, name, event, arguments, given=()) -> SimulatedJob:
        """Run a job. After a kill, someone may run it again. They must if it was to start a run."""
        world, attempt = self._world, 1
        while True:
            await asyncio.sleep(world.random.uniform(1, 15))
            record.status = record.status.replace("pending", "running")
            job = self._prepare(record, name, event, arguments, given, attempt)
            assert len(world.jobs) <= MAX_JOBS, f"endless: {MAX_JOBS} jobs have run"
            world.note(f"{job}: begins, on {event.name}")
            is_needed = "/baton please" in str(event.payload) and not self._is_followed()
            await world.tier.run(job)
            world.notice()
            lines = [*job.log.splitlines(), *filter(None, [job.outcome])]
            log = "".join(f"\n{'':14}{line}" for line in lines)
            world.note(f"{job}: ends with {job.status}{log}")
            assert "internal_error" not in job.out, f"error: {job} has a bug: {job.outcome}"
            self._upload(job)
            if not job.is_killed or record.status == "canceled":
                return job
            is_needed = is_needed and name in ("start", "events") and "--run" not in arguments
            if not is_needed and (name == "work" or world.random.random() < 0.75):
                return job
            attempt += 1

    def _is_followed(self) -> bool:
        return any(run.has_looked and not run.has_ended for run in self._world.origin.runs())

    def _prepare(self, record, name, event, arguments, given, attempt) -> SimulatedJob:
        world, forge, number = self._world, self._forge, next(self._numbers)
        folder = world.folder / f"job-{number}"
        (folder / "home").mkdir(parents=True)
        for at, earlier in enumerate(given):
            if earlier.handoff.exists():
                shutil.copytree(earlier.handoff, folder / "given" / str(at))
        arguments = ["ci", *arguments, "--json", "--state", f"{folder}/state"]
        arguments += ["--from", f"{folder}/given", "--artifact", f"baton-{name}-{attempt}"]
        source = event.name
        if self._on_gitlab and source not in ("schedule", "pipeline"):
            source = "trigger"
        job = SimulatedJob(world, record, name, source, folder, arguments)
        if self._on_gitlab:
            job.env = forge.job_env(source, record.id) | {
                "CI_JOB_NAME": name,
                "CI_JOB_ID": str(number),
                "CI_JOB_RETRY_COUNT": str(attempt - 1),
                "CI_COMMIT_REF_NAME": EVENTS_BRANCH,
                "CI_COMMIT_SHA": record.commit,
                "CI_DEFAULT_BRANCH": "main",
            }
            if source == "schedule":
                job.env["CI_PIPELINE_SCHEDULE_DESCRIPTION"] = "baton poll"
            elif source == "trigger":
                (folder / "event.json").write_text(json.dumps(event.payload))
                job.env["TRIGGER_PAYLOAD"] = f"{folder}/event.json"
        else:
            actor = event.payload.get("sender", {}).get("login", "writer")
            job.env = forge.job_env(source, event.payload, folder, record.id, actor) | {
                "GITHUB_JOB": name,
                "GITHUB_RUN_ATTEMPT": str(attempt),
                "GITHUB_REF": "refs/heads/main",
                "GITHUB_SHA": record.commit,
            }
        job.env |= {"HOME": f"{folder}/home", "BATON_HOME": f"{folder}/home/baton"}
        if name == "work":
            del job.env["GITLAB_TOKEN" if self._on_gitlab else "GITHUB_TOKEN"]
        world.jobs.append(job)
        return job

    def _upload(self, job: SimulatedJob) -> None:
        if (job.handoff / "run.json").exists():
            paths = (path for path in job.handoff.rglob("*") if path.is_file())
            files = {f"state/{p.relative_to(job.handoff)}": p.read_bytes() for p in paths}
            name = job.name if self._on_gitlab else job.arguments[-1]
            self._forge.add_artifact(name, job.pipeline.id, files)
