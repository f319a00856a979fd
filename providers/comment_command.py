"""Parse `/baton ...` commands in issue and pull request comments."""

import re
from typing import NamedTuple

VERBS = ("approve", "reject", "choose", "retry", "cancel")
VERBS_WITH_NOTE = ("approve", "reject")  # Their note may start on the first line.
USAGE = (
    "Write `/baton approve`, `/baton reject`, `/baton choose OPTION`, `/baton retry` or "
    "`/baton cancel`, then a run id or a step if needed. An answer's note goes on the next lines."
)
RETRY_TAKES_NO_NOTE = "A retry runs what failed again as it was, and no agent reads a note with it."
ASK_INSTEAD = "To give new instructions, write `/baton TEXT`, which starts a new run."
PUNCTUATION = ".,:;!?()`'\""

_QUOTED = r"""(?>'[^']*'|"[^"]*")++(?!\S)"""


class CommentCommand(NamedTuple):
    comment_id: int
    verb: str  # One of VERBS, unless there is a problem.
    option: str | None  # The option of `choose`.
    # The rest of the first line. Telling a run id or a step from the start of a note needs the run.
    targets: tuple[str, ...]
    note: str  # The lines after the first.
    problem: str | None  # Why the comment cannot be applied, and how to write it.


def parse_command(comment_id: int, body: str) -> CommentCommand | None:
    """Parse a comment's first line. Return None if the comment is not addressed to Baton."""
    first, *rest = body.strip().splitlines() or [""]
    # Phones type curly quotes.
    line = first.replace("\u201c", '"').replace("\u201d", '"')
    address, *words = re.findall(rf"{_QUOTED}|\S+", line) or [""]
    note = "\n".join(rest).strip()

    def refused(problem: str) -> CommentCommand:
        return CommentCommand(comment_id, "", None, (), note, f"{problem} {USAGE}")

    if address.lower() != "/baton":
        is_meant = _is_misspelled_address(address.lower(), words[0].lower() if words else "")
        return refused("The comment's first word must be just `/baton`.") if is_meant else None
    verb = words.pop(0).lower().rstrip(".,:;!") if words else ""
    if verb not in VERBS:
        return refused("The comment names no command that Baton knows.")
    if verb not in VERBS_WITH_NOTE and any(w[0] in "'\"" and w == _unquoted(w) for w in words):
        return refused("A quote on the comment's first line is not closed.")
    if verb == "choose" and not words:
        return refused("`choose` needs an option.")
    option = _unquoted(words.pop(0)) if verb == "choose" else None
    if len(words) > 2 and verb == "retry":
        problem = f"Only a run id and a step may follow `retry`. {RETRY_TAKES_NO_NOTE}"
        return CommentCommand(comment_id, "", None, (), note, problem)
    if len(words) > 2 and verb not in VERBS_WITH_NOTE:
        return refused("The comment's first line has too many words.")
    targets = (*map(_unquoted, words[:2]), *words[2:])
    return CommentCommand(comment_id, verb, option, targets, note, None)


def refuse_edited(command: CommentCommand) -> CommentCommand:
    """Mark a command as invalid because its event edits or deletes the comment."""
    problem = "Editing or deleting a comment gives no order. Post a new one."
    return command._replace(verb="", problem=problem)


def is_similar(word: str, name: str) -> bool:
    """Return whether `word` equals `name` apart from one typo, or two in a long name."""
    word, name = word.casefold(), name.casefold()
    shorter, longer = sorted((len(word), len(name)))
    if shorter < 3 or longer < 4:  # Short words are all similar: allow only a swap or a repeat.
        return set(word) == set(name) and _within_distance(word, name, 1)
    return _within_distance(word, name, 2 if shorter >= 8 else 1)


def _within_distance(one: str, other: str, typos: int) -> bool:
    """Return whether at most `typos` insertions, deletions, changes or swaps make them equal."""
    if one == other or not typos or abs(len(one) - len(other)) > typos:
        return one == other
    at = next(at for at in range(len(one) + 1) if one[at : at + 1] != other[at : at + 1])
    one, other = one[at:], other[at:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[:2][::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within_distance(*rest, typos - 1) for rest in rests)


def _is_misspelled_address(address: str, following: str) -> bool:
    if address.startswith("/baton"):
        joined = address.removeprefix("/baton").strip(f"{PUNCTUATION}-_/")
        return not joined or any(is_similar(joined, verb) for verb in VERBS)
    is_typo = address.startswith("/") and is_similar(address[1:], "baton")
    return is_typo and any(is_similar(following, verb) for verb in VERBS)


def _unquoted(word: str) -> str:
    if not re.fullmatch(_QUOTED, word):
        return word
    return "".join(piece[1:-1] for piece in re.findall("'[^']*'|\"[^\"]*\"", word))
