"""`baton check`: validate every workflow file and print the diagnostics."""

import logging
from argparse import Namespace

from providers.registry import PROVIDERS
from runner.cases.case_files import find_case_files
from runner.cli.common import open_project
from runner.cli.console import Console
from runner.errors import BatonError, Exit
from runner.language.diagnostics import sort_diagnostics
from runner.language.pull import CheckedFolder
from runner.project.project import Project
from runner.skill.skill_files import compare, written_skills
from runner.views.init_text import no_workflow_hint

logger = logging.getLogger(__name__)

_STATES = {"current": "valid", "kept": "invalid; its last valid version is kept", "none": "invalid"}


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    pulled = project.pull()
    if pulled.has_prompts:
        from runner.project.left_off import left_off
        from runner.project.prompts import outermost
        from runner.project.unpriced import unpriced

        for definitions in outermost(pulled):
            pulled.diagnostics = [*pulled.diagnostics, *unpriced(project, definitions)]
        pulled.diagnostics = sort_diagnostics([*pulled.diagnostics, *left_off(project, pulled)])
    if any(find_case_files(project.folder)):
        from runner.cases.suite import check_suite

        pulled.diagnostics = sort_diagnostics([*pulled.diagnostics, *check_suite(project, pulled)])
    status = show_checks(project, pulled, console)
    if status == Exit.OK:
        await warn_if_stale(project)
        if written_skills(project) and (stale := compare(project, pulled).stale):
            logger.warning(f"These skills are stale: {', '.join(stale)}. Run `baton skill`.")
    return status


async def warn_if_stale(project: Project) -> None:
    globs = filter(None, (provider.generated_glob for provider in PROVIDERS.values()))
    if not any(any(project.root.glob(glob)) for glob in globs):
        return
    from runner.sync.pipelines import sync

    try:
        if stale := (await sync(project, check=True)).changed:
            logger.warning(f"These files are stale: {', '.join(stale)}. Run `baton sync`.")
    except BatonError as error:
        logger.warning(f"`baton sync` would fail. {error.message}")


def show_checks(project: Project, pulled: CheckedFolder, console: Console) -> int:
    lines = [str(diagnostic) for diagnostic in pulled.diagnostics]
    aliases = {name: f" (alias {alias})" for name, alias in pulled.aliases.by_workflow.items()}
    states = pulled.workflows.items()
    lines += [f"{name}{aliases.get(name, '')}: {_STATES[state]}" for name, state in states]
    text = console.masker.text("\n".join(lines) or no_workflow_hint(project.folder_name))
    console.result(checks_data(pulled, console), text)
    return checks_status(pulled)


def checks_data(pulled: CheckedFolder, console: Console) -> dict[str, object]:
    diagnostics = [
        each._replace(message=console.masker.text(each.message))._asdict()
        for each in pulled.diagnostics
    ]
    data: dict[str, object] = {"workflows": pulled.workflows, "diagnostics": diagnostics}
    aliases = pulled.aliases.by_workflow
    return data | {"aliases": console.masker.json(aliases)} if aliases else data


def checks_status(pulled: CheckedFolder) -> int:
    invalid = any(diagnostic.severity == "error" for diagnostic in pulled.diagnostics)
    return Exit.FAILED if invalid else Exit.OK
