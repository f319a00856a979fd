"""Builds the masked title, description and labels of a step's pull request."""

from providers import markdown
from providers.records import NewPullRequest
from providers.repository import HostedRepository
from runner.engine.messages import DeliverySpec
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.language.values import to_text
from runner.secrets.masker import Masker
from runner.views.markdown import pull_request_body

_MARKER_BYTES = 4000


def new_pull_request(
    run: Run, masker: Masker, node: Node, spec: DeliverySpec, repository: HostedRepository
) -> NewPullRequest:
    summary = pull_request_body(run, node, masker, repository)
    max_bytes = repository.provider.body_bytes - len(summary.encode()) - _MARKER_BYTES
    mask = masker.text
    return NewPullRequest(
        spec["branch"],
        spec["target"] or "",
        title=mask(spec["title"]),
        body="\n\n".join(filter(None, (_render_body(run, masker, node, max_bytes), summary))),
        draft=spec["draft"],
        labels=tuple(map(mask, spec["labels"])),
        key=spec["key"] and mask(spec["key"]),
    )


def _render_body(run: Run, masker: Masker, node: Node, max_bytes: int) -> str:
    """Render `deliver.body`. Its literal text is Markdown; substituted values are escaped."""
    template = node.step.deliver and node.step.deliver.body
    scope, literals, values = NodeScope(run, node), [""], []
    for part in template.parts if template else ():
        if isinstance(part, str):
            literals[-1] += masker.text(part)
        else:
            values.append(masker.text(to_text(part.expression.evaluate(scope))))
            literals.append("")
    return markdown.fill_template(literals, values, max_bytes)
