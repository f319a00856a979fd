"""A first workflow and its pipelines, written without replacing any file."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from runner.project.project import DEFAULT_FOLDER, Project
from runner.views.init_text import StarterFile, StartingPoint

NAME = "hello"
PIPELINES = {"github": ".github/workflows/baton.yml", "gitlab": ".gitlab-ci.yml"}

_ACTION = "OWNER/baton@v2"
_COMPONENT = "component: $CI_SERVER_FQDN/GROUP/baton/baton@2"
_SOURCE = "$BATON_SOURCE"
_TO_FILL_IN = {
    _ACTION: f"Replace {_ACTION} with the GitHub repository that you got Baton from, and its tag.",
    _COMPONENT: "Replace GROUP/baton with the project on your GitLab that holds a copy of Baton.",
    _SOURCE: f"Replace {_SOURCE} with Baton's git URL, as in https://HOST/GROUP/baton.git#v2.",
}


class Source(NamedTuple):
    """The git repository that this Baton was installed from."""

    host: str
    path: str
    commit: str


async def write_starter(project: Project, forges: Collection[str]) -> StartingPoint:
    source, repository = installed_from(), project.repository
    existing = project.files.workflow_paths().get(NAME, [f"workflows/{NAME}.yaml"])
    files = [_write(project, project.folder / existing[0], _read(f"{NAME}.yaml"))]
    for forge in forges:
        text = _filled_in(_read(f"{forge}.yml"), project, source)
        files.append(_write(project, project.root / PIPELINES[forge], text))
    identity = ("user.name", "user.email")
    return StartingPoint(
        workflow=NAME,
        files=files,
        forges=list(forges),
        in_git=repository is not None,
        has_commit=(await project.head())["commit"] is not None,
        has_origin=project.has_origin,
        has_identity=bool(repository and all(map(repository.pinned.setting, identity))),
        root=project.root,
        folder=None if project.folder_name == DEFAULT_FOLDER else project.folder,
    )


def installed_from() -> Source | None:
    """Installers record a git URL and its commit (PEP 610). Credentials in it are left out."""
    try:
        record = json.loads(metadata.distribution("baton-ci").read_text("direct_url.json") or "{}")
        url, commit = urlsplit(record["url"]), record["vcs_info"]["commit_id"]
    except (metadata.PackageNotFoundError, KeyError, ValueError):
        return None
    port = f":{url.port}" if url.scheme == "https" and url.port else ""
    path = url.path.strip("/").removesuffix(".git")
    plain = url.hostname and re.fullmatch(r"[\w./-]+", url.hostname + path + commit)
    return Source(f"{url.hostname}{port}", path, commit) if plain else None


def _filled_in(text: str, project: Project, source: Source | None) -> str:
    if project.folder_name != DEFAULT_FOLDER:
        folder = json.dumps(project.folder_name, ensure_ascii=False)
        text = re.sub(rf"( +)workflow: {NAME}\n", lambda at: f"{at[0]}{at[1]}dir: {folder}\n", text)
    if source is None:
        return text
    host, path, commit = source
    text = text.replace(_SOURCE, f"https://{host}/{path}.git#{commit}")
    if host == "github.com":
        remote = f"remote: https://raw.githubusercontent.com/{path}/{commit}/templates/baton.yml"
        return text.replace(_ACTION, f"{path}@{commit}").replace(_COMPONENT, remote)
    origin = project.repository.origin.url if project.repository else ""
    if re.search(rf"[/@]{re.escape(host.partition(':')[0])}[/:]", origin):  # on the same server
        component = f"component: $CI_SERVER_FQDN/{path}/baton@{commit}"
        return text.replace(_ACTION, f"{path}@{commit}").replace(_COMPONENT, component)
    return text


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _write(project: Project, path: Path, text: str) -> StarterFile:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        written = False
    else:
        written = True
    # An existing .gitlab-ci.yml is the project's only pipeline, so Baton has to join it.
    joins = not written and path.name == PIPELINES["gitlab"] and not _mentions_baton(path)
    to_fill_in = [advice for blank, advice in _TO_FILL_IN.items() if blank in text]
    return StarterFile(
        path=str(path.relative_to(project.root) if path.is_relative_to(project.root) else path),
        written=written,
        add=text if joins else None,
        fill_in=to_fill_in if written or joins else [],
    )


def _mentions_baton(path: Path) -> bool:
    return path.is_file() and bool(re.search(rb"/baton(@|\.yml)", path.read_bytes()))
