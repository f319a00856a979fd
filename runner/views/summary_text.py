"""The text summary of a run: its steps and branches, failures, waits and the next commands."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from runner.engine.events import GateAnswer
from runner.engine.spending import Cost
from runner.engine.summary import RunSummary, StepSummary
from runner.fs.file_info import format_paths
from runner.language.values import to_text
from runner.views import phrases
from runner.views.cost import in_a_cell
from runner.views.finally_text import stopped_text
from runner.views.next_steps import NextCommand, is_delivered, next_commands
from runner.views.parked import awaited_where, period
from runner.views.phrases import clipped, count, delivery_text, limit_text, name_list, short_range
from runner.views.priority import rank, status_text, tally, top_ranked
from runner.views.progress import REFUSED_INSIDE, step_label
from runner.views.question import reveal_hidden
from runner.views.scores import needs_a_look, score_text, spent_on
from runner.views.table import table, text_width

WIDTH = 80
MAX_ROWS = 40
MAX_REMARKS = 10
_MAX_MESSAGE = 4000
_NEVER_PUSHED = "A run with --dirty has your uncommitted edits, so it is never pushed."
_HEADERS = ("STEP", "STATUS", "TOKENS", "COST", "BRANCH", "RANGE", "DELIVERY")

Remark = tuple[str, str]  # a heading, and any text to go under it


def summary_text(run: RunSummary, *, handed_on: bool = False, has_origin: bool = True) -> str:
    """Render a masked summary. `handed_on` means that a later job continues the run."""
    refused = any(step["skip"] == "refused" for step in run["steps"])
    spent = phrases.using(run["tokens"], _cost(run))
    title = phrases.headline(
        *(run["run"], run["workflow"], run["status"], run["end"], spent),
        refused=refused,
        pending=run["pending_outcome"],
    )
    parts = [wrap_text(title, ""), *_tables(run), _scores(run)]
    if run["outputs"]:
        parts.append([f"Outputs: {clipped(to_text(run['outputs']), 2000)}"])
    sections = [_posts(run), _deliveries(run), _own_branch(run), _written(run), *_refusals(run)]
    sections += (_not_repeated(run), *_problems(run), _teardown(run), *_waits(run))
    parts += (list(_remark_lines(remarks)) for remarks in sections)
    asked = [(f"{gate['step']} asks:", reveal_hidden(gate["message"])) for gate in run["gates"]]
    parts.append(list(_remark_lines(asked, whole=True)))
    if commands := next_commands(run, handed_on=handed_on, has_origin=has_origin):
        parts.append(next_lines(commands))
    if handed_on and (run["status"] == "waiting" or run["unpushed"]):
        parts.append(["A later job continues the run."])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def next_lines(commands: Sequence[NextCommand]) -> list[str]:
    return ["Next:", *(line for each in commands for line in _command(*each))]


def _tables(run: RunSummary) -> Iterator[list[str]]:
    passes: list[StepSummary] = []
    for step in run["steps"]:  # In a long loop, skipped passes would be most of the rows.
        passes += [*(each for each in step["passes"] if _state(each) != "skipped"), step]
    held = {each["step"] for each in run["held"]}

    def state(step: StepSummary) -> str:
        return step["recovery"] or _state(step)

    shown = passes
    if len(passes) > MAX_ROWS:
        shown = [step for step in passes if _is_notable(step)] or passes
        shown = top_ranked(shown, MAX_ROWS, lambda s: (rank(state(s), s["path"]), -s["pass"]))
    rows = [_row(step, state(step), held, with_cost=bool(run["cost_usd"])) for step in shown]
    lines, branches = table(_HEADERS, rows), []
    if max(map(text_width, lines)) > WIDTH:
        # Steps share branches, so list each once, beside the first step on it.
        branches, rows = _branches(rows), [(*row[:4], "", row[5], "") for row in rows]
        lines = table(_HEADERS, rows)
    if max(map(text_width, lines)) > WIDTH:  # drop the costs; the headline has their sum
        rows = [(*row[:3], "", *row[4:]) for row in rows]
        lines = table(_HEADERS, rows)
    if max(map(text_width, lines)) > WIDTH:  # drop the error codes; the causes are listed below
        lines = table(_HEADERS, [(row[0], row[1].split()[0], *row[2:]) for row in rows])
    if more := len(passes) - len(shown):
        statuses = (state(s) if s["status"] == "failed" else s["status"] for s in passes)
        lines += wrap_text(f"… and {more:,} more. In all: {tally(statuses)}.", "")
        lines.append(f"`baton status {run['run']} --json` has them all.")
    yield from (lines, branches)


def _scores(run: RunSummary) -> list[str]:
    passes = (each for step in run["steps"] for each in (*step["passes"], step))
    found = [(step_label(s["path"], s["pass"]), score) for s in passes for score in s["scores"]]
    if not found:
        return []
    shown = top_ranked(found, MAX_REMARKS, lambda each: not needs_a_look(each[1]))
    spent = spent_on(score for _, score in found)
    lines = wrap_text(f"Scores (judging took {spent}):" if spent else "Scores:", "")
    for name, score in shown:
        lines += wrap_text(f"{name}: {score_text(score)}", "  ")
        if needs_a_look(score):
            lines += wrap_text(score.get("reason", ""), "    ")
    if more := len(found) - len(shown):
        lines.append(f"  … and {more:,} more, which --json has.")
    return lines


def _cost(summary: RunSummary | StepSummary) -> Cost:
    return Cost(summary["cost_usd"], summary["cost_complete"])


def _is_notable(step: StepSummary) -> bool:
    uneventful = _state(step) in ("succeeded", "skipped", "pending") and not step["changes"]
    return not (uneventful and "[" in step["path"])


def _state(step: StepSummary) -> str:
    return "refused" if step["skip"] == "refused" else status_text(step["status"])


def _row(step: StepSummary, status: str, held: set[str], *, with_cost: bool) -> tuple[str, ...]:
    changes = step["changes"] or {}
    url, delivered = changes.get("pr_url", ""), step["delivery"]
    branch = changes.get("branch", "")
    if url and delivered and delivered["result"] in ("opened", "updated"):
        branch = delivered.get("branch", branch)  # the pull request's may not be the step's
    if step["code"] not in (None, status):
        status += (
            f" ({step['code']}{', tolerated' * step['tolerated']}{', kept' * bool(step['reused'])})"
        )
    elif step["reused"]:
        status += " (not repeated)" if "has_changed" in step["reused"] else " (kept)"
    elif step["path"] in held and not step["outcome"]:
        status = "held" if status == "pending" else f"{status} (held)"
    return (
        step_label(step["path"], step["pass"]),
        status,
        f"{step['tokens']:,}" if step["tokens"] else "",
        in_a_cell(_cost(step)) if with_cost else "",
        branch,
        short_range(changes),
        delivery_text(delivered, url) if delivered else url,
    )


def _branches(rows: Sequence[Sequence[str]]) -> list[str]:
    first: dict[str, str] = {}
    for step, _, _, _, branch, _, _ in rows:
        if branch:
            first.setdefault(branch, step)
    delivered = {branch: words for *_, branch, _, words in rows if words}
    listed = []
    for branch, step in first.items():
        listed += [(step, branch), *([("", delivered[branch])] if branch in delivered else [])]
    return table(("STEP", "BRANCH"), listed)


def _posts(run: RunSummary) -> list[Remark]:
    passes = (each for step in run["steps"] for each in (*step["passes"], step))
    return [
        (f"{step['path']} {'had posted' if step['reused'] else 'posted'}:", url)
        for step in passes
        if (url := step["posted"])
    ]


def _not_repeated(run: RunSummary) -> list[Remark]:
    return [
        (
            f"{step['path']} is `once`, and was not repeated:",
            f"Its outputs are those of run {reused['run']}. To run it with the new work, run "
            f"`baton rerun {run['run']} --repeat '{step['path']}'`.",
        )
        for step in run["steps"]
        if (reused := step["reused"]) and "has_changed" in reused
    ]


def _deliveries(run: RunSummary) -> list[Remark]:
    """Return the deliveries' notes and the agents' answers, which do not fit in the table."""
    remarks = []
    for step in run["steps"]:
        if delivered := step["delivery"]:
            answer = delivered.get("answer")
            texts = [delivered.get("note"), answer and f"The agent answered: {answer}"]
            if text := "\n".join(filter(None, texts)):
                remarks.append((f"{step['path']}: {delivery_text(delivered)}.", text))
    if run["undelivered"]:
        remarks.append(("Not delivered:", phrases.undelivered_text(run["undelivered"])))
    return remarks


def _own_branch(run: RunSummary) -> list[Remark]:
    changes = run["changes"]
    if not (changes and changes["commits"]) or is_delivered(run):
        return []
    return [("The run's work is on", f"{changes['branch']} ({short_range(changes)}).")]


def _written(run: RunSummary) -> list[Remark]:
    remarks = []
    for step in run["steps"]:
        if paths := sorted({path for each in (*step["passes"], step) for path in each["written"]}):
            remarks.append((f"{step['path']} changed the checkout:", format_paths(paths)))
    return remarks


def _teardown(run: RunSummary) -> list[Remark]:
    if run["pending_outcome"]:
        return [("Left to run:", f"{name_list(run['left_in_finally'], 'step')}.")]
    stopped = run["stopped_in_finally"]
    return [("In finally:", stopped_text(stopped))] if stopped else []


def _refusals(run: RunSummary) -> Iterator[list[Remark]]:
    refused = (step for step in run["steps"] if step["skip"] == "refused")
    yield [(f"{step['path']} was refused:", _why_refused(step["answer"])) for step in refused]
    yield [
        (f"{step['path']} was denied {count(len(calls), 'call')}:", "\n".join(calls))
        for step in run["steps"]
        if (calls := step["denied"])
    ]


def _why_refused(answer: GateAnswer | None) -> str:
    if not answer or answer["choice"] != "no":
        return f"{REFUSED_INSIDE}."
    who = f"{answer['by']} answered no" if answer["by"] else "the answer was no"
    return f"{who}. {answer['note'] or ''}"


def _problems(run: RunSummary) -> Iterator[list[Remark]]:
    failed = [step for step in run["steps"] if step["status"] == "failed"]
    # A workflow or fan-out quotes the message of its failed step, which is next. Show it once.
    own = []
    for step, inner in zip_longest(failed, failed[1:]):
        message = step["message"] or ""
        if step["driver"] or not (inner and (inner["message"] or "") in message):
            own.append(
                (f"{step['path']} failed{', which is tolerated' * step['tolerated']}:", message)
            )
    failure = run["failure"]
    if failure and not any(message in failure["message"] for _, message in own):
        own.insert(0, (f"{failure['code']}:", failure["message"]))
    yield own
    kept = {step["worktree"]: step["path"] for step in run["steps"] if step["worktree"]}
    kept |= {run["worktree"]: "the run"} if run["worktree"] else {}
    yield [(f"The worktree of {path} is kept at", str(folder)) for folder, path in kept.items()]
    cut = [step["path"] for step in run["steps"] if step["skip"] == "cut"]
    yield [
        (
            f"{step['path']} {limit_text(limit, _left_at_limit(cut, step['path']))}:",
            "its work is kept, and may be unfinished.",
        )
        for step in run["steps"]
        if (limit := step["limit"]) and step["status"] != "failed"
    ]
    gaps = [step for step in run["steps"] if step["unenforced"]]
    yield [(f"{step['path']} ran without:", ", ".join(step["unenforced"])) for step in gaps]
    yield [
        (f"{step['path']} wrote ignored files, which are not committed:", ", ".join(paths))
        for step in run["steps"]
        if (paths := list(dict.fromkeys(_ignored_files(step))))
    ]


def _left_at_limit(cut: Sequence[str], scope: str) -> list[str]:
    return [path for path in cut if path.startswith(f"{scope}.")]


def _ignored_files(step: StepSummary) -> Iterator[str]:
    """Yield the ignored files of every pass, since earlier ones are still in the worktree."""
    for each in (*step["passes"], step):
        yield from each["ignored_files"]


def _waits(run: RunSummary) -> Iterator[list[Remark]]:
    yield [
        (
            f"{step_label(each['step'], each['pass'])} waits {awaited_where(each)}.",
            f"{period(each)}\n{each['note'] or ''}",
        )
        for each in run["parked"]
    ]
    yield [
        (
            f"{name_list(steps, 'step')} {'are' if steps[1:] else 'is'} held"
            + (f", missing {missing}." if missing else "."),
            reason,
        )
        for (missing, reason), steps in phrases.held_by_reason(run["held"]).items()
    ]
    by_reason: dict[str, list[str]] = {}
    for unpushed in run["unpushed"]:
        reason = _NEVER_PUSHED if run["dirty"] else unpushed["reason"]
        by_reason.setdefault(reason, []).append(unpushed["branch"])
    yield [
        (f"Not on origin: {count(len(names), 'branch') if names[1:] else names[0]}.", reason)
        for reason, names in by_reason.items()
    ]
    yield [(f"Work on no branch is kept as {each['ref']}", each["note"]) for each in run["kept"]]


def _remark_lines(remarks: Sequence[Remark], *, whole: bool = False) -> Iterator[str]:
    for heading, text in remarks[:MAX_REMARKS]:
        text = text.strip() if whole else clipped(text.strip(), _MAX_MESSAGE)
        if "\n" not in text and text_width(line := f"{heading} {text}") <= WIDTH:
            yield line
        else:
            yield from wrap_text(heading, "")
            yield from wrap_text(text, "  ")
    if len(remarks) > MAX_REMARKS:
        yield f"… and {len(remarks) - MAX_REMARKS:,} more like these."


def _command(command: str, remarks: Sequence[str]) -> Iterator[str]:
    if len(remarks) == 1 and text_width(line := f"  {command}  # {remarks[0]}") <= WIDTH:
        yield line
    else:
        yield from (line for remark in remarks for line in wrap_text(remark, "  # "))
        yield f"  {command}"


def wrap_text(text: str, indent: str) -> list[str]:
    """Wrap text to WIDTH. Paths, links and `commands` stay whole, so that they can be copied."""
    glued = re.sub(r"`[^`\n]*`", lambda span: span[0].replace(" ", "\0"), text.replace("\0", ""))
    width = WIDTH - len(indent)
    return [
        (indent + piece.replace("\0", " ")).rstrip()
        for line in glued.splitlines()
        for piece in wrap(line, width, break_long_words=False, break_on_hyphens=False) or [""]
    ]
