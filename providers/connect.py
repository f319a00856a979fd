"""The way in to a forge's API. The libraries are imported only when a connection is made."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from providers.errors import ProviderError
from providers.platforms import GITHUB
from providers.repository import HostedRepository

if TYPE_CHECKING:
    from providers.api import RetryPolicy
    from providers.forge import Forge


def connect(
    repository: HostedRepository,
    env: Mapping[str, str],
    token: str | None,
    retry_policy: "RetryPolicy | None" = None,
) -> "Forge":
    """The forge of `job.repository` or `from_origin(...)`. This makes no call yet.

    With no token, each call that needs one fails and says which to provide.
    """
    from providers.api import RetryPolicy

    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]*", token):  # requests would quote a bad header in its error.
        raise ProviderError(
            "The forge token holds a space, a line break or a character outside ASCII",
            "Store the token alone in its secret.",
        )
    if repository.platform is GITHUB:
        from providers.github.forge import GitHubForge

        return GitHubForge(repository, env, token, retry_policy or RetryPolicy())
    from providers.gitlab.forge import GitLabForge

    return GitLabForge(repository, env, token, retry_policy or RetryPolicy())
