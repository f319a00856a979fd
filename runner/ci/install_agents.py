"""Install agent CLIs for a job, at the versions that Baton is tested with."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.agents.registry import TOOLS
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder, clear_abandoned
from runner.process.shell import shell
from runner.process.supervise import Command, capture
from runner.secrets.sources import SecretSources
from runner.secrets.withholding import proxy_variables, step_environment

logger = logging.getLogger(__name__)

_BIN_FOLDER = "node_modules/.bin"
# Each binary is an optional dependency that an install script puts in place. The job's own npm
# settings may disable either, so enable both.
_NPM_ARGS = (
    "install",
    "--include=optional",
    "--ignore-scripts=false",
    "--no-audit",
    "--no-fund",
)
_REGISTRY_SECRETS = ("NPM_TOKEN", "NODE_AUTH_TOKEN")


async def install_tools(names: Sequence[str], home: Path, env: Mapping[str, str]) -> list[Path]:
    """Install the missing tools, and return the folders to prepend to the steps' PATH only."""
    if unknown := [name for name in names if name not in TOOLS]:
        message = f"Baton cannot install {unknown[0]!r}. It knows {', '.join(TOOLS)}."
        raise BatonError(Code.INVALID_USAGE, message)
    folders = {name: home / "tools" / f"{name}-{TOOLS[name].version}" for name in names}
    for name, folder in folders.items():
        if not folder.exists():
            logger.info(f"Installing {TOOLS[name].package}@{TOOLS[name].version}")
            await _install(name, folder, env)
    return [folder / _BIN_FOLDER for folder in folders.values()]


async def _install(name: str, folder: Path, env: Mapping[str, str]) -> None:
    """Install one tool into `folder` atomically, since jobs may share a home."""
    npm = shutil.which("npm", path=env.get("PATH"))
    if npm is None:
        raise BatonError(
            Code.SYSTEM_ERROR,
            f"Installing {name} takes npm, and this job has none. Use an image with Node.js, "
            f"or put {name} on PATH yourself and leave `install` out.",
        )
    package, version = TOOLS[name].package, TOOLS[name].version
    npm_settings = (name for name in env if name.lower().startswith("npm_config_"))
    keep = [*_REGISTRY_SECRETS, *npm_settings, *proxy_variables(env)]
    variables = step_environment(SecretSources(env), keep=keep).variables
    folder.parent.mkdir(parents=True, exist_ok=True)
    clear_abandoned(folder.parent)
    # Install outside the checkout, whose .npmrc a step could have written.
    with TemporaryFolder(folder.parent) as scratch:
        staging = scratch / name
        staging.mkdir()
        manifest = {"dependencies": {package: version}, "allowScripts": {package: True}}
        (staging / "package.json").write_text(json.dumps(manifest))
        await _run(
            Command([npm, *_NPM_ARGS, "--prefix", str(staging)], staging, variables),
            f"npm could not install {package}@{version}. Check that this job reaches its registry.",
        )
        # npm skips an optional dependency that it cannot download, and still exits 0. That leaves
        # a stub without a #! line, which prints its error only when run through a shell.
        await _run(
            Command(shell(f"{_BIN_FOLDER}/{name} --version", variables), staging, variables),
            f"{package}@{version} was installed, but does not start. Check that the registry has "
            "its package for this platform and that the disk has room, then run the job again.",
        )
        try:
            staging.rename(folder)
        except OSError:
            if not folder.exists():
                raise


async def _run(command: Command, failure: str) -> None:
    result = await capture(command)
    if result.returncode:
        output = (result.stdout + result.stderr).decode(errors="replace").strip()
        raise BatonError(Code.SYSTEM_ERROR, "\n".join([failure, *output.splitlines()[-20:]]))
