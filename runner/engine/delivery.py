"""The rules of `deliver`: whether there is anything to deliver, its target, and the result."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from runner.engine.answers import answering_prompts, prose_of, text_of
from runner.engine.commits import commit_parts
from runner.engine.heads import WaitHead, head_under, last_revision, merged_into, newest_head
from runner.engine.messages import Delivered, DeliverySpec, StepResult, Work
from runner.engine.node import Node
from runner.engine.own_scope import OwnScope
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.shared_branch import deliveries_before, is_all_delivered
from runner.engine.states import Status
from runner.language.definition import Step, WaitAction
from runner.language.values import has_unknown, to_text

MAX_TEMPLATED_REVIEWERS = 5
_ACCOUNT = r"\w[\w.-]{0,254}(?:\[bot\])?"


class Reviewers(NamedTuple):
    names: list[str]
    left_out: list[str]


def delivery_kind(run: Run, step: Step) -> Literal["pr", "push"] | None:
    """Return how the step delivers in this run, if it does."""
    if not step.deliver:
        return None
    return "push" if step.deliver.push_to_pr and _is_on_own_pr(run) else step.deliver.kind


def kind_for(run: Run, node: Node) -> Literal["pr", "push"] | None:
    """Like `delivery_kind`, for one pass. On a wait's open head, `push_to_pr` is a push."""
    head = node.step.deliver and node.step.deliver.push_to_pr and head_under(run, node)
    if head and not head.is_merged:
        return "push"
    if node.step.deliver and any(each.pr_url for each in deliveries_before(run, node)):
        return "push"  # one branch has one pull request
    return delivery_kind(run, node.step)


def head_to_push_to(run: Run, node: Node) -> WaitHead | None:
    """Return the head of the watched pull request, if that is where the node delivers."""
    head = head_under(run, node)
    if not head or kind_for(run, node) != "push":
        return None
    nearest = delivered_ancestor(run, node)
    opener = opener_of(run, head)
    is_stacked = nearest and nearest.pr_url != (opener and opener.pr_url)
    return None if is_stacked else head


def opener_of(run: Run, head: WaitHead) -> Node | None:
    """Return the step that delivered the watched pull request. The event's own has none."""
    assert head.wait.work
    return run.branch_nodes.get(head.wait.work[0]["branch"])


def delivered_commit(run: Run, node: Node, head: WaitHead) -> str:
    """Return the newest commit under the node whose changes the pull request has been given."""
    pushed = (each for each in ancestors(run, node) if each.was_delivered)
    return next((n.tip for n in pushed if n.tip and head_under(run, n) == head), head.commit)


def landed_branches(run: Run) -> set[str]:
    """Return the branches on a wait's head whose work a push has added to its pull request."""
    found: set[Node] = set()
    for node in run.branch_nodes.values() if run.waits else ():
        if node.was_delivered and (head := head_to_push_to(run, node)):
            found.update(n for n in (node, *ancestors(run, node)) if head_under(run, n) == head)
    return set(map(run.branch, found))


def without_replaced(run: Run, works: list[Work]) -> list[Work]:
    """Drop the work that a later head replaces. Merging it would undo people's rebase or revert."""
    head = newest_head(run, works) if run.waits and len(works) > 1 else None
    if not head:
        return works
    replaced: set[Node] = set()
    for node in run.branch_nodes.values():
        is_there = node.delivery and node.delivery.get("branch") == head.branch
        if (is_there and last_revision(node) < head.revision) or node is opener_of(run, head):
            replaced.update((node, *ancestors(run, node)))

    def is_replaced(work: Work) -> bool:
        own = newest_head(run, [work])
        if own and own.branch == head.branch and own != head and own.commit == work["commit"]:
            return True
        return "wait" not in work and run.branch_nodes.get(work["branch"]) in replaced

    return [work for work in works if not is_replaced(work)]


def pushes_elsewhere(run: Run) -> bool:
    """Whether the run may push commits to a branch whose name is not Baton's."""
    steps = list(all_steps(run.definitions))
    if any(isinstance(s.action, WaitAction) for s in steps):
        return any(s.deliver and s.deliver.may_push_elsewhere for s in steps)
    return any(delivery_kind(run, s) == "push" or (s.deliver and s.deliver.branch) for s in steps)


def _is_on_own_pr(run: Run) -> bool:
    """Whether the base is the head of the event's pull request, in this repository."""
    pr = run.header.get("event", {}).get("pr")
    is_pinned = run.config_commit and not run.is_fork  # an event from a file pins no head
    return bool(pr and is_pinned and run.base["ref"] and pr["head"] == run.base["ref"])


def has_something_to_deliver(run: Run, node: Node) -> bool:
    if node.is_root or node.is_fan_out or node.status is Status.DELIVERING:
        return False
    if not (node.step.deliver and node.tip):
        return False
    if head := head_under(run, node):
        return node.tip != delivered_commit(run, node, head)
    ancestor = next((each for each in ancestors(run, node) if each.was_delivered), None)
    return node.tip != (ancestor.tip if ancestor else run.base["commit"])


def delivery_of(run: Run, node: Node) -> DeliverySpec:
    delivery, scope = node.step.deliver, OwnScope(run, node, node.outputs)
    assert delivery and node.tip
    ancestor = delivered_ancestor(run, node)
    target = _pull_request_branch(run, ancestor) if ancestor else run.base["ref"]
    spec = DeliverySpec(
        kind=kind_for(run, node) or "pr",
        branch=run.branch(node),
        commit=node.tip,
        target=head.branch if (head := head_to_push_to(run, node)) else target,
        title=(delivery.title and delivery.title.render(scope).strip())
        or _default_title(run, node),
        body=delivery.body.render(scope) if delivery.body else default_body(node),
        draft=delivery.draft,
        labels=[text for label in delivery.labels if (text := label.render(scope))],
        key=(delivery.key and delivery.key.render(scope)) or None,
    )
    if name := delivery.branch and delivery.branch.render(scope).strip():
        spec["prBranch"] = name
    if names := reviewers_of(run, node).names:
        spec["reviewers"] = names
    return spec


def pull_request_keys(run: Run) -> Iterator[str]:
    """Yield the keys that the run's pull requests can have. One without `key` has its branch's."""
    for node in run.nodes.values():
        if node.pr_url and node.tip and (delivery := node.step.deliver):
            scope = OwnScope(run, node, node.outputs)
            yield (delivery.key and delivery.key.render(scope)) or run.branch(node)


def default_body(node: Node) -> str:
    """Return the first answer in words. Later ones tend to be about repairs."""
    prompts = answering_prompts(node, past_deliveries=False)  # their answers describe their own
    return next(filter(None, map(prose_of, prompts)), "")


def _default_title(run: Run, node: Node) -> str:
    """Return the subject of the first `commit`, the title of the event's issue, or a name."""
    passes = (each for step in node.descendants() for each in step.passes())
    written = [
        n
        for n in (node, *passes)
        if n.branch_node is node.branch_node and n.changes and n.step.commit
    ]
    for each in sorted(written, key=lambda each: each.attempts[0]["revision"]):
        message = "".join(part["text"] for part in commit_parts(run, each, each.outputs)).strip()
        if message and each.changes and each.changes["commits"]:
            return message.splitlines()[0]
    thread = run.header.get("event", {}).get("thread") or {}
    is_item = any(each.index is not None for each in node.lineage())
    if thread.get("kind") == "issue" and thread.get("title") and not is_item:
        return str(thread["title"])
    return f"{run.definitions.name}: {node.path}"


def reviewers_of(run: Run, node: Node) -> Reviewers:
    """Return whom to ask. A template gives a name or a list, and a team only if it has the `/`."""
    assert node.step.deliver
    scope, templated = OwnScope(run, node, node.outputs), 0
    is_asked: dict[str, bool] = {}
    for template in node.step.deliver.reviewers:
        value = template.value(scope)
        team = rf"(?:/{_ACCOUNT})?" * ("/" in template.without_placeholders())
        for each in [] if has_unknown(value) else value if isinstance(value, list) else [value]:
            name = to_text(each).strip().removeprefix("@")
            if name and not is_asked.get(name):
                fits = not template.placeholders or templated < MAX_TEMPLATED_REVIEWERS
                is_asked[name] = fits and bool(re.fullmatch(_ACCOUNT + team, name))
                templated += is_asked[name] and bool(template.placeholders)
    names = [name for name in is_asked if is_asked[name]]
    return Reviewers(names, [name for name in is_asked if not is_asked[name]])


def delivery_capability(run: Run, node: Node) -> Literal["pr", "push"]:
    """Return the capability that the delivery needs.

    A push to a pull request needs the forge's API too, to check that it is still open.
    """
    is_for_pr = delivered_ancestor(run, node) or head_under(run, node)
    return "push" if kind_for(run, node) == "push" and not is_for_pr else "pr"


def delivered_ancestor(run: Run, branch_node: Node) -> Node | None:
    """Return the nearest ancestor branch node whose work is in a pull request."""
    return next((each for each in ancestors(run, branch_node) if each.pr_url), None)


def ancestor_missing_pull_request(run: Run, branch_node: Node) -> Node | None:
    """Return an ancestor branch node that should have opened a pull request but did not succeed."""
    for each in ancestors(run, branch_node):
        if kind_for(run, each) == "pr" and each.status is not Status.SUCCEEDED:
            return each
    return None


def ancestors(run: Run, branch_node: Node) -> Iterator[Node]:
    """Yield the branch nodes whose commits this one builds on, nearest first."""
    earlier = deliveries_before(run, branch_node)
    yield from earlier
    seen = {branch_node, branch_node.branch_node, *earlier}
    seen.update(run.shared_deliveries.get(branch_node.branch_node or branch_node, ()))
    queue = deque([branch_node])
    while queue:
        for work in merged_into(queue.popleft()):
            source = run.branch_nodes.get(work["branch"])
            if source and source not in seen:
                inside = [each for each in deliveries_before(run, source) if each not in seen]
                yield from (source, *inside)
                seen.update((source, *inside))
                queue.append(source)


def undelivered_steps(run: Run) -> list[Node]:
    """Return the steps that committed to a shared branch after its last delivery, in order."""
    if run.root.status is not Status.SUCCEEDED or not run.shared_deliveries:
        return []
    found: dict[str, Node] = {}
    delivered = [node for node in run.branch_nodes.values() if node.was_delivered]
    taken = {*delivered, *(each for node in delivered for each in ancestors(run, node))}
    for branch, marked in run.shared_deliveries.items():
        tips = {each.tip for each in marked if each.was_delivered}
        is_open = tips and branch.is_current and branch.status is Status.SUCCEEDED
        if not is_open or branch in taken or is_all_delivered(run, branch):
            continue
        inside = (n for n in run.nodes.values() if n.branch_node is branch and n.attempts)
        late: list[Node] = []
        for node in sorted(inside, key=lambda each: each.attempts[0]["revision"]):
            if node.changes and node.changes["commits"]:
                late = [] if node.changes["to"] in tips else [*late, node]
        found |= {node.path: node for node in late}
    return list(found.values())


def record_delivery(run: Run, node: Node, result: StepResult) -> None:
    changes = result.get("changes")
    if url := result.get("pr_url") or (changes and changes.get("pr_url")):
        run.update(node, pr_url=url)
    if result["outcome"] == "success" and (delivered := result.get("delivery")):
        run.update(node, delivery=delivered)


def delivery_summary(node: Node) -> Delivered | None:
    """Return the result of a step's `deliver`, or None if it has none or has not succeeded."""
    if node.is_root or node.is_fan_out or node.status is not Status.SUCCEEDED:
        return None
    if not node.step.deliver:
        return None
    delivered: Delivered = {**(node.delivery or _inferred_result(node))}
    prompts = answering_prompts(node) if delivered["result"] == "nothing" else []
    if prompts and (answer := text_of(prompts[-1])):
        delivered["answer"] = answer
    return delivered


def _inferred_result(node: Node) -> Delivered:
    """Infer the result when no delivery was leased, or when the driver reported no result."""
    assert node.step.deliver
    if not (node.attempts and node.attempts[-1].get("delivery")):
        return Delivered(result="nothing")
    if node.step.deliver.kind == "push" or (node.step.deliver.push_to_pr and not node.pr_url):
        return Delivered(result="updated" if node.pr_url else "pushed")
    return Delivered(result="opened" if node.pr_url else "nothing")


def _pull_request_branch(run: Run, node: Node) -> str:
    """Return the pull request's branch. One that was found by `key` has an earlier run's."""
    return (node.delivery and node.delivery.get("branch")) or run.branch(node)
