"""Which steps run a coding agent, or run on what one wrote.

Where outsiders can start a run, their text may steer its agents. These steps then default to the
sandbox. A copy counts from its first step, so that setup runs where its later steps will.
"""

from collections.abc import Sequence

from runner.engine.lineage import copy_used_by, runs_in_worktree
from runner.engine.messages import Work
from runner.engine.nested_steps import holds, prompts
from runner.engine.node import Node
from runner.engine.run import Run


def meets_agent_work(run: Run, node: Node) -> bool:
    if prompts(node.step):
        return True
    copy = copy_used_by(node)
    if copy and (holds(run, copy.step, prompts) or _holds_agent_work(run, copy.incoming)):
        return True
    return runs_in_worktree(run, node) and _holds_agent_work(run, node.incoming)


def _holds_agent_work(run: Run, incoming: Sequence[Work]) -> bool:
    # Thousands of items may share one list. The memo keeps each list, and so its id.
    known = run.schedule.agent_work
    seen, left = {id(incoming): incoming}, [incoming]
    while left:
        works = left.pop()
        if id(works) in known and not known[id(works)][1]:
            continue
        branches = () if id(works) in known else (work["branch"] for work in works)
        sources = [run.copies[branch] for branch in branches if branch in run.copies]
        if id(works) in known or any(holds(run, each.step, prompts) for each in sources):
            known[id(incoming)] = incoming, True
            return True
        for each in sources:
            if id(each.incoming) not in seen:
                seen[id(each.incoming)] = each.incoming
                left.append(each.incoming)
    known.update((key, (works, False)) for key, works in seen.items())
    return False
