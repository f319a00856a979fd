"""The fake GitLab's answers to the GraphQL queries that Baton makes."""

import re

from tests.rigs.forge_server import Reply, route, timestamp

DENIED = (
    "The resource that you are attempting to access does not exist or you don't have permission "
    "to perform this action"
)


class GraphqlRoutes:
    @route("POST", "/graphql")
    def graphql(self, call):
        login, query, given = self._allow(call), call.body["query"], call.body["variables"]
        assert set(given) == set(re.findall(r"\$(\w+):", query)), query
        if query.startswith("mutation"):
            return Reply(200, self._mutation(call, login, query, given))
        if "users(" in query:
            data = {"users": {"nodes": self._graphql_users(given["names"])}}
        elif "note(" in query:
            notes = [n for n in self._comments() if f"gid://gitlab/Note/{n.id}" == given["id"]]
            data = {"note": self._graphql_note(notes[0]) if notes else None}
        elif given["path"] != self.path or self.accounts[login].role == "none":
            data = {"project": None}
        elif "mergeRequests(" in query:
            data = {"project": {"mergeRequests": {"nodes": self._graphql_states(given["iids"])}}}
        else:
            data = {"project": {"thread": self._graphql_notes(query, given)}}
        return Reply(200, {"data": data})

    def _mutation(self, call, login, query, given):
        request = self._find_thread("request", int(given["iid"]))
        scope = self.tokens[call.headers["private-token"]].permissions["scope"]
        if "mergeRequestRequestChanges" in query and self.requested_changes is None:
            return {"errors": [{"message": "Field 'mergeRequestRequestChanges' doesn't exist"}]}
        if not request or scope != "api" or self.accounts[login].role != "write":
            return {"data": {"result": None}, "errors": [{"message": DENIED}]}
        errors = []
        if "mergeRequestSetReviewers" in query:
            kept = request.reviewers if "operationMode: APPEND" in query else []
            named = [user["username"] for user in self._graphql_users(given["names"])]
            able = [name for name in named if self.accounts[name].role != "none"]
            request.reviewers = list(dict.fromkeys(kept + able))[: None if self.premium else 1]
        elif login not in request.reviewers:
            errors = ["Reviewer not found"]
        elif (request.number, login) not in self.requested_changes:
            self.requested_changes.append((request.number, login))
        return {"data": {"result": {"errors": errors}}}

    def _graphql_states(self, iids):
        assert all(isinstance(iid, str) for iid in iids), iids
        wanted = set(iids)
        return [
            {
                "iid": str(r.number),
                "state": "merged" if r.merged else "opened" if r.open else "closed",
            }
            for r in reversed(self.requests)
            if str(r.number) in wanted and not r.gone
        ][:100]

    def _graphql_users(self, names):
        wanted = {name.lower() for name in names}
        return [
            {"id": f"gid://gitlab/User/{account.id}", "username": login, "bot": account.bot}
            for login, account in self.accounts.items()
            if login.lower() in wanted
        ][:100]

    def _graphql_notes(self, query, given):
        kind, number = "request" if "mergeRequest(" in query else "issue", int(given["iid"])
        thread = self._find_thread(kind, number)
        if not thread or getattr(thread, "gone", "") == "deleted":
            return None
        notes = [n for n in self._notes(kind, number) if n.system == ("ONLY_ACTIVITY" in query)]
        start = int(given["after"] or 0)
        end = start + self.page_size
        page = {"hasNextPage": end < len(notes), "endCursor": str(end)}
        nodes = list(map(self._graphql_note, notes[start:end]))
        return {"notes": {"pageInfo": page, "nodes": nodes}}

    def _graphql_note(self, note):
        action = getattr(note, "action", "cross_reference")
        return {
            "id": f"gid://gitlab/Note/{note.id}",
            "body": note.body,
            "author": {"username": note.author},
            "createdAt": timestamp(note.posted),
            "lastEditedAt": timestamp(note.posted + note.edits),
            "lastEditedBy": {"id": "gid://gitlab/User/1"} if note.edits else None,
            "systemNoteMetadata": {"action": action} if note.system else None,
        }
