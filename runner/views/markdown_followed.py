"""Renders what a run tells a thread that it follows: a short status, and that it has failed."""

from providers.job import Job, Thread
from providers.markdown import inline
from runner.engine.node import Node
from runner.engine.retry_advice import needs_new_run
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import parked_step
from runner.engine.teardown import has_outcome, pending_status
from runner.secrets.masker import Masker
from runner.views.markdown_failures import NEW_RUN, failures_markdown, what_failed
from runner.views.markdown_gates import takes_comments
from runner.views.markdown_parts import code, sentence
from runner.views.parked import awaited, how_it_ended, period
from runner.views.phrases import clipped

_LAST_REASONS = ("merged", "closed", "expired")


def short_status(run: Run, thread: Thread, status: Thread, masker: Masker, job: Job) -> str:
    """Render the run's state for `thread`. Its status comment is on the thread `status`."""
    wait, who, more = _last_waits(run)[thread], _name(run), _see_status(status, job)
    stop = f" To stop the run, comment {code('/baton cancel')}." * takes_comments(run, job)
    if node := _parked_for(run, wait):
        parked = parked_step(node)
        note = parked["note"] and sentence(clipped(masker.text(parked["note"]), 1000))
        lead = f"💤 **{who} waits {awaited(parked)}.** {period(parked)}"
        return "\n\n".join(filter(None, (lead, note and f"⚠️ {note}", more + stop)))
    if _is_over(wait):
        return f"**{who} waits here no more: {how_it_ended(wait)}.** {more}"
    if not has_outcome(run):
        return f"🔄 **{who} is under way.** {more}{stop}"
    ends = {Status.FAILED: "❌ **{} has failed", Status.CANCELLED: "🚫 **{} was cancelled"}
    lead = ends.get(pending_status(run) or run.root.status, "✅ **{} has succeeded").format(who)
    return f"{lead}, and waits no more.** {more}"


def failure_notice(run: Run, status: Thread | None, masker: Masker, job: Job) -> str:
    """Render the comment for a failure. `status` has the status comment, if that is elsewhere."""
    title = f"**❌ {_name(run)} has failed, and waits no more.**"
    trigger = run.root.flow.on
    instead = ""
    if trigger and "*" in trigger.comments:
        instead = f"To ask for something else, comment {code('/baton')} and what you want done."
    if status and len(_last_waits(run)) == 1:  # so all of it is about this thread
        parts = (title, *failures_markdown(run, masker, job), instead)
        return "\n\n".join(filter(None, parts)) + "\n"
    more = _see_status(status, job) if status else "Its status comment says more."
    again = f"To try again, comment {code(f'/baton retry {run.id}')}."
    again = NEW_RUN if needs_new_run(run) else again
    return " ".join(filter(None, (title, *what_failed(run, masker), more, again, instead))) + "\n"


def ended_waits(run: Run, job: Job) -> list[str]:
    """Say which of the followed threads were merged or closed, or were given up."""
    over = ((thread, wait) for thread, wait in _last_waits(run).items() if _is_over(wait))
    return [f"{_reference(thread, job)}: {how_it_ended(wait)}." for thread, wait in over]


def _last_waits(run: Run) -> dict[Thread, Node]:
    watched = ((node.watched.get("thread"), node) for node in run.waits if node.watched)
    return {Thread(each["kind"], each["number"]): node for each, node in watched if each}


def _is_over(wait: Node) -> bool:
    return isinstance(wait.outputs, dict) and wait.outputs.get("reason") in _LAST_REASONS


def _parked_for(run: Run, wait: Node) -> Node | None:
    """Return the wait if it is parked, or else a prompt beside it that is at a usage limit."""
    if wait in run.parked:
        return wait
    limited = (node for node in run.parked if node.quota and wait.parent in node.lineage())
    return min(limited, key=lambda node: node.order, default=None)


def _name(run: Run) -> str:
    return f"Run {run.id} of {inline(run.definitions.name)}"


def _see_status(status: Thread, job: Job) -> str:
    return f"Its status comment is on {_reference(status, job)}."


def _reference(thread: Thread, job: Job) -> str:
    return f"{job.provider.request_sign if thread.kind == 'request' else '#'}{thread.number}"
