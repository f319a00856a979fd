"""Read git's configuration and pin it, so that a step cannot change how Baton's git calls behave.

Git has no option to ignore `.git/config`. But it reads that file, `info/` and `hooks/` from
GIT_COMMON_DIR, and finds refs through GIT_DIR. So Baton's calls use a substitute common directory,
with a copy of the settings and a symlink to the real objects. Settings that may contain a
credential are passed in the environment and never written to disk.
"""

import base64
import hashlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from runner.errors import BatonError, Code
from runner.fs.files import atomic_replace, write_atomic
from runner.git.client import Git, GitSettings, config_env, user_environment
from runner.git.crash_cleanup import clean_up_orphaned_calls
from runner.git.errors import GitError, LocalFailure

# Includes are already expanded. The rest would widen a fetch or a push, tie the settings to one
# working tree, or let an index hide a change.
_DROPPED = (
    r"include\.|includeif\.|alias\.|hook\.|branch\.|push\.|rerere\.|fetch\.(prune|bundleuri)"
    r"|remote\..*\.(fetch|push|mirror|prune|prunetags|tagopt)$|extensions\.worktreeconfig"
    r"|core\.(worktree|bare|splitindex|ignorestat|untrackedcache|checkstat|trustctime)$"
    r"|index\.sparse"
)
_SAFE_ON_DISK = r"(core|extensions|remote|submodule|filter|index|sparse)\."
_OF_ONE_CLONE = r"extensions\.(?!objectformat$)|remote\..*\.(promisor|partialclonefilter)$"
_USERINFO = r"(?<=://)[^/@\s]+@"
_REWRITE_WITH_LOGIN = r"url\.(https?://)([^/@\s]+)@([^/]+)(.*)\.(pushinsteadof|insteadof)"


class Setting(NamedTuple):
    file: Path | None
    key: str
    value: str
    scope: str = "local"

    @property
    def digest(self) -> str:
        """A hash that identifies the setting without revealing its value."""
        return hashlib.sha256(os.fsencode(f"{self.file}\n{self.key}\n{self.value}")).hexdigest()


class PinnedConfig(NamedTuple):
    git: Git
    root: Path
    git_dir: Path
    common_dir: Path
    settings: GitSettings  # the trusted settings, in git's order
    sources: frozenset[Path]  # the files that they came from
    left_out: list[Setting]  # the distrusted settings
    outer: list[Setting]  # the global and system settings
    default_email: str = "baton@localhost"  # for commits, if no setting gives one

    @property
    def git_crypt(self) -> Path | None:
        """The git-crypt key folder, which its filter expects in each worktree's git directory."""
        folders = (folder / "git-crypt" for folder in (self.git_dir, self.common_dir))
        return next(filter(Path.is_dir, folders), None)

    def info(self, name: str) -> bytes:
        """Return the pinned content of a file in `.git/info`, or nothing if it is missing."""
        file = Path(self.git.env["GIT_COMMON_DIR"], "info", name)
        return file.read_bytes() if file.exists() else b""

    @property
    def has_reftable(self) -> bool:
        return self.setting("extensions.refstorage") == "reftable"

    def setting(self, key: str) -> str | None:
        return dict(self.settings).get(key)

    def enabled(self, key: str) -> bool:
        return (self.setting(key) or "").lower() in ("true", "yes", "on", "1")


def without_credentials(text: str) -> str:
    return re.sub(_USERINFO, "", text)


async def read_settings(folder: Path, env: Mapping[str, str]) -> list[Setting]:
    """Return the settings that the user's own git sees now. `folder` is a worktree's root."""
    git = Git(folder, {})
    git.env = user_environment(env)
    return await list_settings(git)


async def settings_in(git: Git, file: Path) -> GitSettings:
    """Return the settings in one file, without its includes. Empty if git cannot read it."""
    try:
        return [(row.key, row.value) for row in await list_settings(git, "--file", str(file))]
    except GitError:
        return []


async def list_settings(git: Git, *options: str) -> list[Setting]:
    """Run `git config --list` with these options, and parse its output."""
    fields = await git.items("config", *options, "--list", "-z", "--show-scope", "--show-origin")
    found = []
    for scope, source, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        key, has_value, value = entry.partition("\n")
        file = git.folder / source[5:] if source.startswith("file:") else None
        found.append(Setting(file, key, value if has_value else "true", scope))
    return found


async def pin(
    folder: Path,
    env: Mapping[str, str],
    scratch: Path,
    *,
    token: str | None = None,
    distrusted: Collection[str] = (),
) -> PinnedConfig | None:
    """Pin the configuration of the repository that contains `folder`. Return None if none does.

    The substitute common directory is created in `scratch`. `token` replaces the stored credentials
    for origin's host. `distrusted` has the `digest` of each setting to leave out.
    """
    unpinned = Git(folder, env)
    path_options = ("--show-toplevel", "--git-dir", "--git-common-dir")
    found = await unpinned.attempt("rev-parse", "--path-format=absolute", *path_options)
    if found.returncode:
        error = unpinned.failure("rev-parse", found)
        if error.local_failure is LocalFailure.NO_REPOSITORY:
            return None
        raise error
    lines = os.fsdecode(found.stdout).split("\n")[:-1]
    if len(lines) != len(path_options):
        message = f"Cannot use {folder}: Baton needs git 2.32 or later, and a path on one line."
        raise BatonError(Code.GIT_FAILED, message)
    root, git_dir, common_dir = map(Path, lines)
    listed = await read_settings(root, env)
    left_out = [row for row in listed if row.digest in distrusted] if distrusted else []
    listed = [row for row in listed if row not in left_out]
    on_disk, in_env = _split_settings(listed, root)
    in_env = _move_logins_to_helper(in_env, on_disk)
    if token:
        in_env = _with_token(in_env, on_disk, token)
    substitute = _write_common_dir(scratch, common_dir, on_disk)
    git = Git(root, {k: v for k, v in env.items() if not k.startswith("GIT_CONFIG_")})
    overridden = {value for name, value in git.env.items() if name.startswith("GIT_CONFIG_KEY_")}
    overrides = [(key, value) for key, value in in_env if key not in overridden]
    git.env |= {
        **config_env(git.env, overrides),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_COMMON_DIR": str(substitute),
        "GIT_DIR": str(git_dir),
        "GIT_WORK_TREE": str(root),
    }
    repository_id = hashlib.sha256(bytes(common_dir)).hexdigest()[:16]
    git.pid_registry = scratch.absolute() / "calls" / repository_id
    await clean_up_orphaned_calls(git.pid_registry, common_dir)
    sources = frozenset(row.file for row in listed if row.file)
    settings = [(row.key, row.value) for row in listed]
    outer = [row for row in listed if row.scope in ("system", "global")]
    return PinnedConfig(git, root, git_dir, common_dir, settings, sources, left_out, outer)


def scratch_config(pinned: PinnedConfig) -> bytes:
    """Return the configuration file of an empty repository that reaches the same origin."""
    on_disk, _ = _split_settings([Setting(None, *each) for each in pinned.settings], pinned.root)
    return config_text([each for each in on_disk if not re.match(_OF_ONE_CLONE, each[0])])


def _split_settings(listed: list[Setting], root: Path) -> tuple[GitSettings, GitSettings]:
    """Split settings into repository settings that are safe on disk, and the rest."""
    on_disk: GitSettings = []
    in_env: GitSettings = []
    for _, key, value, _ in listed:
        if re.match(_DROPPED, key):
            continue
        if re.fullmatch(r"remote\..*\.(push)?url", key):
            if ":" not in value and not value.startswith("~"):
                value = str(root / value)  # it must also work from a worktree
            public = without_credentials(value) if value.startswith("http") else value
            on_disk.append((key, public))
            if public != value:
                # Git uses the first of two equal prefixes, and the push login can also fetch.
                index = 0 if key.endswith("pushurl") else len(in_env)
                in_env.insert(index, (f"url.{value}.insteadof", public))
        elif re.match(_SAFE_ON_DISK, key) and not re.search(_USERINFO, key + value):
            on_disk.append((key, value))
        else:
            in_env.append((key, value))
    return on_disk, in_env


def _with_token(in_env: GitSettings, on_disk: GitSettings, token: str) -> GitSettings:
    """Replace any Authorization headers with one that sends `token` to origin's hosts."""
    urls = [value for key, value in on_disk if re.fullmatch(r"remote\.origin\.(push)?url", key)]
    for key, prefix in in_env:
        if key.endswith(".insteadof"):
            target = without_credentials(key[4:].rpartition(".")[0])
            urls += [target + url[len(prefix) :] for url in urls if url.startswith(prefix)]
    hosts = {found[0] for url in urls if (found := re.match(r"https?://[^/]+/", url))}
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    others = [
        (key, value)
        for key, value in in_env
        if not (key.endswith(".extraheader") and value.lower().startswith("authorization:"))
    ]
    header = f"Authorization: Basic {basic}"
    return others + [(f"http.{host}.extraheader", header) for host in sorted(hosts)]


def config_text(settings: GitSettings) -> bytes:
    """Serialise settings as a git configuration file."""

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, dotted, name = rest.rpartition(".")
        head = f"{section} {quoted(subsection)}" if dotted else section
        lines.append(f"[{head}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))


def _write_common_dir(scratch: Path, common_dir: Path, on_disk: GitSettings) -> Path:
    files = {"config": config_text([("lfs.storage", str(common_dir / "lfs")), *on_disk])}
    for name in ("info/attributes", "info/exclude"):
        if (common_dir / name).is_file():
            files[name] = (common_dir / name).read_bytes()
    # Named by content hash, so that processes can share it and it needs no clean-up.
    folder = scratch.absolute() / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name in ("info", "refs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomic(folder / name, content)
    for name in ("objects", "shallow"):
        with atomic_replace(folder / name) as draft:
            draft.symlink_to(common_dir / name)
    return folder


def _move_logins_to_helper(in_env: GitSettings, on_disk: GitSettings) -> GitSettings:
    """Move logins from origin's URL rewrite rules to a credential helper.

    Git passes the whole URL to its HTTP helper as an argument, which any process can read, even
    under Landlock. `on_disk` has the URLs without logins, and `in_env` the rules that add them.
    """
    push_urls = [value for key, value in on_disk if key == "remote.origin.pushurl"]
    urls = [*push_urls, *(value for key, value in on_disk if key == "remote.origin.url")]
    settings: GitSettings = []
    logins: dict[str, list[tuple[tuple[bool, int], str]]] = {}
    for key, prefix in in_env:
        found = re.fullmatch(_REWRITE_WITH_LOGIN, key)
        if found and any(url.startswith(prefix) for url in urls):
            scheme, login, host, path, kind = found.groups()
            key = f"url.{scheme}{host}{path}.{kind}"
            # Prefer the push login, which can also fetch, then the longest prefix, as git does.
            rank = (kind == "pushinsteadof" or prefix in push_urls, len(prefix))
            logins.setdefault(scheme + host, []).append((rank, login))
        settings.append((key, prefix))
    for number, (server, ranked) in enumerate(logins.items()):
        settings += _credential_helper(server, max(ranked, key=lambda each: each[0])[1], number)
    return settings


def _credential_helper(server: str, login: str, number: int) -> GitSettings:
    user, has_password, password = map(unquote, login.partition(":"))
    name, helper = f"baton.login{number}", f"credential.{server}.helper"
    return [
        (name, f"username={user}\npassword={password}"),
        # A login without a password is a token, or an account that the user's own helper knows.
        (helper, "") if has_password else (f"credential.{server}.username", user),
        (helper, f'!f() {{ test "$1" != get || git config {name}; }}; f'),
    ]
