"""Write the starter workflow and pipelines for `baton init`. Existing files are never replaced."""

import json
import re
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from providers.provider import InstallSource, Provider, Starter
from runner.project.project import DEFAULT_FOLDER, Project
from runner.views.init_text import InitResult, StarterFile

NAME = "hello"


async def write_starter(project: Project, forges: Collection[Provider]) -> InitResult:
    source, repository = installed_from(), project.repository
    existing = project.files.workflow_paths().get(NAME, [f"workflows/{NAME}.yaml"])
    workflow = Path(__file__).with_name(f"{NAME}.yaml").read_text("utf-8")
    files = [_write(project, project.folder / existing[0], workflow)]
    starters = {forge: forge.starter for forge in forges if forge.starter}
    for forge, starter in starters.items():
        text = _fill_in_template(forge, starter.template.read_text("utf-8"), project, source)
        files.append(_write(project, project.root / starter.path, text, starter))
    identity = ("user.name", "user.email")
    return InitResult(
        workflow=NAME,
        files=files,
        pipelines=list(starters.values()),
        in_git=repository is not None,
        has_commit=(await project.head())["commit"] is not None,
        has_origin=project.has_origin,
        has_identity=bool(repository and all(map(repository.pinned.setting, identity))),
        root=project.root,
        folder=None if project.folder_name == DEFAULT_FOLDER else project.folder,
    )


def installed_from() -> InstallSource | None:
    """Return the git URL, without credentials, and commit that Baton came from (PEP 610)."""
    try:
        record = json.loads(metadata.distribution("baton-ci").read_text("direct_url.json") or "{}")
        url, commit = urlsplit(record["url"]), record["vcs_info"]["commit_id"]
    except (metadata.PackageNotFoundError, KeyError, ValueError):
        return None
    port = f":{url.port}" if url.scheme == "https" and url.port else ""
    path = url.path.strip("/").removesuffix(".git")
    plain = url.hostname and re.fullmatch(r"[\w./-]+", url.hostname + path + commit)
    return InstallSource(f"{url.hostname}{port}", path, commit) if plain else None


def _fill_in_template(
    forge: Provider, text: str, project: Project, source: InstallSource | None
) -> str:
    if project.folder_name != DEFAULT_FOLDER:
        folder = json.dumps(project.folder_name, ensure_ascii=False)
        text = re.sub(rf"( +)workflow: {NAME}\n", lambda at: f"{at[0]}{at[1]}dir: {folder}\n", text)
    if source is None:
        return text
    origin = project.repository.origin.url if project.repository else ""
    same_server = re.search(rf"[/@]{re.escape(source.host.partition(':')[0])}[/:]", origin)
    return forge.fill_in_starter(text, source._replace(on_origins_server=bool(same_server)))


def _write(project: Project, path: Path, text: str, starter: Starter | None = None) -> StarterFile:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        written = False
    else:
        written = True
    needs_merge = not written and starter and starter.merge_hint and not _mentions_baton(path)
    placeholders = starter.placeholders if starter and (written or needs_merge) else {}
    return StarterFile(
        path=str(path.relative_to(project.root) if path.is_relative_to(project.root) else path),
        written=written,
        add=text if needs_merge else None,
        fill_in=[hint for placeholder, hint in placeholders.items() if placeholder in text],
    )


def _mentions_baton(path: Path) -> bool:
    return path.is_file() and bool(re.search(rb"/baton(@|\.yml)", path.read_bytes()))
