"""What came of a run, for its record: which steps failed it, and what its waits saw."""

from collections.abc import Iterator
from contextlib import suppress

from runner.engine.events import Score
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.waits import delivering_node
from runner.errors import BatonError, Code
from runner.language.definition import PromptAction
from runner.records.names import is_pull_request
from runner.views.priority import causes


def failed_by(run: Run) -> Iterator[Node]:
    """Yield the passes that failed the run, which leaves out the repaired and the tolerated."""
    for alike in causes(run) if run.root.status is Status.FAILED else ():
        yield from (node for node in alike if not any(n.is_tolerated for n in node.lineage()))


def seen_to_end(run: Run) -> Iterator[tuple[str, str]]:
    """Yield (address, "merged" or "closed") for the pull requests that a `wait` saw end."""
    for node in run.waits:
        reason = node.outputs.get("reason") if isinstance(node.outputs, dict) else None
        if reason in ("merged", "closed"):
            with suppress(BatonError):
                source = delivering_node(run, node)
                if source and source.pr_url and is_pull_request(source.pr_url):
                    yield source.pr_url, reason


def delivery_result(node: Node) -> str:
    """Return what a pass did to its pull request. An outside driver need not say."""
    return node.delivery["result"] if node.delivery else "opened"


def is_unmeasured(node: Node) -> bool:
    """Whether a prompt's driver was lost, or it did its work and reported no tokens or cost."""
    if not (node.has_action and isinstance(node.step.action, PromptAction)):
        return False
    own = (each for each in node.attempts if not each.get("delivery"))
    if any(each["state"] == "cancelled" or each.get("abandoned") for each in own):
        return True  # no final report came
    is_measured = node.spent or "cost_usd" in (node.usage or {})
    return node.status is Status.SUCCEEDED and not is_measured


def is_priced(score: Score) -> bool:
    """Whether the judge's cost is known. One that answered, or was cut off, was not free."""
    was_cut_off = score.get("code") in (Code.INTERRUPTED, Code.UNFINISHED)
    has_spent = score.get("tokens") or score.get("decided_by") == "judge" or was_cut_off
    return "cost_usd" in score or not has_spent
