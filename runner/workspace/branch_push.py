"""Pushes a run's branches, and retries with a merge when origin rejects one."""

from collections.abc import Mapping
from functools import partial

from runner.errors import BatonError
from runner.fs.file_info import format_paths
from runner.git.errors import FailureKind
from runner.git.remote import PushResult
from runner.workspace.merging import ConflictError
from runner.workspace.origin_merge import OriginMerger, OverwrittenError
from runner.workspace.publish import Publisher, Send, failure_reason

_MAX_ROUNDS = 5  # merge-and-push retries, in case others keep pushing


class BranchPush:
    def __init__(
        self, publisher: Publisher, merger: OriginMerger, send: Send | None, *, records: bool
    ) -> None:
        """See `Publisher.push` for `send`. With `records`, also write push records to origin."""
        self._publisher, self._merger = publisher, merger
        self._send, self._records = send, records

    async def push(
        self, tips: Mapping[str, str], last_pushed: Mapping[str, str | None]
    ) -> dict[str, str]:
        """Push the branches, and return the reason for each one that did not reach origin."""
        publisher, merger = self._publisher, self._merger
        plan = await publisher.plan(tips)
        attempted, blocked = {}, {}
        for branch, commit in plan.ready.items():
            try:
                if last_pushed.get(branch) not in (None, commit):
                    await merger.check_not_reverted(branch, commit)
                attempted[branch] = commit
            except (ConflictError, BatonError) as error:
                blocked[branch] = await self._handle_error(branch, commit, error)
        send = partial(publisher.send_with_records, self._send) if self._records else self._send
        results = blocked | {
            branch: result
            for branch, result in (await publisher.push(attempted, send)).items()
            # If this commit was pushed before and is gone, someone rewrote the branch on purpose.
            if not (result.stale and last_pushed.get(branch) == tips[branch])
        }
        pending = list(results)
        for _ in range(_MAX_ROUNDS):
            merges = {}
            for branch in pending:
                result, tip, last = results[branch], tips[branch], last_pushed.get(branch)
                try:
                    if result.stale:
                        merges[branch] = await merger.merge_origin(branch, tip, last)
                    elif result.failure is FailureKind.WORKFLOWS and (
                        merge := await merger.with_current_workflows(branch, attempted[branch])
                    ):
                        merges[branch] = merge
                except (ConflictError, BatonError) as error:
                    results[branch] = await self._handle_error(branch, tip, error)
            if not merges:
                break
            results |= await publisher.push({b: tips[b] for b in merges}, self._send, merges)
            attempted, pending = attempted | merges, list(merges)
        return plan.refused | {b: failure_reason(r) for b, r in results.items() if not r.ok}

    async def _handle_error(
        self, branch: str, commit: str, error: ConflictError | BatonError
    ) -> PushResult:
        """Turn an error into a result. After a conflict, push the work to a set-aside branch."""
        if isinstance(error, BatonError):
            return PushResult(False, reason=error.message)
        aside = "/".join([*branch.split("/")[:2], "set-aside", commit[:12]])
        is_pushed = (await self._publisher.push({aside: commit}, self._send))[aside].ok
        work, paths = f"origin/{aside}" if is_pushed else commit, format_paths(error.paths)
        if isinstance(error, OverwrittenError):
            reason = (
                f"A step wrote over changes that others have pushed to {branch}, in {paths}. "
                f"Nothing there was changed, and the work is kept as {work}. Merging that shows no "
                "conflict and drops their lines, so put back those that are to stay, and push."
            )
        else:
            reason = (
                f"It conflicts with what others have pushed to {branch}, in {paths}. Nothing there "
                f"was changed, and the work is kept. Merge {work} into it by hand, or revert those "
                "commits, and push."
            )
        hint = "Then resume the run, or retry the step if it was to deliver."
        return PushResult(False, reason=f"{reason} {hint}")
