"""Draft a rerun: today's workflow files, with an earlier run's inputs, event and base."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from runner.engine import controls, history
from runner.engine.events import RunHeader, RunOrigin
from runner.engine.lineage import target_of
from runner.engine.rerun_plan import first_run
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.definition import Definitions, Workflow
from runner.language.diagnostics import suggest
from runner.project.new_run import NewRun, RunRequest, draft_run
from runner.project.project import Project
from runner.secrets.masker import Masker
from runner.store.database import read_header_line, read_lines

_OF_THE_JOB = ("pipeline", "generated", "commit_email", "folder")


async def draft_rerun(
    project: Project, old: Run, request: RunRequest, masker: Masker, *, keep: bool
) -> NewRun:
    """The request's inputs replace those of the same name."""
    draft = await draft_run(project, request, masker, keep=keep)
    header, flow = draft.header, draft.definitions.workflows[draft.definitions.name]
    inputs = {name: value for name, value in old.header["inputs"].items() if name in flow.inputs}
    header["inputs"], header["base"] = inputs | header["inputs"], old.base
    checkout = header["origin"]["checkout"]
    inherited: Any = {k: v for k, v in old.header["origin"].items() if k not in _OF_THE_JOB}
    origin: RunOrigin = {**header["origin"], **inherited}
    origin.setdefault("event_at", old.header["at"])
    header["origin"] = origin
    if "event" in old.header:
        header["event"] = old.header["event"]
        _refuse_unread_event(old, draft.definitions)
    if old.is_fork and project.repository:
        from runner.reading.local_event import refuse_forks_checkout

        head, target = old.base["commit"], target_of(old)
        await project.repository.fetch_missing(*filter(None, (head, target["commit"])))
        await refuse_forks_checkout(project, checkout, head, target["commit"], target["ref"])
    controls.start(header, draft.definitions)  # checks the inputs, and adds their defaults
    return draft


def _refuse_unread_event(old: Run, definitions: Definitions) -> None:
    from runner.reading.event import newly_read

    if fields := newly_read(old.header["event"], old.definitions, definitions):
        thread = (old.header["event"].get("thread") or {}).get("number", "NUMBER")
        raise BatonError(
            Code.INVALID_INPUTS,
            f"The workflow now reads {', '.join(fields)}, which run {old.id} did not fetch. "
            f"Start a new run: `baton run {definitions.name} --event {thread}`.",
        )


def check_step_names(definitions: Definitions, names: Sequence[str], option: str) -> None:
    """Raise unless each name is the path of a step, with or without item indexes."""
    for name in names:
        flow: Workflow | None = definitions.workflows[definitions.name]
        for part in name.split("."):
            step_id, steps = re.sub(r"\[[0-9]+\]$", "", part), flow.steps if flow else {}
            if step_id not in steps or (step_id != part and not steps[step_id].for_each):
                raise BatonError(
                    Code.STEP_NOT_FOUND,
                    f'{option} names "{name}", which is no step of {definitions.name}'
                    f"{suggest(step_id, steps)}. A step inside another goes by its whole path, "
                    "as in fix.test or build[2].",
                )
            flow = definitions.child_of(steps[step_id])


def related_runs(project: Project, old: Run) -> Iterator[Run]:
    """Yield this machine's other runs that go back to the same first run, oldest first."""
    first = first_run(old.header)
    for folder, about in reversed(project.home.runs()):
        if about.workflow == old.definitions.name and folder.id != old.id:
            header: RunHeader | None = None
            with suppress(BatonError):
                header = history.read_header(read_header_line(folder.database))
            if header and first_run(header) == first:
                yield history.load(read_lines(folder.database))
