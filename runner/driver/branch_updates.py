"""What people have pushed to a run's branches, for the steps that build on those branches."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from runner.driver.run_context import RunContext
from runner.engine.events import NodeKey
from runner.engine.messages import Lease, Work
from runner.engine.node import Node
from runner.errors import BatonError

if TYPE_CHECKING:
    from runner.workspace.rejoin import Rejoiner

_SECONDS = 60  # that a step may wait for origin


def rejoiner_for(run_context: RunContext) -> Rejoiner:
    from runner.workspace.merging import Maker
    from runner.workspace.rejoin import Rejoiner

    run = run_context.run
    return Rejoiner(run_context.repository, Maker(run.id, run.definitions.name), run.base)


class BranchUpdates:
    """Whatever a step does not get here is still merged when the branch is next pushed."""

    def __init__(self, run_context: RunContext) -> None:
        self._run_context = run_context
        self._is_reachable = True
        # Since an earlier driver left these, a person may have pushed them, with a fix on top.
        self._resumed = {branch for branch, copy in run_context.run.copies.items() if copy.tip}
        self._found: dict[tuple[NodeKey, str], Work | None] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def merges_for(self, lease: Lease, log: Callable[[str], object]) -> list[Work]:
        """Their changes, to be merged after the lease's own."""
        spec, run = lease["workspace"], self._run_context.run
        node = run.nodes[lease["step"], lease["pass"]]
        used = {spec["start"], *(work["commit"] for work in spec["merge"])}
        works = (*node.incoming, *spec["merge"], *(node.copy.incoming if node.copy else ()))
        branches = dict.fromkeys([spec["branch"], *(work["branch"] for work in works)])
        # The items of a fan-out ask once, so that they all start alike.
        items = [each for each in node.lineage() if each.index is not None]
        more = []
        for branch in filter(None, branches):
            copy = run.copies.get(branch)
            # A pull request's branch is also moved by deliveries, which merge with it themselves.
            may_be_there = copy and (copy.pushed or branch in self._resumed)
            if copy and copy.tip and copy.tip in used and may_be_there and not copy.pr_url:
                is_shared = items and items[-1] not in copy.lineage()
                key = (items[-1].parent.key if is_shared else node.key, f"{branch} {copy.tip}")
                async with self._locks[branch]:
                    if key not in self._found:
                        self._found[key] = await self._update_of(branch, copy, log)
                if work := self._found[key]:
                    log(f"baton: This step also has what others pushed to {branch}.")
                    more.append(work)
        return more

    async def _update_of(
        self, branch: str, copy: Node, log: Callable[[str], object]
    ) -> Work | None:
        from runner.fs.tree_files import naming
        from runner.workspace.merging import ConflictError

        run_context, ours = self._run_context, copy.tip
        if not (self._is_reachable and run_context.project.has_origin and ours):
            return None
        try:
            async with asyncio.timeout(_SECONDS):
                commit = await rejoiner_for(run_context).with_origin(branch, ours, copy.pushed)
        except ConflictError as conflict:
            why = f"it conflicts with the run's work in {naming(conflict.paths)}"
        except (BatonError, TimeoutError):
            self._is_reachable = False  # or every step would wait for it
            log(f"baton: Origin could not be asked whether others have pushed to {branch}.")
            return None
        else:
            # Once the tip has moved, what origin has beyond `ours` may be the run's own.
            if commit == ours or copy.tip != ours:
                return None
            if not (changed := await run_context.repository.changed_paths(ours, commit)):
                return None
            # With either of these, the step's own work could never be delivered.
            if paths := run_context.rules.protected(changed):
                why = f"it changes protected files: {naming(paths)}"
            elif await run_context.publisher.danger(commit):
                why = "it holds a secret"
            else:
                return Work(branch=branch, commit=commit)
        log(f"baton: This step lacks what others pushed to {branch}, since {why}.")
        return None
