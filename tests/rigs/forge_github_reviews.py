"""The fake GitHub's reviews, inline comments and reviewers. Lines are checked against origin."""

from tests.rigs.forge_github_base import REPO, GitHubBase, invalid, within
from tests.rigs.forge_server import RefusedError, Reply, route

PULL = REPO + "/pulls/{pull_number}"
STATES = {"COMMENT": "commented", "REQUEST_CHANGES": "changes_requested", "APPROVE": "approved"}


class ReviewRoutes(GitHubBase):
    @route("POST", PULL + "/reviews")
    def create_review(self, call, owner, repo, number):
        login, sent = self._allow(call, (owner, repo), "pull-requests"), call.body
        request = self._one(self.requests, number=number)
        self._need_unlocked(number, login)
        state, commit = STATES.get(sent.get("event"), "pending"), sent.get("commit_id")
        body, comments = within(sent.get("body", ""), 65536), sent.get("comments", [])
        if state in ("changes_requested", "approved") and login == request.author:
            raise _unprocessable("Can not request changes on your own pull request")
        if state in ("commented", "changes_requested") and not (body or comments):
            raise _unprocessable("Body is required")
        if commit and not self._is_part_of(request, commit):
            raise _unprocessable("The commitOID is not part of the pull request")
        commit = commit or request.commit
        hunks = self.hunks(request, commit) if self.origin and comments else None
        for comment in comments:
            _check_position(comment, hunks)
        review = self.add_review(request, login, state, body, commit=commit)
        for comment in comments:
            place = {name: comment.get(name) for name in ("path", "line", "start_line")}
            thread = self.add_review_thread(number, login, comment["body"], commit=commit, **place)
            thread.comments[0].review = review.id
        return Reply(200, self._review(review))

    @route("GET", PULL + "/reviews/{review_id}")
    def get_review(self, call, owner, repo, number, review_id):
        self._allow(call, (owner, repo), "pull-requests")
        return Reply(
            200, self._review(self._one(self.request_reviews, number=number, id=review_id))
        )

    @route("PUT", PULL + "/reviews/{review_id}")
    def edit_review(self, call, owner, repo, number, review_id):
        self._allow(call, (owner, repo), "pull-requests")
        review = self._one(self.request_reviews, number=number, id=review_id)
        review.body = within(call.body["body"], 65536)
        return Reply(200, self._review(review))

    @route("GET", REPO + "/pulls/comments/{comment_id}")
    def get_inline_comment(self, call, owner, repo, comment_id):
        self._allow(call, (owner, repo), "pull-requests")
        return Reply(200, self._inline(self._one(self._inline_comments(), id=comment_id)))

    @route("DELETE", REPO + "/pulls/comments/{comment_id}")
    def delete_inline_comment(self, call, owner, repo, comment_id):
        self._allow(call, (owner, repo), "pull-requests")
        comment = self._one(self._inline_comments(), id=comment_id)
        thread = self._thread_of(comment)
        thread.comments.remove(comment)
        if not thread.comments:
            self.review_threads.remove(thread)
        return Reply(204)

    @route("POST", PULL + "/comments/{comment_id}/replies")
    def create_reply(self, call, owner, repo, number, comment_id):
        login = self._allow(call, (owner, repo), "pull-requests")
        comment = self._one(self._inline_comments(), number=number, id=comment_id)
        self._need_unlocked(number, login)
        if (thread := self._thread_of(comment)).comments[0] is not comment:
            raise invalid(field="in_reply_to", code="invalid")
        reply = self.add_reply(thread, login, within(call.body["body"], 65536))
        return Reply(201, self._inline(reply))

    @route("POST", PULL + "/requested_reviewers")
    def request_reviewers(self, call, owner, repo, number):
        self._allow(call, (owner, repo), "pull-requests")
        request = self._one(self.requests, number=number)
        # A login that nobody has is passed over.
        people = [login for login in call.body.get("reviewers", []) if login in self.accounts]
        teams = call.body.get("team_reviewers", [])
        if request.author in people:
            raise RefusedError(422, "Review cannot be requested from pull request author.")
        if any(self.accounts[n].role == "none" for n in people) or set(teams) - set(self.teams):
            raise RefusedError(422, "Reviews may only be requested from collaborators.")
        added = [*people, *(f"{owner}/{team}" for team in teams)]
        request.reviewers = list(dict.fromkeys(request.reviewers + added))
        return Reply(201, self._pull(request))

    @route("GET", REPO + "/compare/{basehead}")
    def compare(self, call, owner, repo, commits):
        self._allow(call, (owner, repo), "contents")
        if not (base := self.origin and self.git("merge-base", *commits.split("..."))):
            raise RefusedError(404, "Not Found")
        people = {"author": self._user("writer"), "committer": self._user("writer")}
        return Reply(200, {"base_commit": people, "merge_base_commit": people | {"sha": base}})

    def _thread_of(self, comment):
        return next(thread for thread in self.review_threads if comment in thread.comments)

    def _is_part_of(self, request, commit):
        if commit == request.commit or not self.origin:
            return commit == request.commit
        return self.git("merge-base", "--is-ancestor", commit, request.commit) is not None


def _check_position(comment, hunks):
    within(comment["body"], 65536)
    last, first = comment["line"], comment.get("start_line")
    if first is not None and first >= last:
        raise _unprocessable("Pull request review thread start line must precede the end line.")
    if hunks is None:
        return
    if comment["path"] not in hunks:
        raise _unprocessable("Path could not be resolved")
    hunk = next((hunk for hunk in hunks[comment["path"]] if last in hunk), None)
    if hunk is None:
        raise _unprocessable("Line could not be resolved")
    if (first or last) not in hunk:
        raise _unprocessable("Start line must be part of the same hunk as the line.")


def _unprocessable(reason):
    return RefusedError(422, "Unprocessable Entity", errors=[reason])
