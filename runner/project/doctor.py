"""The checks of `baton doctor`. Every probe has a timeout, and none prompts the user."""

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
from runner.agents.installation import find_program
from runner.agents.registry import TOOLS, tool_info
from runner.errors import BatonError
from runner.git.client import error_output
from runner.git.config import without_credentials
from runner.git.remote import Origin
from runner.process.supervise import Command, capture
from runner.project.preflight import problems_here, problems_on_origin
from runner.project.project import Project
from runner.sandbox.backends import probe
from runner.sandbox.policy import SandboxSupport
from runner.store.home import home_folder
from runner.views.doctor import Check

PROBE_TIMEOUT = 15.0  # seconds, for each probe; they run concurrently
OLDEST_GIT = (2, 32)
_VERSION = r"\d+(\.\d+)+"

# Prints the keyring's back end without unlocking it. Run as a subprocess, because D-Bus can hang.
_KEYRING = """
import keyring
chosen = keyring.get_keyring()
chosen = getattr(chosen, "backends", [chosen])[0]
print(chosen.name if chosen.priority > 0 else "")
"""


async def run_checks(cwd: Path, env: Mapping[str, str], folder: str | None) -> list[Check]:
    checks = [await _git(env), _home(env)]
    has_agent = any(find_program(name, env) for name in TOOLS)
    probes = [*(_tool(name, env, has_agent) for name in TOOLS), _keyring(env), _sandbox(env)]
    if all(check["status"] == "ok" for check in checks):
        try:
            project = await Project.open(cwd, env, folder)
            project.machine  # noqa: B018 (reading the config validates it)
        except BatonError as error:
            checks.append(_broken("settings", error.message, None))
        else:
            checks.append(await _repository(project))
            probes += [_branches(project), _push(project), _pull_requests(project)]
    return checks + await asyncio.gather(*probes)


async def _git(env: Mapping[str, str]) -> Check:
    hint = "Install git {}.{} or later, and put it on PATH.".format(*OLDEST_GIT)
    succeeded, output = await _run_probe(["git", "--version"], env)
    version = re.search(r"(\d+)\.(\d+)", output)
    if not (succeeded and version) or tuple(map(int, version.groups())) < OLDEST_GIT:
        return _broken("git", output, hint)
    return _ok("git", output)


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
    """Run the preflight checks that a run with branches must pass."""
    if not (repository := project.repository):
        return _missing("branches", "They need a git repository.", None)
    origin = Origin(repository.pinned, time_limit=PROBE_TIMEOUT, pauses=())
    if problems := await problems_here(repository) + await problems_on_origin(origin):
        details, hints = zip(*problems, strict=True)
        return _missing("branches", " ".join(details), " ".join(hints))
    return _ok("branches", "Nothing was found in the way of steps' branches")


async def _tool(name: str, env: Mapping[str, str], has_agent: bool) -> Check:
    package, tested = TOOLS[name].package, TOOLS[name].version
    install = f"`npm install -g {package}@{tested}`"
    if not (path := find_program(name, env)):
        need = "Only steps that ask for it need it." if has_agent else "A prompt needs one agent."
        return _missing(name, f"It is not on PATH. {need}", f"Run {install}.")
    succeeded, output = await _run_probe([path, "--version"], env, _VERSION)
    if not succeeded:
        return _missing(name, f"{path} does not start: {output}", f"Run {install}.")
    version = re.search(_VERSION, output)
    detail = f"{version[0] if version else 'An unknown version'} at {path}"
    if not version or version[0] != tested:
        detail += f" (Baton is tested with {tested})"
    info = tool_info(name, env, {})
    if info.login.name:
        return _ok(name, f"{detail}, logging in to {info.login.summary}")
    names = info.credentials
    secret = next(filter(env.get, names), None)
    usual = TOOLS[name].key_variable if TOOLS[name].key_variable in names else names[0]
    return _ok(name, f"{detail}, with {secret or f'no {usual} here, so it needs its own login'}")


async def _keyring(env: Mapping[str, str]) -> Check:
    succeeded, output = await _run_probe([sys.executable, "-P", "-c", _KEYRING], env)
    if succeeded and output:
        return _ok("keyring", output)
    hint = "Give secrets as environment variables, or start one, such as gnome-keyring."
    return _missing("keyring", output or "There is none for `baton env set` to use.", hint)


async def _sandbox(env: Mapping[str, str]) -> Check:
    try:
        support = await asyncio.wait_for(probe(env), PROBE_TIMEOUT)
    except TimeoutError:
        obstacle = f"bubblewrap gave no answer in {PROBE_TIMEOUT:g} seconds: reinstall it"
        support = SandboxSupport(None, obstacle)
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
    origin = Origin(repository.pinned, time_limit=PROBE_TIMEOUT, pauses=())
    # With no commit this is a deletion. Either way, the dry run tests the permission to push.
    refspec = f"{commit or ''}:refs/heads/baton/doctor-{os.urandom(4).hex()}"
    done = await origin.attempt("push", "--dry-run", "--no-verify", "origin", refspec)
    if not done.returncode:
        return _ok("push", f"{origin.url} accepts a trial push")
    hint = (
        "Make `git push --dry-run origin HEAD` work without a question: log in, or add an SSH key."
    )
    return _missing("push", f"{origin.url}: {without_credentials(error_output(done))}", hint)


async def _pull_requests(project: Project) -> Check:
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


async def _run_probe(
    argv: Sequence[str], env: Mapping[str, str], pattern: str = ""
) -> tuple[bool, str]:
    """Run a program. Return whether it succeeded, and its last line, with `pattern` if any has."""
    try:
        done = await asyncio.wait_for(capture(Command(argv, Path("/"), env)), PROBE_TIMEOUT)
    except TimeoutError:
        return False, f"It gave no answer in {PROBE_TIMEOUT:g} seconds."
    except BatonError as error:
        return False, error.message
    output = done.stderr or done.stdout if done.returncode else done.stdout
    lines = output.decode(errors="replace").strip().split("\n")
    wanted = [line for line in lines if re.search(pattern, line) and not done.returncode]
    return not done.returncode, (wanted or lines)[-1][:300]


def _ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail, cure=None)


def _missing(name: str, detail: str, hint: str | None) -> Check:
    return Check(name=name, status="missing", detail=detail, cure=hint)


def _broken(name: str, detail: str, hint: str | None) -> Check:
    return Check(name=name, status="broken", detail=detail, cure=hint)
