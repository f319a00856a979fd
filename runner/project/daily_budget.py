"""Refuse to start a run once the last 24 hours have cost more than `daily_budget`."""

import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from runner.engine.spending import to_dollars, to_units
from runner.errors import BatonError, Code
from runner.language.config import CONFIG
from runner.project.project import Project
from runner.project.read_records import scratch_for
from runner.project.remote.sources import state_key
from runner.records.local import read_local
from runner.records.record import DAY, RunRecord, Unread
from runner.records.remote import read_remote
from runner.records.unread import describe_unread
from runner.views.cost import budget_text, dollars

logger = logging.getLogger(__name__)


class _Spending(NamedTuple):
    revision: int
    charges: list[tuple[float, int]]  # a time, and an amount in the units of spending.py
    is_complete: bool


class _LastDay:
    """What each run has spent since a time. A CI run may also have a copy on this machine."""

    def __init__(self, now: float) -> None:
        self.since, self._until = now - DAY, now + DAY  # another machine's clock may be ahead
        self.runs: dict[tuple[str, float], _Spending] = {}

    def add(self, record: RunRecord) -> None:
        name, spending = (record["run"], record["started"]), record["spending"]
        charges = [(at, to_units(usd)) for at, usd in spending if self.since < at < self._until]
        if name not in self.runs or self.runs[name].revision < record["revision"]:
            self.runs[name] = _Spending(record["revision"], charges, record["cost_complete"])


async def refuse_if_spent(project: Project, limit: float, *, is_job: bool) -> None:
    day, unread = _LastDay(time.time()), list[Unread]()
    for record in read_local(project.home, day.since, unread):
        day.add(record)
    if project.has_origin:
        await _add_remote(project, day, unread, is_job=is_job)
    for line in describe_unread(unread):
        logger.warning(f"`daily_budget` leaves out {line}")
    if unpriced := sum(not each.is_complete for each in day.runs.values()):
        logger.warning(
            f"`daily_budget` leaves out tokens with no known price, in {unpriced:,} of the last "
            f"day's runs. Add their models to `prices` in {project.files.shown(CONFIG)}."
        )
    charges = sorted(charge for each in day.runs.values() for charge in each.charges)
    if (total := sum(units for _, units in charges)) > to_units(limit):
        when = datetime.fromtimestamp(_under_limit_at(charges, total - to_units(limit)), UTC)
        spent, allowed = dollars(to_dollars(total)), budget_text({"usd": to_units(limit)})
        spent = f"just over {spent}" if spent == allowed else spent
        raise BatonError(
            Code.DAILY_BUDGET_EXCEEDED,
            f"No run was started: the last 24 hours have cost {spent}, and "
            f"`daily_budget` is {allowed}. Try again after {when:%Y-%m-%d %H:%M} UTC, or "
            f"raise it in {project.files.shown(CONFIG)}.",
        )


async def _add_remote(
    project: Project, day: _LastDay, unread: list[Unread], *, is_job: bool
) -> None:
    """A laptop still counts its own runs without origin. A job would count nothing at all."""
    scratch, key = partial(scratch_for, project, is_quick=not is_job), state_key(project)
    try:
        async for record in read_remote(scratch, key, day.since, unread, "recent"):
            day.add(record)
    except BatonError as error:
        if is_job:
            raise BatonError(
                error.code,
                "No run was started: `daily_budget` is set, and what the last 24 hours have cost "
                f"cannot be read from origin. Run the job again. {error.message}",
            ) from error
        logger.warning(f"`daily_budget` counts only this machine's runs. {error.message}")


def _under_limit_at(charges: Iterable[tuple[float, int]], excess: int) -> float:
    """Return the minute by which enough of the charges, oldest first, are over a day old."""
    for at, units in charges:
        if (excess := excess - units) <= 0:
            return (at + DAY) // 60 * 60 + 60
    raise AssertionError("the excess is part of the charges")
