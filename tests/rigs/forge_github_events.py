"""The payloads of the fake GitHub's events, made from its state."""

from tests.rigs.forge_github_base import GitHubBase
from tests.rigs.forge_server import timestamp
from tests.rigs.forge_state import Issue

ACTIONS = {"updated": "synchronize", "ready": "ready_for_review", "merged": "closed"}


class EventPayloads(GitHubBase):
    def event_for(self, kind, subject, **options):
        self.sync_heads()
        name, actor, payload = getattr(self, f"_{kind}_event")(subject, **options)
        return name, payload | {"repository": self._repository(), "sender": self._user(actor)}

    def comment_event(self, comment):
        """Return the `issue_comment` event payload for a comment."""
        return self.event_for("comment", comment)[1]

    def _comment_event(self, comment):
        threads = (t for t in self.requests + self.issues if t.number == comment.number)
        issue = self._issue(next(threads, None) or Issue(comment.number))
        if comment.kind == "request":
            issue.setdefault("pull_request", {})
        payload = {"action": "created", "issue": issue, "comment": self._comment(comment)}
        return "issue_comment", comment.author, payload

    def _review_event(self, review):
        data = self._review(review) | {"state": review.state, "body": review.body or None}
        is_member = self._account(review.author).role != "none"
        data["author_association"] = "COLLABORATOR" if is_member else "NONE"
        payload = {"action": "submitted", "review": data} | self._about(review.number)
        return "pull_request_review", review.author, payload

    def _review_comment_event(self, comment):
        payload = {"action": "created", "comment": self._inline(comment)}
        return "pull_request_review_comment", comment.author, payload | self._about(comment.number)

    def _label_event(self, event):
        about = self._about(event.number)
        name = "issues" if "issue" in about else "pull_request"
        about["issue" if "issue" in about else name]["updated_at"] = timestamp(event.at)
        return name, event.actor, {"action": "labeled", "label": {"name": event.label}} | about

    def _issue_event(self, issue, action="opened", actor=None):
        return "issues", actor or issue.author, {"action": action} | self._about(issue.number)

    def _pull_request_event(self, request, action="opened", actor=None):
        payload = {"action": ACTIONS.get(action, action), "number": request.number}
        return "pull_request", actor or request.author, payload | self._about(request.number)

    def _checks_failed_event(self, pipeline):
        listed = [
            self._pull(request)
            for request in self.requests
            if request.number == pipeline.number
            or (request.open and request.branch == pipeline.branch)
            if not (pipeline.fork or request.fork)
        ]
        run = self._run(pipeline) | {"pull_requests": listed}
        workflow = {"name": pipeline.name, "path": run["path"]}
        payload = {"action": "completed", "workflow_run": run, "workflow": workflow}
        return "workflow_run", pipeline.actor, payload

    _checks_event = _checks_failed_event

    def _about(self, number):
        thread = self._thread(number)
        if thread.kind == "issue":
            return {"issue": self._issue(thread)}
        return {"pull_request": self._pull(thread) | {"merged": thread.merged}}
