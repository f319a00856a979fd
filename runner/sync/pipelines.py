"""Bring a project's generated pipelines up to date. `sync` is the way in."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from providers.errors import ProviderError
from providers.plan import POLL_MINUTES, ProjectPlan, SetupCheck
from providers.provider import Provider
from providers.registry import PROVIDERS
from providers.repository import from_origin
from runner.errors import BatonError, Code
from runner.fs.files import write_atomic
from runner.language.config import CONFIG
from runner.project.project import DEFAULT_FOLDER, Project
from runner.sync.files import compare, generated_files
from runner.sync.listed import record_listed
from runner.sync.plan import plan_workflows
from runner.sync.settings import read_settings, with_source
from runner.sync.source import EXAMPLE, SourceUnknown, installed_source, parse_source, web_url


class SyncResult(NamedTuple):
    """Paths are from the repository's root. After a check, they say what a sync would do."""

    written: list[str]
    unchanged: list[str]
    removed: list[str]
    todo: list[SetupCheck]  # what the forge needs, and is not known to have
    plans: dict[Provider, ProjectPlan]
    listed_before: Collection[SetupCheck] = ()  # those of `todo` that an earlier sync listed

    @property
    def changed(self) -> list[str]:
        return [*self.written, *self.removed]


async def sync(
    project: Project,
    forges: Collection[str] = (),
    *,
    source: str | None = None,
    ask: Callable[[str], str] | None = None,
    check: bool = False,
) -> SyncResult:
    """Write the pipelines, or raise with nothing written. It uses no network.

    `forges` are kinds to add to those that have generated files. `source` replaces `ci.source`,
    and `ask` puts a question to the user. With `check`, nothing is written in any case.
    """
    root = project.root
    vars(project).pop("files", None)  # A caller may have just added a workflow.
    settings, workflows = read_settings(project.files), plan_workflows(project.files)
    providers = choose_forges(project, forges, required=bool(workflows))
    plans, config = {}, None
    if workflows or source:
        given = source or settings.get("source")
        given = given or await _find_source(project, providers, None if check else ask)
        name = "The source" if source or "source" not in settings else _in_config(project, "source")
        hosted = parse_source(given, name)
        if given != settings.get("source"):
            config = _config_with(project, "#".join(hosted))
    if workflows:
        if not project.folder.is_relative_to(root):
            message = f"A pipeline cannot read {project.folder}. Move it into the repository."
            raise BatonError(Code.INVALID_USAGE, message)
        folder = "" if project.folder_name == DEFAULT_FOLDER else project.folder_name
        host = urlsplit(web_url(_origin(project)) or "").hostname or ""
        shared = ProjectPlan(
            hosted, folder, workflows, {}, host, settings.get("poll", POLL_MINUTES)
        )
        plans = {p: shared._replace(settings=settings.get(p.kind, {})) for p in providers}
    try:
        wanted = {k: v for p, plan in plans.items() for k, v in p.generate(plan, root).items()}
        todo = [each for p, plan in plans.items() for each in p.check_setup(plan, None)]
    except ProviderError as error:
        raise BatonError(Code.INVALID_CONFIG, str(error)) from error
    changes = compare(root, wanted, providers)
    in_the_way = list(dict.fromkeys(changes.in_the_way))
    if in_the_way and not check:
        raise BatonError(
            Code.INVALID_STATE,
            f"{', '.join(in_the_way)} is in the way: `baton sync` did not write it, so it wrote "
            "nothing. Rename or remove it, and run `baton sync` again.",
        )
    if config:
        wanted[config_path := f"{project.folder_name}/{CONFIG}"] = config
        changes.to_write.insert(0, config_path)
    is_first = not any(generated_files(root, provider) for provider in providers)
    if not check:
        for path in changes.to_write:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            write_atomic(root / path, wanted[path].encode())
        for path in changes.to_remove:
            (root / path).unlink()
        vars(project).pop("files", None)
    todo = [each for each in todo if not each.is_set]
    written = changes.to_write + in_the_way
    result = SyncResult(written, changes.unchanged, changes.to_remove, todo, plans)
    if check or not result.changed:
        return result
    known = record_listed(project, todo)
    return result if is_first else result._replace(listed_before=known)


def choose_forges(
    project: Project, kinds: Collection[str] = (), *, required: bool = True
) -> list[Provider]:
    """Return the named forges and those that have generated files, or else origin's."""
    able = [provider for provider in PROVIDERS.values() if provider.generated_glob]
    chosen = [p for p in able if p.kind in kinds or generated_files(project.root, p)]
    with suppress(ProviderError):
        chosen = chosen or [from_origin(_origin(project), project.env).provider]
    if required and not chosen:
        flags = " or ".join(f"--{provider.kind}" for provider in able)
        message = f"Origin does not show which forge to write pipelines for. Give {flags}."
        raise BatonError(Code.INVALID_USAGE, message)
    return chosen


def _origin(project: Project) -> str:
    return project.repository.origin.url if project.repository else ""


def _in_config(project: Project, key: str) -> str:
    return f"`ci.{key}` in {project.files.shown(CONFIG)}"


async def _find_source(
    project: Project, forges: list[Provider], ask: Callable[[str], str] | None
) -> str:
    found = await installed_source(project.env)
    if not found and ask:
        found = ask(f"Pipelines install Baton from git. Where is it hosted? ({EXAMPLE})").strip()
    if not found:
        flags = "".join(f" --{each.kind}" for each in forges)
        raise SourceUnknown(
            Code.INVALID_CONFIG,
            "Pipelines install Baton from git, and this copy does not say where it is hosted. Run "
            f"`baton sync{flags} --source URL#REF`, or add this line to "
            f"{project.files.shown(CONFIG)}:\n"
            f'ci: {{ source: "{EXAMPLE}" }}',
        )
    return found


def _config_with(project: Project, source: str) -> str:
    path = project.folder / CONFIG
    text = path.read_bytes().decode() if path.exists() else ""
    return with_source(text, source, project.files.shown(CONFIG))
