"""Delivering a step's branch: as a pull or merge request, or onto the base's branch."""

from __future__ import annotations

from providers import markdown
from providers.records import Proposal
from runner.driver.bench import Bench
from runner.driver.forge_link import ForgeLink
from runner.driver.pushing import Pushing
from runner.engine.messages import Lease
from runner.engine.node import Node
from runner.engine.reads import Reads
from runner.engine.requests import Result
from runner.errors import BatonError, Code
from runner.language.values import to_text
from runner.views.markdown import request_body


async def deliver(bench: Bench, pushing: Pushing, forge: ForgeLink, lease: Lease) -> Result:
    spec, publisher = lease["deliver"], bench.publisher
    branch, commit, target = spec["branch"], spec["commit"], spec["target"]
    if target is None:
        raise BatonError(
            Code.DELIVERY_FAILED,
            "The run's base is on no branch of origin's (it is a tag, a fork's commit or a "
            f"detached HEAD), so there is nowhere to deliver to. The work is on {branch}.",
        )
    await publisher.check_delivery(commit)
    if not await bench.repository.changed_paths(bench.run.base["commit"] or commit, commit):
        return Result(outcome="success")  # its commits undo each other
    if reason := await pushing.push_now(branch):
        raise BatonError(Code.DELIVERY_FAILED, f"Could not push {branch}. {reason}")
    if spec["kind"] == "push":
        await publisher.fast_forward(target, commit)
        return Result(outcome="success")
    node = bench.run.nodes[lease["step"], lease["pass"]]
    ranges = request_body(bench.run, node, bench.masker, forge.repository)
    mask = bench.masker.text
    proposal = Proposal(
        branch,
        target,
        title=mask(spec["title"]),
        body="\n\n".join(filter(None, (_authors_body(bench, node), ranges))),
        draft=spec["draft"],
        labels=tuple(map(mask, spec["labels"])),
        key=spec["key"] and mask(spec["key"]),
    )
    request = await forge.call(lambda api: api.open_request(proposal), Code.DELIVERY_FAILED)
    return Result(outcome="success", pr_url=request.url)


def _authors_body(bench: Bench, node: Node) -> str:
    """The author's own words are Markdown. What is filled into them stays text."""
    template = node.step.deliver and node.step.deliver.body
    reads, pieces = Reads(bench.run, node), []
    for part in template.parts if template else ():
        if isinstance(part, str):
            pieces.append(bench.masker.text(part))
            continue
        text = bench.masker.text(to_text(part.expression.evaluate(reads))).strip()
        pieces.append(f"\n\n{markdown.block(text)}\n\n" if "\n" in text else markdown.inline(text))
    return "".join(pieces)
