"""Installing agent CLIs for a job, at the versions that Baton is tested with."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from runner.agents.versions import PACKAGES
from runner.errors import BatonError, Code
from runner.system.environment import step_environment
from runner.system.keys import Keys
from runner.system.process import Command, capture


async def install_tools(
    names: Sequence[str], home: Path, env: Mapping[str, str], say: Callable[[str], None]
) -> list[Path]:
    """Gives the folders to put first on the steps' PATH. The job's own PATH is left alone."""
    if unknown := [name for name in names if name not in PACKAGES]:
        message = f"Baton cannot install {unknown[0]!r}. It knows {', '.join(PACKAGES)}."
        raise BatonError(Code.INVALID_USAGE, message)
    return [await _install(name, home, env, say) for name in dict.fromkeys(names)]


async def _install(
    name: str, home: Path, env: Mapping[str, str], say: Callable[[str], None]
) -> Path:
    package, version = PACKAGES[name]
    folder = home / "tools" / f"{name}-{version}"
    done = folder / "installed"
    if not done.exists():
        npm = shutil.which("npm", path=env.get("PATH"))
        if npm is None:
            raise BatonError(
                Code.SYSTEM_ERROR,
                f"Installing {name} takes npm, and this job has none. Use an image with Node.js, "
                f"or put {name} on PATH yourself and leave `install` out.",
            )
        say(f"Installing {package}@{version}")
        folder.mkdir(parents=True, exist_ok=True)
        argv = [npm, "install", "--prefix", str(folder), "--no-audit", "--no-fund"]
        # Outside the checkout, whose .npmrc a step could have written, and with none of the keys.
        variables = step_environment(Keys(env), keep=("NPM_TOKEN", "NODE_AUTH_TOKEN")).variables
        result = await capture(Command([*argv, f"{package}@{version}"], folder, variables))
        if result.returncode:
            said = result.stderr.decode(errors="replace").strip()[-2000:]
            raise BatonError(Code.SYSTEM_ERROR, f"npm could not install {package}:\n{said}")
        done.touch()
    return folder / "node_modules" / ".bin"
