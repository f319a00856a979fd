"""Act on the event of a `start`, `commands` or `events` job."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import islice

from providers.comment_command import parse_command
from providers.job import Job, Thread
from providers.triggers import ForgeEvent
from runner.ci.own_events import NothingToStart
from runner.ci.roles.commands import apply_command
from runner.ci.roles.recorded import RecordedRun
from runner.ci.roles.role_job import RoleJob
from runner.ci.roles.starting import event_run_id, start_run
from runner.ci.triggers import trusted
from runner.ci.triggers.admission import Admission, confirm, not_started, skip_forks_own_event
from runner.ci.triggers.matching import matches
from runner.ci.waking.comments import leave_for_follower, skip_if_taken, taken_by
from runner.ci.waking.waker import Waker, nothing_woken
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.definition import Trigger
from runner.store.run_ref import remote_runs
from runner.views.markdown import help_markdown
from runner.waiting.comment_route import CommentRoute, route_comment

logger = logging.getLogger(__name__)

_POLL_SECONDS = 3 * 3600  # how far a poll looks back; schedules may run only hourly, and late
_POLL_LIMIT = 100
# A comment that fails with one of these gets its reply, and the job has done its work.
_COMMENTERS_ERRORS = (
    Code.INVALID_RESPONSE,
    Code.INVALID_STATE,
    Code.RUN_NOT_FOUND,
    Code.STEP_NOT_FOUND,
    Code.ACTOR_REFUSED,
)


async def handle_events(role: RoleJob) -> Run:
    """Act on each event in the job's payload. Return one of the runs concerned."""

    async def handle(event: ForgeEvent | None) -> Run:
        handler = await EventHandler.open(role, event)
        return await handler.handle(starts_runs=role.config.role == "events")

    events = (role.job.forge_event, *role.job.more_events)
    attempts: list[Callable[[], Awaitable[Run]]] = [partial(handle, event) for event in events]
    if role.config.role == "events":
        attempts += (partial(_wake, role, thread) for thread in _threads_to_wake(role.job))
    return await _each(attempts)


def _threads_to_wake(job: Job) -> list[Thread | None]:
    """Return the threads whose parked runs the job's events may concern. None stands for all."""
    events = [each for each in (job.forge_event, *job.more_events) if each]
    if job.wakes_all or any(each.kind == "schedule" and not each.schedule for each in events):
        return [None]
    if job.on_own_comment or any(parse_command(0, each.text) for each in events):
        return []  # a `/baton` comment wakes a run once it is known to be that run's
    return list(dict.fromkeys(filter(None, (job.wakes, *(each.thread for each in events)))))


async def _wake(role: RoleJob, thread: Thread | None) -> Run:
    waker = Waker(role)
    listed = await waker.wake(thread)
    waker.raise_errors()
    if not waker.moved:
        raise NothingToStart(nothing_woken(listed) if listed else "")
    return waker.moved[-1]


async def _each(attempts: Iterable[Callable[[], Awaitable[Run]]]) -> Run:
    """Make every attempt, even after an error in one. Return the last run."""
    runs, errors, reasons = [], [], list[str]()
    for attempt in attempts:
        try:
            runs.append(await attempt())
        except NothingToStart as skipped:
            reasons += filter(None, [str(skipped)])
        except BatonError as error:
            errors.append(error)
    for each in errors[1:]:
        logger.error(each.message)
    if errors:
        raise errors[0]
    if runs:
        return runs[-1]
    raise NothingToStart(" ".join(reasons[:10])) if reasons else not_started("no `on` matches")


class EventHandler:
    """Create it with `open`. The default branch's `on` says which workflows an event is for."""

    def __init__(self, role: RoleJob, event: ForgeEvent) -> None:
        self._role, self._event = role, event
        self._admission = Admission(role.project, role.forge, event)
        self._default: trusted.BranchTip
        self._triggers: dict[str, Trigger] = {}
        self._unreadable: list[str] = []

    @classmethod
    async def open(cls, role: RoleJob, event: ForgeEvent | None) -> "EventHandler":
        if not event:
            raise not_started("no `on` takes this kind of event")
        # An unconfirmed payload is good enough to do nothing.
        skip_forks_own_event(event)
        if role.job.on_own_comment:
            raise not_started("the comment is Baton's own")
        if event.kind == "comment" and event.text and not parse_command(0, event.text):
            raise not_started("the comment does not start with /baton")
        handler, project = cls(role, await confirm(role.forge, event)), role.project
        async with handler._replying():
            handler._default = await trusted.default_branch(project)
            await trusted.use_files_at(project, handler._default.commit)
        handler._triggers, handler._unreadable = trusted.read_triggers(project)
        return handler

    async def start(self, workflow: str) -> RecordedRun:
        """Pin the run of a start job's own workflow."""
        event, on, text = self._event, self._triggers.get(workflow), ""
        if not on and event.kind == "pull_request":
            raise not_started(f'the default branch has no workflow "{workflow}" with `on` yet')
        if on and event.kind == "comment":
            route = self._route()
            if route.problem and ("*" in on.comments or workflow in self._unreadable):
                await self._answer(route)
            if workflow not in route.workflows:
                raise not_started(f'the comment does not ask for workflow "{workflow}"')
            text = route.text
            async with self._replying():
                await skip_if_taken(self._role, self._admission, self._triggers)
        elif on and workflow not in self._unreadable and not self._may_match(workflow, on):
            raise not_started(f'the event does not match the `on` of workflow "{workflow}"')
        return await self._start(self._admission, workflow, on or Trigger(), text)

    async def handle(self, *, starts_runs: bool) -> Run:
        """Apply a command, or start a pipeline for each workflow that matches. Return a run."""
        event = self._event
        if event.kind != "comment":
            if not starts_runs or event.kind == "manual":
                raise not_started("this job has nothing to do for such an event")
            names = [name for name, on in self._triggers.items() if self._may_match(name, on)]
            if event.kind == "schedule" and event.schedule not in self._triggers:
                return await self._start_each(await self._failures())
            names += [name for name in self._unreadable if name == event.schedule]
            return await self._start_each([(self._admission, name, "") for name in names])
        route = self._route()
        if not (route.is_command or route.is_help):
            await self._leave_for_follower(or_keep=starts_runs or bool(route.problem))
        if route.problem:
            await self._answer(route)
        if not route.is_command:
            if not starts_runs:
                raise not_started("the comment is for a workflow's own pipeline")
            return await self._start_each(
                [(self._admission, n, route.text) for n in route.workflows]
            )
        await self._skip_reader()
        await self._admission.react()
        async with self._replying():
            return (await apply_command(self._role, event)).run

    async def _leave_for_follower(self, *, or_keep: bool) -> None:
        """Raise NothingToStart if a run has the comment as feedback, once that run is woken."""
        role, triggers = self._role, self._triggers
        async with self._replying():
            owner = await leave_for_follower(role, self._admission, triggers, or_keep=or_keep)
        if owner:
            with suppress(NothingToStart):
                await _wake(role, self._event.thread)
            raise taken_by(owner)

    def _may_match(self, workflow: str, on: Trigger) -> bool:
        """Return whether the event matches. A match must also bring a mistyped `on` to light."""
        event = self._event
        is_mistyped = event.kind == "pull_request" and {*on.pull_request} - {"opened", "updated"}
        return matches(workflow, on, event) or bool(is_mistyped)

    def _route(self) -> CommentRoute:
        if route := route_comment(self._event.text, self._triggers):
            return route
        raise not_started("the comment does not start with /baton")

    async def _skip_reader(self) -> None:
        if refusal := await self._admission.refusal():
            raise NothingToStart(f"The comment was not applied. {refusal}")

    async def _answer(self, route: CommentRoute) -> None:
        await self._skip_reader()
        event, problem = self._event, route.problem
        if route.is_help and event.thread and event.comment and not self._unreadable:
            await self._role.say(event.thread, str(event.comment.id), help_markdown(problem))
            raise not_started("the comment asks for help, which a reply gives")
        if self._unreadable:
            problem += f' The file of workflow "{self._unreadable[0]}" is not valid YAML.'
        async with self._replying():
            raise BatonError(Code.INVALID_RESPONSE, problem)

    @asynccontextmanager
    async def _replying(self) -> AsyncIterator[None]:
        """Give a writer who commented any error as a reply."""
        event = self._event
        try:
            yield
        except BatonError as error:
            with suppress(BatonError):
                if event.thread and event.comment and not await self._admission.refusal():
                    await self._role.reply(
                        event.thread, event.comment.id, event.actor, error.message
                    )
            if error.code in _COMMENTERS_ERRORS:
                raise NothingToStart(f"The comment was not applied. {error.message}") from None
            raise

    async def _start(self, admission: Admission, name: str, on: Trigger, text: str) -> RecordedRun:
        async with self._replying():
            return await start_run(self._role, admission, name, on, text, self._default)

    async def _start_each(self, wanted: list[tuple[Admission, str, str]]) -> Run:
        return await _each(partial(self._start_in_new_pipeline, *each) for each in wanted)

    async def _start_in_new_pipeline(self, admission: Admission, name: str, text: str) -> Run:
        run, last = await self._start(admission, name, self._triggers[name], text)
        if last.get("role") != "pin":
            raise not_started(f"run {run.id} has this event already")
        async with self._replying():
            await self._role.start_pipeline(run)
        return run

    async def _failures(self) -> list[tuple[Admission, str, str]]:
        """Return the recently failed pipelines that a workflow takes, and has no run for."""
        role, since = self._role, time.time() - _POLL_SECONDS
        if not any(on.checks_failed for on in self._triggers.values()):
            return []
        failures = await role.forge.call(
            lambda api: list(islice(api.triggers.failed_pipelines(since), _POLL_LIMIT))
        )
        known = set(await remote_runs(trusted.repository_of(role.project).origin))
        return [
            (Admission(role.project, role.forge, event), name, "")
            for event in failures
            for name, on in self._triggers.items()
            if matches(name, on, event) and event_run_id(role, name, event) not in known
        ]
