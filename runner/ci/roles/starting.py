"""Start the run that an event asks for: check it, read it, and pin the run in its run ref."""

import hashlib

from providers.markdown import inline
from providers.triggers import ForgeEvent
from runner.ci.roles.recorded import RecordedRun, create_recorded, read_recorded
from runner.ci.roles.replacing import replace_older_runs
from runner.ci.roles.role_job import RoleJob
from runner.ci.start import annotated_draft
from runner.ci.triggers.admission import Admission, not_started
from runner.ci.triggers.chain import record_depth, refuse_long_chain
from runner.ci.triggers.event_header import add_event
from runner.ci.triggers.trusted import BranchTip, repository_of, use_trusted_files
from runner.engine import controls
from runner.engine.messages import Base
from runner.engine.teardown import has_outcome
from runner.errors import BatonError, Code
from runner.language.definition import Trigger
from runner.project.new_run import NewRun, RunRequest, check_daily_budget


def event_run_id(role: RoleJob, workflow: str, event: ForgeEvent) -> str:
    """Return an id that is the same however often the forge delivers the event."""
    job = role.job
    seed = (job.repository and job.repository.url, workflow, event.kind, event.id or job.pipeline)
    return f"r{hashlib.sha256(ascii(seed).encode()).hexdigest()[:12]}"


async def start_run(
    role: RoleJob, admission: Admission, workflow: str, on: Trigger, text: str, default: BranchTip
) -> RecordedRun:
    """Return the event's run of this workflow, which an earlier job may have pinned already."""
    project, event = role.project, admission.event
    name = event_run_id(role, workflow, event)
    await admission.check(workflow, on)
    await admission.react()
    if not (found := await read_recorded(project, name)):
        await admission.skip_repaired_checks(workflow)
        draft = await _draft(role, admission, workflow, text, default)
        draft.header["run"] = name
        await _check_budget(role, event, draft)
        run = controls.start(draft.header, draft.definitions)
        await create_recorded(role, run)
        found = await read_recorded(project, name)
        assert found
    if event.kind == "pull_request" and not has_outcome(found.run):
        await replace_older_runs(role, found.run)
    return found


async def _check_budget(role: RoleJob, event: ForgeEvent, draft: NewRun) -> None:
    """Whoever asked on a thread sees no job, so tell them there why nothing starts."""
    try:
        await check_daily_budget(role.project, draft)
    except BatonError as error:
        if event.thread and event.comment and event.kind == "comment":
            await role.reply(event.thread, event.comment.id, event.actor, error.message)
        elif event.thread and event.kind in ("label", "issue"):
            text = (
                f"**{inline(draft.definitions.name)}:** {inline(role.masker.text(error.message))}"
            )
            await role.say(event.thread, f"{draft.header['run']}/budget", f"{text}\n")
        raise


async def _draft(
    role: RoleJob, admission: Admission, workflow: str, text: str, default: BranchTip
) -> NewRun:
    project, event, refs = role.project, admission.event, await admission.refs()
    trusted = await use_trusted_files(project, workflow, refs, default)
    asked = role.config.start if event.kind == "manual" else None
    request = (asked or RunRequest(workflow))._replace(last_valid=False)
    draft = await annotated_draft(project, request, role.masker)
    on = draft.definitions.workflows[workflow].on
    if not on:
        message = f'Workflow "{workflow}" has no `on`. Add it, or run `baton sync` and commit that.'
        raise BatonError(Code.WORKFLOW_INVALID, message)
    if trusted != default.commit:  # the target's version may let fewer people start it
        await admission.check(workflow, on)
    header, base = draft.header, Base(ref=default.name, commit=default.commit)
    if event.kind in ("push", "checks_failed") and event.head and not refs:
        base = Base(ref=None if event.head.tag else event.head.ref, commit=event.head.commit)
        await repository_of(project).fetch_missing(event.head.commit)
        if event.head.commit != trusted:
            header["origin"]["config"] = trusted
    if event.kind != "manual":
        header["inputs"] = dict.fromkeys(draft.definitions.workflows[workflow].inputs)
    header["base"] = base
    header["origin"] |= {
        "checkout": base["commit"],
        "pipeline": role.job.pipeline or "",
        "generated": True,
        "thread": None,
        "open_to_outsiders": False,
    }
    record_depth(header, await admission.depth())
    refuse_long_chain(header)
    await add_event(
        project, role.forge, role.masker, header, draft.definitions, event, text, trusted
    )
    if email := await role.forge.call(lambda api: api.triggers.commit_email()):
        header["origin"]["commit_email"] = email  # a work job has no token to ask with
    is_about_head = event.kind in ("pull_request", "checks_failed") and event.head
    if is_about_head and event.head and header["base"]["commit"] != event.head.commit:
        raise not_started("the pull request has newer commits than this event is about")
    return draft
