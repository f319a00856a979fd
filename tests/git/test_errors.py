"""Classification of git errors, and retries of the transient ones."""

import os

import pytest

from runner.errors import BatonError
from runner.git.client import Git
from runner.git.errors import (
    FailureKind,
    GitError,
    LocalFailure,
    OriginError,
    classify,
    classify_local,
    failure_of,
)
from tests.git.test_remote import MAIN, origin_of
from tests.rigs.git_server import GitServer, Rejection
from tests.rigs.repos import commit, git
from tests.workspace.rig import Job, in_loop, project

OTHER = "refs/heads/other"
WORKFLOWS = (
    "refusing to allow a GitHub App to create or update workflow `.github/workflows/ci.yml` "
    "without `workflows` permission"
)


@pytest.fixture
def http_origin(tmp_path):
    checkout = project(tmp_path)
    with GitServer(tmp_path / "origin.git") as server:
        git(checkout, "remote", "set-url", "origin", server.remote)
        yield checkout, server


@pytest.mark.parametrize(
    ("output", "failure"),
    [
        (
            "remote: Invalid username or token.\nfatal: Authentication failed",
            FailureKind.CREDENTIALS,
        ),
        ("git@github.com: Permission denied (publickey).", FailureKind.CREDENTIALS),
        ("batch response: Bad credentials", FailureKind.CREDENTIALS),
        ("remote: Permission to a/b.git denied to bot.\nreturned error: 403", FailureKind.REFUSED),
        (
            "error: RPC failed; HTTP 413\nfatal: the remote hung up unexpectedly",
            FailureKind.REFUSED,
        ),
        ("GitLab: Internal API unreachable\n(pre-receive hook declined)", FailureKind.TRANSIENT),
        ("fatal: unable to access 'https://h/permission.git/': Empty reply", FailureKind.TRANSIENT),
        ("fatal: Unable to create '/r/shallow.lock': File exists.", FailureKind.TRANSIENT),
        ("fatal: remote error: upload-pack: not our ref 1234", FailureKind.MISSING_COMMIT),
        ("fatal: couldn't find remote ref refs/heads/temporary", FailureKind.UNKNOWN),
    ],
)
def test_remote_failure_is_classified_from_gits_output(output, failure):
    assert classify(output) is failure


@pytest.mark.parametrize(
    ("output", "failure"),
    [
        ("error: unable to write file a.txt", LocalFailure.CANNOT_WRITE),
        ("fatal: sha1 file 'x': Disk quota exceeded", LocalFailure.CANNOT_WRITE),
        ("error: unable to write file a.txt: Permission denied", None),
        ("fatal: this operation must be run in a work tree", LocalFailure.NO_REPOSITORY),
        ("git config --global --add safe.directory /repo", LocalFailure.UNSAFE_DIRECTORY),
        ("fatal: bad revision 'x'", None),
    ],
)
def test_a_local_failure_is_classified_from_gits_output(output, failure):
    assert classify_local(output) is failure


@in_loop
async def test_a_git_error_is_classified_by_its_output_and_not_by_its_folder(tmp_path):
    (folder := tmp_path / "no space left").mkdir()
    with pytest.raises(GitError) as raised:
        await Git(folder, {**os.environ, "GIT_CEILING_DIRECTORIES": str(tmp_path)}).run("status")
    assert raised.value.local_failure is LocalFailure.NO_REPOSITORY


@in_loop
async def test_fetching_a_commit_that_origin_lacks_fails_as_a_missing_commit(tmp_path):
    job = await Job.start(project(tmp_path))
    with pytest.raises(BatonError, match="is not in this clone") as raised:
        await job.repository.fetch_missing("1" * 40)
    assert failure_of(raised.value.root_cause) is FailureKind.MISSING_COMMIT


@pytest.mark.parametrize(
    ("rejection", "failure", "tries"),
    [
        (Rejection("Internal Server Error"), FailureKind.TRANSIENT, 3),
        (Rejection("failure", "fatal error in commit_refs"), FailureKind.TRANSIENT, 3),
        (Rejection(WORKFLOWS), FailureKind.WORKFLOWS, 1),
        (Rejection("pre-receive hook declined", "Closed temporarily."), FailureKind.DECLINED, 1),
    ],
)
@in_loop
async def test_push_retries_only_transient_rejections(http_origin, rejection, failure, tries):
    checkout, server = http_origin
    server.rejections = [rejection] * 3
    origin = await origin_of(checkout, pauses=(0, 0))
    result = (await origin.push({MAIN: commit(checkout, {})}))[MAIN]
    assert (result.ok, result.failure, len(server.pushes)) == (False, failure, tries)


@pytest.mark.parametrize(("lands", "pauses"), [(False, (0,)), (True, (0,)), (True, ())])
@in_loop
async def test_push_succeeds_whether_or_not_a_rejected_attempt_updated_the_ref(
    http_origin, lands, pauses
):
    checkout, server = http_origin
    old, new = git(checkout, "rev-parse", "HEAD"), commit(checkout, {})
    git(server.origin, "update-ref", OTHER, old)
    server.rejections = [Rejection(lands=lands)]
    origin = await origin_of(checkout, pauses=pauses)
    results = await origin.push({MAIN: new, OTHER: None}, leases={MAIN: old, OTHER: old})
    assert results[MAIN].ok and results[OTHER].ok
    assert await origin.ls_remote("refs/heads/*") == {MAIN: new}


@in_loop
async def test_expired_token_is_reported_by_ls_remote_and_push(http_origin):
    checkout, server = http_origin
    server.expired = lambda: True
    origin = await origin_of(checkout)
    result = (await origin.push({MAIN: commit(checkout, {})}))[MAIN]
    with pytest.raises(OriginError, match="token has expired") as raised:
        await origin.ls_remote(MAIN)
    assert result.failure is raised.value.failure is FailureKind.CREDENTIALS
    assert "token has expired" in result.reason
