"""Groups the jobs that work on one run into rounds. A round is one pipeline's jobs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from runner.dryrun.pipeline.findings import Finding, error
from runner.dryrun.pipeline.job import COMMENT, COMPUTED, PipelineJob
from runner.dryrun.pipeline.job_capabilities import DeclaredJob

Jobs = Sequence[DeclaredJob]
SHARED_ROLES = ("commands", "events")  # They serve every workflow, and run none's steps.


class Round(NamedTuple):
    """The jobs that one pipeline runs, in order."""

    jobs: Jobs
    event: str


def first_round(files: Sequence[Jobs], workflow: str) -> Round | None:
    """Return the pipeline that starts the run, if any."""
    starters = [(file, each.job) for file in files for each in file if _starts(each.job, workflow)]
    if not starters:
        return None
    file, first = min(starters, key=lambda pair: _rank_as_starter(pair[1]))
    event = next((event for event in first.events if event != COMMENT), COMMENT)
    # A job under the same rules as one that only resumes belongs to that later pipeline.
    resuming = [each.job for each in file if _only_resumes(each.job)]
    later = {job.condition for job in resuming} - {first.condition}
    # An answer that comes with a run's id is empty in the pipeline that starts the run.
    answers = {each.job.written("respond") for each in file if names_a_run(each.job)}
    jobs = [
        each._replace(answers=each.job.written("respond") not in answers or bool(each.respond))
        for each in file
        if each.job.key == first.key
        and not (_only_resumes(each.job) or _runs_other_workflow(each.job, workflow))
        and not (each.job.condition in later and each.job.after)
    ]
    return Round(list(_following(jobs, event, lambda job: _starts(job, workflow))), event)


def later_rounds(files: Sequence[Jobs], workflow: str) -> list[Round]:
    """Return the pipelines that resume an earlier pipeline's run, by a comment or by its id."""
    rounds: list[Round] = []
    for file in files:
        own = [each for each in file if not _runs_other_workflow(each.job, workflow)]
        if generated := [each for each in own if each.job.role not in ("", *SHARED_ROLES)]:
            # The same jobs run again, after a shared job takes a comment or when steps are left.
            rounds += (Round(generated, COMMENT), Round(generated, ""))
        own = [each for each in own if not each.job.role]
        for event in dict.fromkeys(event for each in own for event in each.job.events):
            is_root = _takes_commands if event == COMMENT else names_a_run
            if jobs := list(_following(own, event, is_root)):
                rounds.append(Round(jobs, event))
    return rounds


def check_run_lookup(files: Sequence[Jobs]) -> None:
    """Report each job that has no run to resume, or would find that of another workflow."""
    for file in files:
        groups: dict[str, dict[str, PipelineJob]] = {}  # group -> key -> the job that starts it
        for job in (each.job for each in file):
            runs = {key: first for g in sorted(job.after) for key, first in groups[g].items()}
            first = runs.get(job.key)
            if first is None and not _finds_a_run_itself(job) and not _may_match(job, runs):
                message = (
                    "has no run to resume. Make it need the job that starts the run, with the "
                    "same `key`, or give it a `workflow`"
                )
                error(job.location, Finding.NO_RUN, message)
            elif first and first.condition == job.condition and _collides(first, job):
                other = first.given("workflow")
                message = f'would find the run of "{other}". Give each run its own `key`'
                error(job.location_of("workflow"), Finding.NO_RUN, message)
            groups.setdefault(job.group, {}).update({job.key: job} | runs)


def _finds_a_run_itself(job: PipelineJob) -> bool:
    is_named = job.given("workflow") or job.given("run") or job.given("wake")
    return bool(is_named) or COMMENT in job.events or job.role in SHARED_ROLES


def _may_match(job: PipelineJob, runs: Mapping[str, PipelineJob]) -> bool:
    """Whether the job may find one of the runs, since a computed `key` can equal any other."""
    return bool(runs) and any(each.is_computed("key") for each in (job, *runs.values()))


def _collides(first: PipelineJob, job: PipelineJob) -> bool:
    names = {first.given("workflow"), job.given("workflow")}
    is_literal = all(name and COMPUTED not in name for name in names)
    return is_literal and len(names) > 1 and not job.given("run")


def _following(
    jobs: Jobs, event: str, is_root: Callable[[PipelineJob], bool]
) -> Iterator[DeclaredJob]:
    groups: set[str] = set()
    for each in jobs:
        if event in each.job.events and (is_root(each.job) or each.job.after & groups):
            groups.add(each.job.group)
            yield each


def _starts(job: PipelineJob, workflow: str) -> bool:
    named = job.given("workflow") and not _runs_other_workflow(job, workflow)
    if job.role:
        return bool(named and job.role == "start" and job.events)
    # A job that takes only `/baton` comments resumes runs.
    resuming = {COMMENT} if "/baton" in job.condition else set()
    return bool(named and set(job.events) - resuming)


def _rank_as_starter(job: PipelineJob) -> tuple[bool, bool]:
    return job.events == (COMMENT,), job.is_computed("workflow")


def _runs_other_workflow(job: PipelineJob, workflow: str) -> bool:
    return job.given("workflow") not in ("", workflow) and not job.is_computed("workflow")


def _takes_commands(job: PipelineJob) -> bool:
    wanted = re.findall(
        r"(?<![!\w])(?:startsWith|contains)\([\w.]*\.body, *'([^']*)", job.condition
    )
    is_for_other_text = wanted and not any("/baton".startswith(text[:6]) for text in wanted)
    return not is_for_other_text and (not job.after or not job.given("workflow"))


def names_a_run(job: PipelineJob) -> bool:
    """Whether `run` names another pipeline's run, and is not an earlier job's output."""
    is_output = job.role or re.search(r"\.outputs\.|BATON_RUN(_ID)?\b", job.written("run"))
    return bool(job.given("run")) and not is_output


def _only_resumes(job: PipelineJob) -> bool:
    return names_a_run(job) and not job.given("workflow")
