"""Saying that a run goes on with files which have been edited since it pinned them."""

from runner.engine.run import Run
from runner.language.diagnostics import listed
from runner.language.pinned import changed_files
from runner.project.project import Project


def changed_since_start(project: Project, run: Run) -> list[str]:
    """Nothing for a run that is over, since none of its files will be used."""
    return [] if run.root.settled else changed_files(run.definitions, project.files)


def pinned_notice(run: Run, changed: list[str]) -> str:
    return (
        f"Run {run.id} uses the files that it pinned at its start, and not your changed "
        f"{listed(changed)}. To use the change, start a new run of {run.definitions.name}."
    )
