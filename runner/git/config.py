"""A repository as it was configured before any step ran.

Git has no switch to ignore `.git/config`. But it reads that file, `info/` and `hooks/` from
GIT_COMMON_DIR, while it finds refs through GIT_DIR. So Baton's calls get a stand-in common folder,
which holds a copy of the settings and links to the real objects. Settings that may hold a
credential are passed in the environment, and never written down.
"""

import base64
import hashlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.fs.atomic import replacing, write_atomic
from runner.git.client import Git, Settings, user_environment, with_settings
from runner.git.crash_cleanup import clear_dead_calls
from runner.git.errors import GitError, LocalFailure
from runner.git.url_logins import without_logins_in_urls

# Includes are already expanded. The rest would widen a fetch or a push, tie the settings to one
# working tree, or let an index hide a change.
_DROPPED = (
    r"include\.|includeif\.|alias\.|hook\.|branch\.|push\.|rerere\.|fetch\.(prune|bundleuri)"
    r"|remote\..*\.(fetch|push|mirror|prune|prunetags|tagopt)$|extensions\.worktreeconfig"
    r"|core\.(worktree|bare|splitindex|ignorestat|untrackedcache|checkstat|trustctime)$"
    r"|index\.sparse"
)
_PLAIN = r"(core|extensions|remote|submodule|filter|index|sparse)\."
_USERINFO = r"(?<=://)[^/@\s]+@"


class Setting(NamedTuple):
    file: Path | None
    key: str
    value: str
    scope: str = "local"

    @property
    def mark(self) -> str:
        """Names it without giving its value away."""
        return hashlib.sha256(os.fsencode(f"{self.file}\n{self.key}\n{self.value}")).hexdigest()


class PinnedConfig(NamedTuple):
    git: Git
    root: Path
    git_dir: Path
    common_dir: Path
    settings: Settings  # all that were trusted, in git's order
    sources: frozenset[Path]  # the files that they came from
    left_out: list[Setting]
    outer: list[Setting]  # those of the user and of the machine

    @property
    def git_crypt(self) -> Path | None:
        """Its keys, which its filter looks for in the git directory of each working tree."""
        folders = (folder / "git-crypt" for folder in (self.git_dir, self.common_dir))
        return next(filter(Path.is_dir, folders), None)

    def info(self, name: str) -> bytes:
        """A file of `.git/info`."""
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
    """Each setting that the user's own git would see now, in a working tree's top folder."""
    git = Git(folder, {})
    git.env = user_environment(env)
    return await list_settings(git)


async def settings_in(git: Git, file: Path) -> Settings:
    """The settings in one file, without its includes. Empty if git cannot read it."""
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
    """Pin the repository that holds `folder`, if any. `scratch` gets the stand-in folder.

    `token` replaces the stored credentials for origin's host. `distrusted` holds the `mark` of
    each setting to leave out.
    """
    plain = Git(folder, env)
    places = ("--show-toplevel", "--git-dir", "--git-common-dir")
    found = await plain.attempt("rev-parse", "--path-format=absolute", *places)
    if found.returncode:
        error = plain.failure("rev-parse", found)
        if error.local_failure is LocalFailure.NO_REPOSITORY:
            return None
        raise error
    lines = os.fsdecode(found.stdout).split("\n")[:-1]
    if len(lines) != len(places):
        message = f"Cannot use {folder}: Baton needs git 2.32 or later, and a path on one line."
        raise BatonError(Code.GIT_FAILED, message)
    root, git_dir, common_dir = map(Path, lines)
    listed = await read_settings(root, env)
    left_out = [row for row in listed if row.mark in distrusted] if distrusted else []
    listed = [row for row in listed if row not in left_out]
    stored, passed = _divide(listed, root)
    passed = without_logins_in_urls(passed, stored)
    if token:
        passed = _with_token(passed, stored, token)
    stand_in = _write_stand_in(scratch, common_dir, stored)
    git = Git(root, {k: v for k, v in env.items() if not k.startswith("GIT_CONFIG_")})
    overrides = [(key, value) for key, value in passed if key not in _overridden(git)]
    git = git.using(
        {
            **with_settings(git.env, overrides),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_COMMON_DIR": str(stand_in),
            "GIT_DIR": str(git_dir),
            "GIT_WORK_TREE": str(root),
        }
    )
    git.ledger = scratch.absolute() / "calls" / hashlib.sha256(bytes(common_dir)).hexdigest()[:16]
    await clear_dead_calls(git.ledger, common_dir)
    sources = frozenset(row.file for row in listed if row.file)
    settings = [(row.key, row.value) for row in listed]
    outer = [row for row in listed if row.scope in ("system", "global")]
    return PinnedConfig(git, root, git_dir, common_dir, settings, sources, left_out, outer)


def _overridden(git: Git) -> set[str]:
    return {value for name, value in git.env.items() if name.startswith("GIT_CONFIG_KEY_")}


def _divide(listed: list[Setting], root: Path) -> tuple[Settings, Settings]:
    """The settings that describe this repository and are safe on disk, and all the others."""
    stored: Settings = []
    passed: Settings = []
    for _, key, value, _ in listed:
        if re.match(_DROPPED, key):
            continue
        if re.fullmatch(r"remote\..*\.(push)?url", key):
            if ":" not in value and not value.startswith("~"):
                value = str(root / value)  # it must also work from a worktree
            public = without_credentials(value) if value.startswith("http") else value
            stored.append((key, public))
            if public != value:
                # Of two equal prefixes git takes the first, and the one for pushing can do both.
                at = 0 if key.endswith("pushurl") else len(passed)
                passed.insert(at, (f"url.{value}.insteadof", public))
        elif re.match(_PLAIN, key) and not re.search(_USERINFO, key + value):
            stored.append((key, value))
        else:
            passed.append((key, value))
    return stored, passed


def _with_token(passed: Settings, stored: Settings, token: str) -> Settings:
    urls = [value for key, value in stored if re.fullmatch(r"remote\.origin\.(push)?url", key)]
    for key, prefix in passed:
        if key.endswith(".insteadof"):
            target = without_credentials(key[4:].rpartition(".")[0])
            urls += [target + url[len(prefix) :] for url in urls if url.startswith(prefix)]
    hosts = {found[0] for url in urls if (found := re.match(r"https?://[^/]+/", url))}
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    others = [
        (key, value)
        for key, value in passed
        if not (key.endswith(".extraheader") and value.lower().startswith("authorization:"))
    ]
    header = f"Authorization: Basic {basic}"
    return others + [(f"http.{host}.extraheader", header) for host in sorted(hosts)]


def config_text(settings: Settings) -> bytes:
    """Settings as a git configuration file."""

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, dotted, name = rest.rpartition(".")
        head = f"{section} {quoted(subsection)}" if dotted else section
        lines.append(f"[{head}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))


def _write_stand_in(scratch: Path, common_dir: Path, stored: Settings) -> Path:
    files = {"config": config_text([("lfs.storage", str(common_dir / "lfs")), *stored])}
    for name in ("info/attributes", "info/exclude"):
        if (common_dir / name).is_file():
            files[name] = (common_dir / name).read_bytes()
    # Named by content, so that processes can share it and nothing has to remove it.
    folder = scratch.absolute() / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name in ("info", "refs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomic(folder / name, content)
    for name in ("objects", "shallow"):
        with replacing(folder / name) as draft:
            draft.symlink_to(common_dir / name)
    return folder
