"""For `clean --remote`: what threads and parked runs still need, and the refs that they do not."""

from collections.abc import Callable, Collection
from contextlib import suppress

from providers.forge import Forge
from providers.job import Thread
from runner.engine.run import Run
from runner.engine.sessions import has_thread_session
from runner.errors import BatonError
from runner.project.forge_client import ForgeClient, thread_of
from runner.project.missing_thread import unless_gone
from runner.project.project import Project
from runner.project.remote import parked
from runner.project.remote.sources import state_key
from runner.project.thread_runs import pull_request_at
from runner.store.run_ref import remote_runs
from runner.store.thread_record import ThreadRecord, fetch_records, load_record, record_ref
from runner.workspace.clean import CleanResult
from runner.workspace.repository import HEADS, batches


class ThreadCleaner:
    """Call `load` before any run is removed, and `clean` afterwards."""

    def __init__(self, project: Project, forge: ForgeClient, total: CleanResult) -> None:
        assert project.repository
        self._project, self._origin = project, project.repository.origin
        self._forge, self._total = forge, total
        self._listed: parked.Listing = {}
        self.branches_in_use: dict[str, str] = {}  # -> the unfinished run that follows it
        self._is_open: dict[Thread, bool] = {}

    async def load(self) -> None:
        project, origin = self._project, self._origin
        self._listed = await parked.listed_runs(origin)
        for run in await parked.read_runs(project, origin, self._listed, state_key(project)):
            if not run.root.settled:
                self.branches_in_use |= {HEADS + name: run.id for name in _followed_branches(run)}

    async def is_remembered(self, run: Run) -> bool:
        """Whether a later run could resume one of its sessions."""
        nodes = run.nodes.values()
        if any(node.session and has_thread_session(node.step) for node in nodes):
            threads = [thread_of(run), *(pull_request_at(node.pr_url) for node in nodes)]
            for thread in filter(None, threads):
                if await self._may_be_open(thread):
                    return True
        return False

    async def clean(
        self,
        removed: Collection[str],
        is_too_recent: Callable[[float], bool],
        *,
        only: Collection[str] | None,
        force: bool,
        dry_run: bool,
    ) -> None:
        """`removed` has the runs whose refs are gone, or would be. `only` leaves the records."""
        # The run refs last, since a run has one before a record names it.
        records = await fetch_records(self._origin) if only is None else {}
        alive = set(await remote_runs(self._origin)).difference(removed)
        stale, followed = dict[str, str](), set[str]()
        for run, pointers in self._listed.items():
            if run in alive:
                followed.update(name.rpartition("/")[0].rpartition("v1-")[2] for name in pointers)
            elif only is None or run in only:
                stale |= pointers
        for thread, fetched in records.items():
            try:
                record = await load_record(self._origin, thread, fetched.commit)
            except BatonError as error:
                self._total.kept[f"{record_ref(thread)} on origin"] = error.message
                continue
            is_followed = f"{thread.kind}-{thread.number}" in followed
            if is_followed or alive & _named_runs(record) or is_too_recent(fetched.at):
                continue
            if force or not ((record.seen or record.issue) and await self._may_be_open(thread)):
                stale[record_ref(thread)] = fetched.commit
        await self._remove(stale, dry_run=dry_run)

    async def _remove(self, refs: dict[str, str], *, dry_run: bool) -> None:
        """A ref that has moved since it was read stays."""
        for names in batches(list(refs)):
            leases = {name: refs[name] for name in names}
            pushed = {} if dry_run else await self._origin.push(dict.fromkeys(names), leases=leases)
            for name in names:
                if dry_run or pushed[name].ok:
                    self._total.removed.append(f"{name} on origin")
                else:
                    self._total.kept[f"{name} on origin"] = pushed[name].reason

    async def _may_be_open(self, thread: Thread) -> bool:
        def is_open(api: Forge) -> bool:
            return unless_gone(api, thread, lambda: api.reader.info(thread).state) == "open"

        if thread not in self._is_open:
            self._is_open[thread] = True
            with suppress(BatonError):
                self._is_open[thread] = not self._forge.token or await self._forge.call(is_open)
        return self._is_open[thread]


def _named_runs(record: ThreadRecord) -> set[str]:
    return {*(run.id for run in record.runs), *record.taken.values(), *record.followers.values()}


def _followed_branches(run: Run) -> list[str]:
    """These may belong to a finished run, whose pull request this one has taken over."""
    delivered = (node.delivery.get("branch") for node in run.nodes.values() if node.delivery)
    heads = (node.watched.get("head") for node in run.waits if node.watched)
    return list(filter(None, (run.base["ref"], *delivered, *(h["branch"] for h in heads if h))))
