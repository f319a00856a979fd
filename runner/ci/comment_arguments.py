"""What the words after a comment's command mean to one run: its id, a step, or a note."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from providers.comment_command import (
    PUNCTUATION,
    VERBS,
    VERBS_WITH_NOTE,
    CommentCommand,
    is_similar,
)
from runner.engine.requirements import all_steps
from runner.engine.run import Run

_LIKE_A_RUN_ID = r"(?i)(?=.*\d)r(?:[0-9a-f]{3,}|[0-9a-z]{10,14})|r[0-9a-f]{8,}"
_IF_A_NOTE = "If it belongs to your note, put the note on the next line."


class Meaning(NamedTuple):
    step: str | None
    note: str
    problem: str | None = None  # why the comment must not be applied to this run
    note_may_name: tuple[tuple[str, str], ...] = ()  # a word of the note, and a gate's step id


def names_run(word: str, run: str) -> bool:
    word = word.strip(PUNCTUATION)
    return len(word) >= 5 and run.startswith(word)


def meaning_of(command: CommentCommand, run: Run) -> Meaning:
    """A slip must never pass for a note: the answer would then go to a gate that was not meant."""
    words, step = list(command.targets), None
    while words:
        paths = (words[0], words[0].strip(PUNCTUATION))
        if not step and (path := next((p for p in paths if p and p in run.latest), None)):
            step = path
        elif not names_run(words[0], run.id):
            break
        del words[0]
    note = "\n".join(filter(None, (" ".join(words), command.note)))
    bare = [word.strip(PUNCTUATION) for word in words]
    problem = _problem(command, run, step, bare)
    if step or problem:
        return Meaning(step, note, problem)
    gates = {each.id for each in all_steps(run.definitions) if each.gate}
    named = ((word, name) for word in dict.fromkeys(bare) if (name := _nearest(word, gates)))
    return Meaning(None, note, None, tuple(named))


def other_gate_named(meaning: Meaning, step_id: str, path: str) -> str | None:
    """Why a note such as "only for staging" keeps the comment from answering this gate."""
    for word, name in meaning.note_may_name:
        if word not in (step_id, path):
            return (
                f'"{word[:100]}" may mean the step "{name}". To answer "{path}", put that name '
                f"right after the command. {_IF_A_NOTE}"
            )
    return None


def _problem(command: CommentCommand, run: Run, step: str | None, words: list[str]) -> str | None:
    for word in words:
        is_like = re.fullmatch(_LIKE_A_RUN_ID, word) or is_similar(word, run.id)
        if is_like and not names_run(word, run.id):
            return f'"{word[:100]}" looks like a run\'s id, but is not {run.id}. {_IF_A_NOTE}'
    if command.verb in VERBS_WITH_NOTE and step and not run.latest[step].step.gate:
        return f'"{step}" is a step that asks nothing. {_IF_A_NOTE}'
    if not words:
        return None
    first = words[0]
    like = None if step else _nearest(first, {each.id for each in all_steps(run.definitions)})
    if like:
        paths = [path for path, node in run.latest.items() if path and node.step.id == like]
        meant = next((gate.path for gate in run.gates if gate.step.id == like), None)
        meant = meant or (paths[0] if paths else like)
        return f'Run {run.id} has no step "{first[:100]}". Did you mean "{meant}"? {_IF_A_NOTE}'
    if command.verb not in VERBS_WITH_NOTE:
        reason = "is a second step" if first in run.latest else f"is no step of run {run.id}"
        return f'"{first[:100]}" {reason}. A note goes on the next line.'
    if step and first in run.latest and first and run.latest[first].step.gate:
        return f'"{first}" is a second gate, and a comment answers one. {_IF_A_NOTE}'
    if verb := next((verb for verb in VERBS if is_similar(first, verb)), None):
        return f'"{first}" looks like the command `{verb}`, and a comment gives one. {_IF_A_NOTE}'
    return None


def _nearest(word: str, step_ids: Iterable[str]) -> str | None:
    """The step that a word, or a part of a path, is a slip for, shortens or spells out."""
    for part in reversed(re.findall(r"[^.\[\]]+", word.casefold())):
        for name in sorted(step_ids, key=lambda name: (name.casefold() != part, name)):
            short, long = sorted((part, name.casefold()), key=len)
            if is_similar(part, name) or (len(short) >= 4 and long.startswith(short)):
                return name
    return None
