"""Pushing a run's branches, and getting past the refusals that a merge can cure."""

from collections.abc import Mapping

from runner.errors import BatonError
from runner.system.origin import Failure, Pushed
from runner.workspace.files import naming
from runner.workspace.merging import ConflictError
from runner.workspace.publish import Publisher, Send, explained
from runner.workspace.rejoin import Rejoiner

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
        results = await publisher.push(
            plan.ready, publisher.send_with_records if self._records else self._send
        )
        # Origin had this very commit. If it has no longer, someone meant to change it.
        results = {
            b: r for b, r in results.items() if not (r.stale and last_pushed.get(b) == tips[b])
        }
        offered, open_ = dict(plan.ready), list(results)
        for _ in range(_ROUNDS):
            merges = {}
            for branch in open_:
                try:
                    if results[branch].stale:
                        merges[branch] = await self._rejoiner.with_origin(
                            branch, tips[branch], last_pushed.get(branch)
                        )
                    elif results[branch].failure is Failure.WORKFLOWS and (
                        merge := await self._rejoiner.with_current_workflows(
                            branch, offered[branch]
                        )
                    ):
                        merges[branch] = merge
                except ConflictError as conflict:
                    results[branch] = await self._set_aside(branch, tips[branch], conflict)
                except BatonError as error:
                    results[branch] = Pushed.failed_by(error)
            if not merges:
                break
            results |= await publisher.push({b: tips[b] for b in merges}, self._send, merges)
            offered, open_ = offered | merges, list(merges)
        return plan.refused | {b: explained(r) for b, r in results.items() if not r.ok}

    async def _set_aside(self, branch: str, commit: str, conflict: ConflictError) -> Pushed:
        """Put the work where a person can merge it."""
        aside = "/".join([*branch.split("/")[:2], "set-aside", commit[:12]])
        is_there = (await self._publisher.push({aside: commit}, self._send))[aside].ok
        return Pushed(
            False,
            reason=f"It conflicts with what others have pushed to {branch}, in "
            f"{naming(conflict.paths)}. Nothing there was changed, and the work is kept. Merge "
            f"{f'origin/{aside}' if is_there else commit} into it by hand, or revert those "
            "commits. Push that, and resume the run.",
        )
