"""Which passes a scorer is to judge, and the facts that it reads and leaves.

No step's status depends on them. The judging itself is in runner/scoring.
"""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping

from runner.engine.choice import configured_tool
from runner.engine.events import Score
from runner.engine.messages import Lease
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.spending import MAX_AMOUNT
from runner.engine.states import Status
from runner.errors import Code
from runner.language.definition import Definitions, PostAction, PromptAction, Scorer, Step
from runner.language.fields import is_word

MAX_PROMPT = 256 * 1024  # characters of a prompt that the history keeps
# No model was asked, so a later driver may still judge the pass.
UNSPENT = (Code.NOT_JUDGED, Code.NO_SANDBOX)


def sampled_scorers(run: Run, node: Node) -> list[Scorer]:
    """Return the scorers that judge this pass if it succeeds. Every machine finds the same."""
    if node.is_fan_out or node.reused:
        return []
    named = filter(None, map(run.definitions.scorers.get, node.step.scorers))
    return [each for each in named if node.step.scores_all or _is_sampled(run, node, each)]


def _is_sampled(run: Run, node: Node, scorer: Scorer) -> bool:
    key = "\0".join((run.id, node.path, str(node.number), scorer.name))
    draw = int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) / 2**48
    return draw * 100 < scorer.sampling_rate


def record_prompt(run: Run, node: Node, lease: Lease) -> None:
    """Keep a prompt that will be judged. Its template gives other text once a loop goes on."""
    if not (run.definitions.scorers and "prompt" in lease) or "rebuildFor" in lease:
        return
    text, half = lease["prompt"], MAX_PROMPT // 2
    if (more := len(text) - MAX_PROMPT) > 0:
        text = f"{text[:half]}\n[{more:,} characters are cut here]\n{text[-half:]}"
    if text != node.prompt and any(sampled_scorers(run, each) for each in node.lineage()):
        run.update(node, prompt=text)


def due(run: Run, *, before_posts: bool = False) -> list[tuple[Node, Scorer]]:
    """Return each successful pass with each scorer that has yet to judge it, in order.

    With `before_posts`, a workflow step counts once only its deliveries and posts are left.
    """
    found = []
    for node in run.nodes.values():
        if node.step.scorers and (_is_done(node) or (before_posts and _only_posts_left(node))):
            closed = {each["scorer"] for each in node.scores if each.get("code") not in UNSPENT}
            left = [each for each in sampled_scorers(run, node) if each.name not in closed]
            found += [(node, each) for each in left if actions_in(node)]
    return found


def _is_done(node: Node) -> bool:
    """Whether its work has succeeded, whatever becomes of its delivery."""
    return node.status is Status.SUCCEEDED or node.to_deliver


def _only_posts_left(node: Node) -> bool:
    if node.status is not Status.RUNNING or (node.workflow and node.workflow.loop):
        return False
    for child in node.children.values():
        if child.fails_parent or child.skip == "refused":
            return False
        is_post = isinstance(child.step.action, PostAction)
        is_left = is_post or child.to_deliver or _only_posts_left(child)
        if not (child.settled or (is_left and not child.step.loop)):
            return False
    return True


def actions_in(node: Node) -> list[Node]:
    """Return the passes of prompts and commands that this run made for one pass, in order."""
    found = (each for each in _passes_in(node) if each.has_action and each.attempts)
    own = (each for each in found if each.step.action.uses_workspace and not each.reused)
    return sorted(own, key=lambda each: (each.attempts[0]["began"], each.attempts[0]["revision"]))


def _passes_in(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children.values():
        each: Node | None = child
        while each and each.parent is node:
            yield from _passes_in(each)
            each = each.previous


def judging_tool(
    scorer: Scorer,
    step: Step,
    definitions: Definitions,
    built_in: Collection[str],
    overrides: Mapping[str, str],
) -> str | None:
    """Return the scorer's tool, else the default one, else that of the step's first prompt."""
    if tool := scorer.tool or {**definitions.config.tools, **overrides}.get("default"):
        return tool
    pending, seen = [step], set()
    while pending:
        if isinstance(action := (each := pending.pop()).action, PromptAction):
            return configured_tool(action, definitions, built_in, overrides)
        if (child := definitions.child_of(each)) and id(child) not in seen:
            seen.add(id(child))
            pending += reversed(list(child.steps.values()))
    return None


def log_name(path: str, scorer: str) -> str:
    """Name a scorer's log of a pass. No step's path has a space."""
    return f"{path} {scorer}"


def record_score(run: Run, node: Node, score: Score) -> None:
    """Record a scorer's result, in place of its earlier one."""
    by_scorer = {each["scorer"]: each for each in (*node.scores, score)}
    scores = [by_scorer[name] for name in node.step.scorers if name in by_scorer]
    if scores != list(node.scores):
        run.update(node, scores=scores)


def is_well_formed(score: Score) -> bool:
    """Whether views and records can rely on it. A handoff may hold anything."""
    words = (score["scorer"], score["version"], score.get("label", "-"), score.get("code", "-"))
    amounts = (score.get("tokens", 0), score.get("cost_usd", 0), abs(score.get("score", 0)))
    is_labelled = {"label", "score", "passed", "decided_by"} <= score.keys()
    return (
        (is_labelled or "label" not in score)
        and is_labelled != ("code" in score)
        and all(is_word(each) and len(each) <= 255 for each in words)
        and all(0 <= each <= MAX_AMOUNT for each in amounts)
        and not re.search(r"[\x00-\x1f]", score.get("tool", "") + score.get("model", ""))
    )
