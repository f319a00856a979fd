"""What to tell an agent whose earlier attempt at this prompt met a usage limit."""

from runner.agents.tool import PromptJob
from runner.errors import BatonError, Code

_GO_ON = (
    "You were paused by a usage limit or an outage, which is now over. Go on with your task from "
    "where you stopped, and do not repeat what is done. The project's files have your edits, "
    "which may have been committed meanwhile."
)
_TAKE_OVER = (
    "This task was begun earlier, and paused by a usage limit or an outage. Any edits made so far "
    "are in the project's files. Go on from there, and do not repeat what is done."
)


def reminder(job: PromptJob) -> str:
    """Return the message for a resumed session, which already has the task."""
    return "\n\n".join(filter(None, (_GO_ON, job.notes)))


def task_of(job: PromptJob) -> str:
    """Return the whole prompt, for an agent that may not have seen it."""
    return f"{job.prompt}\n\n{_TAKE_OVER}" if "continues" in job.lease else job.prompt


def check_may_start_afresh(job: PromptJob) -> None:
    """Fail a `once` step that has begun and lost its session: the agent could repeat an effect."""
    lease = job.lease
    if lease.get("once") and lease.get("continues") == "session":
        raise BatonError(
            Code.INTERRUPTED,
            "It met a usage limit midway and is marked `once`, but its session is gone, so it "
            f"could repeat what it did. Check that, then run `baton retry {lease['run']} "
            f"'{lease['step']}'` to run it again.",
        )
