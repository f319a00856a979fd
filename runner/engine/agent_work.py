"""Find the steps that run a coding agent, or run on commits that one wrote."""

from collections.abc import Sequence

from runner.engine.heads import head_under
from runner.engine.lineage import runs_in_worktree, used_branch_node
from runner.engine.messages import Work
from runner.engine.node import Node
from runner.engine.requirements import is_prompt, step_contains, workflow_contains
from runner.engine.run import Run


def touches_agent_work(run: Run, node: Node) -> bool:
    """Whether the step is a prompt, shares a worktree with one, or builds on an agent's commits.

    If outsiders can start the run, their text may steer its agents, so these steps default to the
    sandbox. A worktree counts from its first step, so that setup runs where later steps will.
    """
    if is_prompt(node.step):
        return True
    if runs_in_worktree(run, node) and head_under(run, node):  # it may have any pass's commits
        return workflow_contains(run, run.root.flow, is_prompt)
    branch_node = used_branch_node(node)
    if branch_node and step_contains(run, branch_node.step, is_prompt):
        return True
    if branch_node and _includes_agent_work(run, branch_node.incoming):
        return True
    return runs_in_worktree(run, node) and _includes_agent_work(run, node.incoming)


def _includes_agent_work(run: Run, incoming: Sequence[Work]) -> bool:
    # Thousands of items may share one list. The cache keeps the list alive, so its id is stable.
    known = run.schedule.agent_work
    seen, left = {id(incoming): incoming}, [incoming]
    while left:
        works = left.pop()
        if id(works) in known and not known[id(works)][1]:
            continue
        branches = () if id(works) in known else (work["branch"] for work in works)
        owners = (run.branch_nodes[branch] for branch in branches if branch in run.branch_nodes)
        sources = [each.branch_node or each for each in owners]
        if id(works) in known or any(step_contains(run, each.step, is_prompt) for each in sources):
            known[id(incoming)] = incoming, True
            return True
        for each in sources:
            if id(each.incoming) not in seen:
                seen[id(each.incoming)] = each.incoming
                left.append(each.incoming)
    known.update((key, (works, False)) for key, works in seen.items())
    return False
