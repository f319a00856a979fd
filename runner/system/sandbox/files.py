"""The files that a sandboxed step sees: the system and its tools to read, its copy to write."""

import asyncio
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.system.sandbox.mounts import Mounts
from runner.system.sandbox.policy import Policy
from runner.system.sandbox.repository import show_repository
from runner.system.sandbox.toolchains import installation, toolchains

# Not /home, /run, /tmp or /var, where the users' files and the host's sockets are.
SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /etc/resolv.conf /opt /snap /nix/store /sys
""".split()  # noqa: SIM905
SYSTEM_SECRETS = ("/etc/environment", "/etc/gitlab-runner", "/etc/ssh")
# Variables that name what the step may not see, or what it needs in order to trust a server.
PRIVATE_FOLDERS = ("BATON_HOME", "RUNNER_TEMP", "GITHUB_WORKSPACE", "CI_BUILDS_DIR")
CERTIFICATES = """
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO
""".split()  # noqa: SIM905
# By prefix: ways to the host's credentials and sockets.
DROPPED = ("GIT_CONFIG", "GIT_ASKPASS", "GIT_SSH", "SSH_", "GPG_AGENT", "DBUS_", "XDG_RUNTIME_DIR")
TEMP_VARIABLES = ("TMPDIR", "TMP", "TEMP", "RUNNER_TEMP")
HOME_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
TEMP = Path("/tmp")


class View(NamedTuple):
    mounts: Mounts
    scratch: Path
    home: Path
    writable: list[Path]

    def options(self) -> list[str]:
        """For one command. Its private folders are new, since bubblewrap makes mount points in
        them, and would follow a link that an earlier command had left."""
        mounts = self.mounts.copy()
        # The private home lies where the real one does, so that paths into toolchains stay true.
        for at in {TEMP, self.home}.difference(path.resolve() for path in self.writable):
            mounts.put(Path(tempfile.mkdtemp(dir=self.scratch)), at, writable=True)
        return mounts.options()

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        inside = {name: value for name, value in env.items() if not name.startswith(DROPPED)}
        for name in ("HOME", *HOME_VARIABLES, *TEMP_VARIABLES):
            if name in env and not any(map(Path(env[name]).is_relative_to, self.writable)):
                del inside[name]
                if name in TEMP_VARIABLES:
                    inside[name] = str(TEMP)
        ours = {"GIT_CONFIG_SYSTEM": str(self.scratch / "gitconfig"), "GIT_OPTIONAL_LOCKS": "0"}
        return {"HOME": str(self.home)} | inside | ours


async def view(policy: Policy, scratch: Path, python: Path, own: list[Path]) -> View:
    """`python` and `own` are what Baton itself needs inside."""
    home = _home(policy.env)
    mounts = await asyncio.to_thread(_host_mounts, policy, home, python, own)
    mounts.show([policy.folder], writable=not policy.read_only)
    mounts.show(policy.writable, writable=True)
    writable = [*([] if policy.read_only else [policy.folder]), *policy.writable]
    config = await show_repository(mounts, policy.folder, policy.env, scratch)
    (scratch / "gitconfig").write_bytes(os.fsencode(config))
    mounts.show([scratch / "gitconfig"])
    return View(mounts, scratch, home, writable)


def _home(env: Mapping[str, str]) -> Path:
    home = Path(env.get("HOME") or "/").resolve()
    usable = os.path.isdir(home) and str(home) not in ("/", str(TEMP), *SYSTEM)  # noqa: PTH112
    return home if usable else Path("/home/baton")


def _host_mounts(policy: Policy, home: Path, python: Path, own: list[Path]) -> Mounts:
    env = policy.env
    mounts = Mounts()
    mounts.show(map(Path, SYSTEM))
    hidden = [*map(Path, SYSTEM_SECRETS), *_closed_to_others(), *_runner_files(env), *policy.hidden]
    mounts.hide([*hidden, home])
    tools = [*toolchains(env, home, mounts.shows), *installation(python, home), *own]
    # A .venv in the step's own folder stays writable.
    mounts.show(path for path in tools if not path.is_relative_to(policy.folder))
    mounts.show(Path(env[name]) for name in CERTIFICATES if env.get(name))
    mounts.hide(hidden)
    mounts.show(policy.readable)
    return mounts


def _runner_files(env: Mapping[str, str]) -> Iterator[Path]:
    yield from (Path(env[name]) for name in PRIVATE_FOLDERS if env.get(name))
    if project := env.get("CI_PROJECT_DIR"):
        yield from (Path(project), Path(f"{project}.tmp"))  # GitLab's file variables
    if workspace := env.get("RUNNER_WORKSPACE"):
        # A self-hosted GitHub runner keeps its own login beside its work folder.
        above = Path(workspace).parents
        yield from (folder for folder in above if os.access(folder / ".credentials", os.F_OK))


def _closed_to_others() -> Iterator[Path]:
    """What root could read in /etc and an ordinary user could not."""
    if os.geteuid() != 0:
        return
    for folder, names, files in os.walk("/etc"):
        for name in (*names, *files):
            with suppress(FileNotFoundError):
                if not os.lstat(f"{folder}/{name}").st_mode & (stat.S_IROTH | stat.S_IXOTH):
                    yield Path(folder, name)
