"""`--event`: give a run on this machine the event of a real thread, or of a file."""

import logging
import re

from providers.job import Revision
from providers.threads import PullRequestRefs
from providers.triggers import ForgeEvent
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient
from runner.project.new_run import NewRun, pin_event
from runner.project.project import Project
from runner.reading.event import ReadEvent, event_paths, read_event
from runner.reading.event_file import read_event_file
from runner.reading.step import THREAD_NUMBER, find_thread
from runner.secrets.masker import Masker
from runner.workspace.repository import is_branch_name

logger = logging.getLogger(__name__)


async def pin_local_event(
    project: Project, masker: Masker, draft: NewRun, given: str | None, text: str | None
) -> None:
    """Read the event that `--event` and `--event-text` describe, and pin it in the draft."""
    if given is None:
        raise BatonError(Code.INVALID_USAGE, "--event-text goes with --event.")
    if given.startswith("@") and given != "@":
        value = read_event_file(given[1:])
        value |= {} if text is None else {"kind": "comment", "text": text}
        event = await _with_head(project, draft, ReadEvent(masker.json(value)))
        pin_event(draft.header, event, draft.header["base"]["commit"])
        return
    if not re.fullmatch(THREAD_NUMBER, given):
        message = (
            "--event takes the number of an issue or pull request, or @FILE, as in @event.yaml."
        )
        raise BatonError(Code.INVALID_USAGE, message)
    forge = ForgeClient(project, project.secrets())
    thread = await find_thread(forge, given)
    asked = ForgeEvent("manual" if text is None else "comment", thread=thread)
    paths = event_paths(draft.definitions)
    name = draft.definitions.name
    event = await read_event(forge, project, masker, asked, text or "", paths, name, local=True)
    if event.refs and event.refs.head.fork:
        checkout, head = draft.header["base"]["commit"], event.refs.head.commit
        await refuse_forks_checkout(project, checkout, head, event.target_commit, event.refs.target)
    pin_event(draft.header, event, event.target_commit)


async def refuse_forks_checkout(
    project: Project, checkout: str | None, head: str | None, target: str | None, branch: str | None
) -> None:
    """The workflow comes from the checkout, so that must have none of a fork's commits."""
    repository = project.repository
    if not (repository and checkout and head and target):
        return
    theirs = await repository.commits([head], [target])
    if theirs and not set(theirs).isdisjoint(await repository.commits([checkout], [target])):
        raise BatonError(
            Code.FORK_CODE,
            "The checkout has commits of this fork's, so its workflow files may be the fork's. "
            f"Switch to {branch} first. Baton fetches the pull request itself.",
        )


async def _with_head(project: Project, draft: NewRun, event: ReadEvent) -> ReadEvent:
    """Make a file's `pr.commit` the head, if the clone has it. A sample's may be made up."""
    pr, repository = event.value["pr"], project.repository
    if not (pr and pr["commit"] and repository and draft.header["base"]["commit"]):
        return event
    is_id = re.fullmatch("[0-9a-f]{7,64}", pr["commit"])
    if not (commit := is_id and await repository.resolve(pr["commit"])):
        logger.warning("the event's pr.commit is not in this clone, so the run uses the checkout.")
        return event
    branch = pr["head"] if pr["head"] and is_branch_name(pr["head"]) else ""
    pr["commit"], head = commit, Revision(branch, commit, fork=bool(pr["fork"]))
    return event._replace(refs=PullRequestRefs(head, "", pr["base"] or "", None, draft=False))
