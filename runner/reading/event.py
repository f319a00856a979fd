"""Read the value of `event` from the forge and from git."""

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from providers.forge import Forge
from providers.job import Revision, Thread
from providers.markers import read_marker
from providers.threads import PullRequestRefs
from providers.triggers import ForgeEvent
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.language.event import reads_last_look
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.reading import limits
from runner.reading.diff import diff_text, file_names
from runner.reading.heads import at_commit, fetch_pull_request, merge_base
from runner.reading.logs import failures
from runner.reading.patches import changed_files
from runner.reading.text import markdown_text
from runner.reading.threads import Record, ThreadSnapshot
from runner.secrets.masker import Masker

EventPaths = Collection[tuple[str | int, ...]]

EVERYTHING: EventPaths = [()]
_COSTLY = (
    *(("pr", name) for name in ("own", "files", "diff", "since", "new_diff", "threads")),
    ("thread", "comments"),
    ("failures",),
)


class ReadEvent(NamedTuple):
    value: dict[str, Any]  # masked, with every field
    refs: PullRequestRefs | None = None  # of a pull request, whose head has been fetched
    target_commit: str | None = None  # its target branch's tip, which has been fetched too


def event_paths(definitions: Definitions) -> frozenset[tuple[str | int, ...]]:
    """Return the paths in `event` that a run's workflows read."""
    return frozenset(path for each in definitions.workflows.values() for path in each.event_paths)


def newly_read(value: dict[str, Any], before: Definitions, now: Definitions) -> list[str]:
    """Return the costly fields that an event was pinned without, and that are read now."""
    then, wanted = event_paths(before), event_paths(now)
    added = (path for path in _COSTLY if _reads(wanted, *path) and not _reads(then, *path))
    holders = ((path, value.get(path[0]) if path[1:] else value) for path in added)
    fields = [path for path, holder in holders if holder and holder.get(path[-1]) is None]
    has_failures = value.get("kind") == "checks_failed"
    return [".".join(("event", *path)) for path in fields if path[1:] or has_failures]


async def read_event(
    forge: ForgeClient,
    project: Project,
    masker: Masker,
    event: ForgeEvent,
    text: str,
    paths: EventPaths,
    workflow: str = "",
    *,
    local: bool = False,
) -> ReadEvent:
    """Read a confirmed event. Costly fields that are outside `paths` stay null.

    `workflow` names the run that it starts. A `local` one remembers only this machine's runs.
    """
    value: Record = dict.fromkeys(("kind", "actor", "text", "thread", "pr", "failures"))
    value |= {"kind": event.kind, "actor": event.actor or None}
    if text or event.kind == "comment":
        value["text"] = markdown_text(text, masker, limits.BODY)
    refs = target = None
    in_thread = masker.copy()  # forge calls run in a thread, while steps may be printing
    if thread := event.thread:

        def snapshot_of(api: Forge) -> ThreadSnapshot:
            return ThreadSnapshot(api, in_thread, thread, event, workflow)

        def read_thread(api: Forge) -> Record:
            snapshot = snapshot_of(api)
            fields, is_read = snapshot.fields(), _reads(paths, "thread", "comments")
            return fields | {"comments": snapshot.comments() if is_read else None}

        value["thread"] = await forge.call(read_thread, Code.READ_FAILED)
        if thread.kind == "request":
            refs = await forge.call(lambda api: api.reader.refs(thread.number), Code.READ_FAILED)
            refs = at_commit(refs, event.head.commit) if event.head else refs
            value["pr"], target = await _read_code(project, masker, refs, paths)
            if workflow and reads_last_look(paths):
                from runner.reading.new_diff import last_seen, new_diff

                pr, repository = value["pr"], project.repository
                pr["since"] = await last_seen(project, workflow, thread, local=local)
                if repository and ("pr", "new_diff") in paths:
                    pr["new_diff"] = await new_diff(repository, masker, refs, target, pr["since"])
            if _reads(paths, "pr", "own"):
                is_own = partial(_is_batons, thread, refs.head)
                value["pr"]["own"] = await forge.call(is_own, Code.READ_FAILED)
            if _reads(paths, "pr", "threads"):
                value["pr"]["threads"] = await forge.call(
                    lambda api: snapshot_of(api).review_threads(), Code.READ_FAILED
                )
    if event.pipeline and _reads(paths, "failures"):
        value["failures"] = await forge.call(
            lambda api: failures(api, in_thread, event.pipeline), Code.READ_FAILED
        )
    return ReadEvent(masker.json(value), refs, target)


async def _read_code(
    project: Project, masker: Masker, refs: PullRequestRefs, paths: EventPaths
) -> tuple[Record, str]:
    """Return the fields of `pr` that come from git, and the target branch's tip."""
    if not (repository := project.repository):
        message = "A pull request's diff comes from git. Run Baton in a clone of the repository."
        raise BatonError(Code.READ_FAILED, message)
    head, target = refs.head, await fetch_pull_request(repository, refs)
    value: Record = {
        "head": head.ref,
        "base": refs.target,
        "commit": head.commit,
        "fork": head.fork,
    }
    value |= dict.fromkeys(("own", "files", "diff", "since", "new_diff", "threads"))
    if _reads(paths, "pr", "files") or _reads(paths, "pr", "diff"):
        base = await merge_base(repository, refs, target)
        files = await changed_files(repository, base, head.commit)
        value["files"] = file_names(files, masker, base, head.commit)
        if _reads(paths, "pr", "diff"):
            value["diff"] = await diff_text(repository, files, masker, base, head.commit)
    return value, target


def _is_batons(thread: Thread, head: Revision, api: Forge) -> bool:
    """Anyone can copy a marker or a branch's name, and a person may share Baton's account."""
    info = api.reader.info(thread)
    is_marked = head.ref.startswith("baton/") or read_marker("key", info.body)
    return bool(is_marked and not head.fork and api.is_ours(info.author))


def _reads(paths: EventPaths, *field: str) -> bool:
    """Whether a path leads to the field, into it, or to a value that holds it."""
    return any(path[: len(field)] == field[: len(path)] for path in paths)
