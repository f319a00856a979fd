"""Warn that a run still uses its pinned workflow files, although they have since been edited."""

from runner.engine.run import Run
from runner.language.diagnostics import listed
from runner.language.pinned import changed_files
from runner.project.project import Project


def changed_since_start(project: Project, run: Run) -> list[str]:
    """Return the pinned files that have changed. Empty for a finished run, which uses none."""
    return [] if run.root.settled else changed_files(run.definitions, project.files)


def pinned_notice(run: Run, changed: list[str]) -> str:
    return (
        f"Run {run.id} uses the files that it pinned at its start, and not your changed "
        f"{listed(changed)}. To use the change, start a new run of {run.definitions.name}."
    )
