"""What this machine can do. Every probe has a time limit, and none asks the person anything."""

from __future__ import annotations

import asyncio
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from providers.errors import ProviderError
from providers.registry import forge_names
from providers.repository import from_origin
from runner.agents import registry
from runner.agents.installation import find_program
from runner.agents.registry import TOOLS
from runner.errors import BatonError
from runner.git.client import error_output
from runner.git.config import without_credentials
from runner.git.remote import Origin
from runner.process.spawn import Command, capture
from runner.project.preflight import problems_here, problems_on_origin
from runner.project.project import Project
from runner.sandbox.backends import probe
from runner.sandbox.policy import SandboxSupport
from runner.store.home import home_folder
from runner.views.doctor import Check

PATIENCE = 15.0  # seconds, for each probe; they run side by side
OLDEST_GIT = (2, 32)

# Naming the back end unlocks nothing. It runs apart, because finding one can hang on D-Bus.
_KEYRING = """
import keyring
chosen = keyring.get_keyring()
chosen = getattr(chosen, "backends", [chosen])[0]
print(chosen.name if chosen.priority > 0 else "")
"""


async def examine(cwd: Path, env: Mapping[str, str], folder: str | None) -> list[Check]:
    checks = [await _git(env), _home(env)]
    probes = [*(_tool(name, env) for name in TOOLS), _keyring(env), _sandbox(env)]
    if all(check["status"] == "ok" for check in checks):
        try:
            project = await Project.open(cwd, env, folder)
            project.machine  # noqa: B018 (reading it checks it)
        except BatonError as error:
            checks.append(_broken("settings", error.message, None))
        else:
            checks.append(await _repository(project))
            probes += [_branches(project), _push(project), _requests(project)]
    return checks + await asyncio.gather(*probes)


async def _git(env: Mapping[str, str]) -> Check:
    hint = "Install git {}.{} or later, and put it on PATH.".format(*OLDEST_GIT)
    worked, said = await _ask(["git", "--version"], env)
    version = re.search(r"(\d+)\.(\d+)", said)
    if not (worked and version) or tuple(map(int, version.groups())) < OLDEST_GIT:
        return _broken("git", said, hint)
    return _ok("git", said)


def _home(env: Mapping[str, str]) -> Check:
    home = home_folder(env)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        hint = "Set BATON_HOME to a folder that you can write to."
        return _broken("home", f"Cannot write to {home}: {error.strerror}.", hint)
    return _ok("home", str(home))


async def _repository(project: Project) -> Check:
    if project.repository is None:
        detail = "This folder is in no git repository, so no step can have a branch."
        return _missing("repository", detail, "Run `git init`, and make a first commit.")
    if not (await project.head())["commit"]:
        detail = "It has no commit for a branch to start from."
        return _missing("repository", detail, "Run `git add --all && git commit -m Start`.")
    return _ok("repository", str(project.root))


async def _branches(project: Project) -> Check:
    """What a run with branches would be refused for."""
    if not (repository := project.repository):
        return _missing("branches", "They need a git repository.", None)
    origin = Origin(repository.pinned, time_limit=PATIENCE, pauses=())
    if problems := await problems_here(repository) + await problems_on_origin(origin):
        details, hints = zip(*problems, strict=True)
        return _missing("branches", " ".join(details), " ".join(hints))
    return _ok("branches", "Nothing was found in the way of steps' branches")


async def _tool(name: str, env: Mapping[str, str]) -> Check:
    package, tested = TOOLS[name].package, TOOLS[name].version
    install = f"`npm install -g {package}@{tested}`"
    if not (path := find_program(name, env)):
        return _missing(name, "It is not on PATH. A prompt needs one agent.", f"Run {install}.")
    worked, said = await _ask([path, "--version"], env)
    if not worked:
        return _missing(name, f"{path} does not start: {said}", f"Run {install}.")
    version = re.search(r"\d+(\.\d+)+", said)
    detail = f"{version[0] if version else 'An unknown version'} at {path}"
    if not version or version[0] != tested:
        detail += f" (Baton is tested with {tested})"
    keys = registry.tool_info(name, env, {}).credentials
    key = next(filter(env.get, keys), None)
    return _ok(name, f"{detail}, with {key or f'no {keys[0]}, so it needs its own login'}")


async def _keyring(env: Mapping[str, str]) -> Check:
    worked, said = await _ask([sys.executable, "-P", "-c", _KEYRING], env)
    if worked and said:
        return _ok("keyring", said)
    hint = "Give keys as environment variables, or start one, such as gnome-keyring."
    return _missing("keyring", said or "There is none for `baton env set` to use.", hint)


async def _sandbox(env: Mapping[str, str]) -> Check:
    try:
        support = await asyncio.wait_for(probe(env), PATIENCE)
    except TimeoutError:
        support = SandboxSupport(None, f"bubblewrap {_no_answer()}: reinstall it")
    if support.back_end == "bubblewrap":
        return _ok("sandbox", "bubblewrap works")
    hint = f"{support.obstacle}."
    if support.back_end == "Landlock":
        from runner.sandbox.landlock import limits

        detail = " ".join([f"Landlock works (ABI {support.abi}).", *limits(support)])
        return Check(name="sandbox", status="ok", detail=detail, cure=f"For more: {hint}")
    detail = (
        "A step that needs a sandbox or a network limit is held, unless --best-effort is given. "
        "So are the prompts of a run that outsiders can start."
    )
    return _missing("sandbox", detail, hint)


async def _push(project: Project) -> Check:
    repository, commit = project.repository, (await project.head())["commit"]
    if not (repository and project.has_origin):
        detail = "There is no remote named origin, so branches stay on this machine."
        return _missing("push", detail, "Run `git remote add origin URL`.")
    origin = Origin(repository.pinned, time_limit=PATIENCE, pauses=())
    # Either asks origin for the right to push, and changes nothing there.
    refspec = f"{commit or ''}:refs/heads/baton/doctor-{os.urandom(4).hex()}"
    done = await origin.attempt("push", "--dry-run", "--no-verify", "origin", refspec)
    if not done.returncode:
        return _ok("push", f"{origin.url} accepts a trial push")
    hint = "Make `git push --dry-run origin HEAD` work without a question: log in, or add a key."
    return _missing("push", f"{origin.url}: {without_credentials(error_output(done))}", hint)


async def _requests(project: Project) -> Check:
    url = project.repository.origin.url if project.repository else ""
    if not url:
        return _missing("requests", f"`deliver: pr` needs an origin on {forge_names()}.", None)
    try:
        provider = from_origin(url, project.env).provider
    except ProviderError as error:
        return _missing("requests", str(error), None)
    names = provider.token_variables
    stored = project.keyring.names()  # reading a value could ask for the keyring's password
    if found := next((name for name in names if project.env.get(name) or name in stored), None):
        return _ok("requests", f"{provider.name}, with {found} (not tried)")
    detail = f"`deliver: pr` needs a {provider.name} token."
    return _missing("requests", detail, f"Set {names[0]}, or run `baton env set {names[0]}`.")


async def _ask(argv: Sequence[str], env: Mapping[str, str]) -> tuple[bool, str]:
    """Whether the program succeeded, and the last line that it printed."""
    try:
        done = await asyncio.wait_for(capture(Command(argv, Path("/"), env)), PATIENCE)
    except TimeoutError:
        return False, f"It {_no_answer()}."
    except BatonError as error:
        return False, error.message
    said = done.stderr or done.stdout if done.returncode else done.stdout
    return not done.returncode, said.decode(errors="replace").strip().rpartition("\n")[2][:300]


def _no_answer() -> str:
    return f"gave no answer in {PATIENCE:g} seconds"


def _ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail, cure=None)


def _missing(name: str, detail: str, hint: str | None) -> Check:
    return Check(name=name, status="missing", detail=detail, cure=hint)


def _broken(name: str, detail: str, hint: str | None) -> Check:
    return Check(name=name, status="broken", detail=detail, cure=hint)
