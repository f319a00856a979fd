"""The paths that give control over a later step or a pipeline."""

import re
from collections.abc import Iterable, Sequence

# What the supported agent tools, and git, load by themselves. These count at any depth.
_CONFIGURATION = (
    *("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "CONTEXT.md"),
    *(".agents", ".claude", ".codex", ".opencode", "opencode.json", "opencode.jsonc"),
    *(".mcp.json", ".githooks"),
)
_CI = (
    *(".github/workflows", ".github/actions", ".github/dependabot.y*ml"),
    *("**/*.gitlab-ci.y*ml", ".gitlab/ci", ".gitea/workflows", ".forgejo/workflows"),
    *(".circleci", ".buildkite", ".woodpecker*", ".drone.yml", ".travis.yml", "**/Jenkinsfile"),
    *("azure-pipelines.y*ml", "bitbucket-pipelines.yml"),
)
_HOOKS_AND_OWNERS = ("**/CODEOWNERS", ".husky", ".pre-commit-config.y*ml", "*lefthook.y*ml")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _compile(globs: Iterable[str], flags: int = re.IGNORECASE) -> re.Pattern[str]:
    """A glob is matched from the root, and one that names a folder covers all within it."""
    choices = []
    for glob in globs:
        parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^]/]+\])", glob.removeprefix("./").strip("/"))
        choices.append("".join(map(_translate, parts)))
    return re.compile(f"(?:{'|'.join(choices) or '(?!)'})(?:/|\\Z)", flags | re.DOTALL)


def _translate(part: str) -> str:
    if re.fullmatch(r"\[[^]/]+\]", part):
        negated = part[1] in "!^" and len(part) > 3
        members = re.findall(r"(.)(?:-(.))?", part[1 + negated : -1], re.DOTALL)
        spans = (f"{re.escape(a)}-{re.escape(max(a, b))}" for a, b in members)
        return f"[{'^' * negated}{''.join(spans)}]"
    return _WILDCARDS.get(part) or re.escape(part)


def matching(globs: Iterable[str], paths: Iterable[str]) -> list[str]:
    return list(filter(_compile(globs, 0).match, paths))


class Rules:
    def __init__(
        self, folder: str = ".baton", protected: Sequence[str] = (), unprotected: Sequence[str] = ()
    ) -> None:
        """`folder` is Baton's own, from the repository's root. The others hold globs."""
        self.folder = folder
        own = {"**/.baton", re.sub(r"([*?[])", r"[\1]", folder)} - {"."}
        self.configuration_globs = [*(f"**/{name}" for name in _CONFIGURATION), *sorted(own)]
        self._protected = protected
        self._unprotected = unprotected

    def configuration(self, paths: Iterable[str], *, fold_case: bool) -> list[str]:
        """Those that a worktree takes from the base."""
        pattern = _compile(self.configuration_globs, re.IGNORECASE if fold_case else 0)
        return list(filter(pattern.match, paths))

    def ci_files(self, paths: Iterable[str]) -> list[str]:
        """Those that keep a branch from being pushed."""
        return self._guarded(_CI, paths)

    def protected(self, paths: Iterable[str]) -> list[str]:
        """Those that keep a branch from being delivered."""
        globs = (*_CI, *_HOOKS_AND_OWNERS, *self.configuration_globs, *self._protected)
        return self._guarded(globs, paths)

    def _guarded(self, globs: Iterable[str], paths: Iterable[str]) -> list[str]:
        guarded, freed = _compile(globs), _compile(self._unprotected, 0)
        return [path for path in paths if guarded.match(path) and not freed.match(path)]
