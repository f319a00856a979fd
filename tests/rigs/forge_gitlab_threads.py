"""The fake GitLab's issues, merge requests, labels and quick actions."""

import re
import time
from datetime import UTC, datetime

from tests.rigs.forge_server import RefusedError, Reply, route

PROJECT = "/projects/{id}"
THREAD = PROJECT + "/{threads}/{iid}"
KINDS = {"issues": "issue", "merge_requests": "request"}
LISTS = {kind: name for name, kind in KINDS.items()}

_COMMAND = re.compile(r"/(close|reopen|label|unlabel|approve|merge|title|lock)(?: +(.*))?")


def exact_time(seconds):
    """Format a time as the REST API does, with milliseconds."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def since(call, name):
    return datetime.fromisoformat(call.query[name]).timestamp() if name in call.query else 0


class ThreadRoutes:
    @route("GET", PROJECT + "/issues")
    def list_issues(self, call, project):
        self._allow(call, project)
        hidden = call.query.get("confidential") == "false"
        issues = [i for i in self.issues if i.gone != "deleted" and not (hidden and i.confidential)]
        return self._filtered_page(call, issues)

    @route("GET", PROJECT + "/merge_requests")
    def list_requests(self, call, project):
        self._allow(call, project)
        wanted = call.query.get("source_branch")
        found = [r for r in self.requests if not r.gone and wanted in (None, r.branch)]
        return self._filtered_page(call, found)

    @route("GET", THREAD)
    def get_thread(self, call, project, threads, number):
        self._allow(call, project)
        return Reply(200, self._show(self._thread(KINDS.get(threads), number), whole=True))

    @route("POST", PROJECT + "/issues")
    def create_issue(self, call, project):
        login, sent = self._allow(call, project), call.body
        if not self.issues_enabled:
            raise RefusedError(403, "403 Forbidden")
        issue = self.add_issue(_checked_title(sent["title"]), author=login)
        issue.body = self._text(sent.get("description", ""), issue, login)
        self._relabel(issue, login, _split(sent.get("labels")))
        return Reply(201, self._show(issue))

    @route("POST", PROJECT + "/merge_requests")
    def create_request(self, call, project):
        login, sent = self._allow(call, project, "write"), call.body
        branch, target, title = sent["source_branch"], sent["target_branch"], sent["title"]
        if not self._knows_branch(branch):
            raise RefusedError(400, {"source_branch": ["does not exist"]})
        if self._is_taken(branch, target):
            raise RefusedError(
                409, ["Another open merge request already exists for this source branch"]
            )
        request = self.add_request(branch, target=target, title=_checked_title(title), author=login)
        request.body = self._text(sent["description"], request, login)
        request.draft = title.startswith("Draft:")
        self._relabel(request, login, _split(sent.get("labels")))
        return Reply(201, self._show(request))

    @route("PUT", THREAD)
    def update_thread(self, call, project, threads, number):
        login = self._allow(call, project, "write" if threads == "merge_requests" else None)
        thread, sent = self._thread(KINDS.get(threads), number), call.body
        if not sent:
            raise RefusedError(400, None, error="at least one parameter must be provided")
        if "title" in sent:
            self.edit(thread, title=_checked_title(sent["title"]))
            if thread.kind == "request":
                thread.draft = thread.title.startswith("Draft:")
        if "description" in sent:
            self.edit(thread, body=self._text(sent["description"], thread, login))
        if "labels" in sent:
            self._relabel(thread, login, _split(sent["labels"]), list(thread.labels))
        added, removed = _split(sent.get("add_labels")), _split(sent.get("remove_labels"))
        self._relabel(thread, login, added, removed)
        if "target_branch" in sent:
            thread.target = sent["target_branch"]
        if "state_event" in sent:
            thread.open = sent["state_event"] == "reopen"
        thread.updated = time.time()
        return Reply(200, self._show(thread))

    @route("GET", PROJECT + "/merge_requests/{iid}/versions")
    def list_versions(self, call, project, number):
        self._allow(call, project)
        request = self._thread("request", number)
        heads = (request.heads or [request.commit])[::-1]

        def show(head):
            refs = self._diff_refs(request, head)
            return {name.replace("_sha", "_commit_sha"): sha for name, sha in refs.items()}

        return self._page(call, heads, 20, show)

    @route("GET", PROJECT + "/labels")
    def list_labels(self, call, project):
        self._allow(call, project)
        inherited = self.group_labels * (call.query.get("include_ancestor_groups") != "false")
        return self._page(call, self.labels + inherited, 20, lambda name: {"name": name})

    @route("GET", THREAD + "/resource_state_events")
    def list_state_events(self, call, project, threads, number):
        self._allow(call, project)
        thread = self._thread(KINDS[threads], number)
        shown = [
            {"id": id_, "user": self._user(by), "created_at": exact_time(at), "state": "reopened"}
            for subject, id_, by, at in self.reopenings
            if subject is thread
        ]
        return self._page(call, shown, 20)

    @route("GET", THREAD + "/resource_label_events")
    def list_label_events(self, call, project, threads, number):
        self._allow(call, project)
        thread = self._thread(KINDS[threads], number)
        events = [e for e in self.label_events if (e.kind, e.number) == (thread.kind, number)]
        shown = [
            {"id": e.id, "user": self._user(e.actor), "created_at": exact_time(e.at)}
            | {"label": {"name": e.label}, "action": "add"}
            for e in events
        ]
        # The state records no removals, so each is shown after all that was added.
        removed = [each for each in shown if each["label"]["name"] not in thread.labels]
        shown += [each | {"id": each["id"] + 10**6, "action": "remove"} for each in removed]
        return self._page(call, shown, 20)

    def _find_thread(self, kind, number):
        threads = {"issue": self.issues, "request": self.requests}.get(kind, ())
        return next((each for each in threads if each.number == number), None)

    def _thread(self, kind, number):
        thread = self._find_thread(kind, number)
        if not thread or getattr(thread, "gone", "") == "deleted":
            raise RefusedError(404, "404 Not found")
        return thread

    def _filtered_page(self, call, threads):
        query, labels = call.query, _split(call.query.get("labels"))
        words = query.get("search", "").lower().split()
        found = [
            each
            for each in threads
            if query.get("state", "all") in ("all", _state(each))
            and query.get("author_username", each.author) == each.author
            and (not each.labels if labels == ["None"] else set(labels) <= set(each.labels))
            and all(word in f"{each.title} {each.body}".lower() for word in words)
            and each.updated >= since(call, "updated_after")
            and each.created >= since(call, "created_after")
        ]
        order = query.get("order_by", "created_at").removesuffix("_at")
        found.sort(key=lambda each: getattr(each, order))
        return self._page(
            call, found if query.get("sort") == "asc" else found[::-1], 20, self._show
        )

    def _relabel(self, thread, login, add=(), remove=()):
        """A label that neither the project nor its groups have is created."""
        thread.labels[:] = [name for name in thread.labels if name not in remove]
        for name in add:
            if name in thread.labels:
                continue
            if self.premium and (scope := name.rpartition("::")[0]):
                thread.labels[:] = [n for n in thread.labels if n.rpartition("::")[0] != scope]
            self.add_label(thread, name, login)
            if name in self.group_labels:
                self.labels.remove(name)

    def _text(self, body, thread, login):
        """Run the quick actions in a note or description, and return the text without them."""
        if len(body.encode()) > 1_000_000:
            raise RefusedError(400, {"note": ["is too long"]})
        if not re.search(r"(?m)^/\w", plain := body.replace("\r", "")):
            return body.rstrip()
        from markdown_it import MarkdownIt

        lines, paragraphs, suggested = plain.split("\n"), set(), set()
        for token in MarkdownIt().parse(plain):
            if token.type == "paragraph_open" and token.level == 0:
                paragraphs.update(range(*token.map))
            elif token.type == "fence" and token.info.startswith("suggestion"):
                suggested.update(range(*token.map))
        kept = []
        for index, line in enumerate(lines):
            if index not in suggested and re.match(r"/\w", line):
                self.quick_actions.append(line)
            if thread and index in paragraphs and (command := _COMMAND.fullmatch(line.rstrip())):
                self._run_quick_action(thread, login, command[1], command[2] or "")
            else:
                kept.append(line)
        return (body if len(kept) == len(lines) else "\n".join(kept)).rstrip()

    def _run_quick_action(self, thread, login, name, argument):
        named = [quoted or bare for quoted, bare in re.findall(r'~(?:"(.*?)"|(\S+))', argument)]
        if name in ("close", "reopen"):
            thread.open = name == "reopen"
        elif name == "label":
            self._relabel(thread, login, [n for n in named if n in self.labels + self.group_labels])
        elif name == "unlabel":
            self._relabel(thread, login, remove=named or list(thread.labels))
        elif name == "title":
            self.edit(thread, title=argument)
        elif name == "lock":
            thread.locked = True
        elif thread.kind == "request" and name == "approve":
            self.add_review(thread, login, "approved")
        elif thread.kind == "request":
            thread.open, thread.merged = False, True

    def _knows_branch(self, name):
        was_asked = name in self._first_asked
        asked = self._first_asked.setdefault(name, self.clock())
        return self.has_branch(name) and was_asked and self.clock() - asked >= self.branch_lag

    def _diff_refs(self, request, head):
        """A version keeps the commits that it was first shown with."""
        key = request.number, request.target, head
        if key not in self._versions:
            start = self.tip(request.target) if self.origin else "a" * 40
            base = self.merge_base(request, head) if self.origin else "b" * 40
            self._versions[key] = {"base_sha": base, "start_sha": start, "head_sha": head}
        return self._versions[key]

    def _show(self, thread, whole=False):
        shown = {
            "iid": thread.number,
            "web_url": f"{self.url}/{self.path}/-/{LISTS[thread.kind]}/{thread.number}",
            "state": _state(thread),
            "title": thread.title,
            "description": thread.body or None,
            "author": self._user(thread.author),
            "labels": list(thread.labels),
            "created_at": exact_time(thread.created),
            "updated_at": exact_time(thread.updated),
        }
        if thread.kind == "issue":
            moved = 9000 if thread.gone == "moved" else None
            return shown | {"confidential": thread.confidential, "moved_to_id": moved}
        if whole:
            shown["diff_refs"] = self._diff_refs(thread, thread.commit)
        return shown | {
            "draft": thread.draft,
            "reviewers": list(map(self._user, thread.reviewers)),
            "source_branch": thread.branch,
            "target_branch": thread.target,
            "source_project_id": 2 if thread.fork else 1,
            "target_project_id": 1,
            "sha": thread.commit,
        }


def _state(thread):
    if thread.open and not getattr(thread, "gone", ""):
        return "opened"
    return "merged" if getattr(thread, "merged", False) else "closed"


def _split(labels):
    return list(filter(None, map(str.strip, (labels or "").split(","))))


def _checked_title(title):
    if not title.strip():
        raise RefusedError(400, {"title": ["can't be blank"]})
    if len(title) > 255:
        raise RefusedError(400, {"title": ["is too long (maximum is 255 characters)"]})
    return title
