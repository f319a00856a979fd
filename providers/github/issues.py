"""Fetch, list and search GitHub's issues and pull requests."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from providers.errors import ForgeErrorKind, ProviderError
from providers.github import api
from providers.github.payloads import author, dig
from providers.job import Thread
from providers.threads import ThreadInfo, ThreadQuery
from providers.times import iso_time, unix_time

MAX_SEARCH_CHARACTERS = 256  # GitHub's limit, which does not count qualifiers.
GONE = (301, 410)  # The statuses of an issue that existed.


def thread_info(data: Any) -> ThreadInfo:
    """Read an issue, or a pull request in the shape of either."""
    is_request = "pull_request" in data or "head" in data
    is_merged = data.get("merged_at") or dig(data, "pull_request", "merged_at")
    return ThreadInfo(
        Thread("request" if is_request else "issue", data["number"]),
        title=data["title"],
        body=data.get("body") or "",
        author=author(data),
        labels=tuple(label["name"] for label in data["labels"]),
        url=data["html_url"],
        state="merged" if is_merged else data["state"],
        created=unix_time(data["created_at"]),
        updated=unix_time(data["updated_at"]),
    )


def fetch_issue(client: api.GitHubApi, number: int) -> Any:
    """Fetch an issue, or a pull request as one. Raise NOT_FOUND with the cause."""
    name, permission = f"{client.repository.path}#{number}", api.READ_THREAD["issue"]
    try:
        data = client.get(permission, f"{client.root}/issues/{number}")
    except ProviderError as error:
        if error.status == 410:
            hint = "Check the number, and that Issues is on in Settings > General."
            raise missing(f"{name} was deleted, or issues are turned off", hint, 410) from error
        if error.status == 404:
            hint = f"Check the number. {permission.hint}"
            raise missing(f"{name} does not exist, or the token cannot see it", hint) from error
        raise
    # The client follows redirects, which a renamed repository gives too.
    home = data["repository_url"].casefold()
    is_here = home.endswith(client.root.casefold()) or home == client.settings["url"].casefold()
    if not is_here:
        raise missing(f"{name} was moved to another repository", "Go on from there.", 301)
    return data


def missing(reason: str, hint: str, status: int = 404) -> ProviderError:
    return ProviderError(reason, hint, status, ForgeErrorKind.NOT_FOUND)


def search(client: api.GitHubApi, query: ThreadQuery) -> Iterator[ThreadInfo]:
    if query.kind == "issue" and query.state == "merged":
        return
    # The lists are up to date, while search lags. But that of pull requests takes no labels.
    needs_search = query.search.strip() or (query.kind == "request" and query.labels)
    listed = map(thread_info, (_searched if needs_search else _listed)(client, query))
    wanted = {label.casefold() for label in query.labels}
    for info in takewhile(lambda each: each.updated >= int(query.since or 0), listed):
        has_labels = wanted <= {label.casefold() for label in info.labels}
        has_state = query.state != "merged" or info.state == "merged"
        if info.thread.kind == query.kind and has_labels and has_state:
            yield info


def _listed(client: api.GitHubApi, query: ThreadQuery) -> Iterator[Any]:
    state = "closed" if query.state == "merged" else query.state
    filters = {"state": state, "sort": "updated", "direction": "desc"}
    if query.kind == "request":
        return client.each(api.READ_PULL_REQUESTS, f"{client.root}/pulls", **filters)
    if labels := [label for label in query.labels if "," not in label]:
        filters["labels"] = ",".join(labels)
    if query.since:
        filters["since"] = iso_time(query.since)
    return client.each(api.READ_THREAD["issue"], f"{client.root}/issues", **filters)


def _searched(client: api.GitHubApi, query: ThreadQuery) -> Iterator[Any]:
    terms = [f"repo:{client.repository.path}", "is:issue" if query.kind == "issue" else "is:pr"]
    if query.state != "all":
        terms.append(f"is:{query.state}")
    if query.since:
        terms.append(f"updated:>={iso_time(query.since)}")
    terms += [f'label:"{label}"' for label in query.labels if not re.search(r'["\\]', label)]
    if query.search.strip():
        if not (phrases := _phrases(query.search)):
            return iter(())
        terms += ["in:title,body", *phrases]
    permission, text = api.READ_THREAD[query.kind], " ".join(terms)
    return client.each(permission, "/search/issues", "items", q=text, sort="updated", order="desc")


def _phrases(text: str) -> list[str]:
    """Quote each word without its punctuation, so that none is a qualifier or an operator."""
    phrases, room = [], MAX_SEARCH_CHARACTERS
    for word in text.split():
        if phrase := " ".join(re.findall(r"\w+", word))[: MAX_SEARCH_CHARACTERS - 3]:
            room -= len(phrase) + 3
            if room < 0:
                break
            phrases.append(f'"{phrase}"')
    return phrases
