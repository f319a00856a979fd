"""Committing a step's work, so that a failed commit never costs the step's action again."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.driver.site import Site
from runner.engine.finish import failure
from runner.engine.messages import Failure
from runner.engine.requests import Result
from runner.errors import Code

if TYPE_CHECKING:
    from runner.workspace import leavings
    from runner.workspace.place import Place


async def commit_step(site: Site, place: Place, result: Result) -> leavings.Result:
    """If the commit fails after a success, the task's report says what is left to do."""
    from runner.workspace.uncommitted import CommitError

    built = {artifact["path"] for artifact in result.get("artifacts", ())}
    try:
        return await place.finish(site.bench.masker, built)
    except CommitError as error:
        report = site.task.result
        report |= result | {"outcome": report["outcome"]}
        if result["outcome"] == "success":
            report["uncommitted"] = error.saved
        raise


async def commit_only(site: Site, place: Place) -> Result | None:
    """For a lease with `commitOnly`. None if the work was lost, so that the step runs again."""
    lease, report = site.task.lease, site.task.result
    if place.saved:
        site.output.line("baton: This step has already run. Its saved work is committed now.")
        left = await place.commit_saved(site.bench.masker)
        del report["uncommitted"]
        for note in left.notes:
            site.output.line(f"baton: {note}")
        outcome = Result(outcome="failed", failure=left.failure) if left.failure else None
        return (outcome or Result(outcome="success")) | {"changes": left.changes, "tokens": 0}
    del report["uncommitted"], report["outputs"]
    if lease.get("once"):
        message = (
            "It has run and is marked `once`, but its uncommitted work is not on this machine. "
            f"To run it again: `baton retry {lease['run']} '{lease['step']}'`."
        )
        return Result(outcome="failed", failure=failure(Code.INTERRUPTED, message))
    site.output.line("baton: This step's uncommitted work is not here, so it runs again.")
    return None


def with_cure(cause: Failure, report: Result) -> Failure:
    if "uncommitted" not in report:
        return cause
    cure = "The work is saved. Mend the cause and retry: that only commits it."
    return failure(Code.COMMIT_FAILED, f"{cause['message']}\n{cure}")
