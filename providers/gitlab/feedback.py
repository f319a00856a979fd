"""Pick the notes that ask for something. GitLab has no reviews, only notes and a verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from providers.comment_command import parse_command
from providers.gitlab.project import is_public_comment
from providers.threads import Feedback, ThreadComment
from providers.times import unix_time
from providers.triggers import CommentRef

# System notes, which GitLab always stores in English, and which nobody can write or edit.
_REQUESTED, _APPROVED = "requested changes", "approved this merge request"
_SAME_REVIEW = 10  # Seconds between a verdict and the summary that was submitted with it.


def feedback_in(discussions: Iterable[Any], read: Callable[[Any], ThreadComment]) -> list[Feedback]:
    notes, open_notes, places = [], set[int](), dict[int, str]()
    for discussion in discussions:
        public = list(filter(is_public_comment, discussion["notes"]))
        notes += public + [note for note in discussion["notes"] if _verdict(note)]
        if any(note.get("resolvable") and not note.get("resolved") for note in public):
            open_notes.update(note["id"] for note in public)
        if public and public[0].get("position"):
            places |= {note["id"]: discussion["id"] for note in public}
    notes.sort(key=lambda note: (_time(note), note["id"]))
    asking = open_notes | set(_requests_for_changes(notes))

    def feedback(note: Any) -> Feedback:
        author, at, place = note["author"]["username"], _time(note), places.get(note["id"])
        if note["system"]:
            return Feedback(CommentRef(note["id"], "review"), author, "", at, False, True)
        ref = CommentRef(note["id"], "review_comment" if place else "conversation")
        is_edited = read(note).edited is not None
        return Feedback(ref, author, note["body"], at, is_edited, note["id"] in asking, place)

    return [feedback(n) for n in notes if n["id"] in asking or parse_command(0, n["body"])]


def _requests_for_changes(notes: list[Any]) -> Iterator[int]:
    """Yield the id of each request's summary, or of the verdict if nothing came with it."""
    by_author = defaultdict(list)
    for note in notes:
        by_author[note["author"]["username"]].append(note)
    for own in by_author.values():
        # An approval withdraws its author's earlier requests.
        start = max((at for at, n in enumerate(own) if _verdict(n) == _APPROVED), default=-1) + 1
        summaries = _nearest_notes([n for n in own[start:] if not n.get("resolvable")])
        for verdict, nearest in _nearest_notes(own[start:]).items():
            # A thread speaks for itself, for as long as it is open.
            if summaries[verdict] or not nearest:
                yield summaries[verdict] or verdict


def _nearest_notes(notes: list[Any]) -> dict[int, int | None]:
    """Map each request for changes to the note beside it, if they were submitted together."""
    found: dict[int, int | None] = {}
    last = None
    for at, note in enumerate(notes):
        if _verdict(note) == _REQUESTED:
            beside = (n for n in notes[max(at - 1, 0) : at + 2] if not n["system"])
            gaps = ((abs(_time(n) - _time(note)), n["id"]) for n in beside if n["id"] != last)
            gap, nearest = min(gaps, default=(_SAME_REVIEW, None))
            last = found[note["id"]] = nearest if gap < _SAME_REVIEW else None
    return found


def _verdict(note: Any) -> str | None:
    return note["body"] if note["system"] and note["body"] in (_REQUESTED, _APPROVED) else None


def _time(note: Any) -> float:
    return unix_time(note["created_at"])
