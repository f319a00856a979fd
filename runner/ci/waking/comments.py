"""Give a `/baton TEXT` to the run that follows its thread, or to new runs, but never to both."""

import re
from collections.abc import Mapping

from runner.ci.own_events import NothingToStart
from runner.ci.roles.role_job import RoleJob
from runner.ci.triggers.admission import Admission, not_started
from runner.ci.triggers.matching import is_listed
from runner.ci.triggers.trusted import repository_of
from runner.language.definition import Trigger
from runner.project.project import Project
from runner.project.remote import parked
from runner.project.remote.sources import state_key


async def leave_for_follower(
    role: RoleJob, admission: Admission, triggers: Mapping[str, Trigger], *, or_keep: bool
) -> str | None:
    """Return the id of the run that has the comment as feedback, if any.

    The thread's record decides, so all jobs agree. With `or_keep`, the caller deals with a comment
    that no run has, and none will take it later.
    """
    project, event = role.project, admission.event
    if not (event.thread and event.comment and project.has_origin):
        return None
    origin, key = repository_of(project).origin, state_key(project)
    listed = await parked.listed_runs(origin, event.thread)
    if not (listed or _may_have_a_wait(project)):
        return None
    from runner.ci.waking import ending, rules
    from runner.store.thread_record import STARTED_RUNS, read_record, update_record
    from runner.waiting.feedback import feedback_id

    runs = await parked.read_runs(project, origin, listed, key)
    if await admission.refusal():
        refs = await admission.refs()
        ons = {} if refs and refs.head.fork else {run: run.root.flow.on for run in runs}
        runs = [run for run, on in ons.items() if _is_in_from(event.actor, on)]
        or_keep = or_keep and any(_is_in_from(event.actor, on) for on in triggers.values())
    follower, name = rules.follower_for(runs, event, triggers), feedback_id(event.comment)
    wanted = follower.id if follower else STARTED_RUNS if or_keep else None
    if wanted and role.config.push:
        record = await update_record(
            origin, event.thread, lambda record: record.taken.setdefault(name, wanted)
        )
    else:
        record = await read_record(origin, event.thread)
    owner = record.taken.get(name, wanted)
    if owner is None or owner == STARTED_RUNS:
        return None
    await admission.react()
    # A run reads the record after it has ended, and this reads the run after the record.
    for run in await parked.read_runs(project, origin, [owner], key):
        if parked.left_behind(run, {name: owner}) and role.config.comment:
            await ending.answer_left_comment(role, run, event.thread, event.comment.id, event.actor)
    return owner


async def skip_if_taken(
    role: RoleJob, admission: Admission, triggers: Mapping[str, Trigger]
) -> None:
    """Raise NothingToStart if a run has the comment as feedback. Otherwise it is the caller's."""
    if owner := await leave_for_follower(role, admission, triggers, or_keep=True):
        raise taken_by(owner)


def taken_by(run: str) -> NothingToStart:
    return not_started(f"the comment is feedback for run {run}")


def _may_have_a_wait(project: Project) -> bool:
    """Search the text, since compiling every workflow would slow each comment down."""
    texts = (text for text in project.files.files.values() if isinstance(text, str))
    return any(re.search(r"""\bwait["']? *:""", text) for text in texts)


def _is_in_from(actor: str, on: Trigger | None) -> bool:
    """`from: anyone` lets a reader start a run, but gives no say in one that waits."""
    return bool(on and is_listed(on._replace(anyone=False), actor))
