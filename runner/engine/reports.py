"""Validate a driver's report on an attempt, record it, and finish or requeue the step."""

import json

from typing_extensions import TypedDict

from runner.engine import end_turn, limits, quota, rebuilds, sessions, transitions
from runner.engine.actions import HANDLERS
from runner.engine.advance import advance, finish_draining
from runner.engine.delivery import record_delivery
from runner.engine.events import Attempt, NodeChanges
from runner.engine.leasing import requeue, revoke
from runner.engine.lineage import runs_in_worktree, used_branch_node
from runner.engine.messages import Changes, Failure, Report, StepResult, Usage, identity_of
from runner.engine.node import Node
from runner.engine.requirements import is_prompt
from runner.engine.run import COMMIT, Run, is_built_in
from runner.engine.scope import log_tail
from runner.engine.spending import MAX_AMOUNT, is_in_range, with_attempt
from runner.engine.states import WORK_DONE, Status
from runner.engine.waits import check_watched, record_wait
from runner.errors import BatonError, Code
from runner.language.types import mismatch

MAX_OUTPUT_BYTES = 16 * 2**20
MAX_DENIED = 100
MAX_IGNORED_FILES = 100
MAX_WRITTEN = 100


class Receipt(TypedDict):
    run: str
    step: str
    revision: int
    cleanup: bool
    unenforced: list[str]


def report(run: Run, result: Report) -> Receipt:
    node, attempt = _find_attempt(run, result)
    if not (attempt.get("delivery") or "rebuild" in attempt):
        _check_changes(run, node, result)
    end_turn.check_report(node, result)
    if "watched" in result:
        check_watched(node, result["watched"])
    if cause := result.get("failure"):
        quota.check_failure(cause)
    _check_usage(result.get("usage"))
    if (session := result.get("session")) and not session["tool"]:
        session["tool"] = attempt.get("tool", "")
    was_open = attempt["state"] == "open"
    if not 0 <= (result.get("tokens") or 0) <= MAX_AMOUNT:
        raise BatonError(Code.INVALID_REPORT, f"`tokens` must be from 0 to {MAX_AMOUNT:,}.")
    attempt = _record_spending(run, node, attempt, result.get("tokens"), result.get("usage"))
    transitions.close_attempt(run, node, attempt, reported=True)
    _record(run, node, attempt, result, was_open=was_open)
    if was_open:
        _go_on(run, node, attempt, result)
    else:
        finish_draining(run, node)
    _count_against_budgets(run, node)
    return Receipt(
        run=run.id,
        step=node.path,
        revision=run.revision + 1,
        cleanup="rebuild" in attempt or _can_remove_worktree(run, node),
        unenforced=list(node.unenforced),
    )


def _go_on(run: Run, node: Node, attempt: Attempt, result: StepResult) -> None:
    """Park, requeue, fail or finish a step whose open attempt has been reported."""
    if "watched" in result:
        record_wait(run, node, result)
    if node in run.parked:
        return
    if result["outcome"] == "released" or (
        node.ending and quota.is_limit(result) and "rebuild" not in attempt
    ):
        lost = result.get("lost")
        if not lost or rebuilds.record_lost(run, node, attempt, lost):
            requeue(run, node, began=result.get("began", not lost) and not node.uncommitted)
    elif quota.is_limit(result) and quota.can_go_on(run, node, attempt):
        requeue(run, node, began=False)  # even a `once` step: it goes on, and does not run again
        quota.record_limit(run, node, attempt, result)
    elif "rebuild" in attempt:
        if rebuilds.record_rebuild(run, node, run.nodes[attempt["rebuild"]], result):
            quota.forget_round(run, node)
            requeue(run, node, began=False)
    elif cause := _failure(run, node, result):
        transitions.fail(run, node, transitions.failure(cause["code"], cause["message"]))
    else:
        transitions.succeed(run, node)


def abandon_draining(run: Run) -> None:
    """Give up on cancelled attempts' final reports. Call it when no built-in driver is running."""
    for name, node in list(run.draining.items()):
        (attempt,) = (each for each in node.attempts if each["id"] == name)
        if "tool" in attempt:
            attempt = {**attempt, "abandoned": True}
        run.update_attempt(node, {**attempt, "state": "reported"})
        finish_draining(run, node)
    advance(run)


def count_tokens(run: Run, attempt_id: str, tokens: int, usage: Usage | None = None) -> None:
    """Record what an open attempt has used so far, and enforce the budgets."""
    if not (node := run.leased.get(attempt_id)):
        return
    _check_usage(usage)
    attempt = node.attempts[-1]
    has_more = tokens > attempt.get("tokens", 0)
    is_stale = 0 < tokens < attempt.get("tokens", 0)
    if has_more or (usage and usage != attempt.get("usage") and not is_stale):
        counted = min(tokens, MAX_AMOUNT) if has_more else None
        attempt = _record_spending(run, node, attempt, counted, usage)
        if error := limits.measuring_error(run, node, attempt, is_over=False):
            transitions.stop(run, node, Code.BUDGET_UNMEASURED, error)
        _count_against_budgets(run, node)


def _check_usage(usage: Usage | None) -> None:
    if usage and not is_in_range(usage):
        raise BatonError(Code.INVALID_REPORT, f"`usage` takes numbers from 0 to {MAX_AMOUNT:,}.")


def _record_spending(
    run: Run, node: Node, attempt: Attempt, tokens: int | None, usage: Usage | None
) -> Attempt:
    """Replace the attempt's amounts with any newer ones, and bring the step's sum up to date."""
    if tokens is None and not usage:
        return attempt
    before, attempt = attempt.get("usage", {}), attempt.copy()
    if tokens is not None:
        attempt["tokens"] = tokens
    if usage or tokens:
        attempt["usage"] = usage or before
    run.update_attempt(node, attempt)
    if usage and usage != before:
        run.update(node, usage=with_attempt(node.usage or {}, before, usage, node.attempts))
    return attempt


def _count_against_budgets(run: Run, node: Node) -> None:
    limits.enforce_budgets(run, node)
    if run.budget_shares:
        for each in list(run.leased.values()):
            uses_tokens = each.status is Status.LEASED and is_prompt((each.rebuilding or each).step)
            if uses_tokens and limits.share_is_spent(run, each):
                revoke(run, each)
    advance(run)


def _find_attempt(run: Run, result: Report) -> tuple[Node, Attempt]:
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
    if not (node.writes and node.branch_node):
        problem = "is read-only, so it reports no `changes`" if changes else None
    elif not changes:
        succeeded = result["outcome"] == "success"
        problem = "writes, so its success needs `changes`" if succeeded else None
    elif changes["branch"] != run.branch(node.branch_node):
        problem = f"works on branch {run.branch(node.branch_node)}, not {changes['branch']}"
    elif changes["base"] != run.base["commit"]:
        problem = f"has the base {run.base['commit']}, not {changes['base']}"
    elif not all(map(COMMIT.fullmatch, (changes["from"], changes["to"], *changes["commits"]))):
        problem = "must name commits by their ids in `from`, `to` and `commits`"
    if problem:
        raise BatonError(Code.INVALID_REPORT, f'Step "{node.path}" {problem}.')


def _record(run: Run, node: Node, attempt: Attempt, result: StepResult, *, was_open: bool) -> None:
    changes = result.get("changes")
    if "run_files" in result and is_built_in(attempt["driver"]):
        run.update(node, run_files=[*node.run_files, result["run_files"]])
    if attempt.get("delivery"):
        record_delivery(run, node, result)
        return
    if "rebuild" in attempt:
        return
    # A cancelled attempt's report must not undo what a later attempt has done since.
    if attempt["id"] == node.attempts[-1]["id"]:
        run.update(node, **_reported_facts(node, result, with_results=was_open))
        sessions.record_report(run, node, attempt, result.get("session"))
        if changes:
            _record_changes(run, node, attempt, changes)
        if was_open:
            _record_uncommitted(run, node, result)
    if (
        changes
        and changes["commits"]
        and node.branch_node
        and node.branch_node.tip != changes["to"]
    ):
        run.update(node, strays=[*node.strays, changes["to"]])


def _record_uncommitted(run: Run, node: Node, result: StepResult) -> None:
    if (work := result.get("uncommitted")) and node.writes:
        if not COMMIT.fullmatch(work["from"]):
            raise BatonError(Code.INVALID_REPORT, "`uncommitted` must name a commit by its id.")
        outputs = None if _output_problem(node, result.get("outputs")) else result.get("outputs")
        run.update(node, uncommitted=work, outputs=outputs)
    elif node.uncommitted and (result["outcome"] != "released" or result.get("began")):
        run.update(node, uncommitted=None, outputs=None)


def _reported_facts(node: Node, result: StepResult, *, with_results: bool) -> NodeChanges:
    facts = NodeChanges()
    if session := result.get("session"):
        facts["session"] = session
    if denied := result.get("denied"):
        facts["denied"] = [*node.denied, *denied][:MAX_DENIED]
    if ignored := result.get("ignored_files"):
        distinct = dict.fromkeys((*node.ignored_files, *ignored))
        facts["ignored_files"] = list(distinct)[:MAX_IGNORED_FILES]
    if written := result.get("written"):
        facts["written"] = list(dict.fromkeys((*node.written, *written)))[:MAX_WRITTEN]
    if worktree := result.get("worktree"):
        facts["worktree"] = worktree
    # Dependents wait for a built-in driver's final report, so they can read a stopped step's log.
    log = result.get("log") if node.is_log_read else None  # only if needed: the history gets pushed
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
    changes = {**changes}
    changes.pop("pr_url", None)
    if node.changes and node.changes["to"] == changes["from"]:
        # An interrupted attempt's edits belong to this pass too.
        changes["from"] = node.changes["from"]
        changes["commits"] = node.changes["commits"] + changes["commits"]
    run.update(node, changes=changes)
    # A cancelled step's partial work must not move a branch that was already passed on.
    branch = node.branch_node
    if branch and branch.occupant == attempt["id"] and branch.status not in WORK_DONE:
        run.update(branch, tip=changes["to"], first_from=branch.first_from or changes["from"])
        if not branch.is_root:
            run.schedule.results.pop(branch.parent, None)


def _failure(run: Run, node: Node, result: StepResult) -> Failure | None:
    """Store the step's outputs if they are valid, and return its failure, if any."""
    if node.status is Status.DELIVERING:
        default = transitions.failure(Code.DELIVERY_FAILED, "The driver could not deliver it.")
        return (result.get("failure") or default) if result["outcome"] == "failed" else None
    outputs = result.get("outputs")
    if result["outcome"] == "success" or node.uncommitted:
        end_turn.record(run, node, result, is_over_budget=bool(limits.budget_error(run, node)))
    problem = None if node.limit and outputs is None else _output_problem(node, outputs)
    if outputs is not None and not problem:
        run.update(node, outputs=outputs)
    if result["outcome"] == "failed":
        code = HANDLERS[node.step.action.kind].failure_code
        return result.get("failure") or transitions.failure(code, "The driver gave no cause.")
    if cause := end_turn.unwanted_limit(node, result):
        return cause
    if problem:
        return transitions.failure(Code.INVALID_OUTPUT, problem)
    if error := limits.measuring_error(run, node, result, is_over=True):
        return transitions.failure(Code.BUDGET_UNMEASURED, error)
    counts_tokens = is_prompt(node.step) and not node.step.is_interactive
    if counts_tokens and not node.limit and (error := limits.budget_error(run, node)):
        return transitions.failure(Code.BUDGET_EXCEEDED, error)
    return None


def _output_problem(node: Node, outputs: object) -> str | None:
    if outputs is not None:
        text = json.dumps(outputs, ensure_ascii=False, separators=(",", ":"), default=str)
        if len(text.encode()) > MAX_OUTPUT_BYTES:
            return "Its outputs are over the limit of 16 MiB. Pass large files as `artifacts`."
    if node.step.output is not None and (problem := mismatch(node.step.output, outputs)):
        return f"Its outputs do not fit `output`: {problem}"
    return None


def _can_remove_worktree(run: Run, node: Node) -> bool:
    branch_node = node.branch_node if node.status is Status.DELIVERING else used_branch_node(node)
    if branch_node:
        outcome = branch_node.pending_outcome  # `finally` does not use the run's worktree
        return (outcome["status"] if outcome else branch_node.status) in WORK_DONE
    return node.status is Status.SUCCEEDED and runs_in_worktree(run, node)
