"""A run as Markdown: the job's summary, the status comment, and a request's table of steps.

Each part has a size of its own, and together they fit the smallest of the platforms' limits.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from shlex import quote
from urllib.parse import quote as quote_url

from providers.job import Job
from providers.markdown import block, inline
from providers.repository import Repository
from runner.engine.controls import Question, questions
from runner.engine.node import Node
from runner.engine.reads import changes_of
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import run_status, still_held
from runner.language.values import to_text
from runner.system.masker import Masker
from runner.views.advice import likely_answer, respond_command
from runner.views.mermaid import mermaid
from runner.views.progress import label
from runner.views.telling import (
    causes,
    held_paths,
    leaves,
    passes_inside,
    standing,
    tally,
    telling_nodes,
)
from runner.views.words import (
    clipped,
    count,
    headline,
    held_by_reason,
    short_range,
    some,
    time_taken,
)

MOST_ROWS = 100
MOST_OF_A_KIND = 8
_TABLE_BYTES, _GRAPH_BYTES, _GATE_BYTES = 20_000, 10_000, 12_000
_FAILURE_BYTES, _PART_BYTES = 7000, 4000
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
}


def summary_markdown(run: Run, masker: Masker, job: Job, *, driver_at_work: bool = False) -> str:
    status, nodes = run_status(run, driver_at_work=driver_at_work), leaves(run)
    held = held_paths(run)
    title = headline(run.id, run.definitions.name, status, run.root.end, run.root.spent)
    states = (standing(node, held) for node in nodes)
    facts = [tally(states), _link("this job's log", job.url) if job.url else ""]
    passes = list(passes_inside(run.root))
    parts = [
        f"### {_ICONS[status]} {inline(clipped(title.removesuffix('.'), 500))}",
        " · ".join(filter(None, facts)),
        *_gates(run, masker, job),
        *_failures(run, masker, job),
        *_holds(run, masker),
        *_unpushed(run, masker),
        f"```mermaid\n{mermaid(run.definitions, run, _GRAPH_BYTES)}\n```",
        _table(run, passes, masker, job.repository),
    ]
    if run.root.outputs:
        parts += ["#### Outputs", _quoted(to_text(masker.json(run.root.outputs)), masker)]
    return "\n\n".join(filter(None, parts)) + "\n"


def request_body(run: Run, node: Node, masker: Masker, repository: Repository) -> str:
    """The steps that made a delivered node's branch."""
    passes = [node, *(each for each in passes_inside(node) if each.attempts)]
    spent = f", using {count(node.spent, 'token')}" if node.spent else ""
    made = f"Made by Baton in run {_code(run.id)} of {inline(run.definitions.name)}{spent}."
    return f"{made}\n\n{_table(run, passes, masker, repository, delivered=node)}\n"


def _gates(run: Run, masker: Masker, job: Job) -> Iterator[str]:
    gates = questions(run)
    asked = (_gate(run, gate, masker, job) for gate in gates)
    return _within(_GATE_BYTES, asked, len(gates), "gate")


def _gate(run: Run, gate: Question, masker: Masker, job: Job) -> str:
    step, options = gate["step"], gate["options"]
    first = likely_answer(gate)
    ways = []
    if job.kind == "github" and run.header["origin"].get("thread"):
        verbs = [f"choose {quote(option)}" for option in options[:10]]
        verbs = ["approve", "reject"] if gate["kind"] == "approve" else verbs
        comments = " or ".join(_code(f"/baton {verb} {run.id} {quote(step)}") for verb in verbs)
        ways.append(f"Comment {comments}. A note goes on the next lines.")
    if job.kind == "generic":
        answer = f"baton ci --run {run.id} --respond {quote(f'{step}={first}')}"
        ways.append(f"In a job, run {_code(answer)}.")
    else:
        given = f"{_code(f'run: {run.id}')} and {_code(f'respond: {step}={first}')}"
        ways.append(f"Start a pipeline whose Baton job has {given}.")
    ways.append(f"In a clone, run {_code(respond_command(run.id, gate))}.")
    choices = " or ".join(map(_code, options[:10])) + ", among others" * (len(options) > 10)
    return "\n\n".join(
        [
            f"#### ✋ {_name(step, gate['pass'])} waits for an answer",
            _quoted(gate["message"], masker),
            f"Anyone with write access can answer {choices}:",
            "\n".join(f"- {way}" for way in ways),
        ]
    )


def _failure(nodes: Sequence[Node], masker: Masker) -> str:
    failure, names = nodes[0].failure, some([node.path or "The run" for node in nodes], "step")
    assert failure
    heading = f"#### ❌ {inline(names)} failed: {_said(failure['code'], masker)}"
    return f"{heading}\n\n{_quoted(failure['message'], masker)}"


def _failures(run: Run, masker: Masker, job: Job) -> Iterator[str]:
    groups = causes(run)
    told = (_failure(nodes, masker) for nodes in groups)
    yield from _within(_FAILURE_BYTES, told, len(groups), "failure")
    if run.root.status is Status.FAILED and not run.root.end:
        ways = ["re-run the job"] if job.kind != "generic" else []
        if job.kind == "github" and run.header["origin"].get("thread"):
            ways.append(f"comment {_code(f'/baton retry {run.id}')}")
        ways.append(f"run {_code(f'baton retry {run.id} && baton resume {run.id}')} in a clone")
        yield f"To try again and keep what succeeded, {', or '.join(ways)}."


def _holds(run: Run, masker: Masker) -> Iterator[str]:
    groups = held_by_reason(still_held(run))
    lines = (
        f"- {inline(some(steps, 'step'))}: missing {_said(missing, masker)}. {_said(why, masker)}"
        for (missing, why), steps in groups.items()
    )
    if groups:
        yield "#### ⏸️ Held for another job"
        yield "\n".join(_within(_PART_BYTES, lines, len(groups), "reason"))


def _unpushed(run: Run, masker: Masker) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for branch, reason in (run.root.unpushed or {}).items():
        groups.setdefault(reason, []).append(branch)
    lines = (
        f"- {inline(some(names, 'branch'))}: {_said(why, masker)}" for why, names in groups.items()
    )
    if groups:
        yield "#### ⚠️ Not on origin yet"
        yield "\n".join(_within(_PART_BYTES, lines, len(groups), "reason"))


def _table(
    run: Run,
    passes: Sequence[Node],
    masker: Masker,
    repository: Repository | None,
    delivered: Node | None = None,
) -> str:
    held = set() if delivered else held_paths(run)
    most = MOST_ROWS
    while True:
        shown = telling_nodes(passes, most)
        rows = [_row(run, node, masker, repository, held, delivered) for node in shown]
        if sum(len(" | ".join(row).encode()) + 4 for row in rows) < _TABLE_BYTES:
            break
        most = most * 3 // 4
    heads = ("Step", "Outcome", "Time", "Tokens", "Changes", "Request")
    rules = (":--", ":--", "--:", "--:", ":--", ":--")
    used = [at for at in range(len(heads)) if at < 2 or any(row[at] for row in rows)]
    lines = [f"| {' | '.join(row[at] for at in used)} |" for row in (heads, rules, *rows)]
    if more := len(passes) - len(shown):
        lines.append(f"\n… and {more:,} more. {_code(f'baton status {run.id} --json')} has all.")
    return "\n".join(lines)


def _row(
    run: Run,
    node: Node,
    masker: Masker,
    repository: Repository | None,
    held: set[str],
    delivered: Node | None,
) -> tuple[str, ...]:
    status = "succeeded" if node is delivered else standing(node, held)
    outcome = f"{_ICONS[status]} {status}"
    if node.failure and node.failure["code"] != status:
        outcome += f": {_said(node.failure['code'], masker)}"
    elif answer := node.answer:
        by = f" by {answer['by']}" if answer["by"] else ""
        note = f": {answer['note']}" if answer["note"] else ""
        outcome += ", " + _said(f"answered {answer['choice']}{by}{note}", masker)
    if node.unenforced:
        outcome += f", without {_said(', '.join(node.unenforced), masker)}"
    changes = changes_of(run, node) or {}
    span = short_range(changes)
    if ".." in span:
        span = _code(span)
        if repository and changes["branch"] not in (run.root.unpushed or {}):
            span = _link(span, repository.range_url(changes["from"], changes["to"]))
    url = masker.text(node.pr_url or "")
    return (
        _name(node.path, node.number),
        outcome,
        time_taken(node),
        f"{node.spent:,}" if node.spent else "",
        span,
        _link(inline(f"#{url.rpartition('/')[2][:12]}"), url) if url else "",
    )


def _within(limit: int, parts: Iterable[str], total: int, noun: str) -> Iterator[str]:
    for shown, part in enumerate(parts):
        limit -= len(part.encode()) + 2
        if limit < 0 or shown == MOST_OF_A_KIND:
            yield f"\n… and {count(total - shown, f'more {noun}')}."
            return
        yield part


def _name(path: str, number: int) -> str:
    return inline(label(clipped(path, 200), number))


def _said(text: str, masker: Masker) -> str:
    return inline(clipped(masker.text(text), 400))


def _quoted(text: str, masker: Masker) -> str:
    return block(clipped(masker.text(text), 1000))


def _code(text: str) -> str:
    """A code span, which can be copied as it stands. What is not plainly safe in one is text."""
    return f"`{text}`" if re.fullmatch(r"[\w ./:=&'\[\]-]+", text) else inline(text)


def _link(markdown: str, url: str) -> str:
    if not re.match("https?://", url):
        return markdown
    return f"[{markdown}]({quote_url(url, safe=':/%?=#', errors='replace')})"
