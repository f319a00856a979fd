"""Apply `/baton approve` and the other commands to a generated pipeline's run."""

import logging
import time

from providers.comment_command import CommentCommand, parse_command
from providers.job import Thread
from providers.triggers import ForgeEvent
from runner.ci.comment_arguments import retry_note_hint
from runner.ci.comment_commands import RunCommands
from runner.ci.job_run import RunOpener
from runner.ci.own_events import NothingToStart
from runner.ci.roles.recorded import RunEdit, editing, end_reservation, read_recorded
from runner.ci.roles.role_job import RoleJob
from runner.ci.roles.step_branches import remove_delivered_branches
from runner.ci.roles.thread_index import unfinished_runs
from runner.ci.triggers.trusted import repository_of
from runner.ci.waking.ending import close_listing
from runner.ci.waking.followers import following_runs
from runner.ci.waking.waker import recheck
from runner.engine.requirements import all_steps, is_prompt
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.project.remote.parked import threads_of
from runner.project.remote.sources import state_key
from runner.store.database import Store
from runner.store.manifest import WriterInfo
from runner.views.markdown_parts import sentence

logger = logging.getLogger(__name__)


async def apply_command(role: RoleJob, event: ForgeEvent) -> Store:
    """Apply a writer's command, or queue it while a work job has the run."""
    thread, comment = event.thread, event.comment
    command = comment and parse_command(comment.id, event.text)
    assert thread and comment and command
    commands = await _checked(role, thread, command)
    name = await _find_run(role, thread, commands)
    found = await read_recorded(role.project, name)
    if not (found and found.run.definitions.workflows[found.run.definitions.name].on):
        raise NothingToStart(f"Run {name} is left to the pipeline that started it.")
    cancels = command.verb == "cancel" and str(command.comment_id) not in found.run.root.comments
    if cancels:  # one that is invalid or changes nothing must not take the run from its job
        with Store(found.run, time.time).change("trial") as trial:
            cancels = commands.would_apply_comment(trial)
    async with editing(role, name, takeover=cancels) as edit:
        displaced = end_reservation(edit) if cancels else None
        if "reserved" in edit.writer:
            _queue(edit, command)
        else:
            await apply_queued(role, edit.store, edit.writer)
            await _apply(role, edit.store, thread, commands)
    if displaced:
        await role.cancel_pipeline(displaced)
    if "reserved" not in edit.writer:
        await role.go_on(edit.store)
        await remove_delivered_branches(role, edit.store.run)
        await close_listing(role, edit.store.run)
        if not edit.store.run.schedule.ready.members:
            await recheck(role, edit.store.run)
    return edit.store


async def apply_queued(role: RoleJob, store: Store, writer: WriterInfo) -> None:
    """Apply the commands that came while a work job had the run."""
    while queued := writer.get("queued"):
        await _apply_comment(role, store, queued[0])
        writer["queued"] = queued[1:]
    writer.pop("queued", None)


async def _apply_comment(role: RoleJob, store: Store, number: int) -> None:
    for thread in threads_of(store.run):
        answer = await role.forge.call(lambda api: api.answer(thread, number))  # noqa: B023
        if answer.command:
            await _apply(role, store, thread, await _checked(role, thread, answer.command))
        elif answer.login and answer.refusal:
            await role.reply(thread, number, answer.login, answer.refusal)
        if answer.login:
            return


async def _checked(role: RoleJob, thread: Thread, command: CommentCommand) -> RunCommands:
    job = role.job._replace(thread=thread, command=command)
    commands = RunCommands(job, role.forge, None, None)
    await commands.check(role.project)
    return commands


async def _find_run(role: RoleJob, thread: Thread, commands: RunCommands) -> str:
    project, forge = role.project, role.forge
    runs = await forge.call(lambda api: api.list_run_ids(thread))
    runs += await unfinished_runs(repository_of(project), thread)
    runs += await following_runs(project, thread)
    if not runs:
        raise BatonError(Code.RUN_NOT_FOUND, "This thread has no run to apply it to.")
    opener = RunOpener(
        *(project, role.job, role.config, forge, commands, role.masker),
        *(role.writer(), state_key(project)),
    )
    assert commands.command
    return await opener.commented_run(commands.command, list(dict.fromkeys(runs)))


def _queue(edit: RunEdit, command: CommentCommand) -> None:
    """Keep the comment beside the history, which must stay as the work job found it."""
    number, queued = command.comment_id, edit.writer.get("queued", [])
    if number not in queued and str(number) not in edit.store.run.root.comments:
        edit.writer["queued"] = [*queued, number]
        logger.info("The run is at work. The comment is applied when that job ends.")


async def _apply(role: RoleJob, store: Store, thread: Thread, commands: RunCommands) -> None:
    command = commands.command
    assert command
    try:
        with store.change("orders", clock_ran=False) as run:
            commands.apply(run, role.masker.text)
        reason = commands.ignored_reason
    except BatonError as error:
        # A run whose pipeline died has no failed step, and needs only a new pipeline.
        resumes = command.verb == "retry" and error.code is Code.INVALID_STATE
        reason = None if resumes and store.run.schedule.ready.members else error.message
    if reason:
        logger.info(f"The comment was not applied. {reason}")
        await role.reply(thread, command.comment_id, commands.commenter, reason)
    elif command.verb == "retry" and command.note and _has_agent(store.run):
        text = f"**Run {store.run.id} goes on without the note.**"
        hint = sentence(retry_note_hint(store.run))
        await role.say(thread, str(command.comment_id), f"{text} {hint}\n")


def _has_agent(run: Run) -> bool:
    return any(map(is_prompt, all_steps(run.definitions)))
