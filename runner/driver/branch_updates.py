"""Merges the commits that people pushed to a run's branches into the steps that follow."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from runner.engine.events import NodeKey
from runner.engine.messages import Lease, Work
from runner.engine.node import Node
from runner.errors import BatonError
from runner.project.run_workspace import RunWorkspace
from runner.store.database import Store

_ORIGIN_TIMEOUT = 60  # how long a step waits for origin


class BranchUpdates:
    """Finds such commits. Any that a step misses are merged at the branch's next push."""

    def __init__(self, store: Store, workspace: RunWorkspace) -> None:
        self._store, self._workspace = store, workspace
        self._is_reachable = True
        # A person may have pushed these, with a fix on top, since the last driver stopped.
        self._resumed = {branch for branch, node in store.run.branch_nodes.items() if node.tip}
        self._cache: dict[tuple[NodeKey, str], Work | None] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def merges_for(self, lease: Lease, log: Callable[[str], object]) -> list[Work]:
        """Return the commits of others that the step must merge after those in its lease."""
        spec, run = lease["workspace"], self._store.run
        node = run.nodes[lease["step"], lease["pass"]]
        used = {spec["start"], *(work["commit"] for work in spec["merge"])}
        inputs = (
            *node.incoming,
            *spec["merge"],
            *(node.branch_node.incoming if node.branch_node else ()),
        )
        branches = dict.fromkeys([spec["branch"], *(work["branch"] for work in inputs)])
        # The items of a fan-out share one lookup, so that they all start from the same commit.
        items = [each for each in node.lineage() if each.index is not None]
        updates = []
        for branch in filter(None, branches):
            owner = run.branch_nodes.get(branch)
            # Pull request branches are skipped: a delivery moves and merges those itself.
            may_be_on_origin = owner and (owner.pushed or branch in self._resumed)
            if owner and owner.tip and owner.tip in used and may_be_on_origin and not owner.pr_url:
                is_shared = items and items[-1] not in owner.lineage()
                key = (items[-1].parent.key if is_shared else node.key, f"{branch} {owner.tip}")
                async with self._locks[branch]:
                    if key not in self._cache:
                        self._cache[key] = await self._fetch_update(branch, owner, log)
                if work := self._cache[key]:
                    log(f"baton: This step also has what others pushed to {branch}.")
                    updates.append(work)
        return updates

    async def _fetch_update(
        self, branch: str, owner: Node, log: Callable[[str], object]
    ) -> Work | None:
        from runner.fs.file_info import format_paths
        from runner.workspace.merging import ConflictError

        ours = owner.tip
        if not (self._is_reachable and self._workspace.has_origin and ours):
            return None
        try:
            async with asyncio.timeout(_ORIGIN_TIMEOUT):
                commit = await self._workspace.merger().merge_origin(branch, ours, owner.pushed)
        except ConflictError as conflict:
            reason = f"it conflicts with the run's work in {format_paths(conflict.paths)}"
        except (BatonError, TimeoutError):
            self._is_reachable = False  # so that later steps do not wait too
            log(f"baton: Origin could not be asked whether others have pushed to {branch}.")
            return None
        else:
            # If the tip has moved, origin's newer commits may be the run's own.
            if commit == ours or owner.tip != ours:
                return None
            if not (changed := await self._workspace.repository.changed_paths(ours, commit)):
                return None
            # Merging a protected file or a secret would make the step's work undeliverable.
            if paths := self._workspace.rules.protected(changed):
                reason = f"it changes protected files: {format_paths(paths)}"
            elif await self._workspace.publisher.unsafe_reason(commit):
                reason = "it holds a secret"
            else:
                return Work(branch=branch, commit=commit)
        log(f"baton: This step lacks what others pushed to {branch}, since {reason}.")
        return None
