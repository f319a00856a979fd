"""Decide what a `/baton` comment asks for. Nothing here asks the forge."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from providers.comment_command import ASK_INSTEAD, USAGE, VERBS, is_similar, parse_command
from runner.language.definition import Trigger

# Words of English that are one typo away from a command, or from a recipe's word.
_PROSE = frozenset({"eject", "preview", "retro", "resort", "rewrite", "repost"})


class CommentRoute(NamedTuple):
    """What a `/baton` comment asks for: a command, runs of some workflows, or nothing known."""

    is_command: bool = False
    workflows: tuple[str, ...] = ()
    text: str = ""  # what follows the command
    problem: str = ""  # the reply, if it asks for nothing
    is_help: bool = False  # then `problem` has what it asks for


def route_comment(body: str, triggers: Mapping[str, Trigger]) -> CommentRoute | None:
    """Return what the comment asks for, or None if it is not addressed to Baton."""
    command = parse_command(0, body)
    if command is None:
        return None
    address, rest = _split_word(body)
    if address.lower() != "/baton":
        return CommentRoute(problem="The comment's first word must be just `/baton`.")
    first, text = _split_word(rest)
    word = first.lower().rstrip(".,:;!?")
    if word in VERBS:
        if command.problem and word == "retry" and _taking("*", triggers):
            return CommentRoute(problem=f"{command.problem} {ASK_INSTEAD}")
        return CommentRoute(problem=command.problem) if command.problem else CommentRoute(True)
    words = sorted({each for on in triggers.values() for each in on.comments} - {"*"})
    if word in words:
        return CommentRoute(workflows=_taking(word, triggers), text=text)
    if word.lstrip("-") in ("", "h", "help") and not text:  # "help me with …" is a request
        return CommentRoute(problem=_help(words, triggers), is_help=True)
    if meant := _nearly(word, text, words):
        return CommentRoute(problem=f'Did you mean "/baton {meant}"? "{word}" is no command.')
    if word and (takers := _taking("*", triggers)):
        return CommentRoute(workflows=takers, text=rest)
    starts = [f"`/baton {each}`" for each in words]
    starts += ["`/baton` and what you want done"] * bool(_taking("*", triggers))
    hint = f" To start a run, write {' or '.join(starts[:20])}." if starts else ""
    return CommentRoute(problem=f"The comment names no command that Baton knows.{hint} {USAGE}")


def _help(words: list[str], triggers: Mapping[str, Trigger]) -> str:
    """Return a sentence, and then a line for each thing that a comment can ask for."""
    lines = ["Start a comment with one of these:"]
    lines += (f"`/baton {w}` starts {' and '.join(_taking(w, triggers))}." for w in words[:50])
    if takers := _taking("*", triggers):
        lines.append(f"`/baton TEXT` gives any other request to {' and '.join(takers)}.")
    lines += (
        "`/baton approve`, `/baton reject` or `/baton choose OPTION` answers a run's question.",
        "`/baton retry` runs what failed again.",
        "`/baton cancel` stops a run.",
    )
    return "\n".join(lines)


def _split_word(text: str) -> tuple[str, str]:
    first, *rest = text.strip().split(maxsplit=1) or [""]
    return first, "".join(rest)


def _taking(word: str, triggers: Mapping[str, Trigger]) -> tuple[str, ...]:
    return tuple(name for name, on in triggers.items() if word in on.comments)


def _nearly(word: str, following: str, words: Collection[str]) -> str | None:
    """Return the command or word that `word` misspells, unless it begins a sentence."""
    if len(word) > 60:
        return None
    is_sentence = len(following.split(maxsplit=2)) >= 2
    if is_sentence and (word in _PROSE or word.removesuffix("s") in words):
        return None
    for name in (*VERBS, *words):
        # On its own, a word with the same stem is no request either: "approval", "cancelled".
        stem = max(4, min(len(word), len(name) - 1))
        has_same_stem = len(name) >= stem and word[:stem] == name[:stem]
        if is_similar(word, name) or (has_same_stem and not following):
            return name
    return None
