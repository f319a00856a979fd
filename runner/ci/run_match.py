"""Check that the run a job found is the one that the job would have started.

A handoff alone cannot be trusted, because the job that wrote it may have run an agent. So this job
rebuilds the run's header from its own inputs, event and checkout, and compares the two.
"""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from providers.job import Job
from runner.agents.registry import TOOLS
from runner.ci.config import JobConfig
from runner.ci.start import fill_header, pipeline_run_id
from runner.engine.controls import with_defaults
from runner.engine.events import RunHeader
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.pull import pins_the_same
from runner.language.values import Json
from runner.project.new_run import NewRun, given_inputs, new_header
from runner.project.project import Project
from runner.project.remote.event_match import event_difference
from runner.workspace.trailers import workflow_of

logger = logging.getLogger(__name__)

_SAME_INPUTS = "Give every job of the run the same `workflow`, `inputs` and `input`"
_SAME_CHECKOUT = "Check out the same commit, with the same `dir`, in every job of the run"


class RunMatch(NamedTuple):
    """Compares a run with the one that this job would start."""

    project: Project
    job: Job
    config: JobConfig
    add_event: Callable[[RunHeader, Run], Awaitable[None]] | None = None  # if the run has one

    async def refuse_other_run(self, run: Run, *, is_recorded: bool) -> None:
        """Raise if the job asks for other work, so that it cannot pass on this run's result."""
        job, config, start = self.job, self.config, self.config.start
        if not start or job.command:
            return
        if start.name != run.definitions.name:
            raise self._refusal(run, f'is of workflow "{run.definitions.name}", not "{start.name}"')
        if config.run:
            return
        # Without the run ref, another input may be a forgery, which `difference` reports.
        given = given_inputs(start, run.definitions) if is_recorded else {}
        filled = with_defaults(run.root.flow, run.header, given)
        if name := _differing_input({name: filled[name] for name in given}, run):
            problem = f'has another value of the input "{name}" than this job was given'
            raise self._refusal(run, problem)
        # A generic CI has no pipeline id, and may keep a state folder between builds.
        if job.pipeline or not await self.project.has_moved_from(run):
            return
        base = _base_text(run.header)
        if await self._is_complete(run):
            problem = f"has already succeeded, on {base}, and the checkout has moved"
            raise self._refusal(run, problem)
        logger.warning(
            f"this job takes up run {run.id}, which began on {base}, "
            "and starts none for the commit that is checked out. For that, empty --state."
        )

    def _refusal(self, run: Run, problem: str) -> BatonError:
        hint = "Give each run of a pipeline its own `key`"
        if not self.job.pipeline:
            hint = "Start a new run with an empty --state folder, or take this one with --run "
            hint += run.id
        return BatonError(Code.INVALID_USAGE, f"Run {run.id} {problem}. {hint}.")

    async def _is_complete(self, run: Run) -> bool:
        """Return whether the run is complete, so a job on another commit must be a new build."""
        project, config = self.project, self.config
        is_left_to_push = bool(run.root.unpushed) and config.push
        if run.root.status != "succeeded" or is_left_to_push:
            return False
        repository, head = project.repository, (await project.head())["commit"]
        return not (
            repository and head and await workflow_of(repository.git, head) == run.definitions.name
        )

    async def difference(self, run: Run) -> str | None:
        """Return the first difference from the run that this pipeline would start, with a hint."""
        project, job, config, add_event = self
        if job.pipeline and run.id != pipeline_run_id(job, config.key):
            if config.run:
                return self._unvouched_event(run)  # it asks by name for another pipeline's run
            return (
                "this pipeline did not start it, and origin has no run ref of it. If an earlier "
                "job took it up with `run`, give this job the same `run`"
            )
        if (stored := run.header["format"]) < config.min_format:
            return f"it is stored in format {stored}, which this pipeline does not start"
        start = config.start
        given = given_inputs(start, run.definitions) if start else {}
        given = with_defaults(run.root.flow, run.header, given) if start else given
        if name := _differing_input(given, run):
            return f'its input "{name}" is not the one that this job was given. {_SAME_INPUTS}'
        if not job.pipeline:
            return self._unvouched_event(run)  # a generic CI has no event to compare
        if config.push and not (start and given.keys() == run.header["inputs"].keys()):
            logger.info(
                "This job takes an earlier job's word for the run's "
                f"{'inputs' if start else 'workflow and inputs'}. "
                f"{_SAME_INPUTS}, to have them checked."
            )
        own = new_header(project, run.definitions, given, await project.head())
        await fill_header(project, job, NewRun(own, run.definitions, []), run.id)
        if add_event:
            await add_event(own, run)
        if not await self._has_own_base(run, own):
            return (
                f"its base is {_base_text(run.header)}, and this pipeline's is {_base_text(own)}. "
                + _SAME_CHECKOUT
            )
        return self._origin_difference(run.header, own) or event_difference(run.header, own)

    def _unvouched_event(self, run: Run) -> str | None:
        return event_difference(run.header, None) if self.config.push else None

    async def _has_own_base(self, run: Run, own: RunHeader) -> bool:
        project, job, commit = self.project, self.job, run.base["commit"]
        if run.base == own["base"]:
            return True
        if run.base["ref"] != own["base"]["ref"]:
            return False
        is_at_event = own["origin"]["checkout"] == job.commit
        if self.config.start and is_at_event:
            return False
        # A branch's tip may have moved since the first job checked it out.
        if not is_at_event and job.base and job.base.ref == run.base["ref"]:
            repo = project.repository
            return bool(repo and commit and await repo.is_ancestor(job.base.commit, commit))
        # The first job's commit is unknown, so at least rule out an older version of the workflow.
        return pins_the_same(project.files, {}, run.definitions, TOOLS)

    def _origin_difference(self, header: RunHeader, own: RunHeader) -> str | None:
        claimed, expected = dict(header["origin"]), dict(own["origin"])
        # On a pull request, one job may check out the head and another the test merge.
        if claimed.get("checkout") in (self.job.commit, header["base"]["commit"]):
            expected["checkout"] = claimed["checkout"]
        # Its parent may have taken feedback since, which starts a new chain.
        if header["origin"].get("depth", 1) > own["origin"].get("depth", 1):
            expected["depth"] = claimed["depth"]
        if header["format"] == 1:
            claimed.setdefault("open_to_outsiders", expected["open_to_outsiders"])  # not recorded
        for name in sorted(claimed.keys() | expected.keys()):
            theirs, ours = _json(claimed.get(name)), _json(expected.get(name))
            if theirs != ours:
                field = f"{name[:40]!r} as {theirs[:100]}"
                hint = f". {_SAME_CHECKOUT}" if name in ("checkout", "folder") else ""
                return f"its origin has {field}, and this job's as {ours}{hint}"
        return None


def _differing_input(given: dict[str, Json], run: Run) -> str | None:
    stored = run.header["inputs"]
    return next((n for n in given if n not in stored or _json(given[n]) != _json(stored[n])), None)


def _base_text(header: RunHeader) -> str:
    return f"{header['base']['commit']} on {header['base']['ref'] or 'no branch'}"


def _json(value: object) -> str:
    """Return the value as JSON, so that 1 and true compare as different."""
    return json.dumps(value, sort_keys=True)
