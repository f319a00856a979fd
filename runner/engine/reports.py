"""Recording what a driver reports."""

import json

from typing_extensions import TypedDict

from runner.engine import draining, limits, rebuilds, transitions
from runner.engine.actions import HANDLERS
from runner.engine.advance import settle
from runner.engine.branches import COMMIT
from runner.engine.delivery import record_delivery
from runner.engine.events import Attempt, NodeChanges
from runner.engine.leasing import put_back, take_back
from runner.engine.lineage import copy_used_by, runs_in_worktree
from runner.engine.messages import Changes, Failure, Usage
from runner.engine.nested_steps import prompts
from runner.engine.node import Node
from runner.engine.requests import Report, StepResult, identity_of
from runner.engine.run import Run, is_built_in
from runner.engine.scope import log_tail
from runner.engine.states import WENT_WELL, Status
from runner.errors import BatonError, Code
from runner.language.types import mismatch

MAX_OUTPUT_BYTES = 16 * 2**20
MAX_TOKENS = 10**15
MAX_DENIED = 100
MAX_IGNORED_FILES = 100


class Receipt(TypedDict):
    run: str
    step: str
    revision: int
    cleanup: bool
    unenforced: list[str]


def report(run: Run, result: Report) -> Receipt:
    node, attempt = _match(run, result)
    if not (attempt.get("delivery") or "rebuild" in attempt):
        _check_changes(run, node, result)
    usage = result.get("usage", {})
    if not all(
        0 <= each <= MAX_TOKENS for each in (usage.get("cost_usd", 0), usage.get("cache_reads", 0))
    ):
        raise BatonError(Code.INVALID_REPORT, f"`usage` takes numbers from 0 to {MAX_TOKENS:,}.")
    was_open = attempt["state"] == "open"
    if (tokens := result.get("tokens")) is not None:
        if not 0 <= tokens <= MAX_TOKENS:
            raise BatonError(Code.INVALID_REPORT, f"`tokens` must be from 0 to {MAX_TOKENS:,}.")
        attempt = attempt.copy()
        attempt["tokens"] = tokens
    transitions.close_attempt(run, node, attempt, reported=True)
    _record(run, node, attempt, result, was_open=was_open)
    if was_open and result["outcome"] == "released":
        lost = result.get("lost")
        if not lost or rebuilds.note_lost(run, node, attempt, lost):
            put_back(run, node, began=result.get("began", not lost) and not node.uncommitted)
    elif was_open and "rebuild" in attempt:
        if rebuilds.record_rebuild(run, node, run.nodes[attempt["rebuild"]], result):
            put_back(run, node, began=False)
    elif was_open and (cause := _failure(run, node, result)):
        transitions.fail(run, node, cause)
    elif was_open:
        transitions.succeed(run, node)
    else:
        draining.go_on(run, node)
    _count_against_budgets(run, node)
    return Receipt(
        run=run.id,
        step=node.path,
        revision=run.revision + 1,
        cleanup="rebuild" in attempt or _is_done_with_copy(run, node),
        unenforced=list(node.unenforced),
    )


def stop_waiting(run: Run) -> None:
    """No built-in driver is at work, so the reports of its cancelled attempts will never come."""
    for name, node in list(run.draining.items()):
        (attempt,) = (each.copy() for each in node.attempts if each["id"] == name)
        attempt["state"] = "reported"
        run.update_attempt(node, attempt)
        draining.go_on(run, node)
    settle(run)


def count_tokens(run: Run, attempt_id: str, tokens: int) -> None:
    """Note what an attempt under way has used so far, and stop it if that spends a budget."""
    node = run.leased.get(attempt_id)
    if node and tokens > node.attempts[-1].get("tokens", 0):
        attempt = node.attempts[-1].copy()
        attempt["tokens"] = min(tokens, MAX_TOKENS)
        run.update_attempt(node, attempt)
        _count_against_budgets(run, node)


def _count_against_budgets(run: Run, node: Node) -> None:
    limits.enforce_budgets(run, node)
    if run.budget_shares:
        for each in list(run.leased.values()):
            if (
                prompts((each.rebuilding or each).step)
                and each.status is Status.LEASED
                and limits.share_is_spent(run, each)
            ):
                take_back(run, each)
    settle(run)


def _match(run: Run, result: Report) -> tuple[Node, Attempt]:
    name = result["attempt"]
    node = run.attempts.get(name)
    if node is None:
        raise BatonError(Code.WRONG_ATTEMPT, f'Run {run.id} gave out no attempt "{name}".')
    attempt = next(each for each in node.attempts if each["id"] == name)
    if attempt["state"] == "reported":
        raise BatonError(Code.REPEATED_REPORT, f"Attempt {name} has already been reported.")
    if attempt["driver"] != identity_of(result["driver"]):
        holder = json.dumps(attempt["driver"], ensure_ascii=False)
        raise BatonError(Code.WRONG_DRIVER, f"Attempt {name} was leased to {holder}.")
    if attempt["revision"] != result["revision"]:
        message = f"Attempt {name} has revision {attempt['revision']}; send the lease's own."
        raise BatonError(Code.STALE_REVISION, message)
    if attempt["state"] == "cancelled" and result["outcome"] != "released":
        why = f" {node.failure['message']}" if node.failure else ""
        message = f'The lease on "{node.path}" was taken back.{why} Only `released` is accepted.'
        raise BatonError(Code.LEASE_CANCELLED, message)
    return node, attempt


def _check_changes(run: Run, node: Node, result: StepResult) -> None:
    changes, problem = result.get("changes"), None
    if not (node.writes and node.copy):
        problem = "is read-only, so it reports no `changes`" if changes else None
    elif not changes:
        succeeded = result["outcome"] == "success"
        problem = "writes, so its success needs `changes`" if succeeded else None
    elif changes["branch"] != run.branch(node.copy):
        problem = f"works on branch {run.branch(node.copy)}, not {changes['branch']}"
    elif changes["base"] != run.base["commit"]:
        problem = f"has the base {run.base['commit']}, not {changes['base']}"
    elif not all(map(COMMIT.fullmatch, (changes["from"], changes["to"], *changes["commits"]))):
        problem = "must name commits by their ids in `from`, `to` and `commits`"
    if problem:
        raise BatonError(Code.INVALID_REPORT, f'Step "{node.path}" {problem}.')


def _record(run: Run, node: Node, attempt: Attempt, result: StepResult, *, was_open: bool) -> None:
    changes = result.get("changes")
    if attempt.get("delivery"):
        record_delivery(run, node, result)
        return
    if usage := result.get("usage"):
        run.update(node, usage=_added(node.usage or {}, usage))
    if "rebuild" in attempt:
        return
    # A cancelled attempt's report must not undo what a later attempt has done since.
    if attempt["id"] == node.attempts[-1]["id"]:
        run.update(node, **_kept(node, result, with_results=was_open))
        if changes:
            _record_changes(run, node, attempt, changes)
        if was_open:
            _record_uncommitted(run, node, result)
    if changes and changes["commits"] and node.copy and node.copy.tip != changes["to"]:
        run.update(node, strays=[*node.strays, changes["to"]])


def _record_uncommitted(run: Run, node: Node, result: StepResult) -> None:
    if (work := result.get("uncommitted")) and node.writes:
        if not COMMIT.fullmatch(work["from"]):
            raise BatonError(Code.INVALID_REPORT, "`uncommitted` must name a commit by its id.")
        outputs = None if _output_problem(node, result.get("outputs")) else result.get("outputs")
        run.update(node, uncommitted=work, outputs=outputs)
    elif node.uncommitted and (result["outcome"] != "released" or result.get("began")):
        run.update(node, uncommitted=None, outputs=None)


def _added(earlier: Usage, usage: Usage) -> Usage:
    """Every attempt was paid for."""
    total = earlier | usage
    if "cost_usd" in earlier and "cost_usd" in usage:
        total["cost_usd"] = round(earlier["cost_usd"] + usage["cost_usd"], 10)
    if "cache_reads" in earlier and "cache_reads" in usage:
        total["cache_reads"] = earlier["cache_reads"] + usage["cache_reads"]
    return total


def _kept(node: Node, result: StepResult, *, with_results: bool) -> NodeChanges:
    facts = NodeChanges()
    if session := result.get("session"):
        facts["session"] = session
    if denied := result.get("denied"):
        facts["denied"] = [*node.denied, *denied][:MAX_DENIED]
    if ignored := result.get("ignored_files"):
        distinct = dict.fromkeys((*node.ignored_files, *ignored))
        facts["ignored_files"] = list(distinct)[:MAX_IGNORED_FILES]
    if worktree := result.get("worktree"):
        facts["worktree"] = worktree
    # Later steps wait for a built-in driver's last word, so they can read a stopped step's log.
    log = result.get("log") if node.is_log_read else None  # the history goes into the run ref
    if log and (with_results or is_built_in(node.attempts[-1]["driver"])):
        facts["log"] = log_tail(log)
    if not with_results:
        return facts
    if gaps := result.get("unenforced"):
        facts["unenforced"] = list(dict.fromkeys((*node.unenforced, *gaps)))
    if masked := result.get("masked"):
        facts["masked"] = masked
    if artifacts := result.get("artifacts"):
        facts["artifacts"] = artifacts
    if assets := result.get("assets"):
        facts["assets"] = assets
    return facts


def _record_changes(run: Run, node: Node, attempt: Attempt, changes: Changes) -> None:
    changes = changes.copy()
    changes.pop("pr_url", None)
    if node.changes and node.changes["to"] == changes["from"]:
        # An interrupted attempt's edits belong to this pass too.
        changes["from"] = node.changes["from"]
        changes["commits"] = node.changes["commits"] + changes["commits"]
    run.update(node, changes=changes)
    copy = node.copy
    # What a cancelled step left half done must not join work that is already passed on.
    if copy and copy.occupant == attempt["id"] and copy.status not in WENT_WELL:
        run.update(copy, tip=changes["to"], first_from=copy.first_from or changes["from"])
        run.schedule.results.pop(copy.parent, None)


def _failure(run: Run, node: Node, result: StepResult) -> Failure | None:
    """Why the step fails, if it does. Keeps its outputs where they are sound."""
    if node.status is Status.DELIVERING:
        default = transitions.failure(Code.DELIVERY_FAILED, "The driver could not deliver it.")
        return (result.get("failure") or default) if result["outcome"] == "failed" else None
    outputs = result.get("outputs")
    problem = _output_problem(node, outputs)
    if outputs is not None and not problem:
        run.update(node, outputs=outputs)
    if result["outcome"] == "failed":
        code = HANDLERS[node.step.action.kind].failure_code
        return result.get("failure") or transitions.failure(code, "The driver gave no cause.")
    if problem:
        return transitions.failure(Code.INVALID_OUTPUT, problem)
    counts_tokens = prompts(node.step) and not node.step.is_interactive
    if counts_tokens and limits.tokens_left(run, node) is not None:
        if result.get("tokens") is None:
            message = "It has a budget, but its tool gave no token count."
            return transitions.failure(Code.BUDGET_UNMEASURED, message)
        if overspent := limits.overspent(run, node):
            return transitions.failure(Code.BUDGET_EXCEEDED, overspent)
    return None


def _output_problem(node: Node, outputs: object) -> str | None:
    if outputs is not None:
        text = json.dumps(outputs, ensure_ascii=False, separators=(",", ":"), default=str)
        if len(text.encode()) > MAX_OUTPUT_BYTES:
            return "Its outputs are over the limit of 16 MiB. Pass large files as `artifacts`."
    if node.step.output is not None and (problem := mismatch(node.step.output, outputs)):
        return f"Its outputs do not fit `output`: {problem}"
    return None


def _is_done_with_copy(run: Run, node: Node) -> bool:
    copy = node.copy if node.status is Status.DELIVERING else copy_used_by(node)
    if copy:
        return copy.status in WENT_WELL
    return node.status is Status.SUCCEEDED and runs_in_worktree(run, node)
