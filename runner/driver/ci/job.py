"""`baton ci`, stage by stage: find the run, take it up, drive it, and tell of it."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from typing import NamedTuple

from runner.driver.bench import Bench
from runner.driver.changed_files import changed_since_start, pinned_notice
from runner.driver.ci import adoption, beginning, lost_jobs
from runner.driver.ci.announce import Announcer, announce_no_run, reply
from runner.driver.ci.arrival import Arrival, arrive, run_id
from runner.driver.ci.keeper import HandoffKeeper, RefKeeper
from runner.driver.ci.own_events import NothingToStart
from runner.driver.ci.request import Context
from runner.driver.ci.sharding import begin_shard
from runner.driver.ci.sources import Sources, sources_of
from runner.driver.forge_link import deliveries
from runner.driver.offers import Settings
from runner.driver.runs import refuse_from_inside
from runner.driver.shift import Duties, Shift
from runner.driver.signals import catching_signals
from runner.engine import shards
from runner.engine.retry import retry, retry_unasked
from runner.engine.run import Run
from runner.errors import BatonError
from runner.store.database import Database
from runner.store.handoff_writer import HandoffWriter
from runner.store.home import RunFolder
from runner.store.lock import driver_lock
from runner.store.manifest import Writer
from runner.views.folded import FoldedProgress


class Ending(NamedTuple):
    run: Run
    unpushed: bool  # a push failed
    signal: int | None
    why_unfinished: str | None  # its token expired, or its own answer did not count


async def work(context: Context, settings: Settings) -> Ending:
    """Raises NothingToStart where Baton's own push or comment caused the job."""
    try:
        return await _work(context, settings)
    except NothingToStart as nothing:
        announce_no_run(context, str(nothing))
        raise
    except BatonError as error:
        if not context.orders.comment_is_applied:
            await reply(context, error.message)
        raise


async def _work(context: Context, settings: Settings) -> Ending:
    project, shard = context.project, context.request.shard
    context.request.remove_dotenv_files()  # a job that is refused must not leave the last one's
    await context.orders.check(project)
    context.job = await beginning.with_head(context.job, context.forge)
    name = await run_id(context)
    refuse_from_inside(project, name)
    folder = project.home.run_folder(name)
    if shard:  # shards may share a machine
        folder = RunFolder(project.home.path / "shards" / "{}-of-{}".format(*shard) / name)
    with driver_lock(folder.lock, name):
        async with sources_of(project, name, context.say, context.state_key) as sources:
            arrival = await arrive(context, sources, folder)
            with closing(arrival.store):
                bench = await _bench(context, settings, sources, folder, arrival.store)
                return await _drive(context, bench, sources, arrival)


async def _bench(
    context: Context, settings: Settings, sources: Sources, folder: RunFolder, store: Database
) -> Bench:
    project = context.project
    context.learn_secrets_of(store.run)
    settings = settings._replace(
        at_base=await project.has_moved_from(store.run),
        deliver=deliveries(project, context.forge) if context.request.push else (),
        excluded=context.folders,
    )
    progress = FoldedProgress(context.log, sources.scratch / "spool")
    return Bench(project, folder, store, settings, context.keys, context.masker, progress)


async def _drive(context: Context, bench: Bench, sources: Sources, arrival: Arrival) -> Ending:
    request, scratch = context.request, sources.scratch
    announcer = Announcer(
        bench,
        context.job,
        context.forge if request.comment and not request.shard else None,
        None if context.state_key else request.state,
        scratch,
    )

    watch, is_marked = await begin_shard(context, bench, sources, arrival)

    async def before() -> None:
        _follow_orders(context, arrival, None if sources.claim or is_marked else bench.settings)
        if watch:
            await watch.before_step()
        if why := context.orders.comment_is_void:
            await reply(context, why)
        if arrival.earlier and (changed := changed_since_start(context.project, bench.run)):
            context.log.annotate("warning", context.masker.text(pinned_notice(bench.run, changed)))
        await announcer.comment(driver_at_work=True)

    handoff = None
    if request.state:
        writer = HandoffWriter(
            request.state, bench.run.id, context.writer, bench.folder.path, context.state_key
        )
        writer.come_after(arrival.earlier)
        handoff = HandoffKeeper(bench, writer, scratch)
    if sources.claim:
        sources.claim.come_after(arrival.earlier)
    duties = Duties(
        None if request.push and not arrival.is_late else "This job may not push; a later one can.",
        context.forge,
        handoff,
        RefKeeper(bench, sources.claim, scratch) if sources.claim else None,
        before=before,
        after=lambda: _scatter(bench),
        seconds=request.deadline and max(0.0, request.deadline - time.monotonic()),
        watch=watch,
        unwritable_ref=sources.declined,
    )
    context.say(f"Run {bench.run.id} of {bench.run.definitions.name}")
    if (command := context.orders.command) and command.verb == "cancel":
        # Before the displaced job's steps are put back, which would fail a `once` step instead.
        with bench.store.change("orders", clock_ran=False) as run:
            context.orders.apply(run, context.masker.text, context.say)
    with catching_signals(steps_hear_first=context.job.kind != "github") as signals:
        shift = Shift(bench, duties, signals)
        try:
            unpushed = await shift.work()
        finally:
            request.remove_dotenv_files()
        why = shift.token_expiry or context.orders.answer_is_early
        announcer.outputs_and_summary(request.shards, request.dotenv, why)
    if not signals.received:
        await announcer.comment(driver_at_work=False)
        if not request.shard:
            await announcer.page()
    return Ending(bench.run, unpushed, signals.received, why)


def _follow_orders(context: Context, arrival: Arrival, unrecorded: Settings | None) -> None:
    """`unrecorded` are the settings of a job that leaves no trace on origin."""
    request, retried = context.request, []
    with arrival.store.change("orders") as run:
        context.orders.apply(run, context.masker.text, context.say)
        if request.shard:
            _take_share(context, arrival, *request.shard)
        if unrecorded:
            lost_jobs.note_last_attempt(run, context.job, arrival.earlier, unrecorded)
        if request.retry_failed:
            with suppress(BatonError):  # nothing has failed
                retried = retry(run, None)
        elif _is_first_of_rerun(context, arrival.earlier):
            retried = retry_unasked(run)
        if retried:
            context.orders.answer_after_retry(run, context.masker.text, context.say)
    if retried:
        context.say(f"Trying again: {', '.join(filter(None, retried[:20]))}")


def _take_share(context: Context, arrival: Arrival, index: int, count: int) -> None:
    store, run = arrival.store, arrival.store.run
    is_past = run.root.scattered is None and (run.root.settled or adoption.merges(store.lines()))
    if is_past or arrival.is_late:
        context.say("The run has gone on without this shard, which has nothing to do.")
        shards.take_nothing(run)
    else:
        shards.take_share(run, index, count)


def _is_first_of_rerun(context: Context, earlier: list[Writer]) -> bool:
    """Only that job retries, or the next would retry what has just failed a second time."""
    job = context.job
    own = [writer for writer in earlier if writer["pipeline"] == context.writer["pipeline"]]
    if any(writer["attempt"] == job.attempt for writer in own):
        return False
    return job.repeats({writer["job"]: writer["attempt"] for writer in reversed(own)})


def _scatter(bench: Bench) -> None:
    if bench.settings.scatter and not bench.run.root.settled:
        with bench.store.change("scatter") as run:
            shards.scatter(run)
