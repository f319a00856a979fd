"""Format benchmark results as rows of a Markdown table."""

from typing import NamedTuple

HEAD = "| Case | Work | Target | Reached | From | Verdict |\n|---|---|---|---|---|---|"


class Row(NamedTuple):
    work: str
    target: str
    reached: str
    figures: str
    holds: bool | None  # None where there is no target

    def markdown(self, case: str) -> str:
        verdict = {True: "holds", False: "**misses**", None: ""}[self.holds]
        return f"| {' | '.join((case, *self[:4], verdict))} |"


def ratio(work: str, seconds: float, against: float, at_most: float | None = None) -> Row:
    reached, figures = seconds / against, f"{duration(seconds)} / {duration(against)}"
    if at_most is None:
        return Row(work, "", f"{reached:.2f}x", figures, None)
    # A difference of two times can be negative on a busy machine, which must not count as a pass.
    holds = 0 < seconds <= at_most * against
    return Row(work, f"at most {at_most:g}x", f"{reached:.2f}x", figures, holds)


def memory(work: str, peak: float, under: int) -> Row:
    return Row(work, f"under {under:,} MiB", f"{peak:,.0f} MiB", "", peak < under)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
