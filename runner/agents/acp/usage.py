"""Read the token counts that an agent gives at the end of a turn."""

from runner.agents.prices import Counts
from runner.agents.tool import Json

_FIELDS = ("input", "output", "thought", "cachedRead", "cachedWrite", "total")


def turn_counts(usage: Json) -> Counts | None:
    """Return None if it has no counts.

    Agents differ on whether input includes the cache, and output the thoughts. The total tells.
    """
    given = [usage.get(f"{name}Tokens") or 0 for name in _FIELDS]
    if not any(given) or any(type(each) is not int or each < 0 for each in given):
        return None
    fresh, output, thoughts, reads, writes, total = given
    caches = (0, reads, writes, reads + writes)
    if not total:
        return Counts(fresh, writes, reads, output + thoughts)
    if total - fresh - output not in caches or thoughts > output:
        output += thoughts
    return Counts(max(total - output - reads - writes, 0), writes, reads, output)
