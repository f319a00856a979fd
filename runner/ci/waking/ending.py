"""Tell a listed run's threads that it has ended, and then take it off the list."""

import logging

from providers.job import Thread
from runner.ci.roles.role_job import RoleJob
from runner.ci.triggers.trusted import repository_of
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import BatonError
from runner.git.errors import OriginError
from runner.project.remote import parked
from runner.project.remote.sources import state_key
from runner.store.thread_record import read_record
from runner.views.markdown_followed import failure_notice

logger = logging.getLogger(__name__)


async def close_listing(role: RoleJob, run: Run) -> None:
    """Each comment here is made once, so a wake can repeat all of it after a kill or an outage."""
    project = role.project
    origin = repository_of(project).origin
    try:
        pointers = await parked.pointers_if_ended(project, origin, run, state_key(project))
        for thread in parked.followed_threads(run) if pointers and role.config.comment else ():
            await _announce_failure(role, run, thread)
            await _answer_left_comments(role, run, thread)
        await parked.unlist(origin, pointers)
    except BatonError as error:
        logger.warning(f"the next wake will report the end of run {run.id}. {error.message}")


async def answer_left_comment(
    role: RoleJob, run: Run, thread: Thread, comment: int, author: str
) -> None:
    """Reply to a comment that was left for a run which has ended without taking it."""
    hint = "Post it again to start a new run."
    if run.root.status is not Status.SUCCEEDED:
        hint = f"To let that run go on and take it, comment `/baton retry {run.id}`."
    reason = f"It was left for run {run.id}, which ended before it could take it. {hint}"
    await role.reply(thread, comment, author, reason)


async def _answer_left_comments(role: RoleJob, run: Run, thread: Thread) -> None:
    try:
        record = await read_record(repository_of(role.project).origin, thread)
        if not (left := set(parked.left_behind(run, record.taken))):
            return
        from runner.waiting.feedback import feedback_id, is_addressed

        pieces = await role.forge.call(lambda api: list(api.reader.feedback(thread)))
    except OriginError:
        raise
    except BatonError as error:  # such as a deleted thread, which no later wake could read either
        logger.warning(f"comments that were left for run {run.id} get no reply. {error.message}")
        return
    for piece in pieces:
        if feedback_id(piece.comment) in left and is_addressed(piece):
            await answer_left_comment(role, run, thread, piece.comment.id, piece.author)


async def _announce_failure(role: RoleJob, run: Run, thread: Thread) -> None:
    """The status comment may be days old or on another thread, and an edit notifies nobody."""
    root, status = run.root, parked.status_thread(run)
    has_status = thread == status
    if root.status is not Status.FAILED or (has_status and root.comments and root.retries):
        return  # a retry's failure gets a comment of its own there
    text = failure_notice(run, None if has_status else status, role.masker, role.job)
    await role.say(thread, f"{run.id}/ended/{root.retries}", text)
