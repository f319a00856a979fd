"""The git settings that a step in a worktree is given."""

import re
from pathlib import Path

from runner.git.client import Settings
from runner.git.config import PinnedConfig, without_credentials

# What decides how the repository reads and how a commit is made.
_COPIED = re.compile(
    r"""(?x)
    core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|safecrlf|quotepath
          |whitespace|excludesfile|attributesfile|sparsecheckout|sparsecheckoutcone)
    | extensions\.(objectformat|partialclone) | (filter|diff|merge|gpg|i18n)\..*
    | user\.signingkey | (commit|tag)\.gpgsign | lfs\.(url|fetchinclude|fetchexclude)
    | remote\..*\.(url|fetch|promisor|partialclonefilter) | submodule\..*\.(url|active)
    """
)
# What a step may set for the next one in its worktree. None of it names a program.
LASTING = re.compile(
    r"user\.(name|email)|submodule\..*\.(url|active)|remote\.(?!origin\.).*\.(url|fetch)"
)
_LOGINS = re.compile(r"credential\.(.*\.)?helper|http\.(.*\.)?extraheader")
# Includes are already expanded.
_LEFT_OUT = re.compile(r"include(if)?\.|hook\.|core\.hookspath$|http\.(.*\.)?extraheader$")


def missing_identity(pinned: PinnedConfig) -> Settings:
    """What git needs to commit where the user has not said who they are."""
    name = [] if pinned.setting("user.name") else [("user.name", "Baton")]
    known = pinned.setting("user.email") or pinned.git.env.get("EMAIL")
    return name + ([] if known else [("user.email", "baton@localhost")])


def local_settings(pinned: PinnedConfig, git_dir: Path) -> Settings:
    """For the step's repository: a part of the user's, and none of their logins or hooks."""
    settings = [("core.repositoryformatversion", "1"), ("core.bare", "false")]
    # A maintenance run in the background would outlive the step.
    settings += [("gc.auto", "0"), ("maintenance.auto", "false")]
    if pinned.has_reftable:
        settings.append(("extensions.refstorage", "reftable"))
    for key, value in pinned.settings:
        if _COPIED.fullmatch(key):
            is_path = re.fullmatch(r"remote\..*\.url", key) and not re.search(":|^~", value)
            settings.append((key, str(pinned.root / value) if is_path else without_login(value)))
        elif key.startswith("url.") and not _holds_login(key, value):
            settings.append((key, value))  # origin's address may mean nothing without it
    return settings + _overrides(pinned, git_dir)


def global_settings(pinned: PinnedConfig) -> Settings:
    """In place of the user's own file, so that a step's `git config --global` lands here.

    Credential helpers stay, since a setup may need them for a private dependency.
    """
    rows = [(row.key, row.value) for row in pinned.outer if row.scope == "global"]
    kept = [(k, v) for k, v in rows if not _LEFT_OUT.match(k) and not _holds_login(k, v)]
    identity = [pair for pair in pinned.settings if pair[0] in ("user.name", "user.email")]
    return [*kept, *identity, *missing_identity(pinned)]


def without_login(value: str) -> str:
    """The user in an SSH address is no secret, and is needed."""
    return value if value.startswith("ssh://") else without_credentials(value)


def _holds_login(key: str, value: str) -> bool:
    has_password = re.search(
        "(?i)password|token|secret|smtppass", f"{key.rpartition('.')[2]} {value}"
    )
    in_url = any(re.search(r"https?://[^/@\s]+@", text) for text in (key, value))
    return bool(has_password or in_url)


def _overrides(pinned: PinnedConfig, git_dir: Path) -> Settings:
    """Switches off, for this repository, the hooks and logins that it would still inherit."""
    overrides = {}
    for row in pinned.outer:
        if (row.key, row.scope) == ("core.hookspath", "system"):
            overrides[row.key] = str(git_dir / "hooks")
        elif _LOGINS.fullmatch(row.key):
            overrides[without_credentials(row.key)] = ""  # an empty value clears the list
    return list(overrides.items())
