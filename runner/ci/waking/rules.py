"""The rules of waking, as plain functions. `last` is always the run ref's last writer."""

from collections.abc import Iterable, Mapping
from typing import Literal

from providers.triggers import ForgeEvent
from runner.engine import leasing, reports, transitions
from runner.engine.advance import catch_up
from runner.engine.messages import ThreadRef
from runner.engine.node import Node
from runner.engine.run import Run, is_built_in
from runner.engine.summary import still_held
from runner.engine.teardown import finally_of, has_outcome, is_tearing_down
from runner.engine.waits import takes_feedback, wait_spec, will_wait_for
from runner.errors import Code
from runner.language.definition import Trigger
from runner.project.remote.parked import feedback_in, has_wait
from runner.project.remote.sources import new_writer
from runner.store.manifest import Woken, WriterInfo

MAX_WAKES = 4  # in a row, if no job brings the run to a clean stop
MAX_RECHECKS = 3  # wakes in a row that a run gives itself, if none finishes a step
MAX_CHAIN = 3  # runs that start each other, with no person's act between them
_GRACE_SECONDS = 3600

# "close" reports the end of a run that has ended, and takes it off the list.
Move = Literal["leave", "wake", "cancel", "give_up", "close"]


def has_work_left(run: Run) -> bool:
    return not run.root.settled and bool(_ready(run) or run.leased or run.draining)


def is_only_held(run: Run) -> bool:
    """Whether the last driver lacked something for each step that is ready."""
    held = {each["step"] for each in still_held(run)}
    return not (run.leased or run.draining) and all(node.path in held for node in _ready(run))


def pipelines_in_charge(run: Run, last: WriterInfo, holder: WriterInfo | None) -> list[str]:
    """Return the pipelines that see to the run. A wake leaves it while one of them is running."""
    found = [holder["pipeline"]] if holder else []
    found += [last["woken"]["pipeline"]] if "woken" in last else []
    found += [last["reserved"]["pipeline"]] if "reserved" in last else []
    found += [last["pipeline"]] if run.root.settled or has_work_left(run) else []
    return list(dict.fromkeys(filter(None, found)))


def is_abandoned(run: Run, last: WriterInfo, holder: WriterInfo | None, driver: str = "") -> bool:
    """Whether a job left the run halfway, given that no pipeline in charge is running.

    `driver` is the job that would drive it. What that could not run before is left to other jobs.
    """
    if holder or "reserved" in last:
        return True
    return has_work_left(run) and not (driver and last["job"] == driver and is_only_held(run))


def next_move(run: Run, last: WriterInfo, now: float, *, is_due: bool, was_cancelled: bool) -> Move:
    """Decide about a run that nobody sees to. It is due if it is abandoned, or a step can go on."""
    if run.root.settled:
        return "close"
    if not is_due:
        return "leave"
    if was_cancelled and not is_tearing_down(run):  # that cancel may be what began the teardown
        return "cancel"
    return "give_up" if last.get("wakes", 0) >= MAX_WAKES and not _in_grace(last, now) else "wake"


def may_take_up(run: Run, writer: WriterInfo) -> bool:
    """Whether a publish job leaves a lost work job's steps to a wake, and does not fail them."""
    return (has_wait(run) or "wakes" in writer) and writer.get("wakes", 0) < MAX_WAKES


def unsigned(last: WriterInfo) -> WriterInfo:
    """Return a writer for a change by no driver, which keeps what the last one passed on."""
    return {**last, **new_writer(last["job"])}


def marked(
    last: WriterInfo, pipeline: str, now: float, *, is_recheck: bool = False, drives: bool = False
) -> WriterInfo:
    """Return the writer with which the wake in `pipeline` takes charge, before it starts one."""
    writer = unsigned(last)
    writer["job"], writer["rechecks"] = "", last.get("rechecks", 0) + 1 if is_recheck else 0
    if _in_grace(last, now):
        writer["woken"] = Woken(pipeline=pipeline, grace=last["woken"]["grace"])
    else:
        writer["woken"] = Woken(pipeline=pipeline, grace=0 if drives else now + _GRACE_SECONDS)
        writer["wakes"] = last.get("wakes", 0) + 1
    return writer


def handed_to(mark: WriterInfo, pipeline: str) -> WriterInfo:
    """Return the writer that names the pipeline which the wake has started."""
    return {**mark, "woken": Woken(pipeline=pipeline, grace=0)}


def may_recheck(last: WriterInfo) -> bool:
    """Whether a job that has just released the run may wake it again."""
    return last.get("rechecks", 0) < MAX_RECHECKS


def carry_counts(last: WriterInfo, writer: WriterInfo) -> None:
    """Keep the counts while a job has the run, in case it is killed."""
    for name in ("wakes", "rechecks"):
        if last.get(name):
            writer[name] = last[name]


def clear_counts(writer: WriterInfo, *, is_clean_stop: bool, finished_a_step: bool) -> None:
    if is_clean_stop:
        writer.pop("wakes", None)
    if finished_a_step:
        writer.pop("rechecks", None)


def finished_steps(run: Run) -> int:
    return sum(node.settled for node in run.nodes.values())


def stop(run: Run, move: Move) -> None:
    """End the run for "cancel" or "give_up", apart from its `finally`, which is given up last.

    A retry goes on from where it was.
    """
    leasing.release_drivers(run, is_built_in)
    reports.abandon_draining(run)  # or a retry would wait for their last reports
    if run.root.settled:
        return
    if move == "cancel":
        transitions.stop(run, run.root, Code.CANCELLED, "The run's pipeline was cancelled.")
        return
    why = (
        f"Baton woke the run {MAX_WAKES} times, and each time its job was killed, had an error or "
        "did not start. The logs of those jobs say which. Mend that, and retry the run."
    )
    teardown = finally_of(run) if is_tearing_down(run) else None
    transitions.stop(run, teardown or run.root, Code.INTERRUPTED, why)


def follower_for(
    runs: Iterable[Run], event: ForgeEvent, triggers: Mapping[str, Trigger]
) -> Run | None:
    """Return the newest run that takes a trusted `/baton` comment as feedback, now or later."""
    from runner.waiting.feedback import feedback_text

    assert event.thread
    thread = ThreadRef(kind=event.thread.kind, number=event.thread.number)

    def takes_it(run: Run) -> bool:
        name = run.definitions.name
        known = {name: run.definitions.workflows[name].on or Trigger(), **triggers}
        if not (takes_feedback(run, thread) and feedback_text(event.text, name, known)):
            return False
        waits = (node for node in run.waits if (node.watched or {}).get("thread") == thread)
        starts = (wait_spec(run, node, run.now)["after"] for node in waits)
        return any(after is None or not event.at or event.at > after for after in starts)

    return max(filter(takes_it, runs), key=lambda run: (run.header["at"], run.id), default=None)


def repairs_checks(run: Run, workflow: str, number: int) -> bool:
    """Whether an unfinished run of this workflow sees to a pull request's failed checks."""
    if has_outcome(run) or run.definitions.name != workflow:
        return False
    thread = ThreadRef(kind="request", number=number)
    waits = (node for node in run.nodes.values() if will_wait_for(run, node, "checks_failed"))
    return any((node.watched or {}).get("thread") in (None, thread) for node in waits)


def next_depth(parent: Run) -> int:
    """Return the depth of a run that this one's commit starts. A person's act starts a chain."""
    by_a_person = feedback_in(parent) or parent.root.comments
    return 1 + (1 if by_a_person else parent.header["origin"].get("depth", 1))


def _ready(run: Run) -> list[Node]:
    if run.schedule.stale:  # a history does not store which steps are ready
        catch_up(run, run.now, clock_ran=False)
    return list(run.schedule.ready.members)


def _in_grace(last: WriterInfo, now: float) -> bool:
    return "woken" in last and now < last["woken"]["grace"]
