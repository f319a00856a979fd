"""Confirm GitHub's events, react to comments, and start and cancel workflow runs."""

from urllib.parse import quote, urlsplit

from providers.errors import ForgeErrorKind, ProviderError
from providers.github import api, issues, queries
from providers.github.comments import comment_path, fetch_comment
from providers.github.payloads import FAILED, dig, is_generated, pull_request_head
from providers.job import Thread
from providers.times import unix_time
from providers.triggers import EventRefused, ForgeEvent, Triggers

_BOT_ID = 41898282  # On github.com. Other servers number their accounts themselves.


class GitHubTriggers(Triggers):
    """GitHub writes a job's payload itself, so confirming only looks for what changed since."""

    def __init__(self, client: api.GitHubApi) -> None:
        self._api = client

    def confirm(self, event: ForgeEvent) -> ForgeEvent:
        try:
            if event.kind == "checks_failed":
                return self._confirm_failure(event)
            if event.thread:
                return self._confirm_comment(self._confirm_thread(event, event.thread))
        except ProviderError as error:
            if error.kind is ForgeErrorKind.NOT_FOUND:
                raise EventRefused(f"{error.reason}.") from error
            raise
        return event

    def react(self, event: ForgeEvent) -> None:
        if not (event.thread and event.comment):
            return
        permission = api.REACT[event.thread.kind]
        path = comment_path(self._api, event.thread, event.comment)
        if event.comment.place == "review":  # REST has no reactions for these.
            node = self._api.get(permission, path)["node_id"]
            self._api.graphql(permission, queries.REACT, id=node)
        else:
            self._api.send(permission, "POST", f"{path}/reactions", {"content": "eyes"})

    def commit_email(self) -> str:
        """Name the job's bot, also with an App: the job that commits never has the App's token."""
        host = urlsplit(self._api.repository.server_url).hostname
        account = f"{_BOT_ID}+" if host == "github.com" else ""
        return f"{account}github-actions[bot]@users.noreply.{host}"

    def start_pipeline(self, workflow: str, run: str) -> str | None:
        file, branch = f"baton-{workflow}.yml", self._api.settings["default_branch"]
        path = f"{self._api.root}/actions/workflows/{quote(file, safe='')}/dispatches"
        try:
            return self._dispatch(path, {"ref": branch, "inputs": {"baton-run": run}})
        except ProviderError as error:
            if error.status not in (404, 422):
                raise
            hint = f"Run `baton sync`, merge {file} into {branch}, and check that it is enabled."
            raise ProviderError(error.reason, hint, error.status, error.kind) from error

    def is_running(self, pipeline: str) -> bool:
        run = self._api.find(api.READ_RUN, self._api.run_path(pipeline))
        return run is not None and run["status"] != "completed"

    def was_cancelled(self, pipeline: str) -> bool:
        run = self._api.find(api.READ_RUN, self._api.run_path(pipeline))
        return bool(dig(run, "conclusion") == "cancelled")

    def cancel_pipeline(self, pipeline: str) -> None:
        try:
            self._api.send(api.CANCEL_RUN, "POST", f"{self._api.run_path(pipeline)}/cancel")
        except ProviderError as error:
            if error.status not in (404, 409):
                raise

    def _dispatch(self, path: str, fields: dict[str, object]) -> str | None:
        """A retry may start a second pipeline, which finds the run taken or finished."""
        try:
            reply = self._api.send(
                api.DISPATCH, "POST", path, fields | {"return_run_details": True}
            )
        except ProviderError as error:
            if error.status != 422:  # An older Enterprise Server refuses that key.
                raise
            reply = self._api.send(api.DISPATCH, "POST", path, fields)
        return str(reply["workflow_run_id"]) if reply else None

    def _confirm_thread(self, event: ForgeEvent, thread: Thread) -> ForgeEvent:
        if thread.kind == "issue":
            issues.fetch_issue(self._api, thread.number)
            return event
        data = self._api.get(api.READ_PULL_REQUESTS, f"{self._api.root}/pulls/{thread.number}")
        # The payload's head is the one that the actor saw.
        return event._replace(head=event.head or pull_request_head(data))

    def _confirm_comment(self, event: ForgeEvent) -> ForgeEvent:
        if not (event.thread and event.comment):
            return event
        comment = fetch_comment(self._api, event.thread, event.comment)
        name = f"Comment {event.comment.id}"
        if comment is None or comment.hidden:
            raise EventRefused(f"{name} has been deleted or hidden. Post a new one.")
        at = event.at or unix_time(comment.posted)
        if comment.body != event.text or (comment.edited or 0) > at:
            raise EventRefused(f"{name} has been edited. Post a new one.")
        return event._replace(actor=comment.author, at=at)

    def _confirm_failure(self, event: ForgeEvent) -> ForgeEvent:
        run = self._api.get(api.READ_RUN, self._api.run_path(event.pipeline))
        if is_generated(run):
            raise EventRefused(f"Pipeline {event.pipeline} is one of Baton's own.")
        if run["conclusion"] not in FAILED:
            raise EventRefused(f"Pipeline {event.pipeline} has been run again since it failed.")
        source = dig(run, "head_repository", "full_name")
        if event.thread or not (event.head and event.head.fork and source):
            return event
        branch = f"{source.partition('/')[0]}:{event.head.ref}"
        for pr in self._api.each(api.READ_PULL_REQUESTS, f"{self._api.root}/pulls", head=branch):
            if (dig(pr, "head", "repo", "full_name"), pr["head"]["ref"]) == (
                source,
                event.head.ref,
            ):
                return event._replace(thread=Thread("request", pr["number"]))
        return event
