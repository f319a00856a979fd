"""Say what was left out of a listing, in a few lines however many runs it concerns."""

from collections import defaultdict
from collections.abc import Iterable

from runner.records.record import Unread

_MAX_NAMES, _MAX_LINES = 5, 10


def describe_unread(unread: Iterable[Unread]) -> list[str]:
    """Return one line for each reason, in the form "NAMES: REASON."."""
    names: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, reason in unread:
        names[reason.rstrip(".")][name] = None
    lines = []
    for reason, found in list(names.items())[:_MAX_LINES]:
        more = f" and {len(found) - _MAX_NAMES:,} more" if len(found) > _MAX_NAMES else ""
        lines.append(f"{', '.join(sorted(found)[:_MAX_NAMES])}{more}: {reason}.")
    if rest := sum(map(len, list(names.values())[_MAX_LINES:])):
        lines.append(f"{rest:,} more, for other reasons.")
    return lines
