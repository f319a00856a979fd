"""Confirm an event with the forge, and decide whether whoever caused it may start a run."""

import logging
from dataclasses import dataclass

from providers.errors import ProviderError
from providers.threads import PullRequestRefs
from providers.triggers import EventRefused, ForgeEvent
from runner.ci.own_events import NothingToStart, authoring_workflow, delivers_by_push
from runner.ci.triggers.chain import depth_after
from runner.ci.triggers.matching import is_listed
from runner.errors import BatonError, Code
from runner.language.definition import Trigger
from runner.posting.own_acts import is_own_act
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.project.remote import parked
from runner.project.remote.sources import state_key

logger = logging.getLogger(__name__)

_BY_WRITERS_ONLY = ("push", "schedule", "manual")  # the forge lets nobody else cause these
_ABOUT_A_COMMIT = ("pull_request", "push", "checks_failed")
FROM_A_FORK = "only a writer's comment or label starts one on a fork"


def not_started(reason: str) -> NothingToStart:
    return NothingToStart(f"No run was started: {reason.rstrip('.')}.")


async def confirm(forge: ForgeClient, event: ForgeEvent) -> ForgeEvent:
    try:
        return await forge.call(lambda api: api.triggers.confirm(event))
    except EventRefused as refusal:
        message, cause = f"No run was started. {refusal}", refusal.__cause__
        if isinstance(cause, ProviderError) and cause.status in (404, 410):  # a deleted thread
            raise BatonError(Code.READ_FAILED, f"{message} {cause.hint}") from None
        raise NothingToStart(message) from None


def skip_forks_own_event(event: ForgeEvent) -> None:
    if event.head and event.head.fork and event.kind not in ("comment", "label"):
        raise not_started(FROM_A_FORK)


@dataclass
class Admission:
    """A confirmed event. It asks the forge each thing once, however many workflows match."""

    project: Project
    forge: ForgeClient
    event: ForgeEvent
    _refusal: str | None = None
    _refs: PullRequestRefs | None = None
    _has_reacted: bool = False

    async def refusal(self) -> str:
        """Return why the actor is not a person with write access, or "" if they are."""
        if self._refusal is None:
            access = await self.forge.call(lambda api: api.access(self.event.actor))
            self._refusal = access.refusal or ""
        return self._refusal

    async def refs(self) -> PullRequestRefs | None:
        thread = self.event.thread
        if not self._refs and thread and thread.kind == "request":
            self._refs = await self.forge.call(lambda api: api.reader.refs(thread.number))
        return self._refs

    async def check(self, workflow: str, on: Trigger) -> None:
        """Raise NothingToStart unless this event may start the workflow."""
        event = self.event
        skip_forks_own_event(event)
        is_from_baton = await self.skip_own_act(workflow)
        if event.kind in _BY_WRITERS_ONLY:
            return
        is_welcome = is_from_baton or is_listed(on, event.actor)
        if not is_welcome and (refusal := await self.refusal()):
            hint = f'To let them, list them under `from` in workflow "{workflow}".'
            raise NothingToStart(f"No run was started. {refusal} {hint}")
        if not (refs := await self.refs()):
            if event.head and event.head.ref.startswith("baton/"):
                raise not_started(f"{event.head.ref} is Baton's branch, with no pull request")
            return
        if refs.head.fork and (event.kind in _ABOUT_A_COMMIT or await self.refusal()):
            raise not_started(FROM_A_FORK)
        if event.kind in _ABOUT_A_COMMIT and event.head and event.head.commit != refs.head.commit:
            raise not_started("the pull request has newer commits than this event is about")
        if event.kind == "pull_request" and refs.draft:
            raise not_started("the pull request is a draft")

    async def skip_own_act(self, workflow: str) -> bool:
        """Skip Baton's posts, and this workflow's commits. Return whether another's caused it."""
        event = self.event
        if event.kind in ("label", "issue") and await is_own_act(self.forge, self.project, event):
            raise not_started(f"the {event.kind} is Baton's own")
        if event.kind not in _ABOUT_A_COMMIT or not event.head:
            return False
        author = await authoring_workflow(self.project, event.head)
        if not author:
            return False
        is_ours = await self.forge.call(lambda api: api.is_ours(event.actor))
        # A person may take the pull request out of draft, or merge its commit.
        by_a_person = not is_ours and (
            event.action == "opened"
            or (event.kind == "push" and not delivers_by_push(self.project, workflow))
        )
        if author == workflow and not by_a_person:
            raise not_started(f'workflow "{workflow}" itself made commit {event.head.commit[:12]}')
        return is_ours

    async def depth(self) -> int:
        """Return a new run's place in a chain of runs that start each other."""
        event = self.event
        if event.kind not in _ABOUT_A_COMMIT or not event.head:
            return 1
        if not (author := await authoring_workflow(self.project, event.head)):
            return 1
        is_merge = event.kind == "push" and not delivers_by_push(self.project, author)
        # Pushes may use other credentials than the token, so the actor alone does not decide.
        may_be_by_a_person = event.action == "opened" or is_merge
        if may_be_by_a_person and not await self.forge.call(lambda api: api.is_ours(event.actor)):
            return 1
        return await depth_after(self.project, event.head.commit)

    async def skip_repaired_checks(self, workflow: str) -> None:
        """Skip a failed check that an unfinished run of this workflow waits for."""
        project, thread = self.project, self.event.thread
        if not (self.event.kind == "checks_failed" and thread and project.repository):
            return
        from runner.ci.waking.rules import repairs_checks

        origin = project.repository.origin
        listed = await parked.listed_runs(origin, thread)
        for run in await parked.read_runs(project, origin, listed, state_key(project)):
            if repairs_checks(run, workflow, thread.number):
                raise not_started(f"run {run.id} already sees to this pull request's checks")

    async def react(self) -> None:
        if self.event.comment and not self._has_reacted:
            self._has_reacted = True
            try:
                await self.forge.call(lambda api: api.triggers.react(self.event))
            except BatonError as error:
                logger.warning(f"the comment got no reaction. {error.message}")
