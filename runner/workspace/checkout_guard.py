"""Neutralises git hooks and settings that a step added to the user's checkout.

This protects the git calls of later steps; Baton's own use the pinned config (`git.config`).
Findings are saved to disk, so that the next process does not pin them as the user's own.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from runner.errors import BatonError
from runner.fs.file_info import fingerprint, format_paths, stamp
from runner.git.client import GitSettings, config_env
from runner.git.config import PinnedConfig, Setting, read_settings, without_credentials

_NO_HOOKS = ("core.hookspath", "/dev/null")

# Settings that name a program or a location, each with a harmless value. None means that
# there is no such value, so only Baton's own git calls are protected.
_HARMLESS = {
    r"core\.hookspath": _NO_HOOKS[1],
    r"core\.fsmonitor|filter\..*\.required|(commit|tag)\.gpgsign|pager\..*": "false",
    r"core\.sshcommand": "ssh",
    r"core\.pager|diff\..*\.textconv|interactive\.difffilter": "cat",
    r"(core|sequence)\.editor|core\.alternaterefscommand|hook\..*\.command": "true",
    r"(diff|merge)tool\..*\.(cmd|path)|trailer\..*\.(cmd|command)": "true",
    r"diff\.(external|.*\.command)": 'sh -c \'diff -u "$2" "$5"; true\' diff',
    r"merge\..*\.driver": "git merge-file %A %O %B",
    r"gpg\.(openpgp\.)?program": "gpg",
    r"gpg\.x509\.program": "gpgsm",
    r"gpg\.ssh\.program": "ssh-keygen",
    r"submodule\..*\.update": "checkout",
    r"protocol\.(ext\.)?allow": "never",
    r"filter\..*|alias\..*|credential\.(.*\.)?helper|core\.askpass|init\.templatedir": "",
    r"gpg\.ssh\.defaultkeycommand|lfs\.(customtransfer|extension|standalonetransferagent).*": "",
    r"(http|remote)\.(.*\.)?proxy": "",
    r"include(if)?\..*|url\..*|core\.gitproxy|lfs\.(push)?url": None,
    r"remote\.(origin\.(lfs)?(push)?url|.*\.(uploadpack|receivepack|vcs))": None,
    r"http\.(.*\.)?(sslverify|sslcainfo|curloptresolve)": None,
}
# What `git lfs install` writes, which is common in a setup.
_LFS = r"true|git-lfs (clean -- %f|smudge( --skip)? -- %f|filter-process( --skip)?)"


def distrusted_marks(folder: Path) -> set[str]:
    file = folder / "distrusted-v1"
    return set(file.read_text().split()) if file.exists() else set()


class CheckoutGuard:
    def __init__(self, pinned: PinnedConfig, env: Mapping[str, str], folder: Path) -> None:
        self._pinned = pinned
        self._env = env
        self._folder = folder
        home = Path(env.get("HOME", "/"))
        xdg_config = Path(env.get("XDG_CONFIG_HOME") or home / ".config", "git")
        hooks = pinned.setting("core.hookspath") or str(pinned.common_dir / "hooks")
        self.hooks = home / hooks[2:] if hooks.startswith("~/") else pinned.root / hooks
        self._files = {
            *pinned.sources,
            pinned.common_dir / "config",
            pinned.git_dir / "config.worktree",
            Path(env.get("GIT_CONFIG_GLOBAL") or home / ".gitconfig"),
            xdg_config / "config",
        }
        self._stamps = self._stamp_files()
        self._marks = distrusted_marks(folder)
        self._trusted_hooks = {
            hook for hook in self._read_hooks() if hook.digest not in self._marks
        }

    def warning(self) -> str | None:
        """Return a warning about settings that are ignored because an earlier step made them."""
        if not self._pinned.left_out:
            return None
        keys = sorted({without_credentials(row.key) for row in self._pinned.left_out})
        return (
            f"Ignoring git settings that appeared while a step ran: {format_paths(keys)}. "
            f"If they are yours, delete {self._folder / 'distrusted-v1'}."
        )

    async def record_untrusted(self) -> None:
        """Record the hooks and settings that a step has added."""
        with suppress(BatonError):  # a file that git cannot parse must not cost the step's result
            await self._overrides(self._pinned.root)

    async def environment(self, folder: Path) -> dict[str, str]:
        """Return environment variables that override untrusted settings, if there are any."""
        settings = await self._overrides(folder)
        return config_env(self._env, settings) if settings else {}

    async def _overrides(self, folder: Path) -> GitSettings:
        untrusted = list(self._read_hooks() - self._trusted_hooks)
        overrides = [_NO_HOOKS] if untrusted else []
        if self._pinned.left_out or self._stamp_files() != self._stamps:
            trusted = set(self._pinned.settings)
            for row in await read_settings(folder, self._env):
                pattern = next((p for p in _HARMLESS if re.fullmatch(p, row.key)), None)
                is_lfs = row.key.startswith("filter.lfs.") and re.fullmatch(_LFS, row.value)
                if pattern and not is_lfs and (row.key, row.value) not in trusted:
                    untrusted.append(row)
                    if (harmless := _HARMLESS[pattern]) is not None:
                        overrides.append((row.key, harmless))
                        overrides += [pair for pair in self._pinned.settings if pair[0] == row.key]
        if new := {row.digest for row in untrusted} - self._marks:
            self._marks |= new
            with (self._folder / "distrusted-v1").open("a") as file:
                file.write("".join(f"{mark}\n" for mark in new))
        return overrides

    def _stamp_files(self) -> list[object]:
        return [stamp(file, follow=True) for file in self._files]

    def _read_hooks(self) -> set[Setting]:
        # This runs twice per step and most hooks are samples, so skip building a Path for those.
        names = os.listdir(self.hooks) if self.hooks.is_dir() else ()  # noqa: PTH208
        hooks = [self.hooks / name for name in names if not name.endswith(".sample")]
        return {Setting(hook, "hook", fingerprint(hook.resolve())) for hook in hooks}
