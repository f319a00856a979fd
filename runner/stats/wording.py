"""Words for single figures and names, shared by the terminal and the page."""

import unicodedata
from datetime import UTC, datetime

from runner.engine.spending import Cost
from runner.stats.figures import Figures
from runner.views import cost, phrases
from runner.views.question import reveal_hidden
from runner.views.table import text_width

NONE = "-"
NAME_WIDTH = 40
WHAT_IS_A_RUN = {
    "step": "Each item, and each pass of a loop, counts as one run of its step.",
    "model": "Each pass of a prompt counts as one run of its model.",
}
_LEFT_TO_RIGHT = "\u200e"


def name(text: str, width: int = NAME_WIDTH) -> str:
    """Fit anyone's text on one line, where it can neither hide nor move what stands beside it."""
    shown = reveal_hidden(text.replace("\x1b", "<U+001B>"))
    shown = shown.replace("\n", "<U+000A>").replace("\t", "<U+0009>")
    keep = width - 1
    whole = shown
    while len(shown) > width or text_width(shown) > width:
        # Cut the middle, since long paths and models' names differ at the end.
        shown = f"{whole[: keep - keep // 2]}…{whole[len(whole) - keep // 2 :]}"
        keep -= 1
    if any(unicodedata.bidirectional(character) in ("R", "AL", "AN") for character in shown):
        return f"{_LEFT_TO_RIGHT}{shown}{_LEFT_TO_RIGHT}"
    return shown


def percent(rate: float | None) -> str:
    """Round to a whole number, but not up to all or down to none."""
    if rate is None:
        return NONE
    whole = round(rate * 100)
    return f"{min(max(whole, 1), 99) if 0 < rate < 1 else whole}%"


def seconds(amount: float | None) -> str:
    return NONE if amount is None else phrases.duration(amount)


def money(usd: float | None, is_complete: bool) -> str:
    """Return "" for what was free, so that a table can drop a column that has no cost."""
    return cost.in_a_cell(Cost(usd if usd or is_complete else None, is_complete))


def number(count: int) -> str:
    return f"{count:,}" if count else ""


def minute(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M")


def outcomes(figures: Figures) -> str:
    counts = (figures["succeeded"], figures["failed"], figures["cancelled"])
    pairs = zip(counts, ("succeeded", "failed", "cancelled"), strict=True)
    refused = f" ({figures['refused']:,} with a refused approval)" * bool(figures["refused"])
    words = ((count, word + refused * (word == "succeeded")) for count, word in pairs)
    return ", ".join(f"{count:,} {word}" for count, word in words if count)


def merged(figures: Figures) -> str:
    known, unknown = figures["pull_requests"]["merged"], figures["pull_requests"]["unknown"]
    return "unknown" if known is None else f"{known:,}" + " or more" * bool(unknown)


def cost_per_merged(figures: Figures) -> str:
    usd, requests = figures["cost_per_merged_usd"], figures["pull_requests"]
    if requests["merged"] == 0:
        return NONE if figures["cost_usd"] != 0 else ""
    if figures["cost_usd"] == 0:
        return ""
    if usd is not None and requests["unknown"]:
        return f"{money(usd, True)} or less"
    return money(usd, figures["cost_per_merged_complete"])


def scope(*, is_remote: bool, since: float, workflow: str | None) -> str:
    """Say which runs are counted, as in "of ship on origin since 2026-03-01 09:00 UTC"."""
    of = f"of {name(workflow)} " if workflow else ""
    period = f" since {minute(since)} UTC" if since else ""
    return f"{of}{'on origin' if is_remote else 'on this machine'}{period}"
