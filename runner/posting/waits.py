"""Find the waits that a `post` step follows, whose thread and feedback it may answer."""

from providers.job import Thread
from runner.engine.heads import head_under, last_revision
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status


def thread_watched(wait: Node) -> Thread | None:
    thread = wait.watched.get("thread") if wait.watched else None
    return Thread(thread["kind"], thread["number"]) if thread else None


def waits_before(run: Run, post: Node) -> list[Node]:
    """Return the finished waits, but not other items': the one it builds on, then the newest."""
    head, around = head_under(run, post), set(post.lineage())
    finished = [each for each in run.waits if each.status is Status.SUCCEEDED]
    own = (
        wait
        for wait in finished
        if thread_watched(wait) and all(n.index is None or n in around for n in wait.lineage())
    )
    return [*([head.wait] if head else ()), *sorted(own, key=last_revision, reverse=True)]


def is_feedback(wait: Node) -> bool:
    return isinstance(wait.outputs, dict) and wait.outputs.get("reason") == "feedback"


def feedback_wait(run: Run, post: Node) -> Node | None:
    """Return the wait that the step follows, if a person's feedback ended it."""
    wait = next(iter(waits_before(run, post)), None)
    return wait if wait and is_feedback(wait) else None


def threads_asked(run: Run, post: Node) -> list[str]:
    """Return the ids of the review threads in the feedback that the step follows."""
    wait = feedback_wait(run, post)
    return [each["id"] for each in wait.outputs["threads"]] if wait else []
