"""Keep a rerun from repeating what an earlier run did outside Baton.

Those *effects* are `once` steps, posts and deliveries. They go by the step's name and the values of
its items, however the step has changed. If the items have changed, any of them may be an earlier
one in other words, so a new item is held back too.
"""

from collections.abc import Iterable, Iterator

from runner.engine.delivery import ancestors, delivery_summary
from runner.engine.events import Attempt, Effect, EffectKind, KeptDelivery, Rerun, Reused
from runner.engine.messages import Delivered
from runner.engine.node import Node
from runner.engine.run import Run, attempt_id
from runner.engine.sessions import thread_key
from runner.engine.states import Status
from runner.errors import Code
from runner.language.definition import Definitions, PostAction, Workflow


def earlier_effect(run: Run, node: Node, kind: EffectKind) -> Effect | None:
    """Return what the node would repeat, unless the user has named it."""
    if not (rerun := run.header.get("rerun")) or not (effects := rerun["effects"]):
        return None
    found = effects.get(f"{kind} {thread_key(node)}")
    item = next((each for each in node.lineage() if each.index is not None), None)
    if not found and item and thread_key(item) not in rerun["items"]:
        found = effects.get(f"{kind} {node.step_path} *")
    return None if not found or found.get("is_named") else found


def hold_back_delivery(run: Run, node: Node) -> bool:
    """Give a step that is about to deliver its result instead, if it must not. Say if so."""
    effect = earlier_effect(run, node, "delivery")
    same = effect and effect.get("deliveries", {}).get(node.tip or "")
    if effect and same and (node.reused or node.is_container):
        attempt = kept_attempt(run, node, same["order"]) | {"delivery": True}
        run.update(node, attempts=[*node.attempts, attempt], delivery=same["delivery"])
        run.update(node, reused=node.reused or Reused(run=same["delivery"]["earlier_run"]))
        if same["pr_url"]:
            run.update(node, pr_url=same["pr_url"])
        return True
    # Delivering what builds on held work would publish that work, and perhaps with no review.
    held = effect or next(filter(None, map(_held_effect, ancestors(run, node))), None)
    if not held:
        return False
    how = f"`baton rerun {run.id} --repeat '{held['step']}'`"
    what = "it" if effect else f"{held['step']}, which it builds on"
    note = f"Run {held['run']} delivered {what}. To deliver this work, run {how}."
    delivered = Delivered(result="nothing", note=note, earlier_run=held["run"], held=held["step"])
    run.update(node, delivery=delivered)
    return True


def _held_effect(node: Node) -> Effect | None:
    if not (node.delivery and "held" in node.delivery):
        return None
    step = node.delivery["held"]
    return Effect(kind="delivery", run=node.delivery["earlier_run"], step=step, path=step)


def kept_attempt(run: Run, node: Node, order: int) -> Attempt:
    """Return an attempt that stands for an earlier run's. It took no time, and cost nothing."""
    name = attempt_id(run.id, node.path, node.number, len(node.attempts) + 1)
    driver = run.header["rerun"]["driver"]
    return Attempt(
        id=name, driver=driver, revision=order, state="reported", began=run.now, ended=run.now
    )


def add_effects(rerun: Rerun, run: Run, order: dict[str, int]) -> None:
    """Add what a run has done, or knows to have been done. `order` places its attempts in time."""
    effects = rerun["effects"]
    if inherited := run.header.get("rerun"):
        rerun["items"] |= inherited["items"]
        for name, effect in inherited["effects"].items():
            effects.setdefault(name, effect | {"is_named": False})
    fan_outs: dict[Node, None] = {}
    for node in run.nodes.values():
        for effect in _effects_of(run, node, order):
            name, is_any = f"{effect['kind']} {thread_key(node)}", "[" in node.path
            if earlier := effects.get(name, effect).get("deliveries"):
                effect["deliveries"] = earlier | effect["deliveries"]
            effects[name] = effect
            if is_any:
                kind, step = effect["kind"], node.step_path
                effects[f"{kind} {step} *"] = Effect(kind=kind, run=run.id, step=step, path=step)
                fan_outs |= {each: None for each in node.lineage() if each.is_fan_out}
    steps = {each.step_path for each in fan_outs}
    items = (each for each in run.nodes.values() if steps and each.index is not None)
    rerun["items"] |= {thread_key(each): True for each in items if each.step_path in steps}


def name_effects(rerun: Rerun, names: Iterable[str]) -> None:
    """Let the steps or items with these paths have their effects again."""
    named = set(names)
    for effect in rerun["effects"].values():
        if not named.isdisjoint((effect["step"], effect["path"])):
            effect["is_named"] = True


def own_effects(run: Run) -> list[Effect]:
    return [effect for node in run.nodes.values() for effect in _effects_of(run, node, {})]


def possible_effects(definitions: Definitions) -> Iterator[tuple[str, EffectKind]]:
    """Yield each step that can have an effect, by its path without item indexes."""

    def walk(flow: Workflow, prefix: str) -> Iterator[tuple[str, EffectKind]]:
        for step in flow.steps.values():
            if child := definitions.child_of(step):
                yield from walk(child, f"{prefix}{step.id}.")
            if step.once or isinstance(step.action, PostAction):
                yield prefix + step.id, "once" if step.once else "post"
            if step.deliver:
                yield prefix + step.id, "delivery"

    return walk(definitions.workflows[definitions.name], "")


def _effects_of(run: Run, node: Node, order: dict[str, int]) -> Iterator[Effect]:
    def effect(kind: EffectKind) -> Effect:
        return Effect(kind=kind, run=run.id, step=node.step_path, path=node.path)

    if node.is_root or node.is_fan_out:
        return
    was_lost = node.failure and node.failure["code"] == Code.INTERRUPTED
    if node.has_action and node.step.once and (node.attempts or was_lost) and not node.reused:
        has_commits = node.changes and node.changes["commits"]
        is_done = has_finished(node) and not has_commits
        yield effect("once") | {"outputs": [node.outputs]} if is_done else effect("once")
    if was_posted(node) and not node.reused:
        yield effect("post")
    if node.was_delivered and node.tip and "earlier_run" not in (node.delivery or {}):
        delivered = node.delivery or delivery_summary(node) or Delivered(result="opened")
        kept: Delivered = {"branch": run.branch(node), **delivered, "earlier_run": run.id}
        kept.pop("answer", None)
        kept["note"] = f"Run {run.id} did that, and it was not repeated."
        at = order.get(node.attempts[-1]["id"], 0) if node.attempts else 0
        one = KeptDelivery(pr_url=node.pr_url, delivery=kept, order=at)
        yield effect("delivery") | {"deliveries": {node.tip: one}}


def has_finished(node: Node) -> bool:
    """Whether its action succeeded, though its loop or its delivery may then have failed it."""
    is_exhausted = node.failure and node.failure["code"] == Code.LOOP_EXHAUSTED
    has_succeeded = node.status is Status.SUCCEEDED or node.to_deliver or is_exhausted
    return bool(has_succeeded and node.attempts)


def was_posted(node: Node) -> bool:
    """Whether a `post` step has written to the forge. One that was printed has null outputs."""
    is_post = node.has_action and isinstance(node.step.action, PostAction)
    has_result = isinstance(node.outputs, dict) and any(node.outputs.values())
    return is_post and bool(node.posts or has_result)
