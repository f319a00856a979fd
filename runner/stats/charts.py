"""Lay runs out as charts over time. Positions are in percent, so that a chart fits any width."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from math import ceil, floor, log10
from typing import NamedTuple

from runner.language.values import format_duration
from runner.stats import wording
from runner.stats.statistics import Point
from runner.stats.tally import Spending, median
from runner.views.cost import dollars

MIN_PERIODS, MAX_PERIODS = 7, 64
MAX_MARKS = 16
MAX_SCORERS = 4
_CHARACTER_WIDTH = 4  # percent of a chart on a phone
_HOUR, _DAY = 3600, 86400
_MONDAY = 4 * _DAY  # the first in Unix time
_PERIODS = {
    60: "minute",
    300: "5 minutes",
    900: "15 minutes",
    _HOUR: "hour",
    _DAY: "day",
    7 * _DAY: "week",
    28 * _DAY: "4 weeks",
    364 * _DAY: "52 weeks",
}
_TIME_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800)


class Bar(NamedTuple):
    tone: str
    x: float
    y: float
    width: float
    height: float
    title: str


class Dot(NamedTuple):
    x: float
    y: float
    title: str


class Series(NamedTuple):
    tone: str
    dots: list[Dot]
    is_joined: bool = True


class Chart(NamedTuple):
    title: str
    levels: list[tuple[int, str]]  # the grid lines
    legend: list[tuple[str, str]]  # tones and their meanings
    bars: Sequence[Bar] = ()
    series: Sequence[Series] = ()


class Mark(NamedTuple):
    x: float
    label: str  # empty if there is no room
    title: str


class Charts:
    """Runs are placed by their start, which is when their version was chosen."""

    def __init__(self, points: Sequence[Point], numbers: Mapping[str, int] | None = None) -> None:
        """`numbers` has the versions' numbers, if the runs are all of one workflow."""
        self._points = sorted(points, key=lambda point: point.started)
        first, last = self._points[0].started, self._points[-1].started
        least = (last - first) / (MAX_PERIODS - 1)
        self._size = next((size for size in _PERIODS if size >= least), ceil(least / _DAY) * _DAY)
        self.period = _PERIODS.get(self._size, f"{self._size // _DAY:,} days")
        self._start = first - (first - _MONDAY) % self._size
        used = self._index(last) + 1
        self._count = max(used, MIN_PERIODS)
        self._start -= (self._count - used) // 2 * self._size
        in_periods = groupby(self._points, lambda point: self._index(point.started))
        self._periods = {index: list(points) for index, points in in_periods}
        self.has_partial_periods = self._size >= _DAY
        self.marks, self.unmarked = self._marks(numbers) if numbers else ([], 0)

    def charts(self) -> list[Chart]:
        return list(filter(None, (self._runs(), self._cost(), self._time(), self._scores())))

    def dates(self) -> list[tuple[float, str]]:
        """Return up to four labels for the time axis."""
        every = ceil(self._count / 4)
        indexes = range((self._count - 1) % every // 2 + (self._count % 4 == 0), self._count, every)
        form = "%H:%M" if self._size < _HOUR else "%a %H:%M" if self._size == _HOUR else "%b %d"
        form = "%b %Y" if self._size > 7 * _DAY else form
        labels = {self._time_of(index).strftime(form): self._middle(index) for index in indexes}
        return [(x, text) for text, x in labels.items()]

    @property
    def span(self) -> str:
        first, last = (wording.minute(self._points[at].started) for at in (0, -1))
        return f"{first} UTC" if first == last else f"{first} to {last} UTC"

    def _runs(self) -> Chart:
        top = 2 * ceil(_round_up(max(map(len, self._periods.values())) / 2))
        order, bars = ("succeeded", "failed", "cancelled"), []
        for index, points in self._periods.items():
            counts, below = Counter(point.status for point in points), 0
            text = ", ".join(f"{counts[status]:,} {status}" for status in order if counts[status])
            for status in filter(counts.get, order):
                bars.append(self._bar(status, index, below / top, counts[status] / top, text))
                below += counts[status]
        legend = [(status, status) for status in order if any(bar.tone == status for bar in bars)]
        return Chart("Runs", _levels(top, lambda runs: f"{runs:,.0f}"), legend, bars)

    def _cost(self) -> Chart | None:
        spent: defaultdict[int, Spending] = defaultdict(Spending)
        for index, points in self._periods.items():
            for point in points:
                spent[index].add(0, point.cost)
        if not (most := max(each.cost.usd or 0 for each in spent.values())):
            return None
        top, bars, unknown = 2 * _round_up(most / 2), [], []
        for index, each in spent.items():
            share, text = (each.cost.usd or 0) / top, wording.money(*each.cost)
            if share:
                bars.append(self._bar("spent", index, 0, share, text))
            if not each.is_complete:
                unknown.append(self._dot(index, share + 0.04, text))
        legend = [("unknown", "and more that is unknown")] if unknown else []
        levels = _levels(top, lambda usd: dollars(usd) if usd % 1 else f"${usd:,.0f}")
        return Chart("Cost", levels, legend, bars, [Series("unknown", unknown, is_joined=False)])

    def _time(self) -> Chart | None:
        times = {
            index: Counter(point.seconds for point in points if point.seconds is not None)
            for index, points in self._periods.items()
        }
        medians = {index: median(each) or 0 for index, each in times.items() if each}
        if not medians:
            return None
        half = max(medians.values()) / 2
        top = 2 * next((step for step in _TIME_STEPS if step >= half), ceil(half / _HOUR) * _HOUR)
        dots = []
        for index, middle in medians.items():
            text = f"median {wording.seconds(middle)}, worst {wording.seconds(max(times[index]))}"
            dots.append(self._dot(index, middle / top, text))
        levels = _levels(top, format_duration)
        return Chart("Median time", levels, [], series=[Series("series-0", dots)])

    def _scores(self) -> Chart | None:
        judged: defaultdict[str, Counter[int]] = defaultdict(Counter)
        passed: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for index, points in self._periods.items():
            for scorer, has_passed, passes in (each for p in points for each in p.judged):
                judged[scorer][index] += passes
                passed[scorer][index] += passes * has_passed
        busiest = sorted(judged, key=lambda scorer: (-judged[scorer].total(), scorer))
        legend, series = [], []
        for at, scorer in enumerate(busiest[:MAX_SCORERS]):
            name, dots = wording.name(scorer, 24), []
            for index, count in judged[scorer].items():
                text = f"{name}, {passed[scorer][index]:,} of {count:,} passed"
                dots.append(self._dot(index, passed[scorer][index] / count, text))
            legend.append((f"series-{at}", name))
            series.append(Series(f"series-{at}", dots))
        if more := len(busiest[MAX_SCORERS:]):
            legend.append(("", f"{more:,} more left out"))
        levels = _levels(1, wording.percent)
        return Chart("Scorers' pass rate", levels, legend, series=series) if series else None

    def _marks(self, numbers: Mapping[str, int]) -> tuple[list[Mark], int]:
        """Mark each change of version. Return the marks, and how many there was no room for."""
        changes = [next(runs) for _, runs in groupby(self._points, lambda point: point.version)]
        if len(changes) == 1:
            return [], 0
        shown = changes
        if len(shown) > MAX_MARKS:  # as when two branches take turns
            shown = list({point.version: point for point in reversed(changes)}.values())
            shown.sort(key=lambda point: point.started)
        marks, labelled = [], float("inf")
        gap = _CHARACTER_WIDTH * len(f"v{len(numbers)}")
        for point in reversed(shown):
            x = round(100 * (point.started - self._start) / (self._size * self._count), 2)
            label = f"v{numbers[point.version]}"
            title = f"{label} from {wording.minute(point.started)} UTC"
            if labelled - x >= gap:
                marks.append(Mark(labelled := x, label, title))
            elif len(shown) <= MAX_MARKS:
                marks.append(Mark(x, "", title))
        return marks, len(changes) - len(marks)

    def _index(self, at: float) -> int:
        return int((at - self._start) // self._size)

    def _middle(self, index: int) -> float:
        return round(100 * (index + 0.5) / self._count, 2)

    def _time_of(self, index: int) -> datetime:
        return datetime.fromtimestamp(round(self._start) + index * self._size, UTC)

    def _title(self, index: int, text: str) -> str:
        form = "%Y-%m-%d %H:%M" if self._size < _DAY else "%Y-%m-%d"
        return f"{self._time_of(index).strftime(form)}: {text}"

    def _bar(self, tone: str, index: int, below: float, share: float, text: str) -> Bar:
        width, height = 76 / self._count, max(100 * share, 0.8)  # one in thousands still shows
        box = self._middle(index) - width / 2, 100 - 100 * below - height, width, height
        x, y, width, height = (round(each, 2) for each in box)
        return Bar(tone, x, y, width, height, self._title(index, text))

    def _dot(self, index: int, share: float, text: str) -> Dot:
        return Dot(self._middle(index), round(100 - 100 * share, 2), self._title(index, text))


def _round_up(amount: float) -> float:
    """Return a round number that is at least `amount`."""
    unit = 10.0 ** floor(log10(amount))
    return next(step * unit for step in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * unit >= amount)


def _levels(top: float, words: Callable[[float], str]) -> list[tuple[int, str]]:
    return [(0, words(top)), (50, words(top / 2)), (100, words(0))]
