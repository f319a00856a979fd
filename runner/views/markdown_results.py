"""Renders what a run produced as Markdown: its deliveries, its agents' answers and its posts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from providers.job import Job
from providers.markdown import inline, truncated_code_block
from providers.repository import HostedRepository
from runner.engine.answers import answering_prompts, prose_of, text_of
from runner.engine.delivery import delivery_summary
from runner.engine.messages import Delivered
from runner.engine.node import Node
from runner.engine.posts import body_parts
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import Status
from runner.engine.summary import posted_url
from runner.language.definition import PostAction
from runner.language.templates import Template
from runner.secrets.masker import Masker
from runner.views.markdown_parts import fit_parts, link, list_section, masked, step_name
from runner.views.phrases import delivery_text

_DELIVERY_BYTES, _ANSWER_BYTES = 8000, 4000
_MAX_COMPARED = 50  # comments in which to look for an answer
# The keys of `post` that have an address, in the order in which a step posts them.
_POST_NAMES = ("issue", "review", "comment", "replies")


def results_markdown(run: Run, passes: Sequence[Node], masker: Masker, job: Job) -> list[str]:
    posted = [(node, url) for node in passes if (url := posted_url(node))]
    delivered = deliveries(run)
    if not (posted or delivered):
        return _no_result(run, passes)
    # Of several, leave out those with nothing to say. Pull requests come first.
    shown = [pair for pair in delivered if len(delivered) == 1 or pair[1] != {"result": "nothing"}]
    shown.sort(key=lambda pair: pair[1]["result"] == "nothing")
    commented = "\0".join(_commented(run, [node for node, _ in posted[:_MAX_COMPARED]]))
    parts = (_delivery(*pair, commented, masker, job, named=len(delivered) > 1) for pair in shown)
    if run.waits:  # a post in each round would soon fill the list
        posted = list({node.path: (node, url) for node, url in posted}.values())
    names = Counter(_post_name(node) for node, _ in posted)
    links = [
        link(_post_name(node), masker.text(url))
        + f" by {step_name(node.path, node.number)}" * (names[_post_name(node)] > 1)
        for node, url in posted
    ]
    return [
        *fit_parts(_DELIVERY_BYTES, parts, len(shown), "step"),
        *list_section("💬 Posted", links, "post"),
    ]


def deliveries(run: Run) -> list[tuple[Node, Delivered]]:
    shown = (_last_delivery(node) if run.waits else node for node in run.root.descendants())
    return [(node, each) for node in shown if (each := delivery_summary(node))]


def _last_delivery(node: Node) -> Node:
    """A loop around a wait often ends on a pass that had nothing to add to its pull request."""
    return next((each for each in reversed(node.passes()) if each.pr_url), node)


def delivering_passes(run: Run) -> list[Node]:
    """Return the passes that delivered something, even if a later pass has replaced them."""
    return [
        node
        for node in run.nodes.values()
        if node.pr_url or (node.delivery and node.delivery["result"] != "nothing")
    ]


def is_said_on_thread(run: Run, passes: Sequence[Node]) -> bool:
    """Whether the run's results are all in new posts on its own thread."""
    posted = [node for node in passes if posted_url(node)]
    number = (run.header.get("event", {}).get("thread") or {}).get("number")
    if not posted or delivering_passes(run):
        return False
    if not all(
        node.posts and node.outputs.get("number") == number and "issue" not in _post_keys(node)
        for node in posted
    ):
        return False
    commented = "\0".join(_commented(run, posted[:_MAX_COMPARED]))
    return all(
        each["result"] == "nothing" and "note" not in each and not _unposted(node, each, commented)
        for node, each in deliveries(run)
    )


def pull_request_link(node: Node, masker: Masker, repository: HostedRepository | None) -> str:
    url = masker.text(node.pr_url or "")
    sign = repository.provider.request_sign if repository else "#"
    return link(inline(sign + url.rpartition("/")[2][:12]), url) if url else ""


def answer_markdown(prompt: Node, masker: Masker, limit: int = _ANSWER_BYTES) -> str:
    """Render a prompt's answer: words as a quote, and mere data as a code block."""
    if prose := prose_of(prompt):
        return _quoted(masker.text(prose), limit)
    text = text_of(prompt)
    return text and truncated_code_block(masker.text(text), limit)


def _post_keys(node: Node) -> list[str]:
    action = node.step.action
    return list(action.posts) if isinstance(action, PostAction) and not node.is_container else []


def _post_name(node: Node) -> str:
    keys = _post_keys(node)
    if "comment" in keys:  # either may be empty, and a reply is a comment too
        keys = [key for key in keys if key != "replies"]
    return " and ".join(key for key in _POST_NAMES if key in keys).capitalize() or "Post"


def _no_result(run: Run, passes: Sequence[Node]) -> list[str]:
    """Say that a workflow that is meant to post or deliver has succeeded without doing so."""
    steps = all_steps(run.definitions)
    is_meant = any(step.deliver or isinstance(step.action, PostAction) for step in steps)
    if run.root.status is not Status.SUCCEEDED or not is_meant or delivering_passes(run):
        return []
    keys = {key for node in passes if node.status is Status.SUCCEEDED for key in _post_keys(node)}
    if keys.difference(_POST_NAMES):  # labels and closing have no address
        return []
    why = " There was nothing new to say." if keys else ""
    if all(node.skip in ("if", "needs") for node in passes):
        why = " No step applies here: the workflow's `if` conditions skipped them all."
    return [f"**Nothing was posted or delivered.**{why}"]


def _delivery(
    node: Node, delivered: Delivered, commented: str, masker: Masker, job: Job, *, named: bool
) -> str:
    words = delivery_text(delivered)
    words = masked(words if named else words[0].upper() + words[1:], masker)
    if node.pr_url and delivered["result"] != "nothing":
        words += f" {pull_request_link(node, masker, job.repository)}"
    name = f"{step_name(node.path, node.number)}: " * named
    parts = [f"📦 **{name}{words}**"]
    if note := delivered.get("note"):
        parts.append(masked(note, masker))
    if prompt := _unposted(node, delivered, commented):
        parts += ["The agent answered:", answer_markdown(prompt, masker)]
    return "\n\n".join(parts)


def _unposted(node: Node, delivered: Delivered, commented: str) -> Node | None:
    """Return the prompt whose answer stands for the delivery, unless a comment has that answer."""
    prompt = answering_prompts(node)[-1] if "answer" in delivered else None
    prose = prompt and prose_of(prompt)
    return None if prose and prose in commented else prompt


def _quoted(markdown: str, most: int) -> str:
    """Defuse an answer, and quote it so that it cannot pass for Baton's own words."""
    from providers.untrusted_markdown import defuse

    limit = most
    while True:
        quoted = "\n".join(f"> {line}".rstrip() for line in defuse(markdown, limit).split("\n"))
        if len(quoted.encode()) <= most + 1000:
            return quoted
        limit //= 2


def _commented(run: Run, posted: Sequence[Node]) -> Iterator[str]:
    """Yield the values in the comments that these steps posted."""
    for node in posted:
        action = node.step.action
        assert isinstance(action, PostAction)
        comment = action.posts.get("comment")
        body = comment.tree.get("body") if comment and isinstance(comment.tree, dict) else None
        if isinstance(body, Template):
            yield from (part["text"] for part in body_parts(body, NodeScope(run, node)))
