"""Which commits a step builds on, and which it passes on."""

from collections.abc import Iterable, Sequence

from runner.engine.messages import Work, WorkspaceSpec
from runner.engine.nested_steps import delivers, has_step, prompts
from runner.engine.node import Node
from runner.engine.refusals import is_refused
from runner.engine.run import Run
from runner.engine.states import Status
from runner.language.definition import Mode


def passed_on(run: Run, node: Node) -> Sequence[Work]:
    if node.tip:
        return [Work(branch=run.branch(node), commit=node.tip)]
    if node.changes:
        return [Work(branch=node.changes["branch"], commit=node.changes["to"])]
    return node.incoming if node.work is None else node.work


def incoming_work(run: Run, node: Node) -> Sequence[Work]:
    scope = node.parent
    if node.index is not None:
        earlier = (scope.children[index] for index in node.after)
        sources = [passed_on(run, item) for item in earlier if not _is_held_back(run, item)]
        sources.append(scope.incoming)
    elif node.step.needs:
        read = node.step.condition.steps_read if node.step.condition else frozenset()
        needs = (scope.children[name] for name in node.step.needs)
        sources = [
            passed_on(run, n) for n in needs if n.step.id in read or not _is_held_back(run, n)
        ]
    else:
        sources = [scope.incoming]
    return _joined(run, node, [*sources, node.carried])


def work_inside(run: Run, node: Node, *, with_stopped: bool) -> Sequence[Work]:
    """What a workflow or a fan-out passes on."""
    children = node.children.values()
    if node.copy and node.copy.tip and node.writes and not node.is_fan_out:
        return _distinct(run, passed_on(run, node.copy))
    if node.is_fan_out:
        accepted = [passed_on(run, item) for item in children if not is_refused(run, item)]
        return _joined(run, node, accepted) or node.incoming
    # Work that a later child built on is left out: merging it again could revive a conflict.
    sources, built_on = [node.incoming], set()
    for child in children:
        if with_stopped or not child.stopped:
            sources.append(own := passed_on(run, child))
            if own is not child.incoming:
                built_on |= {w["commit"] for w in child.incoming} - {w["commit"] for w in own}
    found = _joined(run, node, sources)
    return [work for work in found if work["commit"] not in built_on] if built_on else found


def is_same(one: Sequence[Work], other: Sequence[Work]) -> bool:
    return one is other or list(one) == list(other)


def copy_used_by(node: Node) -> Node | None:
    """The copy that a lease on this node would occupy."""
    return None if node.mode == "checkout" or node.status is Status.DELIVERING else node.copy


def takes_default_workspace(run: Run, node: Node) -> bool:
    """An interactive prompt stays in the checkout, as does every such step of a 1.0 run."""
    return not (node.names_workspace or node.step.is_interactive) and run.header["format"] > 1


def must_see_base(run: Run, node: Node) -> bool:
    """Whether it may vouch for what is delivered, so that uncommitted edits must not count."""
    if run.header["format"] == 1 or not run.base["commit"]:
        return False
    may_vouch = takes_default_workspace(run, node) or node.mode == "read-only"
    return may_vouch and has_step(run, run.root.flow, delivers)


def runs_in_worktree(run: Run, node: Node) -> bool:
    if copy_used_by(node):
        return True
    if not node.step.action.uses_workspace:
        return False
    if node.incoming:
        return node.mode == "read-only" or takes_default_workspace(run, node)
    return not run.checkout_is_base and must_see_base(run, node)


def mode_of(run: Run, node: Node) -> Mode:
    return "read-only" if node.mode == "checkout" and runs_in_worktree(run, node) else node.mode


def workspace_for(run: Run, node: Node) -> WorkspaceSpec:
    base = run.base["commit"]
    spec = WorkspaceSpec(
        mode=mode_of(run, node), base=run.base, start=None, merge=[], branch=None, configFrom=base
    )
    copy = copy_used_by(node)
    if node.status is Status.DELIVERING:
        spec["mode"] = "checkout"
    elif runs_in_worktree(run, node):
        merge = list(node.incoming)
        start = copy.tip if copy else None
        if start is None and copy:
            merge = _distinct(run, [*copy.incoming, *merge])
        spec["start"] = start = start or (merge[0]["commit"] if merge else base)
        spec["branch"] = run.branch(copy) if copy else None
        # A copy's tip contains every earlier commit of its own branch.
        spec["merge"] = [w for w in merge if w["commit"] != start and w["branch"] != spec["branch"]]
    return spec


def workspace_for_rebuild(run: Run, builder: Node) -> WorkspaceSpec:
    """What the builder saw, on no branch. An agent gets its commits, to build what fits them."""
    spec, copy = workspace_for(run, builder), copy_used_by(builder)
    if not copy:
        return spec
    merge: list[Work] = []
    if changes := builder.changes:
        spec["start"] = changes["to"] if prompts(builder.step) else changes["from"]
    elif builder.built_on:
        spec["start"] = builder.built_on
        merge = [work for work in builder.incoming if work["branch"] != spec["branch"]]
    else:
        merge = _distinct(run, [*copy.incoming, *builder.incoming])
        spec["start"] = merge[0]["commit"] if merge else run.base["commit"]
    spec["merge"] = [work for work in merge if work["commit"] != spec["start"]]
    spec["branch"] = None
    return spec


def reported_branches(run: Run) -> dict[str, str]:
    """Every branch that has commits, with the last commit that a step reported on it."""
    base = run.base["commit"]
    return {branch: n.tip for branch, n in run.copies.items() if n.tip and n.tip != base}


def _is_held_back(run: Run, node: Node) -> bool:
    """Whether its work goes only to a step whose `if` reads it."""
    return node.stopped or (bool(node.children) and is_refused(run, node))


def _joined(run: Run, node: Node, sources: list[Sequence[Work]]) -> Sequence[Work]:
    # Thousands of items may each pass on one list of thousands of commits: look at it once.
    lists = {id(source): source for source in sources if source}
    if lists.keys() == {id(node.incoming)}:
        return node.incoming
    return _distinct(run, (work for source in lists.values() for work in source))


def _distinct(run: Run, works: Iterable[Work]) -> list[Work]:
    by_commit: dict[str | None, Work] = {}
    for work in works:
        first = by_commit.setdefault(work["commit"], work)
        # Of two branches at one commit, a later push must find the one with the pull request.
        if first is not work and (copy := run.copies.get(work["branch"])) and copy.step.deliver:
            by_commit[work["commit"]] = work
    by_commit.pop(run.base["commit"], None)
    return list(by_commit.values())
