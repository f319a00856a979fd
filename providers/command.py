"""A `/baton ...` comment."""

from typing import NamedTuple

VERBS = ("approve", "reject", "choose", "retry", "cancel")
USAGE = (
    "Write `/baton approve`, `/baton reject`, `/baton choose OPTION`, `/baton retry` or "
    "`/baton cancel`, then a run id or a step if needed. A note goes on the next lines."
)


class Command(NamedTuple):
    comment_id: int
    verb: str  # One of VERBS, unless there is a problem.
    option: str | None  # Of `choose`.
    targets: tuple[str, ...]  # A run id, a step, or both. Only the runs can tell which is which.
    note: str
    problem: str | None  # Why the comment cannot be applied, and how to write it.


def parse_command(comment_id: int, body: str) -> Command | None:
    """The command on a comment's first line, or None if the comment is not addressed to Baton."""
    import shlex

    first, *rest = body.strip().splitlines() or [""]
    if first.lower().split()[:1] != ["/baton"]:
        return None
    note = "\n".join(rest).strip()

    def refused(problem: str) -> Command:
        return Command(comment_id, "", None, (), note, f"{problem} {USAGE}")

    try:
        # Phones type curly quotes.
        words = shlex.split(first.replace("\u201c", '"').replace("\u201d", '"'))[1:]
    except ValueError:
        return refused("A quote on the comment's first line is not closed.")
    verb = words.pop(0).lower() if words else ""
    if verb not in VERBS:
        return refused("The comment names no command that Baton knows.")
    if verb == "choose" and not words:
        return refused("`choose` needs an option.")
    option = words.pop(0) if verb == "choose" else None
    if len(words) > 2:
        return refused("The comment's first line has too many words.")
    return Command(comment_id, verb, option, tuple(words), note, None)
