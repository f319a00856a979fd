"""Decides which files a sandboxed step can read and write, and adapts its environment to them."""

import asyncio
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from providers.registry import PROVIDERS
from runner.git.config import config_text
from runner.sandbox.home import PROGRAM_FOLDERS, SandboxHome
from runner.sandbox.mounts import Mounts
from runner.sandbox.policy import Policy
from runner.sandbox.repository import GitFolder, mount_repository
from runner.sandbox.toolchains import installation, toolchains

# Leaves out /home, /run, /tmp and /var, which hold users' files and the host's sockets.
SYSTEM_PATHS = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /etc/resolv.conf /opt /snap /nix/store /sys
""".split()  # noqa: SIM905
SYSTEM_SECRETS = ("/etc/environment", "/etc/ssh")
# Variables that point to CA certificates, which the step needs for TLS.
CERTIFICATE_VARIABLES = """
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO
    AWS_CA_BUNDLE
""".split()  # noqa: SIM905
# Variables with these prefixes are dropped: they lead to the host's credentials and sockets.
DROPPED = ("GIT_CONFIG", "GIT_ASKPASS", "GIT_SSH", "SSH_", "GPG_AGENT", "DBUS_", "XDG_RUNTIME_DIR")
TEMP_VARIABLES = ("TMPDIR", "TMP", "TEMP", "RUNNER_TEMP", "GOTMPDIR")
# Tools' cache and data folders. When these are unset, tools use the sandbox's home.
HOME_VARIABLES = """
    HOME XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME PIP_CACHE_DIR UV_CACHE_DIR
    POETRY_CACHE_DIR PIPX_HOME PIPX_BIN_DIR PRE_COMMIT_HOME NPM_CONFIG_CACHE npm_config_cache
    YARN_CACHE_FOLDER CARGO_HOME CARGO_TARGET_DIR GOPATH GOCACHE GOMODCACHE GRADLE_USER_HOME
    CCACHE_DIR NUGET_PACKAGES COMPOSER_CACHE_DIR
""".split()  # noqa: SIM905


class FileView(NamedTuple):
    mounts: Mounts
    git_folders: list[GitFolder]
    git_config: Path
    home: Path
    real_home: Path
    temp: Path
    writable: list[Path]

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        inside = {name: value for name, value in env.items() if not name.startswith(DROPPED)}
        for name in (*HOME_VARIABLES, *TEMP_VARIABLES):
            if name in env and not self._can_write(Path(env[name])):
                del inside[name]
                if name in TEMP_VARIABLES:
                    inside[name] = str(self.temp)
        inside.setdefault("HOME", str(self.home))
        # Append them, so that a program that a step installs cannot shadow a system program.
        installed = (str(self.home / name) for name in PROGRAM_FOLDERS)
        inside["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), *installed])
        if "PYTHONPATH" in env:  # pip fails on a folder that exists but is unreadable
            entries = env["PYTHONPATH"].split(os.pathsep)
            inside["PYTHONPATH"] = os.pathsep.join(filter(self._can_read, entries))
        # Java reads neither HOME nor TMPDIR.
        java = f'-Duser.home="{inside["HOME"]}" -Djava.io.tmpdir="{self.temp}"'
        inside["JAVA_TOOL_OPTIONS"] = f"{java} {env.get('JAVA_TOOL_OPTIONS', '')}".rstrip()
        return inside | {"GIT_CONFIG_SYSTEM": str(self.git_config), "GIT_OPTIONAL_LOCKS": "0"}

    def _can_read(self, name: str) -> bool:
        return not Path(name).is_absolute() or self.mounts.is_visible(Path(os.path.realpath(name)))

    def _can_write(self, path: Path) -> bool:
        return not path.is_absolute() or any(map(path.is_relative_to, self.writable))


async def build_view(policy: Policy, scratch: Path, temp: Path, stack: AsyncExitStack) -> FileView:
    """Build a step's view of the filesystem. `temp` is its temporary folder inside the sandbox."""
    real_home = _real_home(policy.env)
    home = SandboxHome(policy.home or scratch / "home", real_home)
    stack.callback(home.unlink_login)
    mounts = await asyncio.to_thread(_host_mounts, policy, real_home.resolve(), home)
    mounts.show([policy.folder], writable=not policy.read_only)
    mounts.show([*policy.writable, home.path], writable=True)
    writable = [*([] if policy.read_only else [policy.folder]), *policy.writable]
    git_folders, settings = await mount_repository(mounts, policy.folder, policy.env, scratch)
    # git-lfs writes to its storage even to show a status.
    settings += [("safe.directory", "*"), ("lfs.storage", str(temp / "git-lfs"))]
    git_config = scratch / "gitconfig"
    git_config.write_bytes(config_text(settings))
    mounts.show([git_config])
    return FileView(mounts, git_folders, git_config, home.path, real_home.resolve(), temp, writable)


def _real_home(env: Mapping[str, str]) -> Path:
    home = Path(env.get("HOME") or "/").absolute()
    usable = os.path.isdir(home) and str(home.resolve()) not in ("/", "/tmp", *SYSTEM_PATHS)  # noqa: PTH112
    return home if usable else Path("/home/baton")


def _host_mounts(policy: Policy, real_home: Path, home: SandboxHome) -> Mounts:
    env = policy.env
    mounts = Mounts()
    mounts.show(map(Path, SYSTEM_PATHS))
    hidden = [*map(Path, SYSTEM_SECRETS), *_root_only_files(), *_runner_files(env), *policy.hidden]
    mounts.hide([*hidden, real_home])
    python = Path(sys.executable).resolve()
    tools = [*toolchains(env, real_home, mounts.is_visible), *installation(python, real_home)]
    # A .venv in the step's own folder stays writable.
    tools = [path for path in tools if not path.is_relative_to(policy.folder)]
    mounts.show(tools)
    mounts.show(Path(env[name]) for name in CERTIFICATE_VARIABLES if env.get(name))
    mounts.hide(hidden)
    mounts.show(policy.readable)
    home.link_tools(tools)
    logins = (*policy.readable, *policy.writable)
    home.link_login(path for path in logins if not any(map(path.is_relative_to, policy.hidden)))
    return mounts


def _runner_files(env: Mapping[str, str]) -> Iterator[Path]:
    if home := env.get("BATON_HOME"):
        yield Path(home)
    for provider in PROVIDERS.values():
        yield from provider.private_paths(env)


def _root_only_files() -> Iterator[Path]:
    """Yield the paths in /etc that root can read and an ordinary user cannot."""
    if os.geteuid() != 0:
        return
    for folder, names, files in os.walk("/etc"):
        for name in (*names, *files):
            with suppress(FileNotFoundError):
                if not os.lstat(f"{folder}/{name}").st_mode & (stat.S_IROTH | stat.S_IXOTH):
                    yield Path(folder, name)
