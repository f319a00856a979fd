"""Track the commits and artifacts that flow between steps, and choose each step's workspace."""

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

from runner.engine.delivery import without_replaced
from runner.engine.heads import head_of, head_under, newest_head
from runner.engine.mcp import servers_of
from runner.engine.messages import Base, HeadSpec, Work, WorkspaceSpec
from runner.engine.node import Node
from runner.engine.refusals import is_refused
from runner.engine.requirements import (
    declares_artifacts,
    delivers,
    is_prompt,
    step_contains,
    workflow_contains,
)
from runner.engine.run import Run
from runner.engine.states import Status
from runner.language.definition import Mode


def outgoing_work(run: Run, node: Node) -> Sequence[Work]:
    """Return the commits that the node passes on to its dependents."""
    if node.tip:
        return [Work(branch=run.branch(node), commit=node.tip)]
    if node.changes:
        return [Work(branch=node.changes["branch"], commit=node.changes["to"])]
    if node.work and (head := head_of(node)):  # `workspace_for` adds its target
        return [Work(branch=node.work[0]["branch"], commit=head.commit, wait=node.key)]
    return node.incoming if node.work is None else node.work


def incoming_work(run: Run, node: Node) -> Sequence[Work]:
    """Return the commits that the node builds on, from its needs, its parent and its loop."""
    scope = node.parent
    if node.index is not None:
        earlier = (scope.children[index] for index in node.after)
        sources = [outgoing_work(run, item) for item in earlier if not _is_held_back(run, item)]
        sources.append(scope.incoming)
    elif node.step.needs:
        read = node.step.condition.steps_read if node.step.condition else frozenset()
        needs = (scope.children[name] for name in node.step.needs)
        sources = [
            outgoing_work(run, n) for n in needs if n.step.id in read or not _is_held_back(run, n)
        ]
    else:
        sources = [scope.incoming]
    return _combine(run, node, [*sources, node.carried])


def work_inside(run: Run, node: Node, *, with_stopped: bool) -> Sequence[Work]:
    """Return the commits that a workflow or fan-out passes on, collected from its children."""
    children = node.children.values()
    if node.branch_node and node.branch_node.tip and node.writes and not node.is_fan_out:
        return _distinct(run, outgoing_work(run, node.branch_node))
    if node.is_fan_out:
        accepted = [outgoing_work(run, item) for item in children if not is_refused(run, item)]
        return _combine(run, node, accepted) or node.incoming
    # Leave out commits that a later child built on: merging them again could revive a conflict.
    sources, built_on = [node.incoming], set()
    for child in children:
        if with_stopped or not child.stopped:
            sources.append(own := outgoing_work(run, child))
            if own is not child.incoming:
                kept = {work["commit"] for work in own}
                built_on |= {_identity(w) for w in child.incoming if w["commit"] not in kept}
    found = _combine(run, node, sources)
    return [work for work in found if _identity(work) not in built_on] if built_on else found


def _identity(work: Work) -> object:
    """People may reset a pull request to a commit that an earlier step built on."""
    return work.get("wait") or work["commit"]


def same_work(one: Sequence[Work], other: Sequence[Work]) -> bool:
    return one is other or list(one) == list(other)


def used_branch_node(node: Node) -> Node | None:
    """Return the branch node whose worktree a lease on this node would occupy, if any."""
    return None if node.mode == "checkout" or node.status is Status.DELIVERING else node.branch_node


def takes_default_workspace(run: Run, node: Node) -> bool:
    """Whether the default workspace applies. Interactive prompts and format 1 use the checkout."""
    return not (node.names_workspace or node.step.is_interactive) and run.header["format"] > 1


def needs_clean_base(run: Run, node: Node) -> bool:
    """Whether the step may be testing what gets delivered, so it must not see uncommitted edits."""
    if run.header["format"] == 1 or not run.base["commit"]:
        return False
    return _may_leave_checkout(run, node) and workflow_contains(run, run.root.flow, delivers)


def runs_in_worktree(run: Run, node: Node) -> bool:
    if used_branch_node(node) or (node.step.reads_base and run.base["commit"]):
        return True
    if not node.step.action.uses_workspace:
        return False
    if run.config_commit or run.is_fork:
        return True  # the checkout is at some other commit
    if node.incoming:
        return sees_incoming_work(run, node)
    if must_keep_server_out(run, node):
        return True
    return not run.checkout_is_base and needs_clean_base(run, node)


def must_keep_server_out(run: Run, node: Node) -> bool:
    """Whether an MCP program would let a read-only agent write to a checkout it did not ask for."""
    if not (run.definitions.mcp and run.base["commit"]):
        return False
    has_program = any(not server.url for server in servers_of(run.definitions, node).values())
    return has_program and _may_leave_checkout(run, node)


def _may_leave_checkout(run: Run, node: Node) -> bool:
    """Whether the step only reads, and has not asked for the checkout."""
    return takes_default_workspace(run, node) or node.mode == "read-only"


def sees_incoming_work(run: Run, node: Node) -> bool:
    asks_to = node.mode != "checkout" or takes_default_workspace(run, node)
    return asks_to and not node.step.reads_base


def mode_of(run: Run, node: Node) -> Mode:
    return "read-only" if node.mode == "checkout" and runs_in_worktree(run, node) else node.mode


def workspace_for(run: Run, node: Node) -> WorkspaceSpec:
    base = run.base["commit"]
    spec = WorkspaceSpec(
        mode=mode_of(run, node), base=run.base, start=None, merge=[], branch=None, configFrom=base
    )
    if run.config_commit or run.is_fork:
        spec["configFrom"] = run.config_commit or base
        spec["head"] = HeadSpec(target=target_of(run), fork=run.is_fork)
    branch_node = used_branch_node(node)
    if node.status is Status.DELIVERING:
        spec["mode"] = "checkout"
    elif runs_in_worktree(run, node):
        merge = list(node.incoming) if sees_incoming_work(run, node) else []
        start = branch_node.tip if branch_node else None
        if start is None and branch_node:
            merge = _distinct(run, [*branch_node.incoming, *merge])
        spec["start"] = start = start or (merge[0]["commit"] if merge else base)
        spec["branch"] = run.branch(branch_node) if branch_node else None
        # The tip already contains every earlier commit of its own branch.
        merge = [w for w in merge if w["commit"] != start and w["branch"] != spec["branch"]]
        spec["merge"] = _for_lease(run, node, spec, merge)
    return spec


def _for_lease(run: Run, node: Node, spec: WorkspaceSpec, merge: list[Work]) -> list[Work]:
    """Return the work to merge. On a wait's head, add its target, and mark the spec."""
    if not (sees_incoming_work(run, node) and (head := head_under(run, node))):
        return merge
    target = target_of(run)
    merge = [Work(branch=work["branch"], commit=work["commit"]) for work in merge]
    if head.target:
        target = Base(ref=head.target["branch"], commit=head.target["commit"])
        merge.append(head.target)
    spec["head"] = HeadSpec(target=target, fork=run.is_fork, commit=head.commit)
    return merge


def target_of(run: Run) -> Base:
    """Return the branch that the run's pull request targets."""
    pr = run.header.get("event", {}).get("pr")
    if not isinstance(pr, dict):
        return Base(ref=None, commit=None)
    ref, commit = pr.get("base"), run.header["origin"].get("target", run.config_commit)
    return Base(ref=ref if isinstance(ref, str) else None, commit=commit)


def workspace_for_rebuild(run: Run, builder: Node) -> WorkspaceSpec:
    """Return the builder's original workspace, on no branch. A prompt also gets its own commits."""
    spec, branch_node = workspace_for(run, builder), used_branch_node(builder)
    if not branch_node:
        return spec
    merge: list[Work] = []
    if changes := builder.changes:
        spec["start"] = changes["to"] if is_prompt(builder.step) else changes["from"]
    elif builder.built_on:
        spec["start"] = builder.built_on
        merge = [work for work in builder.incoming if work["branch"] != spec["branch"]]
    else:
        merge = _distinct(run, [*branch_node.incoming, *builder.incoming])
        spec["start"] = merge[0]["commit"] if merge else run.base["commit"]
    merge = [work for work in merge if work["commit"] != spec["start"]]
    spec["merge"] = _for_lease(run, builder, spec, merge)
    spec["branch"] = None
    return spec


def reported_branches(run: Run) -> dict[str, str]:
    """Map each branch that has commits to the last commit that a step reported on it."""
    found = {}
    for branch, node in run.branch_nodes.items():
        head = head_under(run, node)
        if node.tip and node.tip not in (run.base["commit"], head and head.commit):
            found[branch] = node.tip
    return found


def _is_held_back(run: Run, node: Node) -> bool:
    """Whether the node's commits go only to steps whose `if` reads it."""
    return node.stopped or (bool(node.children) and is_refused(run, node))


def _combine(run: Run, node: Node, sources: list[Sequence[Work]]) -> Sequence[Work]:
    # Thousands of items may pass on the same list of thousands of commits, so read it only once.
    lists = {id(source): source for source in sources if source}
    if lists.keys() == {id(node.incoming)}:
        return node.incoming
    return _distinct(run, (work for source in lists.values() for work in source))


def _distinct(run: Run, works: Iterable[Work]) -> list[Work]:
    by_commit: dict[str | None, Work] = {}
    for work in without_replaced(run, list(works)):
        first = by_commit.setdefault(work["commit"], work)
        if "wait" in work or "wait" in first:
            by_commit[work["commit"]] = work if "wait" in work else first
        # If two branches share a commit, keep the one that delivers, so a later push finds it.
        elif (
            first is not work
            and (node := run.branch_nodes.get(work["branch"]))
            and node.step.deliver
        ):
            by_commit[work["commit"]] = work
    at_base = by_commit.get(run.base["commit"])
    if at_base and not newest_head(run, [at_base] if run.waits else ()):
        del by_commit[at_base["commit"]]
    return list(by_commit.values())


def builders_for(run: Run, node: Node) -> dict[str, Node]:
    """Return the earlier steps whose artifacts the node is given, by folder in $BATON_ARTIFACTS."""
    found: dict[str, Node] = {}
    may_read = run.has_artifacts and node.step.action.uses_workspace
    for each in node.lineage() if may_read else ():
        if each.is_step:
            for name in _builders_before(run, each.parent)[each.step.id]:
                _collect_builders(each.parent.children[name], name, found)
        elif not each.is_root:
            for index in each.after:
                _collect_builders(each.parent.children[index], f"{each.step.id}/{index}", found)
    return found


def _collect_builders(node: Node, folder: str, found: dict[str, Node]) -> None:
    if node.artifacts:
        found.setdefault(folder, node)
    for name, child in node.children.items():
        _collect_builders(child, f"{folder}/{name}", found)


def _builders_before(run: Run, scope: Node) -> dict[str, frozenset[str]]:
    steps, cache = scope.flow.steps, run.schedule.builders
    if id(steps) not in cache:
        builders = {
            name for name, step in steps.items() if step_contains(run, step, declares_artifacts)
        }
        before: dict[str, frozenset[str]] = {}
        for name in TopologicalSorter({s.id: s.needs for s in steps.values()}).static_order():
            needs = steps[name].needs
            direct = frozenset(builders.intersection(needs))
            before[name] = direct.union(*(before[need] for need in needs))
        cache[id(steps)] = before
    return cache[id(steps)]
