"""Whether a step has something to deliver, where that goes, and what came of it."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

from runner.engine.messages import Delivered, DeliverySpec, Work
from runner.engine.nested_steps import prompts
from runner.engine.node import Node
from runner.engine.requests import StepResult
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import Status
from runner.language.values import to_text


def has_something_to_deliver(run: Run, node: Node) -> bool:
    if node.is_root or node.is_fan_out or node.status is Status.DELIVERING:
        return False
    if not (node.step.deliver and node.copy and node.copy.tip):
        return False
    below = next(filter(_was_delivered, ancestors(run, node.copy)), None)
    return node.copy.tip != (below.tip if below else run.base["commit"])


def delivery_of(run: Run, node: Node) -> DeliverySpec:
    delivery, copy, reads = node.step.deliver, node.copy, NodeScope(run, node)
    assert delivery and copy and copy.tip
    below = delivered_ancestor(run, copy)
    return DeliverySpec(
        kind=delivery.kind,
        branch=run.branch(copy),
        commit=copy.tip,
        target=_request_branch(run, below) if below else run.base["ref"],
        title=(delivery.title and delivery.title.render(reads))
        or f"{run.definitions.name}: {node.path}",
        body=delivery.body.render(reads) if delivery.body else "",
        draft=delivery.draft,
        labels=[text for label in delivery.labels if (text := label.render(reads))],
        key=(delivery.key and delivery.key.render(reads)) or None,
    )


def delivery_capability(run: Run, node: Node) -> Literal["pr", "push"]:
    """A push to a pull request takes the forge's API too, to see that the request is open."""
    assert node.step.deliver
    return "pr" if delivered_ancestor(run, node) else node.step.deliver.kind


def delivered_ancestor(run: Run, holder: Node) -> Node | None:
    """The nearest copy that this one grew from and whose work is in a pull request."""
    return next((each for each in ancestors(run, holder) if each.pr_url), None)


def ancestor_without_request(run: Run, holder: Node) -> Node | None:
    """A copy that this one grew from, whose work was meant for a pull request and got none."""
    for each in ancestors(run, holder):
        is_for_review = each.step.deliver and each.step.deliver.kind == "pr"
        if is_for_review and each.status is not Status.SUCCEEDED:
            return each
    return None


def ancestors(run: Run, holder: Node) -> Iterator[Node]:
    """The copies that this one grew from, nearest first."""
    seen, queue = {holder}, deque([holder])
    while queue:
        for work in _merged_into(queue.popleft()):
            source = run.copies.get(work["branch"])
            if source and source not in seen:
                yield source
                seen.add(source)
                queue.append(source)


def record_delivery(run: Run, node: Node, result: StepResult) -> None:
    changes = result.get("changes")
    if url := result.get("pr_url") or (changes and changes.get("pr_url")):
        run.update(node, pr_url=url)
    if result["outcome"] == "success" and (delivered := result.get("delivery")):
        run.update(node, delivery=delivered)


def delivery_summary(node: Node) -> Delivered | None:
    """What came of a step's `deliver`. None without one, and until the step has succeeded."""
    if node.is_root or node.is_fan_out or node.status is not Status.SUCCEEDED:
        return None
    if not node.step.deliver:
        return None
    delivered = (node.delivery or _unreported(node)).copy()
    if delivered["result"] == "nothing" and (answer := _agents_answer(node)):
        delivered["answer"] = answer
    return delivered


def _unreported(node: Node) -> Delivered:
    """There was no delivery to lease, or its driver did not say what it came to."""
    assert node.step.deliver
    if not (node.attempts and node.attempts[-1].get("delivery")):
        return Delivered(result="nothing")
    if node.step.deliver.kind == "push":
        return Delivered(result="updated" if node.pr_url else "pushed")
    return Delivered(result="opened" if node.pr_url else "nothing")


def _was_delivered(node: Node) -> bool:
    return bool(node.pr_url or (node.delivery and node.delivery["result"] == "pushed"))


def _request_branch(run: Run, node: Node) -> str:
    """A request that was found by its key has an earlier run's branch."""
    return (node.delivery and node.delivery.get("branch")) or run.branch(node)


def _merged_into(holder: Node) -> Iterator[Work]:
    """What a copy started from, and what the steps in it merged later."""
    yield from holder.incoming
    inside = (each for node in holder.descendants() for each in node.passes())
    lists = {id(each.incoming): each.incoming for each in inside if each.copy is holder}
    for works in lists.values():
        yield from works


def _agents_answer(node: Node) -> str | None:
    """That of the last prompt in the step, or else of the nearest writing one that it needs."""
    seen, queue = {node}, deque([node])
    while queue:
        step = queue.popleft()
        inside = (each for part in (step, *step.descendants()) for each in _passes(step, part))
        prompts = [each for each in inside if _has_answer(each) and (step is node or each.writes)]
        if prompts:
            writers = [each for each in prompts if each.writes] or prompts
            last = max(writers, key=lambda each: each.attempts[0]["revision"])
            return _as_text(last)
        for name in step.step.needs if step.is_step else ():
            if (need := step.parent.children[name]) not in seen and not need.is_fan_out:
                seen.add(need)
                queue.append(need)
    return None


def _passes(scope: Node, node: Node) -> list[Node]:
    """A loop's last pass may have skipped the prompt that answered in an earlier one."""
    return [node] if node is scope else [each for each in node.passes() if scope in each.lineage()]


def _has_answer(node: Node) -> bool:
    return node.has_action and prompts(node.step) and bool(node.attempts and node.outputs)


def _as_text(prompt: Node) -> str:
    outputs = prompt.outputs
    is_text = prompt.step.output is None and isinstance(outputs, dict) and "text" in outputs
    return to_text(outputs["text"] if is_text else outputs).strip()
