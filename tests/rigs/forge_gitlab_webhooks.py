"""The payloads of the fake GitLab's webhooks."""

import time
from dataclasses import dataclass, field

from tests.rigs.forge_state import NO_COMMIT

ACTIONS = {"opened": "open", "reopened": "reopen", "closed": "close", "merged": "merge"}


@dataclass
class Push:
    id: int
    branch: str
    commit: str
    actor: str
    at: float = field(default_factory=time.time)


class Webhooks:
    def event_for(self, kind, subject, action="opened", actor=None):
        """Also takes "push", with a branch. It records what GitLab would of a push or "ready"."""
        self.sync_heads()
        if kind == "review" and not subject.body:
            request = self._find_thread("request", subject.number)
            action = "approved" if subject.state == "approved" else "update"
            return self._thread_hook(request, subject.author, action, {})
        if kind == "checks":
            return self.deployment_hook(subject)
        if kind in ("comment", "review", "review_comment"):
            return self._note_hook(subject)
        if kind == "label":
            thread = self._thread(subject.kind, subject.number)
            before = _labels(name for name in thread.labels if name != subject.label)
            changes = {"labels": {"previous": before, "current": _labels(thread.labels)}}
            return self._thread_hook(thread, subject.actor, "update", changes)
        if kind == "push":
            return self._push_hook(subject, actor or "writer")
        if kind == "checks_failed":  # A trigger refuses this one.
            attributes = {"id": subject.id, "status": "failed", "ref": subject.branch}
            return "Pipeline Hook", self._payload("pipeline", subject.actor, attributes)
        actor = actor or subject.author
        if action == "updated":
            self.record(subject, "commit", "added 1 commit", actor, subject.commit)
            previous = subject.heads[-2] if len(subject.heads) > 1 else NO_COMMIT
            return self._thread_hook(subject, actor, "update", {}, oldrev=previous)
        if action == "ready":
            self.record(subject, "title", "marked this merge request as **ready**", actor, "ready")
            changes = {"draft": {"previous": True, "current": False}}
            return self._thread_hook(subject, actor, "update", changes)
        if action == "reopened":
            self.reopenings.append((subject, next(self._ids), actor, time.time()))
        return self._thread_hook(subject, actor, ACTIONS.get(action, action), {})

    def deployment_hook(self, pipeline, status="success", environment=None):
        """Return the event of a job with an environment, by default the pipeline's `baton-wake`."""
        payload = self._payload("deployment", pipeline.actor, None)
        del payload["object_attributes"], payload["event_type"]
        return "Deployment Hook", payload | {
            "status": status,
            "environment": environment or f"baton/{pipeline.branch}",
            "ref": self._pipeline(pipeline)["ref"],
            "short_sha": pipeline.commit[:8],
        }

    def _note_hook(self, note):
        thread = self._find_thread(note.kind, note.number)
        attributes = {"id": note.id, "note": note.body, "internal": note.hidden}
        attributes |= {"system": note.system, "action": "create"}
        payload = self._payload("note", note.author, attributes)
        about = _attributes(thread) if thread else {"iid": note.number}
        payload["issue" if note.kind == "issue" else "merge_request"] = about
        if note.hidden or about.get("confidential"):
            return "Confidential Note Hook", payload | {"event_type": "confidential_note"}
        return "Note Hook", payload

    def _thread_hook(self, thread, actor, action, changes, **more):
        kind = "issue" if thread.kind == "issue" else "merge_request"
        payload = self._payload(kind, actor, _attributes(thread) | {"action": action, **more})
        payload |= {"labels": _labels(thread.labels), "changes": changes}
        if getattr(thread, "confidential", False):
            return "Confidential Issue Hook", payload | {"event_type": "confidential_issue"}
        return "Issue Hook" if kind == "issue" else "Merge Request Hook", payload

    def _push_hook(self, branch, actor):
        commit = self.tip(branch) if self.origin else NO_COMMIT
        if not any((push.branch, push.commit) == (branch, commit) for push in self.pushes):
            self.pushes.append(Push(next(self._ids), branch, commit, actor))
        return "Push Hook", {
            "object_kind": "push",
            "ref": f"refs/heads/{branch}",
            "after": commit,
            "checkout_sha": commit,
            "user_username": actor,
            "project": {"id": 1, "path_with_namespace": self.path},
        }

    def _payload(self, kind, actor, attributes):
        return {
            "object_kind": kind,
            "event_type": kind,
            "user": self._user(actor),
            "project": {"id": 1, "path_with_namespace": self.path},
            "object_attributes": attributes,
        }


def _attributes(thread):
    shared = {"iid": thread.number, "title": thread.title, "description": thread.body}
    if thread.kind == "issue":
        return shared | {"confidential": thread.confidential}
    return shared | {
        "draft": thread.draft,
        "source_branch": thread.branch,
        "target_branch": thread.target,
        "source_project_id": 2 if thread.fork else 1,
        "target_project_id": 1,
        "last_commit": {"id": thread.commit},
    }


def _labels(names):
    return [{"title": name} for name in names]
