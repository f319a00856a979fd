"""Collect the logs and diffs for a run's HTML page."""

import asyncio

from runner.engine.messages import Changes
from runner.engine.node import Node
from runner.engine.run import Run
from runner.errors import BatonError
from runner.project.project import Project
from runner.secrets.masker import Masker
from runner.store.home import RunFolder
from runner.store.logs import StepLog
from runner.views.excerpts import Excerpt, PassExcerpts
from runner.views.page import page_html, passes_to_show
from runner.workspace.repository import Repository

# In bytes: for one pass, and for all of them together.
LOG_LIMITS = 128 * 1024, 2 * 2**20
DIFF_LIMITS = 256 * 1024, 2 * 2**20
_FETCH_SECONDS = 20
_FETCH_FAILURES = 3  # stop fetching after this many


async def build_page(
    project: Project, run: Run, folder: RunFolder, masker: Masker, *, driver_at_work: bool = False
) -> str:
    nodes = passes_to_show(run)
    log_limit = _limit_per_pass(LOG_LIMITS, sum(bool(node.attempts) for node in nodes))
    diff_limit = _limit_per_pass(DIFF_LIMITS, sum(bool(_commit_range(node)) for node in nodes))
    diffs = _Diffs(project.repository, masker)
    evidence = {}
    for node in nodes:
        log, diff = Excerpt(log_limit // 4, log_limit - log_limit // 4), Excerpt(diff_limit, 0)
        await _read_log(folder, node, masker, log)
        changes = _commit_range(node)
        evidence[node] = PassExcerpts(
            log, diff, await diffs.read(changes, diff) if changes else None
        )
    has_origin = project.has_origin
    return page_html(run, evidence, masker, driver_at_work=driver_at_work, has_origin=has_origin)


def _limit_per_pass(limits: tuple[int, int], passes: int) -> int:
    return min(limits[0], limits[1] // max(passes, 1))


def _commit_range(node: Node) -> Changes | None:
    return node.changes if node.changes and node.changes["from"] != node.changes["to"] else None


async def _read_log(folder: RunFolder, node: Node, masker: Masker, into: Excerpt) -> None:
    mask = masker.stream()  # mask again: this process may know more secrets
    for block in StepLog(folder.logs, node.path, node.number).read() if node.attempts else ():
        into.add(mask.feed(block))
        await asyncio.sleep(0)
    into.add(mask.finish())
    if node.log and not into.size:  # a run read from its run ref has only the log's tail
        into.add(masker.data(node.log.encode(errors="replace")))


class _Diffs:
    def __init__(self, repository: Repository | None, masker: Masker) -> None:
        self._repository, self._masker = repository, masker
        self._failures = 0

    async def read(self, changes: Changes, into: Excerpt) -> str | None:
        """Write the masked diff to `into`. Return the reason if it is unavailable."""
        if self._repository is None:
            return "This page was made outside the run's repository."
        ends, mask = (changes["from"], changes["to"]), self._masker.stream()
        try:
            if await self._repository.missing_commits(ends):
                if self._failures >= _FETCH_FAILURES:
                    return "Its commits are not in this clone, and fetching others had failed."
                async with asyncio.timeout(_FETCH_SECONDS):
                    await self._repository.fetch_missing(*ends, base=changes["base"])
            await self._repository.pipe_diff(*ends, lambda data: into.add(mask.feed(data)))
        except (BatonError, TimeoutError) as error:
            self._failures += 1
            return str(error) or "Origin did not answer in time."
        into.add(mask.finish())
        return None
