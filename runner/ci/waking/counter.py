"""Keep the counts that bound a run's wakes, in a wake job that drives the run itself."""

from runner.ci.waking import rules
from runner.driver.plugin import Plugin
from runner.store.database import Store
from runner.store.manifest import WriterInfo


class WakeCounter(Plugin):
    def __init__(self, store: Store, last: WriterInfo, writer: WriterInfo) -> None:
        self._store, self._writer = store, writer
        self._finished = rules.finished_steps(store.run)
        rules.carry_counts(last, writer)

    async def finish(self) -> None:
        run = self._store.run
        has_progress = rules.finished_steps(run) > self._finished
        is_clean_stop = has_progress or rules.is_only_held(run)
        rules.clear_counts(self._writer, is_clean_stop=is_clean_stop, finished_a_step=has_progress)
