"""Read the `on` of each of a project's workflows."""

from typing import NamedTuple

from runner.language.definition import Trigger
from runner.language.folder import Folder
from runner.language.triggers import trigger_of
from runner.project.commit_files import read_commit
from runner.project.project import Project


class ProjectTriggers(NamedTuple):
    by_workflow: dict[str, Trigger]  # those that have `on`, valid or not
    unreadable: list[str]  # the workflows whose files are not YAML


async def default_branch_triggers(project: Project) -> dict[str, Trigger]:
    """Return the triggers by which comments start runs, whatever is checked out here."""
    repository, name = project.repository, project.folder_name
    if not (repository and project.folder.is_relative_to(project.root)):
        return {}
    if not (commit := (await repository.origin.head())[1]):
        return {}
    await repository.fetch_missing(commit)
    return triggers_in((await read_commit(repository.git, commit, name)).folder(name)).by_workflow


def triggers_in(folder: Folder) -> ProjectTriggers:
    """Read each `on` without checking the workflow, so that an invalid one keeps its events."""
    found = ProjectTriggers({}, [])
    for name, (path, *_) in folder.workflow_paths().items():
        text = folder.text(path, [])
        root = folder.parse_yaml(path, text, []) if text else None
        if not (root and isinstance(root.value, dict)):
            found.unreadable.append(name)
            found.by_workflow[name] = Trigger(comments=(name.lower(),))
        elif isinstance(given := root.value.get("on"), dict):
            found.by_workflow[name] = _lenient_trigger(given)
    return found


def _lenient_trigger(given: dict[str, object]) -> Trigger:
    lists = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
    texts = {k: [each.strip() for each in v if isinstance(each, str)] for k, v in lists.items()}
    on = trigger_of(texts | ({"from": "anyone"} if given.get("from") == "anyone" else {}))
    return on._replace(
        comments=tuple(word.lower() for word in on.comments),
        schedule=tuple(" ".join(cron.split()) for cron in on.schedule),
        accounts=tuple(account.removeprefix("@") for account in on.accounts),
    )
