"""The fake GitLab's notes, discussions and reactions."""

import re
import time
from dataclasses import dataclass

from tests.rigs.forge_gitlab_threads import KINDS, PROJECT, THREAD, exact_time
from tests.rigs.forge_server import RefusedError, Reply, route
from tests.rigs.forge_state import Comment, Reaction

NOTES = THREAD + "/notes"
VERDICTS = {
    "changes_requested": ("requested_changes", "requested changes"),
    "approved": ("approved", "approved this merge request"),
}
DISCUSSIONS = PROJECT + "/merge_requests/{iid}/discussions"


@dataclass
class Activity(Comment):
    """A system note."""

    action: str = ""


class NoteRoutes:
    def thread_id(self, review_thread):
        """Return a discussion's id in the API."""
        return f"d{review_thread.id:039x}"

    def add_review(self, request, actor, state="commented", *arguments, **fields):
        """GitLab records the verdict in a system note, after the review's own notes."""
        review = super().add_review(request, actor, state, *arguments, **fields)
        if state in VERDICTS:
            self.record(request, *VERDICTS[state], actor, review.id, review.posted)
        return review

    def record(self, thread, action, body, actor, key, at=None):
        """Add a system note, unless the thread has one with this key."""
        notes = self._system_notes.setdefault((thread.kind, thread.number), {})
        if (action, key) not in notes:
            note = Activity(next(self._ids), thread.kind, thread.number, actor, body, action=action)
            note.system, note.posted = True, at or time.time()
            notes[action, key] = note

    @route("GET", NOTES)
    def list_notes(self, call, project, threads, number):
        self._allow(call, project)
        notes = self._notes(KINDS[threads], number)
        notes = notes if call.query.get("sort") == "asc" else notes[::-1]
        return self._page(call, notes, 20, self._note_shower())

    @route("POST", NOTES)
    def create_note(self, call, project, threads, number):
        login, kind = self._allow(call, project), KINDS[threads]
        if not (body := self._body(call, kind, number, login)):
            return Reply(202, {"commands_changes": {}, "summary": ["Commands applied"]})
        return Reply(201, self._note_shower()(self.add_comment(number, login, body, kind)))

    @route("GET", NOTES + "/{note_id}")
    def get_note(self, call, *where):
        return Reply(200, self._note_shower()(self._allowed_note(call, *where)))

    @route("PUT", NOTES + "/{note_id}")
    def edit_note(self, call, *where):
        note = self._allowed_note(call, *where)
        body = self._body(call, note.kind, note.number, note.author)
        note.body, note.edits = body, note.edits + 1
        return Reply(200, self._note_shower()(note))

    @route("DELETE", NOTES + "/{note_id}")
    def delete_note(self, call, *where):
        note = self._allowed_note(call, *where)
        for notes in (
            self.comments,
            self.request_reviews,
            *(t.comments for t in self.review_threads),
        ):
            notes[:] = [each for each in notes if each is not note]
        self.review_threads[:] = [each for each in self.review_threads if each.comments]
        return Reply(204)

    @route("POST", NOTES + "/{note_id}/award_emoji")
    def react(self, call, project, threads, number, note_id):
        login = self._allow(call, project)
        self._one(self._notes(KINDS[threads], number), id=note_id)
        if (reaction := Reaction(note_id, login, call.body["name"])) in self.reactions:
            raise RefusedError(404, "404 Award Emoji Name has already been taken Not Found")
        self.reactions.append(reaction)
        return Reply(201, {"id": next(self._ids), "name": reaction.name})

    @route("GET", DISCUSSIONS)
    def list_discussions(self, call, project, number):
        self._allow(call, project)
        self._thread("request", number)
        threads, found, show = self._threads_by_note(), {}, self._note_shower()
        for note in self._notes("request", number):
            name = self.thread_id(threads.get(note.id, note))
            found.setdefault(name, []).append(note)

        def shown(name):
            alone = found[name][0].id not in threads
            return {"id": name, "individual_note": alone, "notes": list(map(show, found[name]))}

        return self._page(call, list(found), 20, shown)

    @route("POST", DISCUSSIONS)
    def create_discussion(self, call, project, number):
        login, position = self._allow(call, project), call.body["position"]
        self._check_position(self._thread("request", number), position)
        body, line = self._body(call, "request", number, login), position["new_line"]
        thread = self.add_review_thread(
            number, login, body, position["new_path"], line, commit=position["head_sha"]
        )
        if above := re.search(r"(?m)^(?:```+|~~~+)suggestion:-([1-9]\d*)\+0$", body):
            thread.start_line = line - min(int(above[1]), 100)
        notes = list(map(self._note_shower(), thread.comments))
        return Reply(201, {"id": self.thread_id(thread), "individual_note": False, "notes": notes})

    @route("POST", DISCUSSIONS + "/{discussion_id}/notes")
    def create_reply(self, call, project, number, name):
        login, thread = self._allow(call, project), self._discussion(number, name)
        reply = self.add_reply(thread, login, self._body(call, "request", number, login))
        return Reply(201, self._note_shower()(reply))

    @route("PUT", DISCUSSIONS + "/{discussion_id}")
    def resolve(self, call, project, number, name):
        login, thread = self._allow(call, project), self._discussion(number, name)
        if login != self._thread("request", number).author:
            self._allow(call, project, "write")
        thread.resolved = call.body["resolved"]
        return Reply(200, {"id": name, "notes": list(map(self._note_shower(), thread.comments))})

    def _check_position(self, request, position):
        for name in "base_sha", "start_sha", "head_sha", "position_type", "old_path", "new_path":
            if not position.get(name):
                raise RefusedError(400, None, error=f"position[{name}] is missing")
        head, path, line = position["head_sha"], position["new_path"], position.get("new_line")
        refs = self._diff_refs(request, head) if head in (request.commit, *request.heads) else None
        is_valid = refs and refs.items() <= position.items()
        if is_valid and self.origin:
            hunks = self.hunks(request, head).get(path, [])
            changed = self.git("diff", "-M", "--name-status", refs["base_sha"], head)
            old = {row.split("\t")[-1]: row.split("\t")[1] for row in changed.splitlines()}
            is_valid = old.get(path) == position["old_path"] and any(
                line in hunk and hunk[line] == position.get("old_line") for hunk in hunks
            )
        if not is_valid:
            problem = '{:line_code=>["can\'t be blank", "must be a valid line code"]}'
            raise RefusedError(400, f"400 Bad request - Note {problem}")

    def _body(self, call, kind, number, login):
        self._check_not_deleted(kind, number)
        if not call.body["body"].strip():
            raise RefusedError(400, '400 Bad request - Note {:note=>["can\'t be blank"]}')
        return self._text(call.body["body"], self._find_thread(kind, number), login)

    def _check_not_deleted(self, kind, number):
        """Notes need no thread in the state, so that a test can use any number."""
        if self._find_thread(kind, number):
            self._thread(kind, number)

    def _notes(self, kind, number):
        """List all of a thread's notes, oldest first."""
        self._check_not_deleted(kind, number)
        if thread := self._find_thread(kind, number):
            for action, at in ("title", thread.title_edited), ("description", thread.body_edited):
                if at:
                    self.record(thread, action, f"changed the {action}", thread.author, at, at)
        notes = [n for n in self._comments() if (n.kind, n.number) == (kind, number)]
        notes += self._system_notes.get((kind, number), {}).values()
        return sorted(notes, key=lambda note: (note.posted, note.id))

    def _comments(self):
        reviews = [each for each in self.request_reviews if each.body and each.state != "pending"]
        drafts = {each.id for each in self.request_reviews if each.state == "pending"}
        inline = [c for t in self.review_threads for c in t.comments if c.review not in drafts]
        return [*self.comments, *reviews, *inline]

    def _threads_by_note(self):
        return {note.id: thread for thread in self.review_threads for note in thread.comments}

    def _discussion(self, number, name):
        for thread in self.review_threads:
            if (thread.number, self.thread_id(thread)) == (number, name):
                return thread
        raise RefusedError(404, "404 Discussion Not Found")

    def _allowed_note(self, call, project, threads, number, note_id):
        login = self._allow(call, project)
        note = self._one(self._notes(KINDS[threads], number), id=note_id)
        if call.verb != "GET" and note.author != login:
            raise RefusedError(403, "403 Forbidden")
        return note

    def _note_shower(self):
        """Return a function that shows a note. A reaction or resolving changes `updated_at`."""
        threads, touched = self._threads_by_note(), {each.comment for each in self.reactions}

        def show(note):
            thread = threads.get(note.id)
            is_touched = note.id in touched or bool(thread and thread.resolved)
            shown = {
                "id": note.id,
                "type": thread and ("DiffNote" if thread.path else "DiscussionNote"),
                "body": note.body,
                "author": self._user(note.author),
                "created_at": exact_time(note.posted),
                "updated_at": exact_time(note.posted + note.edits + is_touched),
                "system": note.system,
                "internal": note.hidden,
                "confidential": note.hidden,
                "resolvable": bool(thread),
            }
            if thread:
                shown |= {"resolved": thread.resolved, "position": self._position(thread)}
            return shown

        return show

    def _position(self, thread):
        if not thread.path:  # A thread in the overview.
            return None
        request = self._find_thread("request", thread.number)
        is_current = request and thread.line is not None
        return {
            "position_type": "text",
            "head_sha": request.commit if is_current else "0" * 40,
            "old_path": thread.path,
            "new_path": thread.path,
            "new_line": thread.line or 1,
        }
