"""Pushing a run's branches, and getting past the refusals that a merge can cure."""

from collections.abc import Mapping
from functools import partial

from runner.errors import BatonError
from runner.fs.tree_files import naming
from runner.git.errors import FailureKind
from runner.git.remote import Pushed
from runner.workspace.merging import ConflictError
from runner.workspace.publish import Publisher, Send, explained
from runner.workspace.rejoin import OverwrittenError, Rejoiner

_ROUNDS = 5  # when others push meanwhile


class BranchPush:
    def __init__(
        self, publisher: Publisher, rejoiner: Rejoiner, send: Send | None, *, records: bool
    ) -> None:
        """`send` is as for `Publisher.push`. With `records`, each commit is recorded on origin."""
        self._publisher, self._rejoiner = publisher, rejoiner
        self._send, self._records = send, records

    async def push(
        self, tips: Mapping[str, str], last_pushed: Mapping[str, str | None]
    ) -> dict[str, str]:
        """Gives the reason for each branch that origin still lacks."""
        publisher = self._publisher
        plan = await publisher.plan(tips)
        offered, stopped = {}, {}
        for branch, commit in plan.ready.items():
            try:
                if last_pushed.get(branch) not in (None, commit):
                    await self._rejoiner.check_kept(branch, commit)
                offered[branch] = commit
            except (ConflictError, BatonError) as error:
                stopped[branch] = await self._stopped(branch, commit, error)
        send = partial(publisher.send_with_records, self._send) if self._records else self._send
        results = stopped | {
            branch: result
            for branch, result in (await publisher.push(offered, send)).items()
            # If origin had this very commit, and has no longer, someone meant to change it.
            if not (result.stale and last_pushed.get(branch) == tips[branch])
        }
        open_ = list(results)
        for _ in range(_ROUNDS):
            merges = {}
            for branch in open_:
                try:
                    if results[branch].stale:
                        merges[branch] = await self._rejoiner.with_origin(
                            branch, tips[branch], last_pushed.get(branch)
                        )
                    elif results[branch].failure is FailureKind.WORKFLOWS and (
                        merge := await self._rejoiner.with_current_workflows(
                            branch, offered[branch]
                        )
                    ):
                        merges[branch] = merge
                except (ConflictError, BatonError) as error:
                    results[branch] = await self._stopped(branch, tips[branch], error)
            if not merges:
                break
            results |= await publisher.push({b: tips[b] for b in merges}, self._send, merges)
            offered, open_ = offered | merges, list(merges)
        return plan.refused | {b: explained(r) for b, r in results.items() if not r.ok}

    async def _stopped(self, branch: str, commit: str, error: ConflictError | BatonError) -> Pushed:
        """After a conflict, the work goes where a person can merge it."""
        if isinstance(error, BatonError):
            return Pushed(False, reason=error.message)
        aside = "/".join([*branch.split("/")[:2], "set-aside", commit[:12]])
        is_there = (await self._publisher.push({aside: commit}, self._send))[aside].ok
        work, paths = f"origin/{aside}" if is_there else commit, naming(error.paths)
        if isinstance(error, OverwrittenError):
            why = (
                f"A step wrote over changes that others have pushed to {branch}, in {paths}. "
                f"Nothing there was changed, and the work is kept as {work}. Merging that shows no "
                "conflict and drops their lines, so put back those that are to stay, and push."
            )
        else:
            why = (
                f"It conflicts with what others have pushed to {branch}, in {paths}. Nothing there "
                f"was changed, and the work is kept. Merge {work} into it by hand, or revert those "
                "commits, and push."
            )
        then = "Then resume the run, or retry the step if it was to deliver."
        return Pushed(False, reason=f"{why} {then}")
