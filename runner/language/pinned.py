"""Assembles the files that a run pins when it starts, and loads them again later."""

from collections.abc import Collection, Iterable, Mapping

from runner.errors import BatonError, Code
from runner.language import config
from runner.language.compiler import compile_file
from runner.language.definition import Definitions, PromptAction, Scorer, Step
from runner.language.diagnostics import RUN_FORMAT, Diagnostic, raise_errors
from runner.language.draft import WorkflowDraft
from runner.language.folder import ALIASES, Folder
from runner.language.layout import MODES
from runner.language.mcp import ServerCatalog, servers_named
from runner.language.models import read_aliases
from runner.language.templates import ValueTemplate
from runner.language.types import JSON

_VERSIONS = "versions/"


def load_pinned(name: str, files: Mapping[str, str], run_format: int = RUN_FORMAT) -> Definitions:
    """Compile a run's pinned files. Skips the checks, so a stricter release opens old runs."""
    folder = Folder(".baton", files, run_format, outside=files)
    paths = folder.workflow_paths()
    drafts: dict[str, WorkflowDraft] = {}
    pending = [name]
    while pending:
        each = pending.pop()
        if each not in paths:
            raise BatonError(Code.RUN_UNREADABLE, f'The run lacks its pinned workflow "{each}".')
        if each not in drafts:
            own = _files_for(each, files)
            drafts[each] = compile_file(folder._replace(files=own), each, paths[each][0])
            pending += drafts[each].runs()
    found = [diagnostic for draft in drafts.values() for diagnostic in draft.found]
    definitions = assemble(name, drafts, folder, found)
    heading = "This release of Baton cannot read the files that the run pinned."
    raise_errors(Code.RUN_UNREADABLE, found, heading)
    return definitions._replace(files=files)


def assemble(
    name: str,
    drafts: Mapping[str, WorkflowDraft],
    folder: Folder,
    found: list[Diagnostic],
    built_in_tools: Collection[str] = (),
) -> Definitions:
    """Combine compiled workflows with the folder's agents and configuration."""
    workflows = {each: draft.body.workflow for each, draft in drafts.items() if draft.body}
    steps = [each for draft in drafts.values() for each, _ in draft.all_steps()]
    for step in steps:
        if isinstance(step.child, str) and step.child in workflows:
            # The child's input types, known only now, decide which scalars stay text.
            inputs, arguments = workflows[step.child].inputs, step.step.arguments
            assert isinstance(arguments, dict)
            for key, value in arguments.items():
                arguments[key] = ValueTemplate(value.tree, inputs.get(key, JSON))
    aliases, project = read_aliases(folder, found), config.check_project_config(folder, found)
    agents, paths = {}, []
    for each in sorted(_agents_of(step.step for step in steps)):
        from runner.language.agent_files import find_agent, read_agent

        own = find_agent(folder, each, [*built_in_tools, *project.custom_tools])
        if own and (agent := read_agent(folder, own, aliases, found)):
            agents[each] = agent
            paths.append(own)
    settings = (config.CONFIG, config.SECRETS, *[ALIASES] * bool(aliases))
    files = {
        path: text for path in (*settings, *paths) if isinstance(text := folder.entry(path), str)
    }
    for each, draft in sorted(drafts.items()):
        for path, text in draft.files.items():
            if files.setdefault(path, text) != text:
                files[_version_prefix(each) + path] = text
    scorers: dict[str, Scorer] = {}
    if scored := {name for each in steps for name in each.step.scorers}:
        from runner.language.scorer_files import read_scorers

        scorers = read_scorers(folder, scored, found)
        files |= {path: text for each in scorers.values() for path, text in each.files.items()}
    secrets = config.check_secrets(folder, found)
    catalog, named = ServerCatalog(folder), servers_named(drafts.values())
    servers = catalog.servers(named, found)
    files = dict(sorted((files | catalog.files_to_pin(named)).items()))
    return Definitions(
        *(name, files, workflows, agents, secrets, project, folder.run_format),
        *(aliases, servers, scorers),
    )


def agents_named(definitions: Definitions) -> set[str]:
    names, pending = set(), list(definitions.workflows.values())
    while pending:
        steps = pending.pop().steps.values()
        names |= _agents_of(steps)
        pending += (flow for flow in map(definitions.child_of, steps) if flow and not flow.name)
    return names


def _agents_of(steps: Iterable[Step]) -> set[str]:
    actions = (step.action for step in steps)
    return {each.agent for each in actions if isinstance(each, PromptAction) and each.agent}


def changed_files(definitions: Definitions, folder: Folder) -> list[str]:
    """Return the files that differ from those pinned, or that a new run would also pin."""
    could_be_added = [config.CONFIG]
    for name in agents_named(definitions):
        from runner.language.agent_files import find_agent

        could_be_added += filter(None, [find_agent(folder._replace(outside={}), name)])
    pinned: list[tuple[str, str | None]] = [
        (path.split("/", 2)[2] if path.startswith(_VERSIONS) else path, text)
        for path, text in definitions.files.items()
    ]
    pinned += ((path, None) for path in could_be_added if path not in definitions.files)
    parts = ServerCatalog(folder).files_to_pin(definitions.mcp)
    changed = {path for path, text in pinned if parts.get(path, folder.entry(path)) != text}
    holders = [flow.folder for flow in definitions.workflows.values()]
    for holder in filter(None, (*holders, *(each.folder for each in definitions.scorers.values()))):
        from runner.language.workflow_folder import modes_in

        listing = f"{holder}/{MODES}"
        then, now = modes_in(definitions.files.get(listing)), modes_in(folder.entry(listing))
        changed.discard(listing)
        changed.update(f"{holder}/{path}" for path, _ in then.items() ^ now.items())
    return sorted(set(map(folder.shown, changed)))


def _version_prefix(name: str) -> str:
    """Return where to pin a workflow's prompt file if a cached version has other text for it."""
    return f"{_VERSIONS}{name}/"


def _files_for(name: str, files: Mapping[str, str]) -> dict[str, str]:
    """Return the pinned files, with the workflow's own versions of prompt files on top."""
    prefix = _version_prefix(name)
    own = {path.removeprefix(prefix): files[path] for path in files if path.startswith(prefix)}
    return {**files, **own}
