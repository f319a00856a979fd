"""Protected paths: files that control a later step or a CI pipeline."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

from providers.registry import PROVIDERS
from runner.agents.registry import TOOLS
from runner.language.globs import Globs

# Files that git or several agents load, at any depth. Each agent's spec adds its own.
_CONFIGURATION = ("AGENTS.md", ".agents", ".mcp.json", ".githooks")
# The pipeline files of CI systems that have no provider.
_OTHER_CI = (
    *(".gitea/workflows", ".forgejo/workflows"),
    *(".circleci", ".buildkite", ".woodpecker*", ".drone.yml", ".travis.yml", "**/Jenkinsfile"),
    *("azure-pipelines.y*ml", "bitbucket-pipelines.yml"),
)
_HOOKS_AND_OWNERS = ("**/CODEOWNERS", ".husky", ".pre-commit-config.y*ml", "*lefthook.y*ml")


def matching(globs: Iterable[str], paths: Iterable[str]) -> list[str]:
    return list(filter(Globs(globs).matches, paths))


def _compile(globs: Iterable[str], *, ignore_case: bool = True) -> Globs:
    """Compile globs with no negation: a leading ! is part of the name."""
    return Globs((f"./{glob}" for glob in globs), ignore_case=ignore_case)


class PathRules:
    def __init__(
        self, folder: str = ".baton", protected: Sequence[str] = (), unprotected: Sequence[str] = ()
    ) -> None:
        """`folder` is Baton's folder, relative to the repository root. The others are globs."""
        self.folder = folder
        own = {"**/.baton", re.sub(r"([*?[{])", r"[\1]", folder)} - {"."}
        names = chain(_CONFIGURATION, *(spec.config_paths for spec in TOOLS.values()))
        self.configuration_globs = [*(f"**/{name}" for name in names), *sorted(own)]
        self._ci_globs = list(chain(_OTHER_CI, *(p.pipeline_globs for p in PROVIDERS.values())))
        self._protected = protected
        self._unprotected = unprotected

    def configuration(self, paths: Iterable[str], *, fold_case: bool) -> list[str]:
        """Return the paths that a worktree takes from the base instead of the branch."""
        globs = _compile(self.configuration_globs, ignore_case=fold_case)
        return list(filter(globs.matches, paths))

    def ci_files(self, paths: Iterable[str]) -> list[str]:
        """Return the paths that block a branch from being pushed."""
        return self._select(self._ci_globs, paths)

    def protected(self, paths: Iterable[str]) -> list[str]:
        """Return the paths that block a branch from being delivered."""
        globs = (*self._ci_globs, *_HOOKS_AND_OWNERS, *self.configuration_globs, *self._protected)
        return self._select(globs, paths)

    def _select(self, globs: Iterable[str], paths: Iterable[str]) -> list[str]:
        protected, exempt = _compile(globs), Globs(self._unprotected)
        return [path for path in paths if protected.matches(path) and not exempt.matches(path)]
