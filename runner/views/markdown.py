"""Renders a run as Markdown: the job summary, the status comment and a pull request's body.

The summary and the comment are the same page: the result, then the steps, which a comment folds.
Each section has its own size limit, and together they fit the smallest of the forges' limits. The
gates' questions get the space that is left.
"""

from collections.abc import Iterator, Sequence
from shlex import quote

from providers.job import Job
from providers.markdown import inline
from providers.markers import STEPS_TITLE
from providers.registry import PROVIDERS
from providers.repository import HostedRepository
from runner.engine.delivery import ancestors, delivered_ancestor, undelivered_steps
from runner.engine.node import Node
from runner.engine.refusals import refused_gates
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import parked_step, posted_url, run_status, still_held, summarise
from runner.engine.teardown import left_in_finally, pending_status, stopped_in_finally
from runner.language.definition import FINALLY
from runner.language.values import to_text
from runner.secrets.masker import Masker
from runner.views.finally_text import retry_command, stopped_text
from runner.views.markdown_failures import failures_markdown
from runner.views.markdown_followed import ended_waits
from runner.views.markdown_gates import GATE_BYTES, gates_markdown, takes_comments
from runner.views.markdown_parts import (
    code,
    link,
    list_section,
    masked,
    masked_block,
    sentence,
    size,
    step_name,
)
from runner.views.markdown_results import deliveries, is_said_on_thread, results_markdown
from runner.views.markdown_table import ICONS, answer_text, row_counts, step_table
from runner.views.mermaid import mermaid
from runner.views.next_steps import merge_command
from runner.views.parked import awaited, period
from runner.views.phrases import (
    clipped,
    headline,
    held_by_reason,
    holds_in_role,
    left_at_limit,
    limit_text,
    name_list,
    undelivered_text,
    using,
)
from runner.views.priority import causes, passes_inside
from runner.views.scores import needs_a_look, score_text, spent_on

MAX_CONTINUED = 16  # comments that a run adds for its questions
_MIN_BODY_BYTES = min(provider.body_bytes for provider in PROVIDERS.values())
_MARKER_BYTES = 1000
_TABLE_BYTES, _PR_TABLE_BYTES, _MIN_TABLE_BYTES = 20_000, 18_000, 4000
_GRAPH_BYTES, _PATHS_BYTES = 10_000, 1500


def summary_markdown(
    run: Run,
    masker: Masker,
    job: Job,
    *,
    driver_at_work: bool = False,
    limit: int = _MIN_BODY_BYTES,
) -> str:
    """Render the job summary in at most `limit` bytes."""
    return _render_page(run, masker, job, driver_at_work, limit, 0)[0]


def status_comments(run: Run, masker: Masker, job: Job, *, driver_at_work: bool) -> list[str]:
    """Render the status comment, then further comments for questions that do not fit in it."""
    return _render_page(run, masker, job, driver_at_work, job.provider.body_bytes, MAX_CONTINUED)


def has_only_posts(run: Run) -> bool:
    """Whether the run has succeeded, and its posts on its thread say all that there is to say."""
    root, passes = run.root, list(passes_inside(run.root))
    if root.status is not Status.SUCCEEDED or root.unpushed or root.kept or causes(run):
        return False
    if stopped_in_finally(run) or root.tip not in (None, run.base["commit"]):
        return False
    has_news = any(
        node.answer or node.denied or node.ignored_files or node.limit for node in passes
    )
    return not has_news and is_said_on_thread(run, passes)


def pull_request_body(run: Run, node: Node, masker: Masker, repository: HostedRepository) -> str:
    """Render the steps that produced a delivered node's branch."""
    passes = [node, *(each for each in passes_inside(node) if each.attempts or each.answer)]
    spent = inline(using(node.spent, node.estimate))
    made = f"Made by Baton in run {code(run.id)} of {inline(run.definitions.name)}{spent}."
    table = step_table(run, passes, masker, repository, _PR_TABLE_BYTES, delivered=node)
    contributing = _contributing_passes(run, node)
    ignored = _ignored_files(contributing, masker)
    details = _folded(f"{STEPS_TITLE}{row_counts(run, passes, node)}", [made, table])
    around = (each for one in contributing for each in one.lineage())  # with a shared limit
    ended = _ended_turns(list(dict.fromkeys(around)))
    return "\n\n".join((*ended, *ignored, *_denied(passes, masker), details)) + "\n"


def _contributing_passes(run: Run, node: Node) -> list[Node]:
    """Return the passes whose work is on the node's branch, and not in its base pull request."""
    branch_node = node.branch_node or node
    below = delivered_ancestor(run, branch_node)
    elsewhere = {below, *ancestors(run, below)} if below else set()
    owners = [branch_node, *(each for each in ancestors(run, branch_node) if each not in elsewhere)]
    return list(dict.fromkeys(each for one in owners for each in (one, *passes_inside(one))))


def reply_markdown(author: str, reason: str, masker: Masker, job: Job) -> str:
    """Render the reply to a `/baton` comment that was not applied."""
    log = f" See {link('the log', job.url)} of its job." if job.url else ""
    why = sentence(clipped(masker.text(reason), 2000))
    return f"**The {code('/baton')} comment by {inline(author)} was not applied.** {why}{log}\n"


def help_markdown(text: str) -> str:
    """Render the reply to `/baton help`: a sentence, and then one on each line for a list."""
    first, *rest = map(sentence, text.splitlines())
    return "\n".join((first, "", *(f"- {line}" for line in rest), ""))


def _render_page(
    run: Run, masker: Masker, job: Job, driver_at_work: bool, limit: int, max_continued: int
) -> list[str]:
    status = run_status(run, driver_at_work=driver_at_work)
    root, refused = run.root, any(map(_is_refused, run.root.descendants()))
    spent = using(root.spent, root.estimate)
    name, pending = run.definitions.name, pending_status(run)
    title = headline(run.id, name, status, root.end, spent, refused=refused, pending=pending)
    passes = list(passes_inside(run.root))
    if run.waits:  # its loop may go round for weeks
        passes = [node for node in passes if node.is_current or node.skip not in ("if", "needs")]
    steps = row_counts(run, passes)
    icon = ICONS["refused" if refused and status == "succeeded" else status]
    if pending:
        icon = "🧹"
    elif status == "waiting" and run.parked and not run.gates:
        icon = "💤"
    heading = f"### {icon} {inline(clipped(title.removesuffix('.'), 500))}"
    results = results_markdown(run, passes, masker, job)
    failures = list(failures_markdown(run, masker, job))
    outputs = []
    if run.root.outputs:
        outputs = ["#### Outputs", masked_block(to_text(masker.json(run.root.outputs)), masker)]
    if not (deliveries(run) or any(map(posted_url, passes))):
        results, outputs = [*results, *outputs], []
    rest = [
        *_parked(run, masker, job),
        *((*results, *failures) if status == "succeeded" else (*failures, *results)),
        *list_section("🏁 No longer followed", ended_waits(run, job), "thread"),
        *_teardown(run, job),
        *_undelivered(run),
        *_own_branch(run, job),
        *_written(passes, masker),
        *_refusals(run, passes, masker, job),
        *_holds(run, masker, job),
        *_unpushed(run, masker),
        *_kept(run, masker),
        *_scores(passes, masker),
        *_ended_turns(passes),
        *_ignored_files(passes, masker),
        *_denied(passes, masker),
    ]
    graph = f"```mermaid\n{mermaid(run.definitions, run, _GRAPH_BYTES)}\n```"
    log = link("This job's log", job.url) if job.url else ""
    left = limit - _MARKER_BYTES - size(heading, *rest, _folded(steps, [graph, *outputs]), log)
    room = left - GATE_BYTES - _MIN_TABLE_BYTES
    gates = gates_markdown(run, masker, job, room, max_continued)
    room = max(_MIN_TABLE_BYTES, min(_TABLE_BYTES, left - size(*gates.parts)))
    table = step_table(run, passes, masker, job.repository, room)
    details = _folded(f"Steps: {steps}", [table, graph, *outputs], is_open=not max_continued)
    page = "\n\n".join(filter(None, (heading, *gates.parts, *rest, details, log))) + "\n"
    return [page, *gates.continued]


def _folded(summary: str, parts: Sequence[str], *, is_open: bool = False) -> str:
    """`summary` is HTML."""
    opening = f"<details{' open' * is_open}><summary>{summary}</summary>"
    return "\n\n".join((opening, *parts, "</details>"))


def _note(text: str, masker: Masker) -> str:
    return sentence(clipped(masker.text(text), 1000))


def _is_refused(node: Node) -> bool:
    return node.skip == "refused"


def _parked(run: Run, masker: Masker, job: Job) -> list[str]:
    def item(node: Node) -> str:
        parked, place = parked_step(node), ""
        if (thread := parked["thread"]) and thread["kind"] == "pr":
            place = f" on {job.provider.request_sign}{thread['number']}"
        note = parked["note"] and _note(parked["note"], masker)
        line = (
            f"{step_name(node.path, node.number)} waits {awaited(parked)}{place}. {period(parked)}"
        )
        return f"{line}\n  - ⚠️ {note}" if note else line

    items = [item(node) for node in sorted(run.parked, key=lambda node: node.order)]
    stop = [f"To stop the run, comment {code('/baton cancel')}."] * takes_comments(run, job)
    return [*list_section("💤 Waiting", items, "step"), *stop] if items else []


def _teardown(run: Run, job: Job) -> list[str]:
    if pending_status(run):
        left = [step_name(node.path, node.number) for node in left_in_finally(run)]
        return list_section("🧹 Left to run", left, "step")
    if not (stopped := [node.path for node in stopped_in_finally(run)]):
        return []
    ways = [f"comment {code(f'/baton retry {run.id} {FINALLY}')}"] * takes_comments(run, job)
    ways.append(f"run {code(retry_command(run.id))} in a clone")
    again = f"To repeat only the teardown, {', or '.join(ways)}."
    return ["#### 🧹 In finally", inline(stopped_text(stopped)), again]


def _undelivered(run: Run) -> list[str]:
    paths = [node.path for node in undelivered_steps(run)]
    return ["#### 📦 Not delivered", sentence(undelivered_text(paths))] if paths else []


def _written(passes: Sequence[Node], masker: Masker) -> list[str]:
    writers = (node for node in passes if node.written)
    items = [f"{step_name(n.path, n.number)}: {_paths(n.written, masker)}" for n in writers]
    return list_section("✏️ Changed in the checkout", items, "step")


def _own_branch(run: Run, job: Job) -> list[str]:
    """Say how to merge the branch of a file's `workspace: new`, once origin has it."""
    root = run.root
    if not (root.tip and root.tip == root.pushed and (command := merge_command(summarise(run)))):
        return []
    name, base = code(run.branch(root)), run.base["commit"]
    if job.repository and base:
        name = link(name, job.repository.range_url(base, root.tip))
    return [f"🌿 The run's work is on the branch {name}. To merge it, run {code(command)}."]


def _refusals(run: Run, passes: Sequence[Node], masker: Masker, job: Job) -> Iterator[str]:
    gates = [node for node in passes if _is_refused(node) and node.answer and node.is_current]
    yield from list_section("⛔ Refused", [_refusal(gate, masker) for gate in gates], "refusal")
    if refused := refused_gates(run):
        again = f"retry {run.id} {quote(refused[0].path)}"
        ways = [f"comment {code(f'/baton {again}')}"] if takes_comments(run, job) else []
        ways.append(f"run {code(f'baton {again}')} in a clone")
        yield f"To ask again and keep the work, {', or '.join(ways)}."


def _refusal(gate: Node, masker: Masker) -> str:
    line = f"{step_name(gate.path, gate.number)}: {answer_text(gate, masker)}"
    *_, outermost = filter(_is_refused, gate.lineage())
    if outermost is gate:
        return line
    whole = step_name(outermost.path, outermost.number)
    return f"{line}\n  - That refuses all of {whole}, which delivers nothing."


def _scores(passes: Sequence[Node], masker: Masker) -> list[str]:
    found = [(node, score) for node in passes for score in node.scores]
    items = []
    for node, score in sorted(found, key=lambda each: not needs_a_look(each[1])):
        why = f". {masked(score['reason'], masker)}" if score.get("reason") else ""
        items.append(f"{step_name(*node.key)}: {masked(score_text(score), masker)}{why}")
    spent = spent_on(score for _, score in found)
    total = [inline(f"Judging took {spent}, which the run's figures leave out.")] * bool(spent)
    return [*list_section("🏷️ Scores", items, "score"), *total]


def _ended_turns(passes: Sequence[Node]) -> list[str]:
    """List the steps that `on_limit` stopped, unless a later pass has gone on from there."""
    ended = ((node, node.limit) for node in passes if node.is_current and not node.failure)
    items = [
        f"{step_name(node.path, node.number)} {_limit(node, limit)}"
        for node, limit in ended
        if limit
    ]
    return list_section("⏱️ Work that may be unfinished", items, "step")


def _limit(node: Node, limit: str) -> str:
    skipped = left_at_limit(node)
    return inline(limit_text(limit, skipped)) if skipped else limit_text(limit)


def _ignored_files(passes: Sequence[Node], masker: Masker) -> list[str]:
    writers = (node for node in passes if node.ignored_files)
    items = [f"{step_name(n.path, n.number)}: {_paths(n.ignored_files, masker)}" for n in writers]
    if not items:
        return []
    _, listed = list_section("", items, "step")
    about = "They are not committed, though later steps may have used them."
    return [_folded("⚠️ Ignored files that the agent wrote", [about, listed])]


def _paths(paths: Sequence[str], masker: Masker) -> str:
    shown: list[str] = []
    for path in paths:
        name = code(clipped(masker.text(path), 200))
        if shown and size(*shown, name) > _PATHS_BYTES:
            return f"{', '.join(shown)} and {len(paths) - len(shown)} more"
        shown.append(name)
    return ", ".join(shown)


def _denied(passes: Sequence[Node], masker: Masker) -> list[str]:
    calls = ((step_name(node.path, node.number), call) for node in passes for call in node.denied)
    items = [f"{name}: {masked(call, masker)}" for name, call in calls]
    return list_section("🔒 Calls that the agent was denied", items, "call")


def _holds(run: Run, masker: Masker, job: Job) -> list[str]:
    items = []
    for (missing, why), steps in held_by_reason(holds_in_role(still_held(run), job.role)).items():
        lacks = f"missing {masked(missing, masker)}. " if missing else ""
        items.append(f"{inline(name_list(steps, 'step'))}: {lacks}{masked(why, masker)}")
    return list_section("⏸️ Held for another job", items, "reason")


def _kept(run: Run, masker: Masker) -> list[str]:
    kept = (run.root.kept or {}).items()
    items = [f"{masked(ref, masker)}: {_note(note, masker)}" for ref, note in kept]
    return list_section("📦 Work that is on no branch", items, "ref")


def _unpushed(run: Run, masker: Masker) -> list[str]:
    groups: dict[str, list[str]] = {}
    for branch, reason in (run.root.unpushed or {}).items():
        groups.setdefault(reason, []).append(branch)
    items = [
        f"{inline(name_list(b, 'branch'))}: {masked(why, masker)}" for why, b in groups.items()
    ]
    return list_section("⚠️ Not on origin yet", items, "reason")
