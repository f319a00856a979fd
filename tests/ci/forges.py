"""Helpers for tests of jobs on a mock forge: events, comments and edited handoffs."""

import json
import re

import pytest

from providers import api
from providers.markers import read_marker
from runner.store.handoff import read_handoff
from runner.store.handoff_writer import HandoffWriter
from tests.rigs.forge_server import Token
from tests.rigs.repos import commit, git

NO_PAUSES = api.RetryPolicy(pauses=(0,) * 8, write_gap=0)
ISSUE = {"event": "issues", "payload": {"issue": {"number": 42}}}

on_both_forges = pytest.mark.parametrize("platform", ["github", "gitlab"])


def push_by_hand(ci, branch, files):
    git(ci.fetched(), "switch", "--quiet", "--detach", f"origin/{branch}")
    theirs = commit(ci.repo, files)
    git(ci.repo, "push", "--quiet", "origin", f"HEAD:{branch}")
    return theirs


def thread_job(ci, name="work", *, user="writer", **options):
    """Return a job that issue 42 triggered, on either forge."""
    if ci.platform == "github":
        return ci.job(name, actor=user, **ISSUE | options)
    hook = {"object_kind": "issue", "object_attributes": {"iid": 42}}
    return _webhook_job(ci, name, hook, user, **options)


def _webhook_job(ci, name, hook, user, **options):
    job = ci.job(name, event="trigger", **options)
    job.env["TRIGGER_PAYLOAD"] = job.folder / "hook.json"
    hook = hook | {"project": {"id": 1}, "user": {"username": user}}
    job.env["TRIGGER_PAYLOAD"].write_text(json.dumps(hook))
    return job


def comment_job(ci, comment, name="answer", *, payload=None, **options):
    """Return a job that a comment triggered. A string becomes a writer's comment on issue 42."""
    if isinstance(comment, str):
        comment = ci.forge.add_comment(42, "writer", comment)
    if ci.platform == "gitlab":
        action = "update" if payload == {"action": "edited"} else "create"
        note = {"id": comment.id, "note": comment.body, "action": action}
        hook = {"object_kind": "note", "object_attributes": note, "issue": {"iid": comment.number}}
        return _webhook_job(ci, name, hook, comment.author, pipeline=comment.id, **options)
    payload = ci.forge.comment_event(comment) | (payload or {})
    return ci.job(name, event="issue_comment", payload=payload, pipeline=comment.id, **options)


def read_only_token(ci) -> dict[str, str]:
    """Return the environment for a GitHub job with a read-only token."""
    permissions = dict.fromkeys(ci.forge.permissions, "read")
    ci.forge.tokens["a-token-that-only-reads"] = Token(ci.forge.login, permissions)
    return {"GITHUB_TOKEN": "a-token-that-only-reads"}


def statuses(ci) -> list:
    return _baton_comments(ci, "run")


def replies(ci) -> list[str]:
    return [each.body for each in _baton_comments(ci, "reply")]


def _baton_comments(ci, marker: str) -> list:
    ours = (each for each in ci.forge.comments if each.author == ci.forge.login)
    return [each for each in ours if read_marker(marker, each.body)]


def answers(job) -> list[tuple]:
    """Return each answer in a job's handoff, as (step, choice, channel, by, note)."""
    entries = map(json.loads, read_handoff(job.state, None).lines(1))
    return [
        (key[0], *map(facts["answer"].get, ("choice", "channel", "by", "note")))
        for entry in entries
        for key, _, facts in entry["nodes"]
        if "answer" in facts
    ]


def edited(job, pattern: str, replacement: str):
    """Copy a job's handoff with an edited history and valid digests, as a step could."""
    handoff = read_handoff(job.state, None)
    text, count = re.subn(pattern, replacement, "\n".join(handoff.lines()))
    assert count, f"nothing matches {pattern}"
    target = job.folder / f"edited-{len(list(job.folder.iterdir()))}"
    files, bundle = target / "files", target / "bundle"
    handoff.unpack(files)
    writer = HandoffWriter(target / "state", handoff.run, handoff.writer, files, None)
    writer.update(text.split("\n"), bundle=bundle if handoff.write_bundle(bundle) else None)
    return target / "state"


def with_branches(ci):
    """Make the mock forge check that a pull request's branches exist on origin."""
    ci.forge.has_branch = lambda name: name in ci.refs("refs/heads/")
    return ci
