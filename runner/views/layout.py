"""Lays out a diagram for SVG: boxes go in rows, each below all the boxes that it needs."""

from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from runner.views.diagram import Box
from runner.views.table import text_width

LINE_HEIGHT = 15
_GAP, _ROW_GAP, _MARGIN, _LANE, _LOOP_LABEL = 16, 30, 14, 22, 96
_SWEEPS = 3


class Line(NamedTuple):
    path: str  # SVG path data
    label: str = ""  # only on a loop
    x: float = 0
    y: float = 0


class Placed:
    """A box, or a point where an arrow crosses a row. `x` and `y` are relative to its parent."""

    def __init__(self, box: Box | None) -> None:
        self.box = box
        self.x = self.y = self.width = self.height = 0.0
        self.row = 0
        self.gap = _GAP  # to its right
        self.above: list[Placed] = []
        self.below: list[Placed] = []
        self.inside: list[Placed] = []
        self.lines: list[Line] = []

    @property
    def middle(self) -> float:
        return self.x + self.width / 2


def lay_out(box: Box, *, titled: bool = False) -> Placed:
    placed = Placed(box)
    if titled:
        # There is no font to measure, so use a common font's character widths, rounded up.
        widths = [text_width(box.title) * 7.9 + 18]
        widths += (text_width(text) * 6.3 for text in box.remarks)
        placed.width = _even(max(60, *widths) + 2 * _MARGIN)
        placed.height = 32 + LINE_HEIGHT * len(box.remarks)
    if box.boxes:
        _fill(placed, box)
    return placed


def _even(width: float) -> int:
    """Round to an even width, so that centres fall on whole pixels and arrows are straight."""
    return 2 * round(width / 2)


def _fill(parent: Placed, box: Box) -> None:
    parts = {each.key: lay_out(each, titled=True) for each in box.boxes}
    rows, routes = _rows(parts, box)
    loops = [(parts[a.start], parts[a.end], a.loop) for a in box.arrows if a.loop]
    for start, end, _ in loops:
        start.gap = end.gap = _LANE + _LOOP_LABEL + _GAP
    _order(rows)
    _align(rows)
    top, spans = parent.height + 4, []
    for row in rows:
        spans.append((top, top + max(part.height for part in row)))
        for part in row:
            part.y = top
        top = spans[-1][1] + _ROW_GAP
    everything = [part for row in rows for part in row]
    left = min(part.x for part in everything)
    lanes = [_lane(rows, start, end) for start, end, _ in loops]
    right = max(*(p.x + p.width for p in everything), *(x + _LOOP_LABEL for x in lanes), left)
    parent.width = _even(max(parent.width, right - left + 2 * _MARGIN))
    parent.height = spans[-1][1] + _MARGIN
    shift = (parent.width - right - left) / 2
    for part in everything:
        part.x = round(part.x + shift + 0.01)
    parent.inside = list(parts.values())
    parent.lines = [_forward_line(route, spans) for route in routes]
    parent.lines += (_loop_line(*loop, x + shift) for loop, x in zip(loops, lanes, strict=True))


def _rows(parts: dict[str, Placed], box: Box) -> tuple[list[list[Placed]], list[list[Placed]]]:
    """Return the rows, and each arrow's route: the part that it touches in each row."""
    needs: dict[str, list[str]] = {key: [] for key in parts}
    for arrow in box.arrows:
        if not arrow.loop:
            needs[arrow.end].append(arrow.start)
    for key in TopologicalSorter(needs).static_order():
        parts[key].row = max((parts[need].row + 1 for need in needs[key]), default=0)
    rows: list[list[Placed]] = [[] for _ in range(1 + max(part.row for part in parts.values()))]
    routes = []
    for key, part in parts.items():
        rows[part.row].append(part)
        for need in needs[key]:
            route = [parts[need]]
            for number in range(parts[need].row + 1, part.row):
                route.append(Placed(None))
                route[-1].row = number
                rows[number].append(route[-1])
            routes.append([*route, part])
            for upper, lower in pairwise(routes[-1]):
                upper.below.append(lower)
                lower.above.append(upper)
    return rows, routes


def _order(rows: list[list[Placed]]) -> None:
    """Reduce crossings by sorting each row by the mean position of the parts above."""
    for row in rows:
        row.sort(key=lambda part: fmean(up.middle for up in part.above) if part.above else 0)
        _pack(row, [0] * len(row))


def _align(rows: list[list[Placed]]) -> None:
    for _ in range(_SWEEPS):
        for row in reversed(rows):
            _pack(row, [fmean(each.middle for each in part.below or [part]) for part in row])
        for row in rows:
            _pack(row, [fmean(each.middle for each in part.above or [part]) for part in row])


def _pack(row: list[Placed], middles: list[float]) -> None:
    """Put each part as near its wanted centre as its neighbours allow."""
    offsets = list(accumulate((part.width + part.gap for part in row[:-1]), initial=0.0))
    blocks: list[tuple[float, int]] = []  # of parts that touch: their wanted shift, and how many
    for part, middle, offset in zip(row, middles, offsets, strict=True):
        shift, size = middle - part.width / 2 - offset, 1
        while blocks and blocks[-1][0] > shift:
            before, more = blocks.pop()
            shift, size = (before * more + shift * size) / (more + size), more + size
        blocks.append((shift, size))
    shifts = (shift for shift, size in blocks for _ in range(size))
    for part, offset, shift in zip(row, offsets, shifts, strict=True):
        part.x = offset + shift


def _lane(rows: list[list[Placed]], start: Placed, end: Placed) -> float:
    """Return the x at which a loop's arrow goes up: the first gap to the right of both its ends."""
    lane = max(start.x + start.width, end.x + end.width) + _LANE
    passed = (part for row in rows[end.row : start.row + 1] for part in row)
    for part in sorted(passed, key=lambda part: part.x):
        if part.x < lane + 8:
            lane = max(lane, part.x + part.width + _LANE)
    return lane


def _forward_line(route: list[Placed], spans: list[tuple[float, float]]) -> Line:
    path = f"M{route[0].middle:.0f} {route[0].y + route[0].height:.0f}"
    for upper, lower in pairwise(route):
        if upper.middle != lower.middle:
            x, y, to = upper.middle, spans[upper.row][1], lower.middle
            path += f"V{y:.0f}C{x:.0f} {y + 16:.0f} {to:.0f} {y + 8:.0f} {to:.0f} {y + 23:.0f}"
    return Line(f"{path}V{route[-1].y - 1:.0f}")


def _loop_line(start: Placed, end: Placed, label: str, lane: float) -> Line:
    low, high = start.y + start.height / 2 + 8, end.y + end.height / 2 - 8
    path = (
        f"M{start.x + start.width:.0f} {low:.0f}H{lane - 6:.0f}q6 0 6 -6"
        f"V{high + 6:.0f}q0 -6 -6 -6H{end.x + end.width + 1:.0f}"
    )
    return Line(path, label, round(lane + 7), round(low - 4))
