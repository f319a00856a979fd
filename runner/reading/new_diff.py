"""`event.pr.since` and `event.pr.new_diff`: what has changed since a workflow's last look."""

import logging

from providers.job import Thread
from providers.threads import PullRequestRefs
from runner.errors import BatonError, Code
from runner.project.project import Project
from runner.project.thread_runs import last_seen_here
from runner.reading.diff import diff_text
from runner.reading.heads import at_commit, merge_base
from runner.reading.patches import changed_files
from runner.reading.rebased import rebased_tree
from runner.secrets.masker import Masker
from runner.store.thread_record import read_record
from runner.workspace.repository import Repository

logger = logging.getLogger(__name__)


async def last_seen(project: Project, workflow: str, thread: Thread, *, local: bool) -> str | None:
    """Return the head that the workflow last saw. A `local` run goes by this machine's runs."""
    if local:
        return last_seen_here(project, workflow, thread)
    assert project.repository
    try:
        seen = (await read_record(project.repository.origin, thread)).seen.get(workflow)
    except BatonError as error:
        logger.warning(f"the whole diff counts as new. {error.message}")
        return None
    return seen.commit if seen else None


async def new_diff(
    repository: Repository, masker: Masker, refs: PullRequestRefs, target: str, since: str | None
) -> str:
    """Return the head's changes since that commit, without those that came from the target."""
    head = refs.head.commit
    if since == head:
        return ""
    start = base = await merge_base(repository, refs, target)
    if since:
        try:
            old_base = await merge_base(repository, at_commit(refs, since), target)
            start = await rebased_tree(repository, since, old_base, base)
        except BatonError as error:
            if error.code is not Code.READ_FAILED:
                raise
            logger.info(f"Origin no longer has {since}, so the whole diff counts as new.")
    files = await changed_files(repository, start, head)
    return await diff_text(repository, files, masker, start, head, hint_base=base)
