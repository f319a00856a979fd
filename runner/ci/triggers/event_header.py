"""Read an event from the forge, and put it in a new run's header."""

from providers.triggers import ForgeEvent
from runner.engine.events import RunHeader
from runner.engine.requirements import all_steps
from runner.language.definition import Definitions, ReadAction, WaitAction
from runner.project.forge_client import ForgeClient
from runner.project.new_run import pin_event
from runner.project.project import Project
from runner.project.remote.sources import state_key
from runner.reading.event import event_paths, read_event
from runner.reading.members_only import refuse_members_only
from runner.secrets.masker import Masker


def is_open_to_outsiders(event: ForgeEvent, definitions: Definitions) -> bool:
    """Return whether text that outsiders can write may reach the run's steps."""
    reads = any(isinstance(step.action, ReadAction | WaitAction) for step in all_steps(definitions))
    return reads or bool(event.thread) or event.kind == "checks_failed"


async def add_event(
    project: Project,
    forge: ForgeClient,
    masker: Masker,
    header: RunHeader,
    definitions: Definitions,
    event: ForgeEvent,
    text: str,
    trusted: str,
) -> None:
    """Pin the event. `trusted` is the commit that the workflow's files are from."""
    if is_open_to_outsiders(event, definitions) and not state_key(project):
        await refuse_members_only(forge, logs=bool(event.pipeline))
    paths = event_paths(definitions)
    found = await read_event(forge, project, masker, event, text, paths, definitions.name)
    pin_event(header, found, trusted)
    if event.at:
        header["origin"]["event_at"] = event.at
    if event.comment and event.comment.place == "review_comment":
        header["origin"]["review_comment"] = event.comment.id
    if is_open_to_outsiders(event, definitions):
        header["origin"]["open_to_outsiders"] = True
