"""The title, description and labels of a step's pull request, masked."""

from providers import markdown
from providers.records import NewPullRequest
from providers.repository import HostedRepository
from runner.driver.run_context import RunContext
from runner.engine.messages import DeliverySpec
from runner.engine.node import Node
from runner.engine.scope import NodeScope
from runner.language.values import to_text
from runner.views.markdown import pull_request_body

_MARKER_BYTES = 4000


def new_pull_request(
    run_context: RunContext, node: Node, spec: DeliverySpec, repository: HostedRepository
) -> NewPullRequest:
    ranges = pull_request_body(run_context.run, node, run_context.masker, repository)
    room = repository.platform.body_bytes - len(ranges.encode()) - _MARKER_BYTES
    mask = run_context.masker.text
    return NewPullRequest(
        spec["branch"],
        spec["target"] or "",
        title=mask(spec["title"]),
        body="\n\n".join(filter(None, (_authors_body(run_context, node, room), ranges))),
        draft=spec["draft"],
        labels=tuple(map(mask, spec["labels"])),
        key=spec["key"] and mask(spec["key"]),
    )


def _authors_body(run_context: RunContext, node: Node, room: int) -> str:
    """The author's own words are Markdown. What is filled into them stays text."""
    template = node.step.deliver and node.step.deliver.body
    reads, around, values = NodeScope(run_context.run, node), [""], []
    for part in template.parts if template else ():
        if isinstance(part, str):
            around[-1] += run_context.masker.text(part)
        else:
            values.append(run_context.masker.text(to_text(part.expression.evaluate(reads))))
            around.append("")
    return markdown.fill(around, values, room)
