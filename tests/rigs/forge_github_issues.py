"""The fake GitHub's issues, search, labels, collaborators and reactions."""

import re
import time

from tests.rigs.forge_github_base import PERMISSIONS, REPO, GitHubBase, invalid, within
from tests.rigs.forge_server import RefusedError, Reply, route, timestamp
from tests.rigs.forge_state import Reaction

EITHER = ("issues", "pull-requests")


class IssueRoutes(GitHubBase):
    @route("GET", REPO + "/issues")
    def list_issues(self, call, *repo):
        self._allow(call, repo, "issues")
        labels = set(filter(None, call.query.get("labels", "").lower().split(",")))
        found = [
            thread
            for thread in self._listable()
            if labels <= {name.lower() for name in thread.labels}
            and call.query.get("creator", thread.author) == thread.author
            and timestamp(thread.updated) >= call.query.get("since", "")
        ]
        return self._page(call, self._filtered(call, found), 30, self._issue)

    @route("GET", REPO + "/issues/{issue_number}")
    def get_issue(self, call, owner, repo, number):
        self._allow_thread(call, (owner, repo), number)
        return Reply(200, self._issue(self._thread(number)))

    @route("GET", "/repositories/2/issues/{issue_number}")
    def get_moved_issue(self, call, number):
        self._allow(call)
        home = {"repository_url": f"{self.api_url}/repos/acme/elsewhere"}
        return Reply(200, self._issue(self._thread(number)) | home)

    @route("POST", REPO + "/issues")
    def create_issue(self, call, *repo):
        login, sent = self._allow(call, repo, "issues"), call.body
        self._need_issues()
        title, body = _title(sent["title"]), within(sent.get("body", ""), 65536)
        issue = self.add_issue(title, body=body, author=login)
        for name in sent.get("labels", []) if self._has_push_access(login) else ():
            self.add_label(issue, self._label_name(name), login)
        return Reply(201, self._issue(issue))

    @route("PATCH", REPO + "/issues/{issue_number}")
    def edit_issue(self, call, owner, repo, number):
        login, sent = self._allow_thread(call, (owner, repo), number), call.body
        issue = self._thread(number)
        if login != issue.author:
            self._need_push_access(login)
        title, body = _title(sent.get("title", issue.title)), sent.get("body", issue.body)
        self.edit(issue, title=title, body=within(body, 65536))
        issue.labels = sent.get("labels", issue.labels)
        if "state" in sent:
            issue.open, issue.close_reason = sent["state"] == "open", sent.get("state_reason")
        return Reply(200, self._issue(issue))

    @route("GET", "/search/issues")
    def search(self, call):
        terms = re.findall(r'(?:(\w+):)?("[^"]*"|\S+)', call.query["q"])
        kinds = [{"issue": "issue", "pr": "request"}.get(v) for name, v in terms if name == "is"]
        if not any(kinds):
            raise invalid(code="invalid", message="Query must include 'is:issue' or 'is:pr'")
        if len(" ".join(value for name, value in terms if not name)) > 256:
            raise invalid(code="invalid", message="The search is longer than 256 characters.")
        self._allow(call, None, PERMISSIONS[next(filter(None, kinds))])
        found = [t for t in self._listable() if all(self._matches(t, *term) for term in terms)]
        found.sort(key=lambda thread: thread.updated, reverse=True)
        reply = self._page(call, found[:1000], 30, lambda t: self._issue(t) | {"body": t.body})
        return Reply(200, {"total_count": len(found), "items": reply.body}, reply.headers)

    @route("GET", REPO + "/labels")
    def list_labels(self, call, *repo):
        self._allow(call, repo, EITHER)
        return self._page(call, self._labels(self.labels), 30)

    @route("DELETE", REPO + "/issues/{issue_number}/labels/{name}")
    def remove_label(self, call, owner, repo, number, name):
        self._need_push_access(self._allow_thread(call, (owner, repo), number))
        thread, name = self._thread(number), self._label_name(str(name))
        if name not in thread.labels:
            raise RefusedError(404, "Label does not exist")
        thread.labels.remove(name)
        thread.updated = time.time()
        return Reply(200, self._labels(thread.labels))

    @route("GET", REPO + "/collaborators")
    def collaborators(self, call, *repo):
        self._need_push_access(self._allow(call, repo))
        roles = ("write",) if call.query.get("permission") == "push" else ("write", "read")
        found = [
            self._user(login) | {"permissions": {"pull": True, "push": account.role == "write"}}
            for login, account in self.accounts.items()
            if account.role in roles
        ]
        return self._page(call, found, 30)

    @route("POST", REPO + "/issues/comments/{comment_id}/reactions")
    def react_to_comment(self, call, owner, repo, comment_id):
        comment = self._one(self.comments, id=comment_id)
        login = self._allow_thread(call, (owner, repo), comment.number)
        return self._react(comment, login, call.body["content"])

    @route("POST", REPO + "/pulls/comments/{comment_id}/reactions")
    def react_to_inline_comment(self, call, owner, repo, comment_id):
        login = self._allow(call, (owner, repo), "pull-requests")
        comment = self._one(self._inline_comments(), id=comment_id)
        return self._react(comment, login, call.body["content"])

    def _react(self, comment, login, name):
        self._need_unlocked(comment.number, login)
        reaction = Reaction(comment.id, login, name)
        is_new = reaction not in self.reactions
        self.reactions += [reaction] * is_new
        return Reply(201 if is_new else 200, {"content": name, "user": self._user(login)})

    def _listable(self):
        issues = self.issues if self.issues_enabled else []
        return [thread for thread in self.requests + issues if not thread.gone]

    def _matches(self, thread, qualifier, value):
        text = value.strip('"').lower()
        if not qualifier:
            words = " ".join(re.findall(r"\w+", f"{thread.title} {thread.body}".lower()))
            return f" {text} " in f" {words} "
        facts = {"pr" if thread.kind == "request" else "issue", "open" if thread.open else "closed"}
        return {
            "repo": value == self.path,
            "in": True,
            "is": text in facts or (text == "merged" and getattr(thread, "merged", False)),
            "label": text in [name.lower() for name in thread.labels],
            "updated": timestamp(thread.updated) >= value.removeprefix(">="),
            "author": value == thread.author,
        }.get(qualifier, False)


def _title(text):
    if not text.strip():
        raise invalid(field="title", code="missing_field")
    return within(text, 256)
