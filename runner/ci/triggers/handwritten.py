"""Give the runs of hand-written pipelines their `event`, and start them from `/baton WORD`.

There the pipeline decides which events start a job, so only a comment is matched against `on`.
"""

from contextlib import suppress
from dataclasses import dataclass

from providers.comment_command import parse_command, refuse_edited
from providers.job import Job
from providers.triggers import ForgeEvent
from runner.ci import start
from runner.ci.config import JobConfig
from runner.ci.own_events import NothingToStart
from runner.ci.roles.role_job import RoleJob
from runner.ci.triggers import trusted
from runner.ci.triggers.admission import FROM_A_FORK, Admission, confirm, not_started
from runner.ci.triggers.chain import record_depth, refuse_long_chain
from runner.ci.triggers.event_header import add_event
from runner.ci.waking.comments import skip_if_taken
from runner.engine.events import RunHeader
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.project.forge_client import ForgeClient
from runner.project.new_run import NewRun, RunRequest, draft_run
from runner.project.project import Project
from runner.project.remote.parked import listed_runs
from runner.secrets.masker import Masker
from runner.waiting.comment_route import route_comment


def workflows_asked_for(project: Project, job: Job) -> tuple[str, ...]:
    """Return the workflows whose `on` takes the job's `/baton` comment."""
    event, command = job.forge_event, job.command
    if not (event and command) or command == refuse_edited(command):
        return ()
    route = route_comment(event.text, trusted.read_triggers(project).by_workflow)
    return route.workflows if route else ()


async def skip_feedback(role: RoleJob) -> None:
    """Raise NothingToStart if the job's comment, which is no command, is a run's feedback."""
    project, event, command = role.project, role.job.forge_event, role.job.command
    if not (event and event.thread and command and project.repository and project.has_origin):
        return
    if command == refuse_edited(command):
        return
    with suppress(BatonError):  # it then gets the usual reply
        if await listed_runs(project.repository.origin, event.thread):
            admission = Admission(project, role.forge, await confirm(role.forge, event))
            await skip_if_taken(role, admission, trusted.read_triggers(project).by_workflow)


@dataclass
class HandwrittenEvent:
    project: Project
    job: Job
    forge: ForgeClient
    masker: Masker
    _admission: Admission | None = None

    async def draft(
        self, draft: NewRun, request: RunRequest, run: str, config: JobConfig
    ) -> NewRun:
        """Check who caused the event, and return the new run with that event."""
        project, name, any_actor = self.project, request.name, config.allow_any_actor
        admission = Admission(project, self.forge, await self._event())
        event = admission.event
        # First, since the checkout may be the head, whose `on` says nothing about who may start.
        if commit := await self._use_trusted_files(admission, name):
            if name not in project.files.workflow_paths():
                raise not_started(f'workflow "{name}" is not on the target branch yet')
            draft = await draft_run(project, request, self.masker, keep=False)
        on, text = draft.definitions.workflows[name].on, self._text(event, draft.definitions)
        if on and self.job.forge_event:
            await admission.check(name, on._replace(anyone=on.anyone or any_actor))
            await admission.skip_repaired_checks(name)
            await admission.react()
        else:
            await admission.skip_own_act(name)
            if not any_actor:
                await start.refuse_outsider(self.job, self.forge)
            refs = await admission.refs()
            if refs and refs.head.fork and event.kind not in ("comment", "label"):
                raise not_started(FROM_A_FORK)
        if event.kind == "comment" and parse_command(0, event.text):
            role = RoleJob(project, self.job, config, self.forge, self.masker)
            await skip_if_taken(role, admission, trusted.read_triggers(project).by_workflow)
        if on and event.kind != "manual":
            draft.header["inputs"] = {
                each: draft.header["inputs"].get(each)
                for each in (*draft.definitions.workflows[name].inputs, *draft.header["inputs"])
            }
        await start.fill_header(project, self.job, draft, run)
        record_depth(draft.header, await admission.depth())
        refuse_long_chain(draft.header)
        await self._add(draft.header, draft.definitions, event, text, commit)
        return draft

    async def trusted_head(self, run: Run) -> tuple[list[str], list[str]]:
        """Return the pull request's branch and the trusted commit, as the forge has them now."""
        admission = await self._admission_again(run)
        refs = await admission.refs()
        commit = await self._use_trusted_files(admission, run.definitions.name)
        return [refs.head.ref] if refs and not refs.head.fork else [], [commit] if commit else []

    async def derive(self, own: RunHeader, run: Run) -> None:
        """Put the event in `own` as this job finds it, to compare a handoff's run with."""
        admission = await self._admission_again(run)
        commit = await self._use_trusted_files(admission, run.definitions.name)
        record_depth(own, await admission.depth())
        await self._add(own, run.definitions, admission.event, "", commit)
        if not commit:
            return
        # Branches may have got commits since the first job read them.
        claimed, origin = run.header["origin"], own["origin"]
        if await self._precedes(claimed.get("config"), origin["config"]):
            origin["config"] = claimed["config"]
        if await self._precedes(claimed.get("target"), origin.get("target")):
            origin["target"] = claimed["target"]
        names_head = self.job.head and self.job.base == self.job.head
        if not names_head and await self._precedes(run.base["commit"], own["base"]["commit"]):
            own["base"]["commit"] = own["event"]["pr"]["commit"] = run.base["commit"]

    async def _precedes(self, older: str | None, newer: str | None) -> bool:
        repository = trusted.repository_of(self.project)
        return bool(older and newer and await repository.is_ancestor(older, newer))

    async def _admission_again(self, run: Run) -> Admission:
        try:
            self._admission = self._admission or Admission(
                self.project, self.forge, await self._event()
            )
        except NothingToStart as refusal:
            raise BatonError(
                Code.HANDOFF_UNTRUSTED,
                f"Nothing of run {run.id} was run here: it has no run ref, and the forge no longer "
                "confirms its event. Start the run in a job that may push.",
            ) from refusal
        return self._admission

    async def _event(self) -> ForgeEvent:
        job = self.job
        if job.forge_event:
            return await confirm(self.forge, job.forge_event)
        event = ForgeEvent("manual", actor=job.actor or "", thread=job.thread, head=job.head)
        is_update = job.pushed and job.thread
        return event._replace(kind="pull_request", action="updated") if is_update else event

    def _text(self, event: ForgeEvent, definitions: Definitions) -> str:
        on = definitions.workflows[definitions.name].on
        if not (event.kind == "comment" and on and on.comments):
            return event.text
        route = route_comment(event.text, trusted.read_triggers(self.project).by_workflow)
        if not (route and definitions.name in route.workflows):
            raise not_started(f'the comment does not ask for workflow "{definitions.name}"')
        return route.text

    async def _use_trusted_files(self, admission: Admission, workflow: str) -> str:
        if not (refs := await admission.refs()):
            return ""
        default = await trusted.default_branch(self.project)
        return await trusted.use_trusted_files(self.project, workflow, refs, default)

    async def _add(
        self, header: RunHeader, definitions: Definitions, event: ForgeEvent, text: str, commit: str
    ) -> None:
        await add_event(
            self.project, self.forge, self.masker, header, definitions, event, text, commit
        )
