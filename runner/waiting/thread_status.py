"""Read whether a watched thread is open, and what its checks say. Nothing here uses git."""

from typing import NamedTuple

from providers.forge import Forge
from providers.job import Thread
from providers.records import PullRequest, State
from providers.threads import Checks, PullRequestRefs
from runner.engine.messages import WaitSpec
from runner.project.missing_thread import unless_gone

CHECKS_DELAY = 15 * 60  # checks can take this many seconds to appear after a push
NO_CHECKS = "No checks have started"


class ThreadStatus(NamedTuple):
    state: State
    delivered: PullRequest | None = None  # if the wait names it by its address
    refs: PullRequestRefs | None = None  # else, of the event's open pull request


def read_status(api: Forge, thread: Thread, url: str | None) -> ThreadStatus:
    """Return the thread's state, which is `closed` if it is gone for good. It blocks."""
    return unless_gone(api, thread, lambda: _read(api, thread, url)) or ThreadStatus("closed")


def _read(api: Forge, thread: Thread, url: str | None) -> ThreadStatus:
    if url:
        pr = api.pull_request_at(url)
        return ThreadStatus(pr.state, delivered=pr)
    state = api.reader.info(thread).state
    has_head = state == "open" and thread.kind == "request"
    return ThreadStatus(state, refs=api.reader.refs(thread.number) if has_head else None)


def may_be_met(spec: WaitSpec, head: str, *reasons: str) -> bool:
    """Whether one of these reasons could end the wait at this head. If not, it is not read."""
    return any(each in spec["conditions"] and (each, head) not in spec["met"] for each in reasons)


def are_stuck(checks: Checks, waited: float) -> bool:
    """Whether the checks will not start without someone's help."""
    return checks.state == "blocked" or (checks.state == "none" and waited > CHECKS_DELAY)


def checks_note(checks: Checks, waited: float) -> str:
    """Say why there are no checks to wait for, with the fix."""
    if checks.state == "blocked":
        return f"The checks cannot start. {checks.hint}".strip()
    if checks.state == "none" and (checks.hint or are_stuck(checks, waited)):
        hint = checks.hint or "Check that the project's CI runs on this pull request's branch."
        return f"{NO_CHECKS}. {hint}"
    return ""
