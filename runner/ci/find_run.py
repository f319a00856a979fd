"""Which run a job means: its pipeline's own, or the one that a comment is about."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable

from providers.comment_command import CommentCommand
from providers.job import Job
from runner.ci.comment_arguments import meaning_of, names_run
from runner.ci.comment_commands import RunCommands
from runner.engine.run import RUN_ID, Run
from runner.errors import BatonError, Code
from runner.project.remote.sources import the_one

_RECENT_RUNS = 20  # of a thread, among which a comment that names none is looked for


def pipeline_run(job: Job, key: str) -> str | None:
    """The id of this pipeline's own run, which every job and attempt works out alike."""
    seed = job.run_seed
    return seed and f"r{hashlib.sha256(ascii((seed, key)).encode()).hexdigest()[:12]}"


async def commented_run(
    runs: list[str], commands: RunCommands, load: Callable[[str], Awaitable[Run | None]]
) -> str:
    """Which of the runs in a comment's thread it means. `load` reads one, if it is still there."""
    command = commands.command
    assert command
    runs = [run for run in runs if RUN_ID.fullmatch(run)]
    named = [run for run in runs if any(names_run(target, run) for target in command.targets)]
    if not named and (stranger := next(filter(RUN_ID.fullmatch, command.targets), None)):
        message = f"Run {stranger} has no status comment in this thread. Comment where it has."
        raise BatonError(Code.RUN_NOT_FOUND, message)
    if not runs:
        raise BatonError(
            Code.RUN_NOT_FOUND,
            "No run has a status comment in this thread, and a /baton comment never starts one.",
        )
    runs = named or runs
    if len(runs) > 1:
        loaded = []
        for name in runs[-_RECENT_RUNS:]:
            run = await load(name)
            if run and str(command.comment_id) in run.root.comments:
                return name  # an earlier job has applied it
            loaded += [run] if run else []
        runs = [run.id for run in _meant(command, loaded) if commands.fits(run)]
    if found := the_one(runs, f"Add a run's id: `/baton {command.verb} {''.join(runs[-1:])}`."):
        return found
    raise BatonError(Code.RUN_NOT_FOUND, "No run of this thread waits for that comment.")


def _meant(command: CommentCommand, runs: list[Run]) -> list[Run]:
    """A word that is one run's step, or is like one, is not a note for another run."""
    meanings = [(run, meaning_of(command, run)) for run in runs]
    if with_step := [run for run, meaning in meanings if meaning.step and not meaning.problem]:
        return with_step
    if problems := [meaning.problem for _, meaning in meanings if meaning.problem]:
        raise BatonError(Code.INVALID_RESPONSE, problems[-1])
    for run, meaning in meanings:
        for word, name in meaning.note_may_name:
            if not all(name in dict(other.note_may_name).values() for _, other in meanings):
                raise BatonError(
                    Code.INVALID_RESPONSE,
                    f'"{word[:100]}" may mean the step "{name}" of run {run.id}. Put the id of '
                    "the run that you mean right after the command.",
                )
    return runs
