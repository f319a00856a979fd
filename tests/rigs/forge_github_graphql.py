"""The fake GitHub's GraphQL. It answers by the operation's name, with the fields that it names."""

import re

from tests.rigs.forge_github_base import PERMISSIONS, GitHubBase
from tests.rigs.forge_server import RefusedError, Reply, route, timestamp

ERROR_TYPES = {403: "FORBIDDEN", 404: "NOT_FOUND", 410: "NOT_FOUND"}


class GraphqlRoutes(GitHubBase):
    @route("POST", "/graphql")
    def graphql(self, call):
        login, document = self._allow(call), call.body["query"]
        if not (name := re.match(r"(?:query|mutation) (\w+)", document)):
            return Reply(200, {"data": {"viewer": {"login": login}}})
        operation = getattr(self, "_graphql" + re.sub("([A-Z])", r"_\1", name[1]).lower())
        try:
            data = operation(call, call.body["variables"])
        except RefusedError as refusal:
            error = {"type": ERROR_TYPES[refusal.reply.status], **refusal.reply.body}
            return Reply(200, {"data": {"repository": None}, "errors": [error]})
        errors = {"errors": data.pop("errors")} if data.get("errors") else {}
        return Reply(200, {"data": _only(data, set(re.findall(r"\w+", document))), **errors})

    def _graphql_states(self, call, variables):
        """A number that is no pull request is null and an error, and the rest is still answered."""
        self._allow(call, (variables["owner"], variables["name"]), "pull-requests", write=False)
        requests = {request.number: request for request in self.requests if not request.gone}
        fields, errors = {}, []
        for alias, number in re.findall(r"(\w+): pullRequest\(number: (\d+)\)", call.body["query"]):
            if request := requests.get(int(number)):
                state = "MERGED" if request.merged else "OPEN" if request.open else "CLOSED"
                fields[alias] = {"number": request.number, "state": state}
            else:
                fields[alias], message = None, f"Could not resolve to a PullRequest: {number}"
                path = ["repository", alias]
                errors.append({"type": "NOT_FOUND", "path": path, "message": message})
        return {"repository": fields, "errors": errors}

    def _graphql_edits(self, call, variables):
        thread = self._queried_thread(call, variables)
        renames = [{"createdAt": timestamp(thread.title_edited)}] if thread.title_edited else []
        edited = thread.body_edited and timestamp(thread.body_edited)
        return _of_thread(lastEditedAt=edited, renames={"nodes": renames})

    def _graphql_comments(self, call, variables):
        number = self._queried_thread(call, variables).number
        found = [comment for comment in self.comments if comment.number == number]
        return _of_thread(page=self._connection(found, variables, self._comment_node))

    def _graphql_reviews(self, call, variables):
        number = self._queried_thread(call, variables).number
        found = [review for review in self.request_reviews if review.number == number]
        return _of_thread(page=self._connection(found, variables, self._review_node))

    def _graphql_review_threads(self, call, variables):
        number = self._queried_thread(call, variables).number
        found = [thread for thread in self.review_threads if thread.number == number]
        return _of_thread(page=self._connection(found, variables, self._thread_node))

    def _graphql_replies(self, call, variables):
        self._allow(call, None, "pull-requests", write=False)
        thread = self._node(variables)
        return {"thread": {"page": self._connection(thread.comments, variables, self._inline_node)}}

    def _graphql_comment_state(self, call, variables):
        comment = self._node(variables)
        self._allow(call, None, PERMISSIONS[self._kind(comment.number)], write=False)
        return {"node": self._text_node(comment, "")}

    def _graphql_resolve(self, call, variables):
        for permission in "pull-requests", "contents":
            self._allow(call, None, permission)
        self._node(variables).resolved = True
        return {"resolveReviewThread": {"clientMutationId": None}}

    def _graphql_react(self, call, variables):
        self._react(self._node(variables), self._allow(call, None, "pull-requests"), "eyes")
        return {"addReaction": {"clientMutationId": None}}

    def _queried_thread(self, call, variables):
        kind = "request" if "pullRequest(" in call.body["query"] else "issue"
        self._allow(call, (variables["owner"], variables["name"]), PERMISSIONS[kind], write=False)
        return self._one(self._listable(), number=variables["number"], kind=kind)

    def _node(self, variables):
        prefix, _, number = variables["id"].partition("_")
        lists = {"IC": self.comments, "PRR": self.request_reviews, "PRRT": self.review_threads}
        entries = self._inline_comments() if prefix == "PRRC" else lists.get(prefix, [])
        return self._one(entries, id=number.isdecimal() and int(number))

    def _connection(self, entries, variables, show, size=100):
        start = int(variables.get("after") or 0)
        end = start + min(size, self.page_size)
        page = {"hasNextPage": end < len(entries), "endCursor": str(end)}
        return {"pageInfo": page, "nodes": [show(entry) for entry in entries[start:end]]}

    def _text_node(self, comment, url):
        login = comment.author.removesuffix("[bot]")
        author = {"__typename": "User" if login == comment.author else "Bot", "login": login}
        return {
            "fullDatabaseId": str(comment.id),
            "author": None if login == "ghost" else author,
            "body": comment.body,
            "url": url,
            "createdAt": timestamp(comment.posted),
            "lastEditedAt": timestamp(comment.posted + comment.edits) if comment.edits else None,
            "isMinimized": comment.hidden,
        }

    def _comment_node(self, comment):
        return self._text_node(comment, self._comment(comment)["html_url"])

    def _review_node(self, review):
        data = self._review(review)
        more = {"state": data["state"], "submittedAt": data.get("submitted_at")}
        return self._text_node(review, data["html_url"]) | more

    def _inline_node(self, comment):
        review = comment.review and self._review(self._one(self.request_reviews, id=comment.review))
        submitted = review.get("submitted_at") if review else timestamp(comment.posted)
        state = review["state"] if review else "COMMENTED"
        return self._text_node(comment, self._inline(comment)["html_url"]) | {
            "state": "SUBMITTED" if submitted else "PENDING",
            "pullRequestReview": {"state": state, "submittedAt": submitted},
        }

    def _thread_node(self, thread):
        return {
            "id": f"PRRT_{thread.id}",
            "path": thread.path,
            "line": thread.line,
            "diffSide": "RIGHT",
            "subjectType": "LINE",
            "isResolved": thread.resolved,
            "isOutdated": thread.line is None,
            "comments": self._connection(thread.comments, {}, self._inline_node, 30),
        }


def _of_thread(**fields):
    return {"repository": {"thread": fields}}


def _only(value, names):
    if isinstance(value, dict):
        return {name: _only(item, names) for name, item in value.items() if name in names}
    return [_only(item, names) for item in value] if isinstance(value, list) else value
