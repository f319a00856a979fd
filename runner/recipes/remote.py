"""Fetch a workflow from another repository, with the files that it needs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from runner.agents.registry import TOOLS
from runner.cases.case_files import is_case_path
from runner.errors import BatonError, Code
from runner.fs.untrusted_paths import is_safe_path
from runner.git.client import Git
from runner.git.config import without_credentials
from runner.git.objects import validate_commit_id
from runner.language import layout
from runner.language.config import CONFIG, SECRETS
from runner.language.diagnostics import suggest
from runner.language.folder import Folder, decoded
from runner.language.pull import pull
from runner.language.yaml_reader import read_yaml
from runner.project.commit_files import CommitFiles, read_commit

FORM = "GIT-URL#REF/PATH, as in https://HOST/team/tools.git#main/.baton/workflows/audit.yaml"
_EXECUTABLE = "100755"
# Baton's folder, and in it a workflow's file, which may be in a namespace.
_PATH = r"(?:(.+)/)?(workflows/(?:[^/]+/)?(?:[^/]+\.ya?ml|[^/]+/WORKFLOW\.yaml))"


class RemoteWorkflow(NamedTuple):
    """Where a workflow is. `ref` is a branch, a tag or a commit."""

    url: str
    ref: str
    path: str

    @property
    def name(self) -> str:
        found = re.fullmatch(_PATH, self.path)
        return layout.name_of(found[2] if found else self.path)

    @property
    def folder(self) -> str:
        """Baton's folder in that repository."""
        found = re.fullmatch(_PATH, self.path)
        return (found and found[1]) or "."


class FetchedFiles(NamedTuple):
    commit: str
    files: dict[str, bytes]  # by path in Baton's folder
    executable: set[str]
    workflows: dict[str, str]  # the file of each workflow among them, by name


class Fetcher:
    """Fetches into a scratch repository, so that the user's gets no objects or refs."""

    def __init__(self, scratch: Path, env: Mapping[str, str], cwd: Path) -> None:
        # Git runs in `cwd`, so that a relative path works as a URL.
        self._scratch, self._git = scratch, Git(cwd, env).using({"GIT_DIR": str(scratch)})

    async def locate(self, source: str) -> RemoteWorkflow:
        """Split URL#REF/PATH. A ref may have slashes too, so the repository decides where."""
        url, _, rest = source.partition("#")
        if not (url and re.fullmatch(rf"[^/]+/{_PATH}", rest)):
            raise BatonError(Code.INVALID_USAGE, f"Give a recipe's name, or {FORM}.")
        listed = await self._run("ls-remote", "--heads", "--tags", "--refs", "--", url, url=url)
        refs = {line.split("/", 2)[2] for line in listed.splitlines()}
        first = rest.partition("/")[0]
        ref = max((each for each in refs if rest.startswith(f"{each}/")), key=len, default=first)
        if ref not in refs and not re.fullmatch(r"HEAD|[0-9a-f]{40}|[0-9a-f]{64}", ref):
            hint = suggest(first, refs, "give a branch, a tag or a commit's full id")
            message = f'{without_credentials(url)} has no branch or tag "{first}"{hint}'
            raise BatonError(Code.WORKFLOW_NOT_FOUND, message)
        return RemoteWorkflow(url, ref, rest.removeprefix(f"{ref}/"))

    async def fetch(self, workflow: RemoteWorkflow, commit: str | None = None) -> FetchedFiles:
        """Return the workflow's files at `commit`, or else at its ref."""
        await self._git.run("init", "--quiet", "--bare", "--template=")
        options = ("--quiet", "--depth=1", "--no-tags", "--", workflow.url)
        wanted = validate_commit_id(commit) if commit else workflow.ref
        await self._run("fetch", *options, wanted, url=workflow.url)
        commit = await self._git.text("rev-parse", "FETCH_HEAD^{commit}")
        read = await read_commit(self._git, commit, workflow.folder)
        files = {path: content for path, content in read.contents.items() if is_safe_path(path)}
        needed, workflows = _needed_files(workflow, read._replace(contents=files))
        executable = {path for path in needed if read.modes[path] == _EXECUTABLE}
        return FetchedFiles(commit, {path: files[path] for path in needed}, executable, workflows)

    async def _run(self, *args: str, url: str) -> str:
        done = await self._git.attempt(*args)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip()
            message = f"Could not read {url}. Check the URL, and that git can clone it.\n{cause}"
            raise BatonError(Code.GIT_FAILED, without_credentials(message))
        return done.stdout.decode(errors="replace")


def _needed_files(workflow: RemoteWorkflow, read: CommitFiles) -> tuple[list[str], dict[str, str]]:
    """Return the workflow, its children, prompts, agents and cases, and the scripts that they name.

    Also return `FetchedFiles.workflows`.
    """
    shown = f"{without_credentials(workflow.url)}#{workflow.ref}/{workflow.folder}"
    pinned = pull(read.folder(shown.removesuffix("/.")), {}, (), TOOLS).pin(workflow.name).files
    own = [path for path in pinned if path not in (CONFIG, SECRETS)]  # those are the project's
    named = set(re.findall(r"\.baton/([\w./-]*\w)", "\n".join(pinned[path] for path in own)))
    needed = {*own, *(named - {CONFIG, SECRETS})} & read.contents.keys()
    modes = {path for path in own if path.endswith(f"/{layout.MODES}")}
    workflows = {name: paths[0] for name, paths in Folder("", pinned).workflow_paths().items()}
    cases = {
        p for p, text in read.contents.items() if is_case_path(p) and _tested(text) in workflows
    }
    return sorted((needed - modes) | cases), workflows


def _tested(content: bytes) -> str | None:
    """Return the workflow that a file of cases names."""
    text = decoded(content)
    root = read_yaml(text, "", []) if isinstance(text, str) else None
    name = root.at("workflow").value if root and isinstance(root.value, dict) else None
    return name if isinstance(name, str) else None
