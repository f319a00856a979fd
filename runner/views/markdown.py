"""A run as Markdown: the job's summary, the status comment, and a request's table of steps.

Each part has a size of its own, and together they fit the smallest of the platforms' limits.
The gates' questions get what is left.
"""

from collections.abc import Iterator, Sequence
from shlex import quote

from providers.job import Job
from providers.markdown import inline, truncated_code_block
from providers.registry import PROVIDERS
from providers.repository import HostedRepository
from runner.engine.delivery import ancestors, delivered_ancestor, delivery_summary
from runner.engine.messages import Delivered
from runner.engine.node import Node
from runner.engine.refusals import refused_gates
from runner.engine.run import Run
from runner.engine.scope import changes_of
from runner.engine.states import Status
from runner.engine.summary import run_status, still_held
from runner.language.values import to_text
from runner.secrets.masker import Masker
from runner.views.markdown_gates import GATE_BYTES, gates_markdown, takes_comments
from runner.views.markdown_parts import code, link, quoted, said, sentence, size, step_name, within
from runner.views.mermaid import mermaid
from runner.views.phrases import (
    clipped,
    count,
    delivery_words,
    headline,
    held_by_reason,
    short_range,
    some,
    time_taken,
)
from runner.views.priority import (
    causes,
    held_paths,
    leaves,
    passes_inside,
    standing,
    tally,
    telling_nodes,
)

MOST_ROWS = 100
MOST_CONTINUED = 16  # comments that a run adds for its questions
_LEAST_BYTES = min(provider.body_bytes for provider in PROVIDERS.values())
_MARKER_BYTES = 1000
_TABLE_BYTES, _REQUEST_TABLE_BYTES, _LEAST_TABLE_BYTES = 20_000, 18_000, 4000
_GRAPH_BYTES, _FAILURE_BYTES, _PART_BYTES = 10_000, 7000, 3000
_DELIVERY_BYTES, _ANSWER_BYTES = 8000, 4000
_ICONS = {
    "succeeded": "✅",
    "failed": "❌",
    "waiting": "✋",
    "held": "⏸️",
    "running": "🔄",
    "delivering": "📦",
    "pending": "⏳",
    "skipped": "⏭️",
    "cancelled": "🚫",
    "refused": "⛔",
}


def summary_markdown(
    run: Run, masker: Masker, job: Job, *, driver_at_work: bool = False, limit: int = _LEAST_BYTES
) -> str:
    """One page of at most `limit` bytes."""
    return _pages(run, masker, job, driver_at_work, limit, 0)[0]


def status_comments(run: Run, masker: Masker, job: Job, *, driver_at_work: bool) -> list[str]:
    """The status comment, and then any that hold a question which is too long for it."""
    return _pages(run, masker, job, driver_at_work, job.provider.body_bytes, MOST_CONTINUED)


def pull_request_body(run: Run, node: Node, masker: Masker, repository: HostedRepository) -> str:
    """The steps that made a delivered node's branch."""
    passes = [node, *(each for each in passes_inside(node) if each.attempts or each.answer)]
    spent = f", using {count(node.spent, 'token')}" if node.spent else ""
    made = f"Made by Baton in run {code(run.id)} of {inline(run.definitions.name)}{spent}."
    table = _table(run, passes, masker, repository, _REQUEST_TABLE_BYTES, delivered=node)
    ignored = _ignored_files(_authors(run, node), masker)
    return "\n\n".join((made, table, *ignored, *_denied(passes, masker))) + "\n"


def _authors(run: Run, node: Node) -> list[Node]:
    """The passes whose work is on a delivered node's branch, and not in the pull request below."""
    branch_node = node.branch_node or node
    below = delivered_ancestor(run, branch_node)
    elsewhere = {below, *ancestors(run, below)} if below else set()
    copies = [branch_node, *(each for each in ancestors(run, branch_node) if each not in elsewhere)]
    return list(dict.fromkeys(each for one in copies for each in (one, *passes_inside(one))))


def reply_markdown(author: str, reason: str, masker: Masker, job: Job) -> str:
    """To a writer whose `/baton` comment was not applied."""
    log = f" See {link('the log', job.url)} of its job." if job.url else ""
    why = sentence(clipped(masker.text(reason), 2000))
    return f"**The {code('/baton')} comment by {inline(author)} was not applied.** {why}{log}\n"


def _pages(
    run: Run, masker: Masker, job: Job, driver_at_work: bool, limit: int, most_continued: int
) -> list[str]:
    status, nodes = run_status(run, driver_at_work=driver_at_work), leaves(run)
    held = held_paths(run)
    root, refused = run.root, any(map(_is_refused, run.root.descendants()))
    title = headline(run.id, run.definitions.name, status, root.end, root.spent, refused=refused)
    states = (standing(node, held) for node in nodes)
    facts = [tally(states), link("this job's log", job.url) if job.url else ""]
    passes = list(passes_inside(run.root))
    icon = _ICONS["refused" if refused and status == "succeeded" else status]
    top = [
        f"### {icon} {inline(clipped(title.removesuffix('.'), 500))}",
        " · ".join(filter(None, facts)),
    ]
    rest = [
        *_failures(run, masker, job),
        *_refusals(run, passes, masker, job),
        *_holds(run, masker),
        *_unpushed(run, masker),
        *_kept(run, masker),
        *_deliveries(passes, masker),
        *_ignored_files(passes, masker),
        *_denied(passes, masker),
        f"```mermaid\n{mermaid(run.definitions, run, _GRAPH_BYTES)}\n```",
    ]
    outputs = []
    if run.root.outputs:
        outputs = ["#### Outputs", quoted(to_text(masker.json(run.root.outputs)), masker)]
    left = limit - _MARKER_BYTES - size(*top, *rest, *outputs)
    room = left - GATE_BYTES - _LEAST_TABLE_BYTES
    gates = gates_markdown(run, masker, job, room, most_continued)
    room = max(_LEAST_TABLE_BYTES, min(_TABLE_BYTES, left - size(*gates.parts)))
    table = _table(run, passes, masker, job.repository, room)
    page = "\n\n".join(filter(None, (*top, *gates.parts, *rest, table, *outputs))) + "\n"
    return [page, *gates.continued]


def _is_refused(node: Node) -> bool:
    return node.skip == "refused"


def _refusals(run: Run, passes: Sequence[Node], masker: Masker, job: Job) -> Iterator[str]:
    gates = [node for node in passes if _is_refused(node) and node.answer and node.is_current]
    if gates:
        yield "#### ⛔ Refused"
        lines = (_refusal(gate, masker) for gate in gates)
        yield "\n".join(within(_PART_BYTES, lines, len(gates), "refusal"))
    if standing := refused_gates(run):
        again = f"retry {run.id} {quote(standing[0].path)}"
        ways = [f"comment {code(f'/baton {again}')}"] if takes_comments(run, job) else []
        ways.append(f"run {code(f'baton {again}')} in a clone")
        yield f"To ask again and keep the work, {', or '.join(ways)}."


def _refusal(gate: Node, masker: Masker) -> str:
    line = f"- {step_name(gate.path, gate.number)}: {_answer(gate, masker)}"
    *_, outermost = filter(_is_refused, gate.lineage())
    if outermost is gate:
        return line
    whole = step_name(outermost.path, outermost.number)
    return f"{line}\n  - That refuses all of {whole}, which delivers nothing."


def _answer(node: Node, masker: Masker) -> str:
    answer = node.answer
    assert answer
    by = f" by {answer['by']}" if answer["by"] else ""
    note = f": {answer['note']}" if answer["note"] else ""
    return said(f"answered {answer['choice']}{by}{note}", masker)


def _deliveries(passes: Sequence[Node], masker: Masker) -> Iterator[str]:
    """Those that take more words than the table has room for."""
    summaries = ((node, delivery_summary(node)) for node in passes if node.is_current)
    told = [(node, each) for node, each in summaries if each and each.keys() & {"note", "answer"}]
    parts = (_delivery(node, each, masker) for node, each in told)
    return within(_DELIVERY_BYTES, parts, len(told), "step")


def _delivery(node: Node, delivered: Delivered, masker: Masker) -> str:
    words = said(delivery_words(delivered), masker)
    parts = [f"#### 📦 {step_name(node.path, node.number)}: {words}"]
    if note := delivered.get("note"):
        parts.append(said(note, masker))
    if answer := delivered.get("answer"):
        parts += ["The agent answered:", truncated_code_block(masker.text(answer), _ANSWER_BYTES)]
    return "\n\n".join(parts)


def _ignored_files(passes: Sequence[Node], masker: Masker) -> Iterator[str]:
    if writers := [node for node in passes if node.ignored_files]:
        yield "#### ⚠️ Ignored files that the agent wrote"
        yield "They are not committed, though later steps may have used them."
        lines = (
            f"- {step_name(node.path, node.number)}: {_paths(node.ignored_files, masker)}"
            for node in writers
        )
        yield "\n".join(within(_PART_BYTES, lines, len(writers), "step"))


def _paths(paths: Sequence[str], masker: Masker) -> str:
    shown: list[str] = []
    for path in paths:
        name = code(clipped(masker.text(path), 200))
        if shown and size(*shown, name) > _PART_BYTES // 2:
            return f"{', '.join(shown)} and {len(paths) - len(shown)} more"
        shown.append(name)
    return ", ".join(shown)


def _denied(passes: Sequence[Node], masker: Masker) -> Iterator[str]:
    calls = [(node, call) for node in passes for call in node.denied]
    if calls:
        yield "#### 🔒 Calls that the agent was denied"
        lines = (f"- {step_name(n.path, n.number)}: {said(call, masker)}" for n, call in calls)
        yield "\n".join(within(_PART_BYTES, lines, len(calls), "call"))


def _failure(nodes: Sequence[Node], masker: Masker) -> str:
    failure, names = nodes[0].failure, some([node.path or "The run" for node in nodes], "step")
    assert failure
    heading = f"#### ❌ {inline(names)} failed: {said(failure['code'], masker)}"
    return f"{heading}\n\n{quoted(failure['message'], masker)}"


def _failures(run: Run, masker: Masker, job: Job) -> Iterator[str]:
    groups = causes(run)
    told = (_failure(nodes, masker) for nodes in groups)
    yield from within(_FAILURE_BYTES, told, len(groups), "failure")
    if run.root.status is Status.FAILED and not run.root.end:
        ways = ["re-run the job"] if job.kind != "generic" else []
        if takes_comments(run, job):
            ways.append(f"comment {code(f'/baton retry {run.id}')}")
        ways.append(f"run {code(f'baton retry {run.id} && baton resume {run.id}')} in a clone")
        yield f"To try again and keep what succeeded, {', or '.join(ways)}."


def _holds(run: Run, masker: Masker) -> Iterator[str]:
    groups = held_by_reason(still_held(run))
    lines = (
        f"- {inline(some(steps, 'step'))}: missing {said(missing, masker)}. {said(why, masker)}"
        for (missing, why), steps in groups.items()
    )
    if groups:
        yield "#### ⏸️ Held for another job"
        yield "\n".join(within(_PART_BYTES, lines, len(groups), "reason"))


def _kept(run: Run, masker: Masker) -> Iterator[str]:
    if kept := run.root.kept:
        yield "#### 📦 Work that is on no branch"
        lines = (f"- {said(ref, masker)}: {said(note, masker)}" for ref, note in kept.items())
        yield "\n".join(within(_PART_BYTES, lines, len(kept), "ref"))


def _unpushed(run: Run, masker: Masker) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for branch, reason in (run.root.unpushed or {}).items():
        groups.setdefault(reason, []).append(branch)
    lines = (
        f"- {inline(some(names, 'branch'))}: {said(why, masker)}" for why, names in groups.items()
    )
    if groups:
        yield "#### ⚠️ Not on origin yet"
        yield "\n".join(within(_PART_BYTES, lines, len(groups), "reason"))


def _table(
    run: Run,
    passes: Sequence[Node],
    masker: Masker,
    repository: HostedRepository | None,
    limit: int,
    delivered: Node | None = None,
) -> str:
    held = set() if delivered else held_paths(run)
    most = MOST_ROWS
    while True:
        shown = telling_nodes(passes, most)
        rows = [_row(run, node, masker, repository, held, delivered) for node in shown]
        if sum(len(" | ".join(row).encode()) + 4 for row in rows) < limit - 300:
            break
        most = most * 3 // 4
    heads = ("Step", "Outcome", "Time", "Tokens", "Changes", "Request")
    rules = (":--", ":--", "--:", "--:", ":--", ":--")
    used = [at for at in range(len(heads)) if at < 2 or any(row[at] for row in rows)]
    lines = [f"| {' | '.join(row[at] for at in used)} |" for row in (heads, rules, *rows)]
    if more := len(passes) - len(shown):
        lines.append(f"\n… and {more:,} more. {code(f'baton status {run.id} --json')} has all.")
    return "\n".join(lines)


def _row(
    run: Run,
    node: Node,
    masker: Masker,
    repository: HostedRepository | None,
    held: set[str],
    delivered: Node | None,
) -> tuple[str, ...]:
    status = "succeeded" if node is delivered else standing(node, held)
    status = "refused" if _is_refused(node) else status
    outcome = f"{_ICONS[status]} {status}"
    if node.failure and node.failure["code"] != status:
        outcome += f": {said(node.failure['code'], masker)}"
    elif node.answer:
        outcome += f", {_answer(node, masker)}"
    if summary := delivery_summary(node):
        outcome += f", {said(delivery_words(summary), masker)}"
    if node.unenforced:
        outcome += f", without {said(', '.join(node.unenforced), masker)}"
    changes = changes_of(run, node) or {}
    span = short_range(changes)
    if ".." in span:
        span = code(span)
        if repository and changes["branch"] not in (run.root.unpushed or {}):
            span = link(span, repository.range_url(changes["from"], changes["to"]))
    url = masker.text(node.pr_url or "")
    return (
        step_name(node.path, node.number),
        outcome,
        time_taken(node),
        f"{node.spent:,}" if node.spent else "",
        span,
        link(inline(f"#{url.rpartition('/')[2][:12]}"), url) if url else "",
    )
