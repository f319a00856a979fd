"""What a step would have been given: its `prompt`, `env`, `post` and `deliver`, filled in."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from runner.cases.unknowns import Unknowns, templates_in
from runner.engine.answers import answering_prompts
from runner.engine.messages import DeliverySpec, Lease
from runner.engine.node import Node
from runner.engine.own_scope import OwnScope
from runner.engine.scope import NodeScope
from runner.language.definition import CommandAction, PostAction, PromptAction
from runner.language.templates import Template
from runner.language.values import UNKNOWN, Json


class Filled(NamedTuple):
    value: Json
    advice: Mapping[str, list[str]]  # what to assume, by the value's key if it is a map


def filled_in(unknowns: Unknowns, node: Node, lease: Lease) -> dict[str, Filled]:
    action, scope = node.step.action, NodeScope(unknowns.run, node)

    def advice(templates: Iterable[Template]) -> list[str]:
        return unknowns.in_templates(templates, node, scope)

    if "deliver" in lease:
        return {"deliver": _delivery(unknowns, node, lease["deliver"])}
    if isinstance(action, PromptAction):
        missing = advice([action.template])
        return {"prompt": Filled(UNKNOWN if missing else lease["prompt"], {"": missing})}
    if isinstance(action, CommandAction):
        return {"env": _by_key(lease["env"], {k: advice([t]) for k, t in node.step.env.items()})}
    if not isinstance(action, PostAction):
        return {}
    parts = {**action.posts, **({"to": action.to} if action.to else {})}
    value = {key: each.render(scope) for key, each in parts.items()}
    return {"post": Filled(value, {k: advice(templates_in(v.tree)) for k, v in parts.items()})}


def _by_key(value: Mapping[str, Json], advice: Mapping[str, list[str]]) -> Filled:
    known = {key: UNKNOWN if advice.get(key) else each for key, each in value.items()}
    return Filled(known, advice)


def _delivery(unknowns: Unknowns, node: Node, spec: DeliverySpec) -> Filled:
    options, scope = node.step.deliver, OwnScope(unknowns.run, node, node.outputs)
    assert options
    templates: dict[str, list[Template | None]] = {
        "title": [options.title],
        "body": [options.body],
        "key": [options.key],
        "branch": [options.branch],
        "labels": list(options.labels),
        "reviewers": list(options.reviewers),
    }
    advice = {
        key: unknowns.in_templates(filter(None, own), node, scope) for key, own in templates.items()
    }
    if not (options.title and options.title.render(scope).strip()):
        advice["title"] = list(_in_commit_subject(unknowns, node, spec["title"]))
    if not options.body:
        prompts = answering_prompts(node, past_deliveries=False)
        advice["body"] = [line for each in prompts for line in unknowns.in_field(each, "outputs")]
    value = {key: spec.get(key) for key in ("kind", "target", "title", "body", "draft", "key")}
    value |= {"labels": spec["labels"], "reviewers": spec.get("reviewers", [])}
    return _by_key(value | {"branch": spec.get("prBranch")}, advice)


def _in_commit_subject(unknowns: Unknowns, node: Node, title: str) -> Iterator[str]:
    """A default title is a commit's subject, in which an unknown value stays as it was written."""
    for each in (one for step in (node, *node.descendants()) for one in step.passes()):
        commit = each.step.commit
        if commit and each.changes and any(p.written in title for p in commit.placeholders):
            scope = OwnScope(unknowns.run, each, each.outputs)
            yield from unknowns.in_templates([commit], each, scope)
