"""Create a run from a workflow's name, its inputs and the checkout."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from runner.engine import controls
from runner.engine.events import FORMAT, RunHeader, RunOrigin
from runner.engine.messages import Base
from runner.engine.requirements import opens_branches
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.language.diagnostics import Diagnostic
from runner.language.inputs import read_inputs
from runner.language.values import Json
from runner.project.nesting import refuse_deep_nesting
from runner.project.project import Project
from runner.secrets.masker import Masker
from runner.secrets.sources import GIT_LABEL
from runner.workspace.kept_refs import protect_base
from runner.workspace.repository import Repository

if TYPE_CHECKING:
    from providers.threads import PullRequestRefs

logger = logging.getLogger(__name__)

MAX_INPUT_BYTES = 16 * 2**20


class RunRequest(NamedTuple):
    """The workflow and inputs that the user or the pipeline asked for."""

    name: str
    inputs: str | None = None  # JSON or YAML, or @FILE
    pairs: Sequence[str] = ()  # NAME=VALUE
    last_valid: bool = False
    may_be_alias: bool = False
    is_form: bool = False  # a CI job's, where an empty `NAME=` is a field that was left blank


class NewRun(NamedTuple):
    header: RunHeader
    definitions: Definitions
    warnings: list[Diagnostic]


class EventToPin(Protocol):
    """What `pin_event` needs of an event that has been read."""

    @property
    def value(self) -> dict[str, Any]: ...

    @property
    def refs(self) -> "PullRequestRefs | None": ...

    @property
    def target_commit(self) -> str | None: ...


async def draft_run(project: Project, request: RunRequest, masker: Masker, *, keep: bool) -> NewRun:
    """Validate the request and build the run's header. `keep` caches the valid workflows."""
    pulled = project.pull()
    if keep:
        project.keep(pulled, masker)
    name = pulled.name_for(request.name) if request.may_be_alias else request.name
    definitions = pulled.pin(name, last_valid=request.last_valid)
    inputs = given_inputs(request, definitions)
    _refuse_secrets(masker, inputs, definitions)
    header = new_header(project, definitions, inputs, await project.head())
    return NewRun(header, definitions, pulled.warnings(name))


def new_run_id() -> str:
    return f"r{os.urandom(6).hex()}"


def new_header(
    project: Project, definitions: Definitions, inputs: dict[str, Json], base: Base
) -> RunHeader:
    return RunHeader(
        format=FORMAT,
        run=new_run_id(),
        workflow=definitions.name,
        at=time.time(),
        files=dict(definitions.files),
        inputs=inputs,
        base=base,
        origin=RunOrigin(folder=project.folder_name, checkout=base["commit"]),
    )


def pin_event(header: RunHeader, event: EventToPin, config_commit: str | None) -> None:
    """Put the event in a new run's header. On a pull request, the head becomes the base.

    The head gives only code. Agents' configuration comes from `config_commit`, which must be
    trusted, or else from the target branch. `origin.checkout` stays what was checked out.
    """
    header["event"], origin = event.value, header["origin"]
    if (thread := event.value["thread"]) and thread["number"]:
        kind = "request" if thread["kind"] == "pr" or event.value["pr"] else "issue"
        origin["thread"] = f"{kind}:{thread['number']}"
    if event.refs:
        head, config = event.refs.head, config_commit or event.target_commit
        assert config
        origin.setdefault("checkout", header["base"]["commit"])
        header["base"] = Base(ref=None if head.fork else head.ref or None, commit=head.commit)
        origin["config"], origin["fork"] = config, head.fork
        if event.target_commit:
            origin["target"] = event.target_commit


async def begin_run(project: Project, draft: NewRun, excluded: Sequence[Path] = ()) -> Run:
    """Start the run in memory, and warn of uncommitted changes outside `excluded`.

    A base that `--dirty` made, for this run or an earlier one, gets a ref until `baton clean`.
    """
    refuse_deep_nesting(project.env)
    await check_daily_budget(project, draft)
    run = controls.start(draft.header, draft.definitions)
    if project.repository and "pipeline" not in draft.header["origin"]:
        await project.repository.clone_id.keep()
    uses_worktrees = opens_branches(draft.definitions)
    if project.repository and draft.header["origin"].get("dirty"):
        await _keep_dirty_base(project.repository, run)
    elif project.repository and uses_worktrees and "config" not in draft.header["origin"]:
        pinned = set(map(project.files.shown, draft.definitions.files))
        edits = await project.repository.uncommitted([*excluded, project.folder / "tests"])
        changed = [path for path in edits if path not in pinned]
        if changed:
            more = f" and {len(changed) - 3:,} more" if len(changed) > 3 else ""
            may_be_dirty = "pipeline" not in draft.header["origin"] and "rerun" not in draft.header
            logger.warning(
                "worktrees start from the last commit, so they will not have your "
                f"uncommitted changes to {', '.join(changed[:3])}{more}."
                + " To include them, start the run with --dirty."
                * may_be_dirty
            )
    return run


async def _keep_dirty_base(repository: Repository, run: Run) -> None:
    base = run.base["commit"] or ""
    if await repository.missing_commits([base]):
        raise BatonError(
            Code.GIT_FAILED,
            f"The commit of the edits that --dirty took, {base[:12]}, is not in this clone any "
            "more. Start a new run with --dirty.",
        )
    await protect_base(repository, run.id, base)


async def check_daily_budget(project: Project, draft: NewRun) -> None:
    if (limit := draft.definitions.config.daily_budget) is not None:
        from runner.project.daily_budget import refuse_if_spent

        await refuse_if_spent(project, limit, is_job="pipeline" in draft.header["origin"])


def given_inputs(request: RunRequest, definitions: Definitions) -> dict[str, Json]:
    """Read and validate the inputs from `--inputs` and `--input`."""
    document, source = request.inputs, "--inputs"
    if document and document.startswith("@"):
        source = document[1:]
        try:
            with Path(source).open("rb") as file:
                data = file.read(MAX_INPUT_BYTES + 1)
            if len(data) > MAX_INPUT_BYTES:
                raise ValueError("it is over the limit of 16 MiB")
            document = data.decode("utf-8-sig")
        except (OSError, ValueError) as error:
            cause = "it is not UTF-8; save it as that" if isinstance(error, UnicodeError) else error
            raise BatonError(Code.INVALID_INPUTS, f"Cannot read {source}: {cause}.") from None
    flow = definitions.workflows[definitions.name]
    blank = {f"{name}=" for name in flow.input_defaults if request.is_form}
    pairs = [pair for pair in request.pairs if pair not in blank]
    return read_inputs(flow.inputs, document, pairs, source)


def _refuse_secrets(masker: Masker, inputs: dict[str, Json], definitions: Definitions) -> None:
    values = {f'The input "{name}"': value for name, value in inputs.items()}
    for where, value in (values | dict(definitions.files)).items():
        if secret := masker.find_in(value):
            hint = f", and give the step `requires: {{env: [{secret}]}}`" * (secret != GIT_LABEL)
            raise BatonError(
                Code.INVALID_INPUTS,
                f"{where} holds the value of the secret {secret}, and a run stores no secret. "
                f"Remove it{hint}.",
            )
