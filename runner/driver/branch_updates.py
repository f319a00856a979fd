"""What people have pushed to a run's branches, for the steps that build on those branches."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable

from runner.engine.events import NodeKey
from runner.engine.messages import Lease, Work
from runner.engine.node import Node
from runner.errors import BatonError
from runner.project.run_workspace import RunWorkspace
from runner.store.database import Store

_SECONDS = 60  # that a step may wait for origin


class BranchUpdates:
    """Whatever a step does not get here is still merged when the branch is next pushed."""

    def __init__(self, store: Store, workspace: RunWorkspace) -> None:
        self._store, self._workspace = store, workspace
        self._is_reachable = True
        # Since an earlier driver left these, a person may have pushed them, with a fix on top.
        self._resumed = {branch for branch, node in store.run.branch_nodes.items() if node.tip}
        self._found: dict[tuple[NodeKey, str], Work | None] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def merges_for(self, lease: Lease, log: Callable[[str], object]) -> list[Work]:
        """Their changes, to be merged after the lease's own."""
        spec, run = lease["workspace"], self._store.run
        node = run.nodes[lease["step"], lease["pass"]]
        used = {spec["start"], *(work["commit"] for work in spec["merge"])}
        works = (
            *node.incoming,
            *spec["merge"],
            *(node.branch_node.incoming if node.branch_node else ()),
        )
        branches = dict.fromkeys([spec["branch"], *(work["branch"] for work in works)])
        # The items of a fan-out ask once, so that they all start alike.
        items = [each for each in node.lineage() if each.index is not None]
        more = []
        for branch in filter(None, branches):
            owner = run.branch_nodes.get(branch)
            # A pull request's branch is also moved by deliveries, which merge with it themselves.
            may_be_there = owner and (owner.pushed or branch in self._resumed)
            if owner and owner.tip and owner.tip in used and may_be_there and not owner.pr_url:
                is_shared = items and items[-1] not in owner.lineage()
                key = (items[-1].parent.key if is_shared else node.key, f"{branch} {owner.tip}")
                async with self._locks[branch]:
                    if key not in self._found:
                        self._found[key] = await self._update_of(branch, owner, log)
                if work := self._found[key]:
                    log(f"baton: This step also has what others pushed to {branch}.")
                    more.append(work)
        return more

    async def _update_of(
        self, branch: str, owner: Node, log: Callable[[str], object]
    ) -> Work | None:
        from runner.fs.file_info import format_paths
        from runner.workspace.merging import ConflictError

        ours = owner.tip
        if not (self._is_reachable and self._workspace.has_origin and ours):
            return None
        try:
            async with asyncio.timeout(_SECONDS):
                commit = await self._workspace.merger().merge_origin(branch, ours, owner.pushed)
        except ConflictError as conflict:
            why = f"it conflicts with the run's work in {format_paths(conflict.paths)}"
        except (BatonError, TimeoutError):
            self._is_reachable = False  # or every step would wait for it
            log(f"baton: Origin could not be asked whether others have pushed to {branch}.")
            return None
        else:
            # Once the tip has moved, what origin has beyond `ours` may be the run's own.
            if commit == ours or owner.tip != ours:
                return None
            if not (changed := await self._workspace.repository.changed_paths(ours, commit)):
                return None
            # With either of these, the step's own work could never be delivered.
            if paths := self._workspace.rules.protected(changed):
                why = f"it changes protected files: {format_paths(paths)}"
            elif await self._workspace.publisher.unsafe_reason(commit):
                why = "it holds a secret"
            else:
                return Work(branch=branch, commit=commit)
        log(f"baton: This step lacks what others pushed to {branch}, since {why}.")
        return None
