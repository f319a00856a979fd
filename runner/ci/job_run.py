"""How a job gets its run: it starts one, or restores one that it can trust.

The steps are those of `open_run` (see project/remote/), with a job's checks between them.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from typing import NamedTuple

from runner.ci import find_run, reruns, run_match, start
from runner.ci.config import JobContext
from runner.ci.own_events import pass_over_own_event
from runner.errors import BatonError, Code
from runner.language.diagnostics import Diagnostic
from runner.project.new_run import NewRun, begin_run, draft_run, new_run_id
from runner.project.remote import lost_jobs, restore, verify
from runner.project.remote.sources import WITHOUT_REF, Sources, handed_runs, named_run, the_one
from runner.store.database import Database
from runner.store.handoff import find_handoffs
from runner.store.home import RunFolder
from runner.store.manifest import Shard, Writer
from runner.store.run_ref import RefUnavailable
from runner.store.select_state import StateSelection, select_state
from runner.views.log_handler import annotation

logger = logging.getLogger(__name__)


class JobRun(NamedTuple):
    store: Database
    earlier: list[Writer]  # the jobs that had the run before, the latest first
    is_late: bool = False  # a shard, whose scatter the run ref has closed


async def run_id(context: JobContext) -> str:
    request, job, project = context.request, context.job, context.project
    folders, key, command = context.folders, context.state_key, context.orders.command
    if command and job.thread and not request.run:
        return await find_run.commented_run(context, job.thread, command)
    if request.run:
        found = await named_run(project, request.run, folders, key)
    else:
        found = find_run.pipeline_run(job, request.key)
        if not found or not (request.start or find_handoffs(folders, found)):
            # An earlier job of this pipeline may have taken up an older run.
            handed = handed_runs(folders, key, job.pipeline, request.key)
            found = the_one(handed, "Name one with --run or --key.") or found
    if not found and (request.run or not request.start):
        await pass_over_own_event(context)
        raise _missing(context)
    return found or new_run_id()


async def open_for_job(context: JobContext, sources: Sources, folder: RunFolder) -> JobRun:
    context.writer["began"] = context.orders.pipeline_began
    sources.read_handoffs(context.folders)
    if context.job.download_failed:
        await _refuse_unless_recorded(context, sources)
    # What can refuse a start comes before the claim, which would leave an empty run ref behind.
    known = await sources.ref_exists() or bool(sources.handoffs)
    may_clear_up = isinstance(sources.fault, RefUnavailable)
    draft = None if known or may_clear_up else await _draft(context, sources)
    await _claim(context, sources)
    if context.request.shard or sources.choose().winner:
        return await _resume(context, sources, folder)
    draft = draft or await _draft(context, sources)
    run = await begin_run(context.project, draft, context.folders)
    reruns.note_new_start(
        run, context.job, await lost_jobs.read_markers(context.project, sources, run)
    )
    return JobRun(Database.create(folder.database, run, time.time), [])


async def _refuse_unless_recorded(context: JobContext, sources: Sources) -> None:
    """To go on without a handoff that is ahead of the run ref would set its work aside.

    None is ahead if an earlier attempt of this job took them in, and then released the run.
    """
    await sources.read_ref()
    job, state = context.job, sources.recorded
    writers = [state.writer, *state.manifest["earlier"]] if state else []
    own = (w for w in writers if (w["pipeline"], w["job"]) == (job.pipeline, job.identity))
    failed = "The handoffs of this pipeline's jobs could not be downloaded"
    if sources.is_claimed or not any(writer["attempt"] < job.attempt for writer in own):
        raise BatonError(
            Code.PLATFORM_FAILED,
            f"{failed}, so this job has done nothing, and their work is still in them. Run it "
            'again. If that fails too, use "Re-run all jobs", which repeats what the run ref does '
            "not have. With `actions: read`, the Action has a second way to download them.",
        )
    logger.warning(f"{failed}. Going on from the run ref.")


def _missing(context: JobContext, fault: BatonError | None = None) -> BatonError:
    request = context.request
    if request.shard:
        rest = "a shard does not start from the run ref. Make it need the job that scatters."
    elif fault:
        rest = fault.message
    elif request.run:
        rest = "origin has no run ref. Check the id, or give its handoff with --from."
    else:
        rest = (
            "found no run ref under its pipeline's name. Make this job need the one that starts "
            "the run, with the same `key`; give the run's id with --run; or name a workflow, to "
            "start one."
        )
    return BatonError(
        Code.RUN_NOT_FOUND,
        f"There is no run {request.run or 'of this pipeline'} to resume: this job was given no "
        f"handoff of it, and {rest}",
    )


async def _draft(context: JobContext, sources: Sources) -> NewRun:
    request, project = context.request, context.project
    await pass_over_own_event(context)
    if not request.start or request.run or request.shard or context.job.command:
        raise _missing(context, sources.fault)
    if context.job.rerun and isinstance(sources.fault, RefUnavailable):
        raise sources.fault  # the run may well be there, and a new start would repeat its steps
    try:
        draft = await draft_run(project, request.start, context.masker, keep=True)
    except BatonError as error:
        if error.code is Code.WORKFLOW_INVALID:
            _annotate(project.pull().diagnostics)
        raise
    _annotate(draft.warnings)
    await start.place_in_pipeline(project, context.job, draft, sources.run)
    if not request.allow_any_actor:
        await start.refuse_outsider(context.job, context.forge)
    return draft


def _annotate(diagnostics: Iterable[Diagnostic]) -> None:
    for each in diagnostics:
        log = logger.error if each.severity == "error" else logger.warning
        message = ": ".join(filter(None, (each.field, each.message)))
        log(message, extra=annotation(each.file, each.line))


async def _claim(context: JobContext, sources: Sources) -> None:
    request = context.request
    if request.shard or not (request.push and request.checkpoint):
        await sources.read_ref()
        if not request.shard and context.project.has_origin:
            logger.info(f"This job does not write the run ref, {WITHOUT_REF}.")
        return
    takeover = request.takeover or await _is_to_cancel(context, sources)
    obstacle = await sources.claim_ref(context.writer, takeover=takeover)
    if isinstance(sources.fault, RefUnavailable):  # to go on might repeat what the ref records
        hint = "Run this job again, or with --no-checkpoint to do without the run ref."
        raise BatonError(Code.GIT_FAILED, f"{sources.fault.message}\n{hint}")
    if obstacle:
        logger.warning(f"this job cannot write the run ref, {WITHOUT_REF}. {obstacle}")


async def _is_to_cancel(context: JobContext, sources: Sources) -> bool:
    """A cancel displaces the holder, but not one that is refused or was applied before."""
    command = context.orders.command
    if not (command and command.verb == "cancel" and sources.is_claimed):
        return False
    await sources.read_ref()
    if sources.recorded is None:
        return True
    with sources.trial() as trial:
        return context.orders.would_apply_comment(trial)


async def _resume(context: JobContext, sources: Sources, folder: RunFolder) -> JobRun:
    request, job = context.request, context.job
    if job.repository and not request.shard:
        await sources.fetch_artifact(context.forge)
    choice = _for_shard(context, sources, *request.shard) if request.shard else sources.choose()
    assert choice.winner
    candidate = await restore.read_candidate(context.project, sources, choice.winner, folder)
    run = candidate.run
    await run_match.refuse_other_run(context, run, is_recorded=bool(candidate.recorded))
    earlier = [choice.winner.writer, *choice.winner.manifest["earlier"]]
    for writer in earlier:
        if writer["pipeline"] == job.pipeline and "began" in writer:
            context.orders.pipeline_began = min(context.orders.pipeline_began, writer["began"])
    witnesses = verify.Witnesses(
        start.own_branches(job),
        [job.base.commit] if job.base else [],
        candidate.recorded,
        lambda node: context.orders.confirms(run, node),
        lambda: run_match.difference(context, run),
    )
    store = await restore.restore_run(
        context.project, sources, choice, candidate, witnesses, folder, is_shard=bool(request.shard)
    )
    return JobRun(store, earlier, bool(request.shard) and choice.winner is sources.recorded)


def _for_shard(context: JobContext, sources: Sources, index: int, count: int) -> StateSelection:
    """The scattered state, or this shard's own earlier attempt.

    The run ref has a say only if the run has gone past that scatter, which leaves nothing to do.
    """
    choice, ref = select_state(sources.handoffs), sources.recorded
    if choice.winner is None:
        raise _missing(context)
    if ref and ref.extends(choice.winner) and restore.merges(ref.lines(choice.winner.sequence)):
        choice = StateSelection(ref, None, [], [])
    assert choice.winner
    since = choice.winner.sequence
    for handoff in restore.shards_of_open_scatter(choice.winner.lines(), choice):
        shard = handoff.writer["shard"]
        if (shard["index"], shard["count"]) == (index, count):
            choice, since = choice._replace(winner=handoff, files=handoff), shard["since"]
    context.writer["shard"] = Shard(index=index, count=count, since=since)
    return choice._replace(shards=[], losers=[])
