"""Fetch a pull request's head and target, and find the commit at which they parted."""

from providers.threads import PullRequestRefs
from runner.errors import BatonError, Code
from runner.git.errors import FailureKind, failure_of
from runner.git.objects import validate_commit_id
from runner.workspace.repository import FETCHED, Repository


def at_commit(refs: PullRequestRefs, commit: str) -> PullRequestRefs:
    """Return the pull request as it was when `commit` was its head."""
    if commit == refs.head.commit:
        return refs
    return refs._replace(head=refs.head._replace(commit=commit), merge_base=None)


async def fetch_pull_request(repository: Repository, refs: PullRequestRefs) -> str:
    """Fetch the head and the target branch, and return the target's tip. No branch changes."""
    await fetch_head(repository, refs)
    if tip := await repository.fetch_branch(refs.target):
        return tip
    raise BatonError(
        Code.READ_FAILED,
        f"The pull request's target branch, {refs.target}, is not on origin. "
        "Restore it, or give the pull request another target.",
    )


async def merge_base(
    repository: Repository, refs: PullRequestRefs, target: str | None = None
) -> str:
    """Return the commit that the diff starts from, and fetch both ends of the diff."""
    head = refs.head.commit
    await fetch_head(repository, refs)
    if refs.merge_base:
        await repository.fetch_missing(refs.merge_base)
        return refs.merge_base
    target = target or await fetch_pull_request(repository, refs)
    await repository.deepen_to_merge_base(head, target)
    found = await repository.git.attempt("merge-base", head, target)
    if found.returncode > 1:
        raise repository.git.failure("merge-base", found)
    return found.stdout.decode().strip() or target  # unrelated histories have none


async def fetch_head(repository: Repository, refs: PullRequestRefs) -> None:
    commit = validate_commit_id(refs.head.commit)
    try:
        await repository.fetch_missing(commit)  # by id, since the branch may have moved on
    except BatonError as error:
        if failure_of(error.root_cause) in (FailureKind.TRANSIENT, FailureKind.CREDENTIALS):
            raise
        # Some servers give only what a ref names, and a fork's head is on no branch of origin.
        if await repository.origin.ls_remote(refs.fetch_ref):
            await repository.origin.fetch(refs.fetch_ref)
        if await repository.missing_commits([commit]):
            message = (
                f"Origin does not have {commit}, the pull request's head. If a force-push "
                "replaced it, start a new run."
            )
            raise BatonError(Code.READ_FAILED, message) from error
        await repository.git.run("update-ref", f"{FETCHED}{commit}", commit)
